"""The fast path against the dense oracle, and the oracle against first principles."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from rnnlm_jax.neural.matmul import EXACT
from rnnlm_jax.neural.output import tiled
from rnnlm_jax.neural.output.choice import make_word_layer
from rnnlm_jax.neural.output.dense import word_log_probs, word_logits
from rnnlm_jax.neural.sharding.row_split import even_split
from rnnlm_jax.training.step.batches import Batcher
from rnnlm_jax.training.step.gradients import WindowLoss
from rnnlm_jax.training.step.regularizers import Regularizers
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


def make_window_loss(network, bptt=None, **regularizers):
    layer = make_word_layer(network, even_split(len(network.vocabulary), 1), 48, "cpu", "batched")
    return WindowLoss(network, layer, Regularizers(SHAPE[1], **regularizers), bptt)


def random_case(window_loss, seed):
    network = window_loss.network
    state = np.random.default_rng(seed).uniform(-0.5, 0.5, (SHAPE[1], network.config.hidden))
    batcher = Batcher(network, *SHAPE, 1)
    batch = batch_of(batcher, window_loss.layer, random_piece(batcher, seed))
    return random_weights(network, seed, np.float64), jnp.asarray(state), window_loss.layer.index, batch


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
    window_loss = make_window_loss(make_network(class_sizes, state=state), **options)
    fast, dense = jax.jit(window_loss.fast), jax.jit(window_loss.dense)
    for seed in range(10):
        case = random_case(window_loss, seed)
        assert_trees_close(fast(*case), dense(*case), 1e-10)


def test_penalties_add_their_gradients_and_leave_the_reported_loss():
    network = make_network()
    plain, penalized = (
        make_window_loss(network),
        make_window_loss(network, activation_penalty=2, temporal_penalty=3),
    )
    weights, state, index, batch = random_case(plain, 0)
    inputs, targets = np.asarray(batch.inputs[0]), np.asarray(batch.targets[0])

    def slow_penalty(weights):
        cell, previous, total = weights.body.cell, state, 0
        for time, words in enumerate(inputs):
            kept = (words != 0)[:, None]
            vectors = jnp.where((words >= 0)[:, None], weights.input_rows[words], 0)
            current = (
                jax.nn.sigmoid(vectors + jnp.where(kept, previous, 0) @ cell["kernel"] + cell["bias"][None])
                - 0.5
            )
            squares = 2 * current**2 + jnp.where(kept & (time > 0), 3 * (current - previous) ** 2, 0)
            total += squares.mean(axis=1)[targets[time] >= 0].sum()
            previous = current
        return total

    without, added = (jax.jit(loss.fast)(weights, state, index, batch) for loss in (plain, penalized))
    assert added.loss == pytest.approx(float(without.loss))
    expected = jax.jit(jax.grad(slow_penalty))(weights)
    assert_trees_close(optax.tree.sub(added.gradient, without.gradient), expected, 1e-10)


def test_whole_window_gradient_matches_finite_differences():
    window_loss = make_window_loss(make_network())
    weights, *inputs = random_case(window_loss, 0)
    fast = jax.jit(window_loss.fast)
    leaves, structure = jax.tree.flatten(weights)
    for index, gradient in enumerate(jax.tree.leaves(fast(weights, *inputs).gradient)):
        direction = np.random.default_rng(index).normal(size=gradient.shape)
        losses = []
        for step in (1e-6, -1e-6):
            moved = [leaf + step * direction if at == index else leaf for at, leaf in enumerate(leaves)]
            losses.append(fast(structure.unflatten(moved), *inputs).loss)
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(float((gradient * direction).sum()), rel=1e-6)


@pytest.mark.parametrize("class_sizes", [UNEQUAL_CLASSES, (70,)])
def test_probabilities_sum_to_one(class_sizes):
    network = make_network(class_sizes)
    states = jnp.asarray(np.random.default_rng(0).uniform(-0.5, 0.5, (9, 7)))
    weights = random_weights(network, dtype=np.float64)
    log_probs = word_log_probs(weights.body, network.classes, states, word_logits(weights, states))
    np.testing.assert_allclose(np.exp(log_probs).sum(axis=1), 1, rtol=1e-12)


@pytest.mark.parametrize("transposes", [(False, False), (False, True), (True, False), (True, True)])
def test_a_matmuls_own_gradients_are_jaxs(transposes):
    generator = np.random.default_rng(0)
    left, right, weights = (generator.normal(size=shape) for shape in ((3, 4), (4, 5), (3, 5)))
    operands = [
        operand.T if transposed else operand
        for operand, transposed in zip((left, right), transposes, strict=True)
    ]
    grads = jax.grad(lambda pair: (EXACT(*pair, *transposes) * weights).sum())(operands)
    for grad, transposed, expected in zip(
        grads, transposes, (weights @ right.T, left.T @ weights), strict=True
    ):
        np.testing.assert_allclose(grad.T if transposed else grad, expected)
