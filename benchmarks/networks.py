"""Train each kind of network, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/networks.py --rnnlm BINARY

Run it on an idle Linux machine with two cores. docs/benchmarks.md has the method.
"""

import json
import os
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from beside_peers import CLASSES_FROM_COUNTS, in_turn, target
from command_line import run_benchmarks
from programs import Figures, run_ours
from rescoring import from_cold, held_out_gain, moses_file, train_network

import rnnlm_jax

PERPLEXITY_TARGETS = {"ptb_elman": 112, "ptb_feedforward": 155, "ptb_lstm": 82}
SPEEDS = (
    "model=elman",
    "model=feedforward",
    "recipe=paper_4gram_k3",
    "model=gru",
    "model=lstm",
    "model=lstm model.layers=2",
    "model=mingru",
    "model.tied=true",
    "model=backward",
    "model=bidirectional",
    CLASSES_FROM_COUNTS,
    "model.maxent_size=20000000",
)


def data_file(name: str) -> Path:
    return Path(os.environ["RNNLM_DATA"], name).absolute()


def ptb(part: str) -> Path:
    return data_file(f"ptb/ptb.{part}.txt")


def trained(folder: Path, *overrides: str) -> Figures:
    cost = from_cold("rnnlm-train", folder.parent, *overrides, f"out={folder}")
    result = json.loads((folder / "result.json").read_text())
    figures = {part: result[part].get("perplexity") for part in ("valid", "test")}
    return cost | figures | {"words_per_second": result["words_per_second"], "epochs": len(result["epochs"])}


def on_ptb(model: rnnlm_jax.LanguageModel, dynamic: bool = False) -> Figures:
    return {
        part: rnnlm_jax.evaluate(model, ptb(part), dynamic=dynamic).perplexity for part in ("valid", "test")
    }


def recipes(_: Path, scratch: Path) -> Figures:
    runs = {name: trained(scratch / name, f"recipe={name}") for name in (*PERPLEXITY_TARGETS, "ptb_mingru")}
    run_ours("rnnlm-ngram", scratch, "task=ptb", f"out={scratch / 'ngram'}")
    mixture = rnnlm_jax.mix([scratch / "ptb_elman", scratch / "ngram"], ptb("valid"), scratch / "mixed")
    mixed: Figures = on_ptb(mixture.model) | {"weights": mixture.weights}
    targets = [
        *(target(name, runs[name]["test"], at_most=most) for name, most in PERPLEXITY_TARGETS.items()),
        target("ptb_elman with the 5-gram", mixed["test"], at_most=100),
        target("seconds of the longest", max(run["seconds"] for run in runs.values()), at_most=3600),
    ]
    return runs | {"mixed": mixed, "targets": targets}


def speeds(_: Path, scratch: Path) -> Figures:
    def one_epoch(keys: str) -> Figures:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            run_ours("rnnlm-train", scratch, "task=ptb", "train.max_epochs=1", *keys.split(), f"out={out}")
            return {"words_per_second": json.loads(Path(out, "result.json").read_text())["words_per_second"]}

    runs = in_turn(*(partial(one_epoch, keys) for keys in SPEEDS))
    return dict(zip(SPEEDS, runs, strict=True)) | {"targets": []}


def gains(rnnlm: Path, scratch: Path) -> Figures:
    changes = {
        "default": [],
        "from counts": [CLASSES_FROM_COUNTS],
        "maxent": ["model.maxent_size=20000000"],
    }
    runs = {name: trained(scratch / name, "task=ptb", *keys) for name, keys in changes.items()}
    runs["dynamic"] = on_ptb(rnnlm_jax.load(scratch / "default"), dynamic=True)

    trained(scratch / "tourist", "task=tourist")
    cases = {
        "Mikolov's model": (data_file("rnnlm-model/model"), data_file("rnnlm-model/test"), 0.2),
        "default": (scratch / "default", ptb("test"), 0.5),
        "maxent": (scratch / "maxent", ptb("test"), 0.5),
        "tourist": (scratch / "tourist", data_file("eutrans/test.en"), 0.5),
    }
    exchanged, targets = {}, []
    for name, (lm, text, per_cent) in cases.items():
        file = lm if lm.is_file() else rnnlm_jax.export(lm, scratch / "exported")
        printed = subprocess.check_output(
            [rnnlm, "-rnnlm", file.name, "-test", text], cwd=file.parent, text=True
        )
        ours, theirs = (
            rnnlm_jax.evaluate(rnnlm_jax.load(lm), text).perplexity,
            re.findall("PPL net: (.*)", printed),
        )
        exchanged[name] = {"ours": ours, "rnnlm": float(theirs[0])}
        targets.append(
            target(f"{name}: per cent off rnnlm", 100 * abs(ours / float(theirs[0]) - 1), at_most=per_cent)
        )
    return runs | {"exchanged": exchanged, "targets": targets}


def directions(_: Path, scratch: Path) -> Figures:
    for name in ("elman", "backward", "bidirectional"):
        train_network(scratch / name, f"model={name}")
    found: Figures = {}
    for names in ("elman", "backward", "bidirectional", "elman backward", "elman bidirectional"):
        lists = rnnlm_jax.DecoderOutput([moses_file("run7.best100.out.gz")])
        scored = rnnlm_jax.rescore(lists, scratch / "scored", lms=[scratch / name for name in names.split()])
        found[names] = dict(zip(("held_out", "gain"), held_out_gain(scored.folder, scratch), strict=True))
    return found | {"targets": []}


if __name__ == "__main__":
    run_benchmarks(__doc__, "rnnlm", "the rnnlm binary", recipes, speeds, gains, directions)
