"""The next word's distribution, word vectors, hidden states, prefixes' scores and pickles."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import UserError
from rnnlm_jax.neural.storage.rnnlm_conversion import RnnlmModel
from tests.helpers import random_model, small_config
from tests.slow_networks import outputs_after

WORDS = "a b c d"


@pytest.fixture
def models(trained, texts):
    ngram = rnnlm_jax.train_ngram(small_config(texts).data, rnnlm_jax.NgramConfig(3)).model
    return [trained.model, ngram, rnnlm_jax.mix([trained.model, ngram], weights=[0.3, 0.7]).model]


def test_the_next_words_sum_to_one_and_agree_with_the_scores_of_prefixes(models):
    for model in models:
        distribution = rnnlm_jax.next_words(model, "w1 new w10")
        values = list(distribution.values())
        assert values == sorted(values, reverse=True)
        assert sum(10**value for value in values) == pytest.approx(1, abs=0.01)
        (whole,) = rnnlm_jax.score(model, ["w1 new w10"])
        prefix, longer, empty = rnnlm_jax.score(model, ["w1 new w10", "w1 new w10 w33", ""], end=False)
        assert prefix.words == ["w1", "new", "w10"] and prefix.oov == [False, True, False]
        assert longer.log10_prob - prefix.log10_prob == pytest.approx(distribution["w33"], abs=1e-5)
        assert whole.log10_prob - prefix.log10_prob == pytest.approx(distribution["</s>"], abs=1e-5)
        assert (empty.log10_prob, empty.cross_entropy) == (0, np.inf)


def test_a_backward_model_gives_the_word_before_and_scores_no_prefix():
    model = random_model(WORDS, direction="backward")
    (scored,) = rnnlm_jax.score(model, ["a b c"])
    assert rnnlm_jax.next_words(model, "b c")["a"] == pytest.approx(scored.log10_probs[0], abs=1e-5)
    with pytest.raises(UserError, match="end=False"):
        rnnlm_jax.score(model, ["a"], end=False)


@pytest.mark.parametrize(
    "options", [{}, {"name": "lstm", "layers": 2}, {"direction": "backward"}, {"direction": "both"}]
)
def test_hidden_states_are_those_of_the_slow_network(options):
    model = random_model(WORDS, **options)
    ids = np.random.default_rng(0).integers(1, 5, 40).tolist()
    sentence = " ".join(model.vocabulary.words[word] for word in ids)
    states, of_empty = rnnlm_jax.hidden_states(model, [sentence, ""])

    def slow(words, side=0):
        return np.array(outputs_after(model.network, jax.device_get(model.weights), words, side))

    expected = slow([0, *ids])
    if model.direction == "backward":
        *of_words, last = slow([0, *ids[::-1]])
        expected = [*of_words[::-1], last]
    elif model.direction == "both":
        expected = np.hstack([expected, [*slow([0, *ids[:0:-1]], 1)[::-1], *slow([0], 1)]])
    np.testing.assert_allclose(states, expected, atol=1e-5)
    assert of_empty.shape == (1, states.shape[1])


def test_word_vectors_are_copies_in_the_vocabularys_order_on_any_devices(trained, models):
    split = rnnlm_jax.load(trained.folder, devices=3)
    weights = trained.model.weights
    np.testing.assert_array_equal(rnnlm_jax.embeddings(split), weights.input_rows)
    np.testing.assert_array_equal(rnnlm_jax.embeddings(split, "output"), weights.output_rows)
    rnnlm_jax.embeddings(trained.model)[:] = 0
    assert rnnlm_jax.embeddings(trained.model).any()
    with pytest.raises(UserError, match="Only a network"):
        rnnlm_jax.embeddings(models[1])


def test_batches_of_many_sizes_share_their_programs(caplog):
    model = random_model(WORDS)
    words = np.random.default_rng(0).integers(5, size=64)
    _, expected = model.advance(model.start(64), words)
    with jax.log_compiles():
        for size in range(1, 65):
            state, log10_probs = model.advance(model.start(size), words[:size])
            assert len(state) == size
            np.testing.assert_allclose(log10_probs, expected[:size], atol=1e-5)
    # Two programs each for 1, 16 and 32 rows.
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 6


def test_every_kind_of_model_survives_pickling(models, trained):
    from_rnnlm = rnnlm_jax.load(rnnlm_jax.export(trained.folder))
    assert isinstance(from_rnnlm, RnnlmModel)
    for model in (*models, from_rnnlm, rnnlm_jax.load(trained.folder, devices=2)):
        copy = pickle.loads(pickle.dumps(model))
        (before,), (after,) = (rnnlm_jax.score(each, ["w1 new w10"]) for each in (model, copy))
        assert after.log10_probs == pytest.approx(before.log10_probs, abs=1e-5)
        assert (type(copy), copy.path, copy.fingerprint()) == (type(model), model.path, model.fingerprint())


def test_a_worker_process_scores_with_a_model_that_it_is_sent(models):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = pool.submit(rnnlm_jax.evaluate, models[2], ["w1 w10"]).result()
    assert there.log10_prob == pytest.approx(rnnlm_jax.evaluate(models[2], ["w1 w10"]).log10_prob)
