"""Run the Europarl experiment at a tenth of its size and whole, and align beside eflomal.

    RNNLM_DATA=DATA python benchmarks/europarl.py --eflomal PROGRAM

Run it on an idle Linux machine with two cores and 30 GB of free disk. The experiments stay in
outputs/europarl, so that a run that was stopped goes on. docs/results.md has the method.
"""

import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

import numpy as np
import psutil
from beside_peers import program, target
from command_line import run_benchmarks
from programs import Figures, run_measured

import rnnlm_jax
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.tasks import parallel_prefixes
from rnnlm_jax.translation.alignment import symmetrized
from rnnlm_jax.translation.links import links_as_text, read_links

KEEP = Path("outputs/europarl").absolute()
SETTINGS = ("orders=[5]", "max_sentences=1000")
# Where only the translator is of interest.
TINY_NETWORK = ("attention.models=[]", "model.hidden=4", "model.learn_classes=false", "train.max_steps=1")
TRANSLATOR_STAGES = ("alignment", "phrases", "translator-5", "lists-5-dev", "lists-5-test")


@cache
def experiment(name: str, *overrides: str) -> Figures:
    """Its result, with each stage's peak GB: resident, and without the pages of mapped files."""
    peaks_file = KEEP / f"{name}-peaks.json"
    KEEP.mkdir(parents=True, exist_ok=True)
    peaks = defaultdict(lambda: [0.0, 0.0], json.loads(peaks_file.read_text()) if peaks_file.exists() else {})
    command = [
        str(Path(sys.executable).with_name("rnnlm-experiment")),
        *SETTINGS,
        *overrides,
        f"out={KEEP / name}",
    ]
    stages = ["reading"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:

        def follow() -> None:
            for line in process.stdout:
                print(line, end="", flush=True)
                stages.extend(re.findall(r"^== (\S+)$", line))
                peaks_file.write_text(json.dumps(dict(peaks)))

        (follower := Thread(target=follow)).start()
        with suppress(psutil.NoSuchProcess):
            while process.poll() is None:
                used = process.memory_info()
                now = [used.rss / 1e9, (used.rss - used.shared) / 1e9]
                peaks[stages[-1]] = list(map(max, peaks[stages[-1]], now))
                time.sleep(0.1)
        follower.join()
    if process.returncode:
        sys.exit(f"The experiment {name} failed.")
    result = json.loads((KEEP / name / "result.json").read_text())
    made = {stage["stage"]: stage["seconds"] for stage in result["stages"]}
    between = result["seconds"] - sum(stage["seconds"] for stage in result["stages"] if not stage["reused"])
    return result | {"peak_gb": dict(peaks), "stage_seconds": made | {"reading and reporting": between}}


@cache
def training_pairs(corpus: str) -> tuple[Bitext, np.ndarray]:
    texts = read_texts(rnnlm_jax.experiment_config(corpus))
    return texts.bitext("train"), texts.kept


def written(bitext: Bitext, prefix: Path, suffixes: tuple[str, str] = ("source", "target")) -> list[str]:
    paths = [Path(f"{prefix}.{suffix}") for suffix in suffixes]
    for side, path in zip(bitext, paths, strict=True):
        side.write(path)
    return list(map(str, paths))


def run_eflomal(eflomal: Path, files: list[str], scratch: Path) -> Figures:
    """With its defaults. The links of each direction go into `forward` and `reverse`."""
    outputs = ["-f", str(scratch / "forward"), "-r", str(scratch / "reverse")]
    return run_measured([program(str(eflomal)), "-s", files[0], "-t", files[1], *outputs])


def whole(eflomal: Path, scratch: Path) -> Figures:
    run = experiment("whole", "task=europarl")
    written(training_pairs("europarl")[0].select(slice(120_000)), KEEP / "tenth", ("fr", "en"))
    _, dev, test = parallel_prefixes("europarl")
    texts = [f"parallel.train={KEEP / 'tenth'}", f"parallel.dev={dev}", f"parallel.test={test}"]
    tenth = experiment("tenth", "task=europarl", "source=fr", "target=en", *texts, *TINY_NETWORK)
    mixture = next(row for row in run["rows"] if row["lm"] == "mixture")
    targets = [
        target("hours", sum(run["stage_seconds"].values()) / 3600, at_most=4),
        target("GB", max(resident for resident, _ in run["peak_gb"].values()), at_most=8),
        target(
            "the mixture's gain in test BLEU",
            mixture["test_bleu"] - run["best_ngram"]["test_bleu"],
            at_least=0.8,
        ),
        target("the gain of the system that dev chooses", run["best"]["gain"], at_least=2),
        target("the mixture's p-value", mixture["p_value"], at_most=0.05),
    ]
    for stage in TRANSLATOR_STAGES:
        seconds = run["stage_seconds"][stage] / tenth["stage_seconds"][stage]
        memory = run["peak_gb"][stage][1] / tenth["peak_gb"][stage][1]
        targets.append(target(f"{stage}: time over the tenth's", seconds, at_most=12))
        targets.append(target(f"{stage}: memory over the tenth's", memory, at_most=4))
    return {"whole": run, "tenth": tenth, "targets": targets}


def aligning(eflomal: Path, scratch: Path) -> Figures:
    """Ours is the stage of `whole`, and all the time that the experiment spends outside its stages."""
    seconds = experiment("whole", "task=europarl")["stage_seconds"]
    ours = seconds["alignment"] + seconds["reading and reporting"]
    theirs = run_eflomal(eflomal, written(training_pairs("europarl")[0], scratch / "train"), scratch)
    targets = [target("seconds over eflomal's", ours / theirs["seconds"], at_most=1)]
    return {"seconds": ours, "eflomal": theirs, "targets": targets}


def links(eflomal: Path, scratch: Path) -> Figures:
    """The BLEU of each aligner's links on europarl_small, both joined by our grow-diag-final-and."""
    bitext, kept = training_pairs("europarl_small")
    if not (path := KEEP / "eflomal.links").exists():
        run_eflomal(eflomal, written(bitext, scratch / "train"), scratch)
        one_way = []
        for observed, name in ((1, "forward"), (0, "reverse")):
            found = read_links(scratch / name, bitext)
            starts = bitext[1 - observed].bounds[bitext[observed].owners()[found[observed]]]
            one_way.append(np.full(len(bitext[observed].ids), -1))
            one_way[-1][found[observed]] = found[1 - observed] - starts
        lines = iter(links_as_text(symmetrized(bitext, *one_way), bitext).splitlines())
        KEEP.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join((next(lines) if is_kept else b"") + b"\n" for is_kept in kept))
    ours = experiment("small", "task=europarl_small", *TINY_NETWORK)
    theirs = experiment(
        "small-eflomal",
        "task=europarl_small",
        f"align.file={path}",
        f"reuse=[{KEEP / 'small'}]",
        *TINY_NETWORK,
    )
    return {"ours": ours["best_ngram"], "eflomal": theirs["best_ngram"], "targets": []}


if __name__ == "__main__":
    run_benchmarks(__doc__, "eflomal", "the program eflomal-align", whole, aligning, links)
