"""Reading and writing rnnlm's models. rnnlm itself trained those in rnnlm_files/, on `zipf_text`."""

import lzma
import re
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.storage.rnnlm_conversion import as_rnnlm, from_rnnlm
from rnnlm_jax.neural.storage.rnnlm_file import read_file, write_file
from rnnlm_jax.text.classes import frequency_classes
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.training.origin import make_network as with_counted_classes
from tests.helpers import assert_trees_close, make_network, random_ids, random_weights
from tests.slow_networks import PRIMES, hashed_logits, sigmoid, slow_log10_probs
from tests.stored import STORED

FILES = Path(__file__).parents[1] / "rnnlm_files"


def slow_rnnlm(stored, ids):
    """What `rnnlm -test` computes from a file, with exact exponentials."""
    header, words, of_word = stored.header, len(stored.vocabulary), stored.of_word
    config = rnnlm_jax.ModelConfig(maxent_size=header["direct"], maxent_order=header["direct_order"])
    state, history, half = stored.activation, [0] * 5, header["direct"] // 2

    def softmax(rows, label):
        logits = stored.out_of_hidden[rows] @ state + hashed_logits(config, direct, history, label, len(rows))
        if half:
            first = PRIMES[0] * PRIMES[1] % 2**32 * ((label or 0) + 1) % half + half * (label is not None)
            logits += direct[first : first + len(rows)]
        return np.exp(logits) / np.exp(logits).sum()

    direct = np.pad(stored.direct, (0, words))
    for word in ids.tolist():
        if header["independent"] and history[0] == 0:
            state, history = np.ones_like(state), [0] * 5
        vector = stored.into_hidden[:, history[0]] * (history[0] != -1)
        state = sigmoid(vector + stored.into_hidden[:, words:] @ state.astype(float))
        label, members = int(of_word[word]), np.flatnonzero(of_word == of_word[word])
        of_class = softmax(words + np.arange(header["classes"]), None)[label]
        yield -7 if word == -1 else np.log10(of_class * softmax(members, label)[word - members[0]])
        history = [word, *history[:-1]]


def test_mikolovs_model_gives_his_perplexity(real_data):
    """rnnlm 0.4b prints these. Its exponential is approximate, hence the tolerance."""
    folder = real_data / "rnnlm-model"
    model = rnnlm_jax.load(folder / "model")
    actual = [rnnlm_jax.evaluate(model, folder / name).perplexity for name in ("valid", "test")]
    assert actual == pytest.approx([73.755, 72.915], rel=0.002)


@pytest.mark.parametrize(
    ("options", "binary"),
    [
        ({"state": "carry", "classes": 38, "class_mass": "sqrt"}, 0),
        ({"classes": 6, "class_mass": "count", "maxent_size": 100_000, "maxent_order": 4}, 1),
    ],
)
def test_an_exported_model_scores_alike_in_rnnlm_and_comes_back(options, binary):
    vocabulary = make_network((40,)).vocabulary
    network = with_counted_classes(
        rnnlm_jax.ModelConfig(hidden=5, learn_classes=False, **options), vocabulary
    )
    weights = random_weights(network)
    if network.maxent:
        weights = weights._replace(maxent=weights.maxent.at[100_000:].set(0))
    model, ids = NeuralModel(network, Normalizer(), weights), random_ids(0, 200, words=40)
    write_file(Path("model"), as_rnnlm(model, "it", binary=binary))
    expected = next(model.log10_probs([ids]))
    np.testing.assert_allclose(list(slow_rnnlm(read_file(Path("model")), ids)), expected, atol=1e-4)
    back, values = from_rnnlm(read_file(Path("model")), Path("model"))
    assert back.config == network.config and back.vocabulary.words == vocabulary.words
    assert_trees_close(values._replace(body=values.body.cell), weights._replace(body=weights.body.cell), 1e-5)


def test_tied_vectors_are_multiplied_out_for_rnnlm():
    config = rnnlm_jax.ModelConfig(hidden=5, classes=6, tied=True)
    network = with_counted_classes(config, make_network((40,)).vocabulary)
    model, ids = NeuralModel(network, Normalizer(), random_weights(network)), random_ids(0, 50, words=40)
    write_file(Path("model"), as_rnnlm(model, "it", binary=1))
    expected = slow_log10_probs(network, model.weights, ids)
    np.testing.assert_allclose(list(slow_rnnlm(read_file(Path("model")), ids)), expected, atol=1e-4)


def test_rnnlms_own_model_survives_export(result_of):
    """It has empty classes, and a state to start from."""
    assert main("export", [f"lm={FILES / 'carry'}", "file=sub/copy.gz", "binary=true", "out=out"]) == 0
    assert result_of("out")["hidden"] == 7
    ids = random_ids(0, 50, words=41)
    actual, expected = (
        list(slow_rnnlm(read_file(path), ids)) for path in (Path("sub/copy.gz"), FILES / "carry")
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    "resaved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\t", b"  ").replace(b"\n", b" \n\n").rstrip(),
    ],
)
def test_a_resaved_text_model_is_the_same(resaved):
    Path("model").write_bytes(resaved((FILES / "carry").read_bytes()))
    # Mixtures store this, so it must never change.
    assert rnnlm_jax.load("model").fingerprint().startswith("54192aa071c9bf78")


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (b"version: 10", b"version: 7", "of version 7"),
        (b"compression layer size: 0", b"compression layer size: 5", "has a compression layer"),
        (b"file format: 0", b"file format: 2", "has compressed direct connections"),
        (b"hidden layer size: 6", b"hidden layer size: 999999999999", "header calls for"),
        (b"vocabulary size: 41", b"vocabulary size: 999999999999", "entry 41 of its vocabulary"),
        (b"class size: 60", b"class size: many", "'class size' is not a whole number"),
        (b"\tw2\t3", b"\tw2\t9", "classes are not runs"),
        (b"\tw2\t", b"\tw1\t", "repeats a word"),
        (rb"(0->1:\n).*", rb"\1-nan", "not finite"),
        (rb"(0->1:\n).*", rb"\1x", "damaged"),
        (rb"(?s)Weights 1->2.*", b"", "header calls for"),
        (rb"(?s)bptt.*", b"", "ends too soon"),
    ],
)
def test_what_cannot_be_read_is_named(pattern, replacement, message):
    Path("model").write_bytes(re.sub(pattern, replacement, (FILES / "carry").read_bytes(), count=1))
    with pytest.raises(UserError, match=message):
        rnnlm_jax.load("model")


@pytest.mark.parametrize("missing", [1, 4])
def test_a_binary_model_that_is_cut_short_is_refused(missing):
    Path("model").write_bytes(lzma.decompress((FILES / "independent.xz").read_bytes())[:-missing])
    with pytest.raises(UserError, match="damaged"):
        rnnlm_jax.load("model")


@pytest.mark.parametrize("sizes", [(8, 1), (1, 30, 2, 1, 9, 30), (1, 1, 5, 1)])
def test_any_classes_are_written_with_counts_from_which_rnnlm_finds_them(sizes):
    network = make_network(sizes)
    stored = as_rnnlm(NeuralModel(network, Normalizer(), random_weights(network)), "it")
    found = frequency_classes(stored.vocabulary.counts, len(sizes), not stored.header["old_classes"])
    assert found.of_word.tolist() == network.classes.of_word.tolist() and stored.vocabulary.counts.min() > 0


def test_what_cannot_be_exported_is_named():
    for network, message in (
        (make_network((9,), name="lstm"), "its lstm layer"),
        (make_network((9,), direction="backward"), "direction=backward"),
    ):
        with pytest.raises(UserError, match=message):
            as_rnnlm(NeuralModel(network, Normalizer(), random_weights(network)), "it")
    with pytest.raises(UserError, match="not one network"):
        rnnlm_jax.export(STORED / "bigram.arpa")
    assert not Path("outputs").exists()
