"""Build, read, write and score n-gram models beside KenLM, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/ngrams_beside_kenlm.py --kenlm FOLDER

Run it on an idle Linux machine with 10 GB of free disk. docs/benchmarks.md has the method.
"""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from beside_peers import ROUNDS, program, target, texts_of
from command_line import run_benchmarks
from programs import Figures, run_measured, run_ours, unpacked

import rnnlm_jax
from rnnlm_jax.ngram.arpa.writing import write_arpa
from rnnlm_jax.ngram.storage import load_ngram

SCORING_ROUNDS = 7
# Of the Europarl 5-gram, as `europarl` measures it.
LMPLZ_PERPLEXITY = 47.48701


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def query(kenlm: Path, model: Path, text: str) -> float:
    """KenLM's perplexity, without unknown words."""
    with Path(text).open("rb") as source:
        command = [program(str(kenlm / "query")), "-v", "summary", str(model)]
        printed = subprocess.check_output(command, stdin=source, stderr=subprocess.DEVNULL, text=True)
    return float(re.findall(r"excluding OOVs:\s*(\S+)", printed)[0])


def europarl(kenlm: Path, scratch: Path) -> Figures:
    texts = texts_of("europarl")
    train = unpacked(texts.train, scratch / "train")
    arpa, binary = scratch / "lmplz.arpa", scratch / "lmplz.bin"
    lmplz = [program(str(kenlm / "lmplz")), "-o", "5", "-S", "5G", "-T", str(scratch)]

    builds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(dir=scratch) as caches:
            ours = run_ours("rnnlm-ngram", Path(caches), f"data.train={train}", f"out={scratch / 'model'}")
        builds.append({"ours": ours, "lmplz": run_measured([*lmplz, "--text", train, "--arpa", str(arpa)])})
    subprocess.run([program(str(kenlm / "build_binary")), str(arpa), str(binary)], check=True)

    model = load_ngram(scratch / "model")
    ngrams = sum(model.trie.sizes)
    rates = [
        {
            "writing": ngrams / seconds_of(lambda: write_arpa(model, scratch / "ours.arpa")),
            "reading": ngrams / seconds_of(lambda: rnnlm_jax.load(arpa)),
        }
        for _ in range(ROUNDS)
    ]
    rate = {name: statistics.median(one[name] for one in rates) for name in rates[0]}
    perplexities = {
        "ours": rnnlm_jax.evaluate(model, texts.test).perplexity,
        "lmplz": query(kenlm, binary, texts.test),
    }
    ratio = statistics.median(one["ours"]["seconds"] / one["lmplz"]["seconds"] for one in builds)
    difference = abs(perplexities["ours"] / perplexities["lmplz"] - 1)
    targets = [
        target("test perplexity's relative difference from lmplz's", difference, at_most=1e-4),
        target("seconds to build over lmplz's", ratio, at_most=1),
        target("peak memory, GB", max(one["ours"]["peak_gb"] for one in builds), at_most=6),
        target("ARPA n-grams read a second", rate["reading"], at_least=1e6),
        target("ARPA n-grams written a second", rate["writing"], at_least=1e6),
    ]
    return {"builds": builds, "rates": rates, "median_rates": rate, "test": perplexities, "targets": targets}


def in_one_gigabyte(kenlm: Path, scratch: Path) -> Figures:
    texts = texts_of("europarl")
    train = unpacked(texts.train, scratch / "train")
    lmplz = [program(str(kenlm / "lmplz")), "-o", "5", "-S", "1G", "-T", str(scratch), "--text", train]
    ours = run_ours("rnnlm-ngram", scratch, f"data.train={train}", "memory=1G", f"out={scratch / 'model'}")
    theirs = run_measured([*lmplz, "--arpa", str(scratch / "lmplz.arpa")])
    perplexity = rnnlm_jax.evaluate(load_ngram(scratch / "model"), texts.test).perplexity
    targets = [
        target("test perplexity's difference from lmplz's", abs(perplexity - LMPLZ_PERPLEXITY), at_most=1e-5),
        target("seconds over lmplz's", ours["seconds"] / theirs["seconds"], at_most=1),
        target("peak memory, GB", ours["peak_gb"], at_most=1.5),
    ]
    return {"ours": ours, "lmplz": theirs, "test_perplexity": perplexity, "targets": targets}


def scoring(kenlm: Path, scratch: Path) -> Figures:
    model, arpa, binary, nothing = (
        scratch / name for name in ("model", "model.arpa", "model.bin", "nothing")
    )
    nothing.touch()
    run_ours("rnnlm-ngram", scratch, "task=europarl", f"out={model}", f"arpa={arpa}")
    subprocess.run([program(str(kenlm / "build_binary")), str(arpa), str(binary)], check=True)
    seen = unpacked(str(Path(texts_of("europarl_small").train).with_name("train.en.xz")), scratch / "seen")
    tokens = rnnlm_jax.evaluate(load_ngram(model), seen).tokens
    rounds = [
        {
            "ours": seconds_of(lambda: rnnlm_jax.evaluate(load_ngram(model), seen)),
            "our command": run_ours(
                "rnnlm-eval", scratch, f"lm={model}", f"text={seen}", f"out={scratch / 'out'}"
            )["seconds"],
            "query": seconds_of(lambda: query(kenlm, binary, seen)),
            "query's start": seconds_of(lambda: query(kenlm, binary, str(nothing))),
        }
        for _ in range(SCORING_ROUNDS)
    ]
    seconds = {name: statistics.median(one[name] for one in rounds) for name in rounds[0]}
    rates = {
        "ours": tokens / seconds["ours"],
        "kenlm": tokens / (seconds["query"] - seconds["query's start"]),
    }
    targets = [target("words scored a second, over KenLM's", rates["ours"] / rates["kenlm"], at_least=1)]
    return {"tokens": tokens, "seconds": seconds, "rates": rates, "targets": targets}


def ptb_mixture(_: Path, scratch: Path) -> Figures:
    texts, folders = texts_of("ptb"), [scratch / "network", scratch / "ngram"]
    for command, folder in zip(("rnnlm-train", "rnnlm-ngram"), folders, strict=True):
        run_ours(command, scratch, "task=ptb", f"out={folder}")
    mixed = rnnlm_jax.mix(folders, texts.valid, scratch / "mixture")
    perplexities = {
        folder.name: [rnnlm_jax.evaluate(rnnlm_jax.load(folder), text).perplexity for text in texts[1:]]
        for folder in (*folders, mixed.folder)
    }
    targets = [target("test perplexity", perplexities["mixture"][1], at_most=115)]
    return {"weights": mixed.weights, "valid_and_test": perplexities, "targets": targets}


if __name__ == "__main__":
    run_benchmarks(
        __doc__,
        "kenlm",
        "holds lmplz, build_binary and query",
        europarl,
        in_one_gigabyte,
        scoring,
        ptb_mixture,
    )
