"""The Elman recurrence and its truncated backward pass.

The state is stored as sigmoid(x) - 0.5. Centred inputs make every matmul after it far better
conditioned, and the offset folds into the biases, so the model is still Elman's.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.cells.base import Cell
from rnnlm_jax.neural.cells.fused import can_fuse, fused_recurrence
from rnnlm_jax.neural.cells.unrolling import backward_scan
from rnnlm_jax.neural.kernels.signatures import CellKind
from rnnlm_jax.neural.matmul import Matmul


class Layer(Cell):
    """Sigmoid units. A word's embedding is added to their pre-activations.

    Only a tied embedding passes through an input matrix first. Otherwise the state would resemble the output
    vector of the word just read, and predict that word again.
    """

    uses = ("train.bptt", "train.weight_dropout")

    @nn.compact
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        hidden = self.config.hidden
        kernel = self.kernel("kernel", hidden, hidden)
        if self.config.tied:
            inputs = self.matmul.flat(inputs, self.kernel("input_kernel", hidden, hidden))
        bias = self.bias(hidden)
        if can_fuse(self.matmul, self.bptt, len(inputs)):
            return fused_recurrence(CellKind.ELMAN, self.matmul, kernel, bias, inputs, state, keep)
        kept = keep[..., None].astype(inputs.dtype)
        states = _recur(self.bptt, self.matmul, kernel, inputs + bias[None, None], state, kept)
        return states, states


def _forward(
    bptt: int | None, matmul: Matmul, kernel: Array, inputs: Array, state: Array, keep: Array
) -> Array:
    if matmul.kernel:
        no_bias = jnp.zeros(len(kernel))
        return fused_recurrence(CellKind.ELMAN, matmul, kernel, no_bias, inputs, state, keep[..., 0])[0]
    kernel = matmul.cast(kernel)

    def step(previous: Array, slices: tuple[Array, Array]) -> tuple[Array, Array]:
        step_input, kept = slices
        current = 0.5 * jnp.tanh(0.5 * (step_input + kept * matmul(previous, kernel)))
        return current, current

    return lax.scan(step, state, (inputs, keep), unroll=matmul.unroll)[1]


def _forward_with_residuals(
    bptt: int | None, matmul: Matmul, kernel: Array, inputs: Array, state: Array, keep: Array
) -> tuple[Array, tuple[Array, ...]]:
    states = _forward(bptt, matmul, kernel, inputs, state, keep)
    return states, (kernel, state, keep, states)


def _backward(
    bptt: int | None, matmul: Matmul, residuals: tuple[Array, ...], grad_states: Array
) -> tuple[Array | None, ...]:
    """Truncated BPTT. A sigmoid's derivative follows from its output, so only the states are saved."""
    kernel, state, keep, states = residuals
    kernel_transposed = matmul.cast(kernel.T)

    def through_sigmoid(grad: Array, states: Array) -> Array:
        return grad * (0.25 - states * states)

    def whole_window(grad_carry: Array, slices: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        grad, current, kept = slices
        grad_preacts = matmul.cast(through_sigmoid(grad + grad_carry, current))
        return matmul(grad_preacts, kernel_transposed) * kept, grad_preacts

    def one_step_further(_: int, grad_preacts: Array) -> Array:
        grad_previous = matmul.flat(grad_preacts[1:], kernel_transposed) * keep[1:]
        return through_sigmoid(grad_states + jnp.pad(grad_previous, ((0, 1), (0, 0), (0, 0))), states)

    if bptt is None or bptt >= len(states) - 1:
        sequences = (grad_states, states, keep)
        grad_preacts = backward_scan(whole_window, jnp.zeros_like(state), sequences, matmul.unroll)
    else:
        grad_preacts = lax.fori_loop(0, bptt, one_step_further, through_sigmoid(grad_states, states))
    # A CPU does not vectorise arithmetic that is fused with a concatenation.
    previous = jnp.concatenate([state[None] * keep[:1], states[:-1] * keep[1:]])
    previous = lax.optimization_barrier(matmul.cast(previous))
    hidden = len(kernel)
    grad_kernel = matmul(previous.reshape(-1, hidden), grad_preacts.reshape(-1, hidden), transpose_left=True)
    return grad_kernel, grad_preacts.astype(kernel.dtype), None, None


_recur = jax.custom_vjp(_forward, nondiff_argnums=(0, 1))
_recur.defvjp(_forward_with_residuals, _backward)
