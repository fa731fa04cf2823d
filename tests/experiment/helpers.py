from pathlib import Path

from rnnlm_jax.experiment.description import stored_experiment
from tests.helpers import zipf_text

ODD = {"w2": "|||", "w17": "<b>", "w3": "=1+1"}
TEXTS = [*(f"parallel.{part}={part}" for part in ("train", "dev", "test")), "source=x", "target=<i>"]
SMALL = [
    "model.hidden=12",
    "model.classes=5",
    "train.max_epochs=2",
    "size=10",
    "tune.restarts=0",
    "attention.models=[]",
]


def write_texts(folder):
    """The source has one word for two of the target's, so that a language model must choose."""
    for seed, (part, count) in enumerate([("train", 600), ("dev", 40), ("test", 50)]):
        lines = [line.split() for line in zipf_text(count, seed).splitlines()]
        pairs = [
            ([ODD.get(w, f"s{int(w[1:]) % 9}") for w in words], [ODD.get(w, w) for w in words])
            for words in lines
        ]
        pairs[3:3] = [([], ["w1"]), (["s1"] * 101, ["w1"] * 101), (["s1"], ["w1"] * 10)]
        for suffix, side in zip(("x", "<i>"), zip(*pairs, strict=True), strict=True):
            (folder / f"{part}.{suffix}").write_text("".join(" ".join(words) + "\n" for words in side))


def lines_of(path):
    return Path(path).read_text().splitlines()


def remade(result):
    return [stage["stage"] for stage in result["stages"] if not stage["reused"]]


def config_of(folder):
    return stored_experiment(Path(folder), finished=True)
