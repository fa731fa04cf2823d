"""The recurrence of a built-in layer on a CPU: one kernel call for a window, and one for its gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.kernels.signatures import CellKind
from rnnlm_jax.neural.matmul import Matmul

_Residuals = tuple[calls.Recurrence, calls.Activations]


def can_fuse(matmul: Matmul, bptt: int | None, steps: int) -> bool:
    """The kernel sends gradients through the whole window."""
    return matmul.kernel and (bptt is None or bptt >= steps - 1)


def fused_recurrence(
    kind: CellKind, matmul: Matmul, kernel: Array, bias: Array, from_input: Array, state: Array, keep: Array
) -> tuple[Array, Array]:
    """As `Cell.__call__`, from the inputs' pre-activations. Gradients flow only from the outputs."""
    outputs, cells = _recur(kind, matmul, kernel, bias, from_input, state, keep.astype(state.dtype))
    if kind is not CellKind.LSTM:
        return outputs, outputs
    return outputs, jnp.concatenate([outputs, lax.stop_gradient(cells)], axis=2)


def _forward(
    kind: CellKind, matmul: Matmul, kernel: Array, bias: Array, from_input: Array, state: Array, keep: Array
) -> tuple[tuple[Array, Array], _Residuals]:
    layer = calls.Recurrence(kernel, bias, state, keep)
    activations = calls.recur(kind, layer, from_input, matmul.dtype is not None)
    return (activations.outputs, activations.cells), (layer, activations)


def _backward(
    kind: CellKind, matmul: Matmul, residuals: _Residuals, grads: tuple[Array, Array]
) -> tuple[Array | None, ...]:
    gradients = calls.recur_backward(kind, *residuals, grads[0], matmul.dtype is not None)
    grad_kernel = matmul(gradients.previous, gradients.from_output, transpose_left=True)
    return grad_kernel, gradients.bias, gradients.from_input, None, None


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _recur(kind: CellKind, matmul: Matmul, *arrays: Array) -> tuple[Array, Array]:
    return _forward(kind, matmul, *arrays)[0]


_recur.defvjp(_forward, _backward)
