"""Time what a decoder or a filter calls from Python: one sentence, one word or one list at a time.

    RNNLM_DATA=DATA python benchmarks/single_sentences.py

It needs the `test` extra, and an idle machine. docs/benchmarks.md has the method.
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
from datatrove.utils.perplexity import KenlmModel
from onnxruntime import InferenceSession
from programs import Figures
from sentencepiece import SentencePieceProcessor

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
    theirs = kenlm.Model(str(arpa))
    times = microseconds(
        test_sentences(),
        ours=model.score,
        kenlm=theirs.score,
        our_full_scores=lambda sentence: list(model.full_scores(sentence)),
        kenlm_full_scores=lambda sentence: list(theirs.full_scores(sentence)),
    )
    return times | {"targets": [target("time over KenLM's", times["ours"] / times["kenlm"], at_most=3)]}


def datatrove(scratch: Path) -> Figures:
    """Its filter with a 5-gram of subwords, in KenLM and here, on documents of 20 sentences."""
    arpa, data = scratch / "model.arpa", rnnlm_jax.data_config("ptb", overrides={"data.subwords": 4000})
    rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(5), scratch / "model", arpa=arpa)
    filters = {}
    for name, model in (("ours", rnnlm_jax.load(scratch / "model")), ("kenlm", kenlm.Model(str(arpa)))):
        scorer = KenlmModel("", "")
        scorer._model = model
        scorer.tokenizer._model = SentencePieceProcessor(str(scratch / "model/subwords.model"))
        filters[name] = scorer.get_perplexity
    sentences = test_sentences()
    times = microseconds(
        [" ".join(sentences[at : at + 20]) for at in range(0, len(sentences), 20)], **filters
    )
    return times | {"targets": []}


def onnx_runtime(scratch: Path) -> Figures:
    """A network's graphs beside the network: on 100 sentences that share nothing, and on one word."""
    sentences, figures = test_sentences(), {}
    for cell in ("elman", "lstm"):
        config = rnnlm_jax.run_config(
            "ptb", model=cell, overrides={"train.max_steps": 1, "model.state": "reset"}
        )
        model = rnnlm_jax.load(rnnlm_jax.train(config, scratch / cell).folder)
        figures[cell] = _beside_its_graphs(model, sentences)
    return figures | {"targets": []}


def _beside_its_graphs(model: Any, sentences: list[str]) -> dict[str, float]:
    whole, steps = (
        InferenceSession(rnnlm_jax.export(model, format="onnx", streaming=streaming))
        for streaming in (False, True)
    )

    def in_onnx(text: str) -> Any:
        rows = [model.vocabulary.ids_of(line.split()) for line in text.split("\n")]
        lengths = np.array(list(map(len, rows)))
        x = np.array([row + [0] * (lengths.max() - len(row)) for row in rows])
        return whole.run(None, {"x": x, "x_lens": lengths})

    lists = ["\n".join(sentences[first : first + 100]) for first in range(0, 1000, 100)]
    times = microseconds(
        lists, list=lambda text: list(rnnlm_jax.score(model, text.split("\n"))), onnx_list=in_onnx
    )
    zeros = np.zeros((1, 1, int(steps.get_modelmeta().custom_metadata_map["hidden_size"])), np.float32)
    state, word = model.start(1), np.array([5])
    return times | microseconds(
        sentences[:100],
        sentence=model.score,
        onnx_sentence=in_onnx,
        word=lambda _: model.advance(state, word),
        onnx_word=lambda _: steps.run(None, {"x": word[None], "h0": zeros, "c0": zeros}),
    )


def network(scratch: Path) -> Figures:
    config = rnnlm_jax.run_config("ptb", overrides={"train.max_steps": 1, "model.state": "reset"})
    model = rnnlm_jax.load(rnnlm_jax.train(config, scratch / "model").folder)
    times = microseconds(test_sentences()[:200], next_words=lambda text: rnnlm_jax.next_words(model, text))
    return times | {"targets": []}


if __name__ == "__main__":
    run_benchmarks(__doc__, None, "", trigram, network, datatrove, onnx_runtime)
