from collections import Counter
from functools import partial
from itertools import pairwise

import jax
import numpy as np
import pytest

from rnnlm_jax import DataConfig, ModelConfig, OptimizerConfig
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.word_layer import Capacity
from rnnlm_jax.text.classes import frequency_classes
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.training.device_corpus import put_corpus
from rnnlm_jax.training.epochs import Epoch
from tests.helpers import assert_trees_close, batch_of, make_stepper

SGD = OptimizerConfig("sgd", 1.0)


def make_epoch(texts, shape, number=0, on_devices=0, **options):
    dataset = load_dataset(DataConfig(str(texts / "test"), str(texts / "valid"), min_count=3))
    vocabulary = dataset.vocabulary
    network = Network(ModelConfig(**options), vocabulary, frequency_classes(vocabulary.counts, 4))
    stepper = make_stepper(
        network, SGD, on_devices or 1, window=shape[0], streams=shape[1], word_layer="batched"
    )
    device_corpus = put_corpus(dataset.train, stepper) if on_devices else None
    return Epoch(dataset.train, stepper.batcher, (1, number), device_corpus), stepper


def running_text(epoch, stepper):
    """Inputs, targets and whether their step is fresh, with the streams laid end to end."""
    piece, steps = jax.device_put(epoch.piece(0, epoch.steps + 1)), np.arange(epoch.steps + 1)
    batch = jax.vmap(lambda step: stepper.batcher.batch(piece, step, stepper.index, Capacity()))(steps)
    batch = jax.device_get(batch)
    fresh = np.zeros(batch.targets.shape, bool)
    fresh[batch.fresh, :, 0] = True
    columns = [
        array.reshape(-1, stepper.shape[1]).T.ravel() for array in (batch.inputs, batch.targets, fresh)
    ]
    of_word = stepper.network.classes.of_word
    counts = [np.bincount(of_word[targets[targets >= 0]], minlength=4) for targets in batch.targets]
    np.testing.assert_array_equal(stepper.send(piece).class_counts, counts)
    return [column[columns[1] >= 0] for column in columns]


@pytest.mark.parametrize("state", ["reset", "carry"])
@pytest.mark.parametrize("shape", [(16, 4), (5, 7), (1, 1), (3, 1000)])
def test_an_epoch_predicts_every_token_once_from_the_one_before(texts, state, shape):
    epoch, stepper = make_epoch(texts, shape, state=state)
    (inputs, targets, fresh), vocabulary = running_text(epoch, stepper), stepper.network.vocabulary
    text = (texts / "test").read_text().replace("\n", " </s> ").split()
    ids = [vocabulary.words.index(word if word in vocabulary else "<unk>") for word in text]
    assert Counter(zip(inputs, targets, strict=True)) == Counter(pairwise([0, *ids]))
    assert inputs.tolist() == [0, *targets[:-1]]

    starts_stream = np.arange(len(ids)) % -(-len(ids) // shape[1]) == 0
    assert (fresh == starts_stream).all()
    is_rotation = str(targets.tolist())[1:-1] in str(ids + ids)
    assert is_rotation == (state == "carry")


def test_a_step_is_the_same_however_it_is_reached(texts):
    epoch, stepper = make_epoch(texts, (4, 3), direction="both", maxent_size=1000)
    later = make_epoch(texts, (4, 3), direction="both", maxent_size=1000)[0].piece(5, 2)
    cut = partial(batch_of, stepper.batcher, stepper.layer)
    assert_trees_close(cut(later, 1), cut(epoch.piece(0, 7), 6), 0)
    first, second = (make_epoch(texts, (4, 3), number)[0].piece(0, 7).words for number in (0, 1))
    assert (first != second).any()


@pytest.mark.parametrize(
    "options", [{}, {"state": "carry"}, {"direction": "backward"}, {"direction": "both", "maxent_size": 1000}]
)
def test_the_devices_cut_the_pieces_that_the_host_would(texts, options):
    by_host, by_devices = (make_epoch(texts, (4, 7), 3, devices, **options)[0] for devices in (0, 2))
    for first in (0, 3, by_host.steps - 2, by_host.steps):
        piece = by_devices.piece(first, 5)
        assert isinstance(piece.words, jax.Array)
        assert_trees_close(piece, by_host.piece(first, 5), 0)


def test_a_corpus_that_would_crowd_the_devices_stays_on_the_host(texts, monkeypatch):
    corpus = load_dataset(DataConfig(str(texts / "test"), str(texts / "valid"))).train
    stepper = make_epoch(texts, (4, 7))[1]
    assert put_corpus(corpus, stepper) is not None
    room = stepper.bytes_on_each_device() + corpus.stored.nbytes
    monkeypatch.setattr("rnnlm_jax.training.device_corpus.device_memory", lambda _: room)
    assert put_corpus(corpus, stepper) is None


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
