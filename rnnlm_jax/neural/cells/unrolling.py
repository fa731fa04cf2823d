"""The scan of a backward pass through time, unrolled in the way that a GPU runs fastest."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
from jax import Array, lax


def backward_scan(
    step: Callable[[Array, Any], tuple[Array, Any]], carry: Array, sequences: Any, unroll: int
) -> Any:
    """The stacked outputs of a reversed `lax.scan`.

    Unrolled whole, that concatenates the steps' outputs at the end, which is slower than a copy. Here each
    step writes into the stack.
    """
    length = len(jax.tree.leaves(sequences)[0])
    if length > unroll:
        stacked = lax.scan(step, carry, sequences, reverse=True, unroll=unroll)[1]
    else:
        stacked = None
        for time in reversed(range(length)):
            carry, outputs = step(carry, jax.tree.map(itemgetter(time), sequences))
            if stacked is None:
                stacked = jax.tree.map(lambda leaf: lax.empty((length, *leaf.shape), leaf.dtype), outputs)
            stacked = jax.tree.map(
                partial(lax.dynamic_update_index_in_dim, index=time, axis=0), stacked, outputs
            )
    # XLA would otherwise split a sum over them into a kernel for each time step.
    return lax.optimization_barrier(stacked)
