from collections import Counter
from itertools import pairwise

import jax
import numpy as np
import pytest

from rnnlm_jax import DataConfig, ModelConfig
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.choice import make_word_layer
from rnnlm_jax.neural.sharding.row_split import even_split
from rnnlm_jax.text.classes import frequency_classes
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.training.batches import Batcher, Epoch
from tests.helpers import assert_trees_close


def make_epoch(texts, state, shape, number=0):
    dataset = load_dataset(DataConfig(str(texts / "test"), str(texts / "valid"), min_count=3))
    vocabulary = dataset.vocabulary
    network = Network(ModelConfig(state=state), vocabulary, frequency_classes(vocabulary.counts, 4))
    layer = make_word_layer(network, even_split(len(vocabulary), 1), 1000, "cpu", "batched")
    return Epoch(dataset.train, Batcher(network, layer, shape), (1, number)), vocabulary


def running_text(epoch, streams):
    """Inputs, targets and whether their step is fresh, with the streams laid end to end."""
    batch = epoch.batch(0, epoch.steps + 1)
    fresh = np.zeros(batch.targets.shape, bool)
    fresh[batch.fresh, :, 0] = True
    columns = [array.reshape(-1, streams).T.ravel() for array in (batch.inputs, batch.targets, fresh)]
    return [column[columns[1] >= 0] for column in columns]


@pytest.mark.parametrize("state", ["reset", "carry"])
@pytest.mark.parametrize("shape", [(16, 4), (5, 7), (1, 1), (3, 1000)])
def test_an_epoch_predicts_every_token_once_from_the_one_before(texts, state, shape):
    epoch, vocabulary = make_epoch(texts, state, shape)
    inputs, targets, fresh = running_text(epoch, shape[1])
    text = (texts / "test").read_text().replace("\n", " </s> ").split()
    ids = [vocabulary.words.index(word if word in vocabulary else "<unk>") for word in text]
    assert Counter(zip(inputs, targets, strict=True)) == Counter(pairwise([0, *ids]))
    assert inputs.tolist() == [0, *targets[:-1]]

    starts_stream = np.arange(len(ids)) % -(-len(ids) // shape[1]) == 0
    assert (fresh == starts_stream).all()
    is_rotation = str(targets.tolist())[1:-1] in str(ids + ids)
    assert is_rotation == (state == "carry")


def test_a_step_is_the_same_however_it_is_reached(texts):
    epoch, _ = make_epoch(texts, "reset", (4, 3))
    later, whole = make_epoch(texts, "reset", (4, 3))[0].batch(5, 2), epoch.batch(0, 7)
    assert_trees_close(later, jax.tree.map(lambda array: array[5:], whole), 0)
    assert (make_epoch(texts, "reset", (4, 3), number=1)[0].batch(0, 7).targets != whole.targets).any()


@pytest.mark.parametrize("backward", [False, True])
def test_runs_of_the_text_equal_its_tokens_taken_one_by_one(texts, backward):
    generator = np.random.default_rng(0)
    corpus = load_dataset(DataConfig(str(texts / "test"), str(texts / "valid"))).train
    corpus = corpus.select(generator.permutation(corpus.sentences))
    for length in (1, 2, 7, 50, 2 * corpus.tokens):
        firsts = np.arange(-length - 2, corpus.tokens + 2)
        positions = firsts[:, None] + np.arange(length)
        inside = (positions >= 0) & (positions < corpus.tokens)
        expected = np.where(inside, corpus.take(positions * inside, backward), 0)
        np.testing.assert_array_equal(corpus.runs(firsts, length, backward), expected)
