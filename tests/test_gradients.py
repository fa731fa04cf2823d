"""The fast path against the dense oracle, and the oracle against first principles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rnnlm_jax.neural.dense_output import word_log_probs, word_logits
from rnnlm_jax.neural.panels import lay_out_panels
from rnnlm_jax.neural.word_layer import WordLayer
from rnnlm_jax.training.batches import Batcher
from rnnlm_jax.training.gradients import Objective, dropout
from tests.helpers import (
    UNEQUAL_CLASSES,
    assert_trees_close,
    first_step,
    make_network,
    random_batch,
    random_weights,
)

SHAPE = (8, 6)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def make_objective(network, batched=False, **options):
    layout = lay_out_panels(network.classes, network.vocabulary.counts, 48)
    return Objective(network, WordLayer(layout, batched), SHAPE[1], **options)


def random_case(objective, seed):
    network = objective.network
    state = np.random.default_rng(seed).uniform(-0.5, 0.5, (SHAPE[1], network.config.hidden))
    batch = first_step(random_batch(Batcher(network, objective.layer, SHAPE), seed))
    return random_weights(network, seed, np.float64), jnp.asarray(state), batch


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
@pytest.mark.parametrize("batched", [False, True])
def test_loss_and_every_gradient_agree_with_the_oracle(class_sizes, state, options, batched):
    objective = make_objective(make_network(class_sizes, state=state), batched, **options)
    tiled, dense = jax.jit(objective.tiled), jax.jit(objective.dense)
    for seed in range(10):
        case = random_case(objective, seed)
        assert_trees_close(tiled(*case), dense(*case), 1e-10)


def test_whole_window_gradient_matches_finite_differences():
    objective = make_objective(make_network())
    weights, state, batch = random_case(objective, 0)
    tiled = jax.jit(objective.tiled)
    leaves, structure = jax.tree.flatten(weights)
    for index, gradient in enumerate(jax.tree.leaves(tiled(weights, state, batch)[2])):
        direction = np.random.default_rng(index).normal(size=gradient.shape)
        losses = []
        for step in (1e-6, -1e-6):
            moved = [leaf + step * direction if at == index else leaf for at, leaf in enumerate(leaves)]
            losses.append(tiled(structure.unflatten(moved), state, batch)[0])
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(float((gradient * direction).sum()), rel=1e-6)


@pytest.mark.parametrize("class_sizes", [UNEQUAL_CLASSES, (70,)])
def test_probabilities_sum_to_one(class_sizes):
    network = make_network(class_sizes)
    states = jnp.asarray(np.random.default_rng(0).uniform(-0.5, 0.5, (9, 7)))
    weights = random_weights(network, dtype=np.float64)
    log_probs = word_log_probs(weights.body, network.classes, states, word_logits(weights, states))
    np.testing.assert_allclose(np.exp(log_probs).sum(axis=1), 1, rtol=1e-12)


def test_the_work_of_a_step_skips_other_classes():
    network = make_network((1, 16, *[200] * 50))
    layout = lay_out_panels(network.classes, network.vocabulary.counts, 4)
    plan = WordLayer(layout, False).plan(np.array([[0, 3, 9000, 9001]]))
    assert np.dot(plan.visit_counts[0, 0], [group.width for group in layout.groups]) == 16 + 200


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
