import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.store.checksums import checksum
from rnnlm_jax.text import reading
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary
from tests.helpers import make_network, random_ids, random_weights
from tests.slow_networks import slow_log10_probs


def make_model(**options):
    network = make_network(**options)
    return NeuralModel(network, Normalizer(), random_weights(network))


@pytest.mark.parametrize(("state", "unknown"), [("reset", False), ("reset", True), ("carry", False)])
def test_every_token_gets_the_slow_twins_score(state, unknown):
    model = make_model(state=state, unknown=unknown)
    # Around a call's size, a single token, and one sentence longer than a call.
    blocks = [random_ids(size, size) for size in (5000, 2048, 1, 2049, 30)] + [
        random_ids(0, 2500, end_rate=0)
    ]
    found = np.concatenate(list(model.log10_probs(blocks)))
    np.testing.assert_allclose(
        found, slow_log10_probs(model.network, model.weights, np.concatenate(blocks)), atol=2e-5
    )


def test_word_by_word_distributions_sum_to_one_and_match_scoring():
    model, ids = make_model(), random_ids(0, 30)
    state, previous = model.start(1), 0
    for word, expected in zip(ids, next(model.log10_probs([ids])), strict=True):
        state, log10_probs = model.advance(state, np.array([previous]))
        assert (10.0**log10_probs).sum() == pytest.approx(1, abs=1e-5)
        assert word == -1 or log10_probs[0, word] == pytest.approx(expected, abs=1e-5)
        previous = word


def test_the_fast_path_sums_to_one():
    scores = rnnlm_jax.score(make_model(), ["w5", *(f"w5 w{index}" for index in range(1, 169))])
    assert sum(10 ** entry.log10_probs[1] for entry in scores) == pytest.approx(1, abs=1e-5)


def test_with_state_reset_neighbours_do_not_matter():
    model, sentence = make_model(), "w3 w160 nothing w20 w1"
    (alone,) = rnnlm_jax.score(model, [sentence])
    crowd = [line for index in range(1, 900) for line in (f"w{index % 170} " * (index % 9), sentence)]
    for entry in list(rnnlm_jax.score(model, crowd))[1::2]:
        assert entry.log10_probs == pytest.approx(alone.log10_probs, abs=2e-6)


def test_scoring_streams_an_endless_input():
    consumed = itertools.count()
    first = next(
        rnnlm_jax.score(make_model(), (f"w1 w{next(consumed) % 100 + 1}" for _ in itertools.count()))
    )
    assert first.words == ["w1", "w1", "</s>"]
    assert next(consumed) < 30_000


class Countdown:
    """A model of another kind: word i has log10 probability -(i + 1), so totals can be checked by hand."""

    vocabulary = Vocabulary(["</s>", "a", "<unk>"], [1, 1, 1])
    normalizer = Normalizer(lowercase=True)

    def log10_probs(self, blocks):
        return (np.where(ids < 0, -7.0, -1.0 - ids) for ids in blocks)


@pytest.mark.parametrize("block_bytes", [1, 1000])
def test_totals_and_files_by_hand(block_bytes, monkeypatch, result_of):
    monkeypatch.setattr(reading, "_BLOCK_BYTES", block_bytes)
    Path("text").write_text("\nA <unk>\n\nzebra a\n \n")
    totals = rnnlm_jax.evaluate(Countdown(), "text", "out", per_word=True)
    expected = {
        "tokens": 6,
        "oovs": 1,
        "log10_prob": -9,
        "log10_prob_with_oov": -16,
        "perplexity": 10 ** (9 / 5),
        "perplexity_with_oov": 10 ** (16 / 6),
    }
    assert totals.as_dict() == pytest.approx(expected)
    record = {"version": 1, "warnings": [], "command": "eval", "files": ["sentences.txt", "words.jsonl"]}
    record["checksums"] = {name: checksum(Path("out", name)) for name in record["files"]}
    assert result_of("out") == record | totals.as_dict() | {"words": 6, "word_perplexity": 10 ** (16 / 6)}
    assert list(map(float, Path("out/sentences.txt").read_text().splitlines())) == [0, -6, 0, -10, 0]
    lines = [json.loads(line) for line in Path("out/words.jsonl").read_text().splitlines()]
    assert len(lines) == 5 and lines[0]["words"] == []
    assert lines[3] == {
        "words": ["zebra", "a", "</s>"],
        "log10_probs": [-7, -2, -1],
        "oov": [True, False, False],
    }


def test_an_empty_hypothesis_pays_for_its_end():
    assert [entry.log10_prob for entry in rnnlm_jax.score(Countdown(), ["", "a\n"])] == [-1, -3]


def test_a_failed_evaluation_keeps_the_earlier_files():
    Path("text").write_text("a\n")
    rnnlm_jax.evaluate(Countdown(), "text", "out")
    Path("text").write_bytes(b"a a\n\xff\n")
    with pytest.raises(rnnlm_jax.UserError, match="line 2"):
        rnnlm_jax.evaluate(Countdown(), "text", "out")
    assert Path("out/sentences.txt").read_text() == "-3.000000\n"
    assert len(list(Path("out").iterdir())) == 2
