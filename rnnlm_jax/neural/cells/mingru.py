"""The minimal GRU of Feng et al. (2024), in a residual block.

Its gates see only the input, so the state follows a linear recurrence, with no matmul between steps.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.cells.base import Cell
from rnnlm_jax.neural.cells.gated import sigmoid

# The outputs start about as large as an LSTM's, so that the same learning rates serve.
_FIRST_SCALE = 0.25
_EPSILON = 1e-6


class Layer(Cell):
    """The state, times an output gate and a matrix, is added to the input, and RMS normalisation follows."""

    uses = ("model.embedding", "model.layers")

    @nn.compact
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        hidden, matmul = self.config.hidden, self.matmul
        gates = matmul.flat(inputs, self.kernel("input_kernel", inputs.shape[2], 3 * hidden))
        update, candidate, output_gate = jnp.split(gates + self.bias(3 * hidden)[None, None], 3, axis=2)
        update = sigmoid(update)
        decays = (1 - update) * keep[..., None].astype(inputs.dtype)
        states = linear_recurrence(not matmul.kernel, decays, update * candidate, state)
        outputs = matmul.flat(states * sigmoid(output_gate), self.kernel("output_kernel", hidden, hidden))
        # An embedding of another size than the layer has no residual connection.
        if inputs.shape[2] == hidden:
            outputs += inputs
        scale = self.param("scale", nn.initializers.constant(_FIRST_SCALE), (hidden,))
        inverse_rms = lax.rsqrt(jnp.square(outputs).mean(axis=2, keepdims=True) + _EPSILON)
        return outputs * inverse_rms * scale[None, None], states


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def linear_recurrence(parallel: bool, decays: Array, inputs: Array, state: Array) -> Array:
    """h[t] = decays[t] * h[t - 1] + inputs[t] along the first axis, where h[-1] is `state`.

    A `parallel` scan takes a number of rounds that is logarithmic in time. On one CPU core a loop is faster.
    """
    return _scan(parallel, decays, inputs, state)


def _scan(parallel: bool, decays: Array, inputs: Array, state: Array, reverse: bool = False) -> Array:
    def step(previous: Array, slices: tuple[Array, Array]) -> tuple[Array, Array]:
        decay, step_input = slices
        current = decay * previous + step_input
        return current, current

    def compose(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    if not parallel:
        return lax.scan(step, state, (decays, inputs), reverse=reverse)[1]
    products, sums = lax.associative_scan(compose, (decays, inputs), reverse=reverse)
    return products * state[None] + sums


def _forward(parallel: bool, decays: Array, inputs: Array, state: Array) -> tuple[Array, tuple[Array, ...]]:
    states = _scan(parallel, decays, inputs, state)
    return states, (decays, state, states)


def _backward(parallel: bool, residuals: tuple[Array, ...], grad_states: Array) -> tuple[Array, Array, Array]:
    """The gradient follows the same recurrence backwards, so none of the scan's partial results is saved."""
    decays, state, states = residuals
    next_decays = jnp.roll(decays, -1, axis=0)
    grad_inputs = _scan(parallel, next_decays, grad_states, jnp.zeros_like(state), reverse=True)
    previous = jnp.concatenate([state[None], states[:-1]])
    return grad_inputs * previous, grad_inputs, grad_inputs[0] * decays[0]


linear_recurrence.defvjp(_forward, _backward)
