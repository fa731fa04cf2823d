"""The fast path against the dense oracle, and the oracle against first principles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rnnlm_jax.neural.matmul import EXACT
from rnnlm_jax.neural.output import tiled
from rnnlm_jax.neural.output.choice import make_word_layer
from rnnlm_jax.neural.output.dense import word_log_probs, word_logits
from rnnlm_jax.neural.sharding.row_split import even_split
from rnnlm_jax.training.step.batches import Batcher
from rnnlm_jax.training.step.gradients import WindowLoss, dropout
from tests.helpers import (
    UNEQUAL_CLASSES,
    assert_trees_close,
    batch_of,
    make_network,
    random_piece,
    random_weights,
)

SHAPE = (8, 6)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def make_objective(network, **options):
    layer = make_word_layer(network, even_split(len(network.vocabulary), 1), 48, "cpu", "batched")
    return WindowLoss(network, layer, SHAPE[1], **options)


def random_case(objective, seed):
    network = objective.network
    state = np.random.default_rng(seed).uniform(-0.5, 0.5, (SHAPE[1], network.config.hidden))
    batcher = Batcher(network, *SHAPE, 1)
    batch = batch_of(batcher, objective.layer, random_piece(batcher, seed))
    return random_weights(network, seed, np.float64), jnp.asarray(state), objective.layer.index, batch


@pytest.mark.parametrize(
    ("class_sizes", "state", "options"),
    [
        (UNEQUAL_CLASSES, "reset", {}),
        (UNEQUAL_CLASSES, "carry", {"bptt": 2, "dropout": 0.3, "input_dropout": 0.2}),
        ((70,), "reset", {}),
        ((1, 1, 1, 1), "reset", {}),
        ((2, 3), "carry", {}),
        ((100, 3, 40, 2), "reset", {}),
    ],
)
def test_loss_and_every_gradient_agree_with_the_oracle(class_sizes, state, options, monkeypatch):
    monkeypatch.setattr(tiled, "TILE", tiled.TileShape(16, 2, 4))
    objective = make_objective(make_network(class_sizes, state=state), **options)
    fast, dense = jax.jit(objective.fast), jax.jit(objective.dense)
    for seed in range(10):
        case = random_case(objective, seed)
        assert_trees_close(fast(*case), dense(*case), 1e-10)


def test_whole_window_gradient_matches_finite_differences():
    objective = make_objective(make_network())
    weights, *inputs = random_case(objective, 0)
    fast = jax.jit(objective.fast)
    leaves, structure = jax.tree.flatten(weights)
    for index, gradient in enumerate(jax.tree.leaves(fast(weights, *inputs)[2])):
        direction = np.random.default_rng(index).normal(size=gradient.shape)
        losses = []
        for step in (1e-6, -1e-6):
            moved = [leaf + step * direction if at == index else leaf for at, leaf in enumerate(leaves)]
            losses.append(fast(structure.unflatten(moved), *inputs)[0])
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(float((gradient * direction).sum()), rel=1e-6)


@pytest.mark.parametrize("class_sizes", [UNEQUAL_CLASSES, (70,)])
def test_probabilities_sum_to_one(class_sizes):
    network = make_network(class_sizes)
    states = jnp.asarray(np.random.default_rng(0).uniform(-0.5, 0.5, (9, 7)))
    weights = random_weights(network, dtype=np.float64)
    log_probs = word_log_probs(weights.body, network.classes, states, word_logits(weights, states))
    np.testing.assert_allclose(np.exp(log_probs).sum(axis=1), 1, rtol=1e-12)


def test_dropout_keeps_the_mean_and_draws_independent_masks():
    numbers = jnp.arange(100_000, dtype=jnp.uint32).reshape(500, 200)
    masks = np.array([dropout(jnp.ones((500, 200)), 0.3, jnp.uint32(seed), numbers) for seed in (1, 2)])
    assert np.unique(masks) == pytest.approx([0, 1 / 0.7])
    assert masks.mean() == pytest.approx(1, abs=0.01)
    for one, other in (
        (masks[0], masks[1]),
        (masks[0, 1:], masks[0, :-1]),
        (masks[0, :, 1:], masks[0, :, :-1]),
    ):
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.015


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
def test_a_matmuls_own_gradients_are_jaxs(transposes):
    generator = np.random.default_rng(0)
    left, right, weights = (generator.normal(size=shape) for shape in ((3, 4), (4, 5), (3, 5)))
    factors = [
        factor.T if turned else factor for factor, turned in zip((left, right), transposes, strict=True)
    ]
    found = jax.grad(lambda pair: (EXACT(*pair, *transposes) * weights).sum())(factors)
    for grad, turned, expected in zip(found, transposes, (weights @ right.T, left.T @ weights), strict=True):
        np.testing.assert_allclose(grad.T if turned else grad, expected)
