"""The cells against Flax's own, their truncated gradients, and their settings."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rnnlm_jax import ModelConfig
from rnnlm_jax.cli.config_files import CONF
from rnnlm_jax.neural.cells.base import make_cell
from rnnlm_jax.neural.cells.mingru import linear_recurrence
from rnnlm_jax.neural.cells.registry import BUILT_IN
from rnnlm_jax.training.origin import check_layer_keys
from tests.helpers import assert_trees_close, make_network, read_keys

TIME, BATCH, HIDDEN = 5, 3, 4


def random_case(cell):
    generator = np.random.default_rng(0)
    inputs, grad_outputs = generator.normal(size=(2, TIME, BATCH, HIDDEN))
    first, keep = (
        generator.uniform(-0.5, 0.5, (BATCH, cell.state_size)),
        generator.random((TIME, BATCH)) > 0.15,
    )
    shapes = jax.eval_shape(cell.init, jax.random.key(0), inputs, first, keep)
    return (
        jax.tree.map(lambda leaf: generator.normal(size=leaf.shape), shapes),
        inputs,
        first,
        keep,
        grad_outputs,
    )


@pytest.mark.parametrize(("name", "gates"), [("lstm", "ifgo"), ("gru", "rzn")])
def test_gates_are_those_of_flax(name, gates):
    cell = make_cell(ModelConfig(name, HIDDEN))
    variables, inputs, state, keep, _ = random_case(cell)
    ours = {key: np.split(array, len(gates), axis=-1) for key, array in variables["params"].items()}
    theirs = {}
    for index, gate in enumerate(gates):
        theirs[f"i{gate}"], theirs[f"h{gate}"] = (
            {"kernel": ours[key][index]} for key in ("input_kernel", "kernel")
        )
        theirs[f"{'h' if name == 'lstm' else 'i'}{gate}"]["bias"] = ours["bias"][index]
    theirs.get("hn", {})["bias"] = np.zeros(HIDDEN)
    flax_cell, carry = (nn.LSTMCell, np.split(state, 2, 1)[::-1]) if name == "lstm" else (nn.GRUCell, state)
    for vector, actual in zip(
        inputs, cell.apply(variables, inputs, state, np.ones_like(keep))[0], strict=True
    ):
        carry, expected = flax_cell(HIDDEN).apply({"params": theirs}, carry, vector)
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "bptt"), [*(("elman", k) for k in (0, 1, 3, 4, None)), ("lstm", 2), ("lstm", None), ("gru", 0)]
)
def test_truncated_gradient_matches_explicit_unrolling(name, bptt):
    cell = make_cell(ModelConfig(name, HIDDEN)).clone(bptt=bptt)
    variables, inputs, first, keep, grad_outputs = random_case(cell)

    def step(weights, vector, state):
        if name == "elman":
            return jax.nn.sigmoid(vector + state @ weights["kernel"] + weights["bias"][None]) - 0.5
        from_input = vector @ weights["input_kernel"] + weights["bias"][None]
        return cell.step(from_input, state[:, :HIDDEN] @ weights["kernel"], state)

    def scanned(variables, inputs):
        return (cell.apply(variables, inputs, first, keep)[0] * grad_outputs).sum()

    def unrolled(variables, inputs):
        """A separate chain for each word, cut where its gradient must stop."""
        total = 0.0
        for word in range(TIME):
            state = first
            for time in range(word + 1):
                if bptt is not None and time == word - bptt:
                    state = jax.lax.stop_gradient(state)
                state = step(variables["params"], inputs[time], jnp.where(keep[time, :, None], state, 0))
            total += (state[:, :HIDDEN] * grad_outputs[word]).sum()
        return total

    with jax.enable_x64():
        actual, expected = (
            jax.value_and_grad(loss, (0, 1))(variables, jnp.asarray(inputs)) for loss in (scanned, unrolled)
        )
        assert_trees_close(actual, expected, 1e-10)


@pytest.mark.parametrize(("parallel", "steps"), [(True, 1), (True, 13), (False, 3)])
def test_the_linear_recurrence_and_its_gradients_are_those_of_a_loop(parallel, steps):
    decays, inputs, grad = np.random.default_rng(steps).random((3, steps, 4), np.float32)
    decays[steps // 2, 0] = 0

    def loop(decays, inputs, state):
        return jax.lax.scan(lambda h, now: (now[0] * h + now[1],) * 2, state, (decays, inputs))[1]

    def with_gradients(function):
        states, backward = jax.vjp(function, decays, inputs, grad[0])
        return states, backward(grad)

    ours = partial(linear_recurrence, parallel)
    actual, expected = jax.jit(lambda: (with_gradients(ours), with_gradients(loop)))()
    assert_trees_close(actual, expected, 1e-5)


def test_every_cell_has_a_config_and_every_config_is_valid():
    assert [read_keys([f"model={name}"]).model.name for name in BUILT_IN] == BUILT_IN
    for path in (*CONF.glob("model/*"), *CONF.glob("recipe/*")):
        keys = read_keys([f"{path.parent.name}={path.stem}"])
        assert keys.data.corpus == ("ptb" if path.stem.startswith("ptb_") else "demo")
        keys.check()
        check_layer_keys(keys)


@pytest.mark.parametrize(
    ("recipe", "least_count", "words", "weights"),
    [
        ("paper_3gram_k5", 5, 2148, 143_788 - 8),
        ("paper_4gram_k5", 5, 2148, 145_828),
        ("paper_3gram_k3", 3, 3093, 205_205),
        ("paper_4gram_k3", 3, 3093, 207_253),
    ],
)
def test_the_papers_networks_have_its_numbers_of_weights(recipe, least_count, words, weights):
    """Its Table 1, beyond the projection. The first entry there is 8 more than its own sizes give."""
    keys = read_keys(["task=tourist", f"recipe={recipe}"])
    settings = {key: getattr(keys.model, key) for key in ("name", "hidden", "embedding", "order")}
    shapes = make_network((words,) * keys.model.classes, **settings).weight_shapes
    assert (keys.data.min_count, shapes.input_rows.shape) == (least_count, (words, 32))
    assert sum(leaf.size for leaf in jax.tree.leaves((shapes.body.cell, shapes[2:]))) == weights
