"""Scaled dot-product attention to the encoder's outputs: by a CPU kernel, or by masked matmuls."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.kernels import attention_calls
from rnnlm_jax.neural.matmul import Matmul

# Not infinite, since padding may have nothing to attend to.
_MASKED = -1e9


class Memory(NamedTuple):
    """The sources' keys and values, and which rows of them each query reads.

    Without `offsets`, each group of queries reads within its own equal share of the rows. With them, all
    of a group's queries read the same rows.
    """

    layers: list[tuple[Array, Array]]  # each decoder layer's keys and values, [source tokens, hidden]
    firsts: Array  # [groups, queries]
    lengths: Array  # [groups, queries]
    offsets: Array | None = None  # from 0 up to the longest length, or further

    def attended(self, layer: int, queries: Array, matmul: Matmul) -> Array:
        """The context of each of the `queries` [groups * queries, hidden]."""
        keys, values = self.layers[layer]
        groups, hidden = len(self.firsts), queries.shape[1]
        queries /= math.sqrt(hidden)
        if matmul.kernel:
            return attention_calls.attend(queries, keys, values, self.firsts.ravel(), self.lengths.ravel())
        if self.offsets is None:
            rows = jnp.arange(len(keys), dtype=self.firsts.dtype).reshape(groups, -1)
            keys, values = (array.reshape(groups, -1, hidden) for array in (keys, values))
        else:
            rows = self.firsts[:, :1] + self.offsets[None]
            keys, values = (array.at[rows].get(mode="clip") for array in (keys, values))
        places = rows[:, None] - self.firsts[..., None]
        logits = matmul(queries.reshape(groups, -1, hidden), keys, transpose_right=True)
        masked = jnp.where((places >= 0) & (places < self.lengths[..., None]), logits, _MASKED)
        return matmul(jax.nn.softmax(masked), values).reshape(queries.shape)
