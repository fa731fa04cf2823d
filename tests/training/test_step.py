import jax
import numpy as np
import optax
import pytest

from rnnlm_jax import OptimizerConfig, UserError
from rnnlm_jax.training.step.optimizers import ArrayRule, RowRule, row_rules
from tests.helpers import (
    assert_trees_close,
    batch_of,
    make_network,
    make_stepper,
    random_piece,
    random_weights,
    take_steps,
)

NETWORK = make_network()
START = random_weights(NETWORK)
TOKENS = 8 * 6


def mean_gradient(stepper, start=START):
    batch = batch_of(stepper.batcher, stepper.layer, random_piece(stepper.batcher, seed=1, steps=4))
    window = jax.jit(stepper.window_loss.dense)(start, np.zeros((6, 7), np.float32), stepper.index, batch)
    return optax.tree.scale(1 / TOKENS, window.gradient)


@pytest.mark.parametrize(
    "optimizer",
    [
        OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15, weight_decay=0.1, clip=0.05, table_decay=0.2),
        OptimizerConfig("sgd", 0.5, weight_decay=0.1, clip=0.05),
        OptimizerConfig("sgd", 0.5, options={"momentum": 0.9}),
    ],
)
def test_several_fast_steps_equal_the_oracles(optimizer):
    dense, looped, batched = (
        take_steps(make_stepper(NETWORK, optimizer, dropout=0.2, input_dropout=0.2, **path), 4, 0.5)
        for path in ({"fast": False}, {"word_layer": "auto"}, {"word_layer": "batched"})
    )
    assert_trees_close(looped, dense, 2e-5)
    assert_trees_close(batched, dense, 2e-5)


def test_sgd_steps_down_the_mean_gradient():
    stepper = make_stepper(NETWORK, OptimizerConfig("sgd", 0.8, clip=None))
    end, losses = take_steps(stepper, 1, rate_scale=0.5)
    assert_trees_close(end.weights, optax.tree.add_scale(START, -0.4, mean_gradient(stepper)), 1e-5)
    assert losses[0] > 0 and not losses[1:].any()


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9}])
def test_sgd_steps_a_tied_table_down_the_sum_of_its_two_gradients(options):
    network = make_network(tied=True)
    start = random_weights(network)
    stepper = make_stepper(
        network, OptimizerConfig("sgd", 0.8, clip=None, options=options), word_layer="batched"
    )
    gradient = mean_gradient(stepper, start)
    total = gradient._replace(input_rows=None, output_rows=gradient.input_rows + gradient.output_rows)
    assert_trees_close(take_steps(stepper, 1)[0].weights, optax.tree.add_scale(start, -0.8, total), 1e-5)


def test_another_optimiser_gives_what_optax_gives():
    stepper = make_stepper(NETWORK, OptimizerConfig("rmsprop", 0.01, clip=None, options={"decay": 0.8}))
    rmsprop = optax.rmsprop(0.01, decay=0.8)
    changes, _ = rmsprop.update(mean_gradient(stepper), rmsprop.init(START))
    assert_trees_close(take_steps(stepper, 1)[0].weights, optax.apply_updates(START, changes), 1e-5)


def test_clipping_bounds_the_step():
    end, _ = take_steps(make_stepper(NETWORK, OptimizerConfig("sgd", 1.0, clip=0.01)), 1)
    moved = optax.tree.sub(end.weights, START)
    assert float(optax.tree.norm((moved.input_rows, moved.body))) == pytest.approx(0.01, rel=1e-3)


def test_row_adagrad_and_weight_decay_by_hand():
    rule = RowRule(adaptive=True, rate=0.5, weight_decay=0.2, tokens_per_step=1)
    gradient, used = np.array([[100.0, -700.0], [0, 0]]), np.array([True, False])
    rows, accumulators, _ = rule.update(np.ones((2, 2)), np.array([750_000.0, 4.0]), gradient, used, 1.0)
    np.testing.assert_allclose(accumulators, [1e6, 4])
    np.testing.assert_allclose(rows, [[0.9 - 0.05, 0.9 + 0.35], [1, 1]], rtol=1e-5)


@pytest.mark.parametrize(("table_decay", "expected"), [(None, 0.2), (0.0, 0.0), (0.01, 0.01)])
def test_the_tables_may_have_a_decay_of_their_own(table_decay, expected):
    config = OptimizerConfig("sgd", 0.5, weight_decay=0.2, table_decay=table_decay)
    assert [rule.weight_decay for rule in row_rules(config, 1)] == [expected] * 2


def test_optax_optimisers_give_the_tables_their_own_decay_too():
    rule = ArrayRule(OptimizerConfig("adam", 0.5, weight_decay=0.2, table_decay=0.02))
    updated, _ = rule.update(START, rule.init(START), optax.tree.zeros_like(START), 1.0)
    expected = START._replace(
        input_rows=0.99 * START.input_rows,
        body=jax.tree.map(lambda weight: 0.9 * weight if weight.ndim > 1 else weight, START.body),
        output_rows=0.99 * START.output_rows,
    )
    assert_trees_close(updated, expected, 1e-6)


def test_weight_decay_spares_biases():
    rule = ArrayRule(OptimizerConfig("sgd", 0.5, weight_decay=0.2))
    weights = {"bias": np.ones(1), "kernel": np.ones((1, 1))}
    updated, _ = rule.update(weights, rule.init(weights), optax.tree.zeros_like(weights), 1.0)
    assert (updated["bias"].item(), updated["kernel"].item()) == pytest.approx((1, 0.9))


def test_a_non_finite_loss_ends_the_call_at_that_step():
    weights = START._replace(output_bias=START.output_bias * np.nan)
    _, losses = take_steps(make_stepper(NETWORK, OptimizerConfig("sgd", 1.0, clip=0.01)), 4, weights=weights)
    assert np.isnan(losses[0]) and not losses[1:].any()


@pytest.mark.parametrize(
    ("name", "options"), [("adamm", {}), ("chain", {}), ("lbfgs", {}), ("adam", {"beta": 0.9})]
)
def test_unusable_optimisers_are_refused(name, options):
    with pytest.raises(UserError, match=f"optimizer.name={name}"):
        ArrayRule(OptimizerConfig(name, 0.1, options=options))
