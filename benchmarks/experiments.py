"""Run whole experiments, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/experiments.py --keep FOLDER

Run it on an idle Linux machine with two cores. docs/results.md has the method.
"""

import json
from pathlib import Path

from beside_peers import target
from command_line import run_benchmarks
from programs import Figures
from rescoring import from_cold, moses_file

AT_MOST_1000, WITHOUT_ATTENTION = "max_sentences=1000", "attention.models=[]"


def experiment(folder: Path, scratch: Path, *overrides: str) -> Figures:
    if folder.exists():
        raise SystemExit(f"{folder} exists, and its stages would be reused. Give another --keep.")
    cost = from_cold("rnnlm-experiment", scratch, *overrides, f"out={folder}")
    return json.loads((folder / "result.json").read_text()) | cost


def demo(keep: Path, scratch: Path) -> Figures:
    run = experiment(keep / "demo", scratch)
    return run | {"targets": [target("seconds", run["seconds"], at_most=120)]}


def tourist(keep: Path, scratch: Path) -> Figures:
    run = experiment(keep / "tourist", scratch, "task=tourist")
    ngram, rescored = (run[f"best_{kind}"]["test_bleu"] for kind in ("ngram", "rescored"))
    targets = [
        target("test BLEU of the best n-gram system", ngram, at_least=89.39),
        target("test BLEU of the best rescored system", rescored, at_least=max(90.28, ngram)),
        target("test BLEU of the system that dev chooses", run["best"]["test_bleu"], at_least=96),
        target("seconds", run["seconds"], at_most=600),
    ]
    return run | {"targets": targets}


def moses(keep: Path, scratch: Path) -> Figures:
    parts = {"train": "train", "dev": "dev", "test": "heldout"}
    texts = [f"parallel.{part}={moses_file(name)}" for part, name in parts.items()]
    run = experiment(
        keep / "moses",
        scratch,
        *texts,
        "source=en",
        "target=sw",
        "orders=[3]",
        AT_MOST_1000,
        WITHOUT_ATTENTION,
    )
    tuning = json.loads((keep / "moses/stages/translator-3/stage.json").read_text())["output"]
    seconds = next(stage["seconds"] for stage in run["stages"] if stage["stage"] == "lists-3-test")
    targets = [
        target("dev BLEU of the first pass", max(tuning["rounds"]), at_least=33.06 - 1.5),
        target("sentences a second, with lists and graphs", 1000 / seconds, at_least=10),
    ]
    return run | {"targets": targets}


def at_order_5(task: str, keep: Path, scratch: Path, *overrides: str) -> Figures:
    run = experiment(keep / task, scratch, f"task={task}", "orders=[5]", AT_MOST_1000, *overrides)
    targets = [target("seconds", run["seconds"], at_most=5400), target("GB", run["peak_gb"], at_most=8)]
    return run | {"targets": targets}


def pydocs(keep: Path, scratch: Path) -> Figures:
    return at_order_5("pydocs", keep, scratch, WITHOUT_ATTENTION)


def europarl_small(keep: Path, scratch: Path) -> Figures:
    run = at_order_5("europarl_small", keep, scratch)
    run["targets"].append(target("gain of the system that dev chooses", run["best"]["gain"], at_least=1.7))
    return run


if __name__ == "__main__":
    run_benchmarks(
        __doc__, "keep", "where to keep the experiments", demo, tourist, moses, pydocs, europarl_small
    )
