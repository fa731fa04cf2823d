"""How a program multiplies matrices."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rnnlm_jax.neural.kernels import calls


@dataclass(frozen=True)
class Matmul:
    """Factors are cast to the compute `dtype`, if there is one. Sums and results keep the weights' type.

    With `kernel`, our CPU kernel takes XLA's place. It needs float32, and `kernels.loading.available()`.
    A recurrence unrolls `unroll` time steps, which on an accelerator saves its loop's kernel launches.
    """

    dtype: DTypeLike | None = None
    kernel: bool = False
    unroll: int = 1

    def cast(self, array: Array) -> Array:
        return array if self.dtype is None else array.astype(self.dtype)

    def __call__(
        self, left: Array, right: Array, transpose_left: bool = False, transpose_right: bool = False
    ) -> Array:
        """Of two matrices, or of two stacks of them. The kernel reads a transposed factor where it lies."""
        return _matmul(self, transpose_left, transpose_right, left, right)

    def flat(self, left: Array, right: Array) -> Array:
        """Of each vector in `left` [..., depth] with one matrix."""
        return self(left.reshape(-1, left.shape[-1]), right).reshape(*left.shape[:-1], -1)


EXACT = Matmul()


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _matmul(how: Matmul, transpose_left: bool, transpose_right: bool, left: Array, right: Array) -> Array:
    if how.kernel:
        return calls.matmul(left, right, transpose_left, transpose_right)
    return jnp.matmul(
        how.cast(left.mT if transpose_left else left),
        how.cast(right.mT if transpose_right else right),
        # Accelerators round float32 factors to fewer bits unless told not to.
        precision=lax.Precision.HIGHEST if how.dtype is None else None,
        preferred_element_type=jnp.float64 if left.dtype == jnp.float64 else jnp.float32,
    )


def _forward(
    how: Matmul, transpose_left: bool, transpose_right: bool, left: Array, right: Array
) -> tuple[Array, tuple[Array, Array]]:
    return how(left, right, transpose_left, transpose_right), (left, right)


def _backward(
    how: Matmul, transpose_left: bool, transpose_right: bool, factors: tuple[Array, Array], grad: Array
) -> tuple[Array, Array]:
    """By hand, because JAX's own would round the gradients and not their factors."""
    left, right = factors
    return (
        how(right, grad, transpose_right, True)
        if transpose_left
        else how(grad, right, False, not transpose_right),
        how(grad, left, True, transpose_left)
        if transpose_right
        else how(left, grad, not transpose_left, False),
    )


_matmul.defvjp(_forward, _backward)
