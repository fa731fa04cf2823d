"""Matmuls with a chosen compute dtype and backend."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rnnlm_jax.neural.kernels import calls


@dataclass(frozen=True)
class Matmul:
    """A matmul that casts its operands to the compute `dtype`, if any, and accumulates in the weights' dtype.

    With `kernel`, our CPU kernel takes XLA's place. It needs float32 and `kernels.loading.available()`.
    A recurrence unrolls `unroll` time steps, which on an accelerator saves its loop's kernel launches.
    """

    dtype: DTypeLike | None = None
    kernel: bool = False
    unroll: int = 1

    def cast(self, array: Array) -> Array:
        """An operand in the compute dtype, unless the kernel rounds it as it reads."""
        return array if self.dtype is None or self.kernel else array.astype(self.dtype)

    def __call__(
        self, left: Array, right: Array, transpose_left: bool = False, transpose_right: bool = False
    ) -> Array:
        """Multiply two matrices, or two batches of them. The CPU kernel transposes without a copy."""
        return _matmul(self, transpose_left, transpose_right, left, right)

    def flat(self, left: Array, right: Array) -> Array:
        """Multiply `left` [..., depth] by `right` [depth, columns], as a single matmul."""
        return self(left.reshape(-1, left.shape[-1]), right).reshape(*left.shape[:-1], -1)


EXACT = Matmul()


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _matmul(matmul: Matmul, transpose_left: bool, transpose_right: bool, left: Array, right: Array) -> Array:
    if matmul.kernel:
        return calls.matmul(left, right, transpose_left, transpose_right, matmul.dtype is not None)
    return jnp.matmul(
        matmul.cast(left.mT if transpose_left else left),
        matmul.cast(right.mT if transpose_right else right),
        # Accelerators round float32 operands to fewer bits unless told not to.
        precision=lax.Precision.HIGHEST if matmul.dtype is None else None,
        preferred_element_type=jnp.float64 if left.dtype == jnp.float64 else jnp.float32,
    )


def _forward(
    matmul: Matmul, transpose_left: bool, transpose_right: bool, left: Array, right: Array
) -> tuple[Array, tuple[Array, Array]]:
    return matmul(left, right, transpose_left, transpose_right), (left, right)


def _backward(
    matmul: Matmul, transpose_left: bool, transpose_right: bool, operands: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """A custom VJP, because JAX's would round the gradients to the compute dtype, not their operands."""
    left, right = operands
    if transpose_left:
        grad_left = matmul(right, grad, transpose_right, True)
    else:
        grad_left = matmul(grad, right, False, not transpose_right)
    if transpose_right:
        grad_right = matmul(grad, left, True, transpose_left)
    else:
        grad_right = matmul(left, grad, not transpose_left, False)
    return grad_left, grad_right


_matmul.defvjp(_forward, _backward)
