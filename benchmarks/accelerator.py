"""Check and measure training on one GPU, beside PyTorch. It needs no corpus.

    python benchmarks/accelerator.py --pytorch PYTHON

`--small` takes sizes that suit a CPU, to try the script itself. docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

# PyTorch needs room on the same GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import optax

import rnnlm_jax
from rnnlm_jax import DataConfig, ModelConfig, OptimizerConfig, RunConfig, TrainConfig
from rnnlm_jax.benchmarking.trial import measure
from rnnlm_jax.text.tasks import locate_texts
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training.devices import describe_setup
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.origin import make_network
from rnnlm_jax.training.step.stepper import Stepper

Figures = dict[str, Any]


class Sizes(NamedTuple):
    words: int
    hidden: int
    classes: int
    streams: list[int]
    tokens: int
    seconds: float


EUROPARL = Sizes(104_761, 400, 400, [128, 1024, 4096], 35_000_000, 2.0)
SMALL = Sizes(2000, 16, 20, [16], 100_000, 0.2)
# The largest error that is allowed in the change to any array, as a share of that change's norm.
_TOLERANCES = {"float32": 1e-3, "bfloat16": 3e-2}
_ROW = "{tool}, {streams} streams, {precision}: {words_per_second:,.0f} words/s"


def against_the_oracle(sizes: Sizes) -> Figures:
    """Two steps of plain SGD from the same weights, by the fast path and by the dense oracle."""
    network = make_network(
        ModelConfig(hidden=sizes.hidden, classes=sizes.classes), zipf_vocabulary(sizes.words)
    )
    corpus, start = random_corpus(network.vocabulary, 100_000, 1), network.initial_weights(1)

    def changes(**options: Any) -> list[np.ndarray]:
        train = TrainConfig(streams=sizes.streams[0], dropout=0.1, input_dropout=0.1, **options)
        stepper = Stepper(network, train, OptimizerConfig("sgd", 1.0), jax.devices()[:1])
        sent = stepper.send(Epoch(corpus, stepper.batcher, (1, 0)).piece(0, 2))
        state, _ = stepper.run(stepper.start(jax.tree.map(np.array, start)), sent, 2, 1.0)
        return jax.tree.leaves(optax.tree.sub(stepper.placement.fetch(state).weights, jax.device_get(start)))

    exact, errors = changes(fast=False), {}
    for precision, tolerance in _TOLERANCES.items():
        pairs = zip(changes(word_layer="batched", precision=precision), exact, strict=True)
        errors[precision] = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
        if not errors[precision] < tolerance:
            raise SystemExit(f"In {precision} the step is {errors[precision]:.2g} off the oracle's.")
    return {"relative_errors": errors}


def demo(scratch: Path) -> Figures:
    """An unbroken run, one that is stopped and resumed, and the latter loaded from its folder."""
    settings = TrainConfig(max_epochs=2, precision="float32")
    config = RunConfig(DataConfig(corpus="demo"), ModelConfig(hidden=48, classes=12), settings)
    unbroken = rnnlm_jax.train(config, scratch / "unbroken")
    rnnlm_jax.train(replace(config, train=replace(settings, max_epochs=1)), scratch / "resumed")
    resumed = rnnlm_jax.train(config, scratch / "resumed", resume=True)
    loaded = rnnlm_jax.evaluate(rnnlm_jax.load(resumed.folder), Path(str(locate_texts(config.data)[1])))
    found = {
        "unbroken": unbroken.valid.perplexity,
        "resumed": resumed.valid.perplexity,
        "loaded": loaded.perplexity,
    }
    if not np.allclose(list(found.values()), found["unbroken"], rtol=1e-3):
        raise SystemExit(f"The demo's validation perplexities differ: {found}")
    return found


def our_speeds(sizes: Sizes, profile: Path) -> list[Figures]:
    def speed(streams: int, precision: str, seconds: float) -> Figures:
        model = ModelConfig(hidden=sizes.hidden, classes=sizes.classes)
        config = RunConfig(model=model, train=TrainConfig(streams=streams, precision=precision))
        return measure(config, sizes.words, sizes.tokens, 1, seconds)

    rows = [
        speed(streams, precision, sizes.seconds) for streams in sizes.streams for precision in _TOLERANCES
    ]
    with jax.profiler.trace(profile, create_perfetto_trace=True):
        speed(sizes.streams[len(sizes.streams) // 2], "bfloat16", 0.01)
    return rows


def pytorch_speeds(sizes: Sizes, python: str, scratch: Path) -> Figures:
    np.save(
        scratch / "ids.npy", random_corpus(zipf_vocabulary(sizes.words), 300 * max(sizes.streams), 1).stored
    )
    options = f"--words {sizes.words} --hidden {sizes.hidden} --seconds {sizes.seconds / 2} --streams".split()
    command = [python, str(Path(__file__).with_name("pytorch_speed.py")), str(scratch / "ids.npy"), *options]
    return dict(json.loads(subprocess.check_output([*command, *map(str, sizes.streams)])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pytorch", help="a Python with PyTorch and NumPy; without it, PyTorch is left out")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("outputs/accelerator"))
    arguments = parser.parse_args()
    sizes, out = SMALL if arguments.small else EUROPARL, arguments.out
    out.mkdir(parents=True, exist_ok=True)

    report = {"version": 1, **describe_setup(jax.devices()[:1]), "sizes": sizes._asdict()}
    with tempfile.TemporaryDirectory() as scratch:
        parts: dict[str, Callable[[], Any]] = {
            "oracle": lambda: against_the_oracle(sizes),
            "demo": lambda: demo(Path(scratch)),
            "ours": lambda: our_speeds(sizes, out / "profile"),
            "pytorch": lambda: arguments.pytorch and pytorch_speeds(sizes, arguments.pytorch, Path(scratch)),
        }
        for name, part in parts.items():
            report[name] = part()
            (out / "result.json").write_text(json.dumps(report, indent=2) + "\n")
    print(f"Against the oracle: {report['oracle']}\nThe demo: {report['demo']}")
    for row in report["ours"]:
        print(_ROW.format(tool="rnnlm-jax", **row))
    for row in (report["pytorch"] or {}).get("rows", []):
        embeddings = "sparse" if row["sparse_embeddings"] else "dense"
        print(_ROW.format(tool=f"PyTorch with {embeddings} embedding gradients", **row))


if __name__ == "__main__":
    main()
