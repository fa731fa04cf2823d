"""Check one GPU against the CPU, and time training on it beside PyTorch. It needs no corpus and no network.

    python benchmarks/accelerator.py --pytorch PYTHON

`--small` takes sizes that suit a CPU, to try the script itself. docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_jax.text.text_files import open_text

# PyTorch needs room on the same GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
from accelerator_checks import against_the_cpu, failures, resumed_and_loaded

from rnnlm_jax import ModelConfig, Normalizer, RunConfig, TrainConfig
from rnnlm_jax.benchmarking.trial import measure_on
from rnnlm_jax.text.corpus import Corpus, load_corpus
from rnnlm_jax.text.vocabulary import Vocabulary, build_vocabulary
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training.devices import describe_setup

Figures = dict[str, Any]


class Sizes(NamedTuple):
    words: int
    hidden: int
    classes: int
    streams: tuple[int, ...]
    tokens: int
    seconds: float


EUROPARL = Sizes(104_761, 400, 400, (128, 1024, 4096), 35_000_000, 2.0)
SMALL = Sizes(2000, 16, 20, (16,), 100_000, 0.2)
PARTS = ("checks", "demo", "ours", "pytorch")


@cache
def text_for(sizes: Sizes, file: Path | None) -> tuple[Corpus, Vocabulary]:
    if file is None:
        vocabulary = zipf_vocabulary(sizes.words)
        return random_corpus(vocabulary, sizes.tokens, 1), vocabulary
    corpus = load_corpus(open_text(file, "text"), Normalizer())
    return corpus, build_vocabulary(corpus.types, corpus.counts())


def our_speeds(sizes: Sizes, corpus: Corpus, vocabulary: Vocabulary) -> list[Figures]:
    rows = []
    for cell, streams in product(("elman", "lstm"), sizes.streams):
        model = ModelConfig(cell, hidden=sizes.hidden, classes=sizes.classes)
        config = RunConfig(model=model, train=TrainConfig(streams=streams, precision="bfloat16"))
        rows.append(measure_on(corpus, vocabulary, config, 1, sizes.seconds))
    return rows


def pytorch_speeds(
    sizes: Sizes, corpus: Corpus, vocabulary: Vocabulary, python: str, scratch: Path
) -> Figures:
    shuffled = corpus.select(np.random.default_rng(1).permutation(corpus.sentences))
    ids = vocabulary.encode(corpus.types)[shuffled.take(np.arange(300 * max(sizes.streams)))]
    np.save(scratch / "ids.npy", ids)
    options = f"--words {len(vocabulary)} --hidden {sizes.hidden} --seconds {sizes.seconds} --streams".split()
    command = [python, str(Path(__file__).with_name("pytorch_speed.py")), str(scratch / "ids.npy"), *options]
    return dict(json.loads(subprocess.check_output([*command, *map(str, sizes.streams)])))


def summarize(report: Figures) -> list[str]:
    """Print the figures, and return the checks that failed."""
    for case, errors in report.get("checks", {}).items():
        print(f"{case}: " + ", ".join(f"{check} {error:.1e}" for check, error in errors.items()))
    peer = {(row["model"], row["streams"]): row for row in report.get("pytorch", {}).get("rows", [])}
    for row in report.get("ours", []):
        line = f"{row['model']}, {row['streams']} streams: {row['words_per_second']:,.0f} words/s"
        if theirs := peer.get((row["model"], row["streams"])):
            ratio = row["words_per_second"] / theirs["words_per_second"]
            line += f", {ratio:.2f} times PyTorch's {theirs['words_per_second']:,.0f}"
        print(line)
    failed = failures(report.get("checks", {}))
    if (demo := report.get("demo")) and not np.allclose(list(demo.values()), demo["unbroken"], rtol=1e-3):
        failed.append(f"The demo's validation perplexities differ: {demo}")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pytorch", help="a Python with PyTorch and NumPy; without it, PyTorch is left out")
    parser.add_argument("--text", type=Path, help="a corpus to time on, in place of random words")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("outputs/accelerator.json"))
    arguments = parser.parse_args()
    sizes = SMALL if arguments.small else EUROPARL
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    report = {"version": 2, **describe_setup(jax.devices()[:1]), "sizes": sizes._asdict(), "seconds": {}}
    report["text"] = arguments.text and arguments.text.name
    with tempfile.TemporaryDirectory() as scratch:
        parts: dict[str, Callable[[], Any]] = {
            "checks": lambda: against_the_cpu(sizes.words, sizes.hidden, sizes.classes, sizes.streams[0]),
            "demo": lambda: resumed_and_loaded(Path(scratch)),
            "ours": lambda: our_speeds(sizes, *text_for(sizes, arguments.text)),
            "pytorch": lambda: pytorch_speeds(
                sizes, *text_for(sizes, arguments.text), arguments.pytorch, Path(scratch)
            ),
        }
        for name in arguments.parts:
            if name != "pytorch" or arguments.pytorch:
                began = time.monotonic()
                report[name] = parts[name]()
                report["seconds"][name] = time.monotonic() - began
                arguments.out.write_text(json.dumps(report, indent=2) + "\n")
    if failed := summarize(report):
        raise SystemExit("\n".join(failed))


if __name__ == "__main__":
    main()
