"""The word layer for the few classes whose rows every device copies: a masked softmax over all those rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.output.word_layer import OutputTable, WordLoss


class ReplicatedWords(NamedTuple):
    """Padded to a length that suits tensor cores, with an id that no token has."""

    ids: np.ndarray  # [rows]
    classes: np.ndarray  # [rows]


def replicated_words(of_word: np.ndarray, is_replicated: np.ndarray) -> ReplicatedWords:
    ids = np.flatnonzero(is_replicated[of_word])
    padded = (np.pad(array, (0, -len(ids) % 8), constant_values=-2) for array in (ids, of_word[ids]))
    return ReplicatedWords(*(array.astype(np.int32) for array in padded))


def masked_gradients(
    words: ReplicatedWords, table: OutputTable, states: Array, targets: Array, classes: Array, matmul: Matmul
) -> tuple[WordLoss, OutputTable, Array]:
    """For the `targets` that are among the `words`: the loss, the table's gradient, and the rows in use."""
    in_class, is_target = classes[:, None] == words.classes[None], targets[:, None] == words.ids[None]
    logits = matmul(states, table.rows, transpose_right=True) + table.bias[None]
    # A finite floor keeps the other tokens' rows, which are masked whole, from giving NaN.
    log_probs = jax.nn.log_softmax(jnp.where(in_class, logits, -1e30), axis=1)
    grad_logits = jnp.where(in_class, jnp.exp(log_probs) - is_target.astype(logits.dtype), 0.0)
    loss = WordLoss(-jnp.where(is_target, log_probs, 0.0).sum(), matmul(grad_logits, table.rows), None)
    gradient = OutputTable(matmul(grad_logits, states, transpose_left=True), grad_logits.sum(axis=0))
    return loss, gradient, in_class.any(axis=0)
