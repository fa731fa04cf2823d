"""Time what a decoder or a filter calls from Python: one sentence, or one word, at a time.

    RNNLM_DATA=DATA python benchmarks/single_sentences.py

It needs the `kenlm` package, and an idle machine. docs/benchmarks.md has the method.
"""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kenlm
import numpy as np
from beside_peers import target, texts_of
from command_line import run_benchmarks
from programs import Figures

import rnnlm_jax

ROUNDS = 5


def microseconds(sentences: list[str], **calls: Callable[[str], Any]) -> dict[str, float]:
    """Each one's median time for a sentence. They take turns, and a first round compiles."""

    def mean_time(call: Callable[[str], Any]) -> float:
        began = time.perf_counter()
        for sentence in sentences:
            call(sentence)
        return 1e6 * (time.perf_counter() - began) / len(sentences)

    _, *rounds = ([mean_time(call) for call in calls.values()] for _ in range(ROUNDS + 1))
    times = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(", ".join(f"{name}: {value:,.1f} µs" for name, value in times.items()))
    return times


def test_sentences() -> list[str]:
    return Path(texts_of("ptb").test).read_text(encoding="utf-8").splitlines()


def trigram(scratch: Path) -> Figures:
    arpa, data = scratch / "model.arpa", rnnlm_jax.data_config("ptb")
    rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(3), scratch / "model", arpa=arpa)
    model = rnnlm_jax.load(scratch / "model")
    times = microseconds(test_sentences(), ours=model.score, kenlm=kenlm.Model(str(arpa)).score)
    return times | {"targets": [target("time over KenLM's", times["ours"] / times["kenlm"], at_most=3)]}


def network(scratch: Path) -> Figures:
    config = rnnlm_jax.run_config("ptb", overrides={"train.max_steps": 1, "model.state": "reset"})
    model = rnnlm_jax.load(rnnlm_jax.train(config, scratch / "model").folder)
    state, word = model.start(1), np.array([5])
    times = microseconds(
        test_sentences()[:200],
        score=model.score,
        next_words=lambda sentence: rnnlm_jax.next_words(model, sentence),
        advance=lambda _: model.advance(state, word),
    )
    return times | {"targets": []}


if __name__ == "__main__":
    run_benchmarks(__doc__, None, "", trigram, network)
