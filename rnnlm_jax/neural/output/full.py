"""The word layer of a model with one class: a full softmax, as plain matmuls.

Each device holds an equal share of the words, and only each token's log-sum-exp travels between them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.output.windows import add_windows, take_windows
from rnnlm_jax.neural.output.word_layer import ExtraLogits, OutputTable, Targets, WordLayer, WordLoss
from rnnlm_jax.neural.sharding.row_split import RowSplit
from rnnlm_jax.text.classes import WordClasses

# With fewer tokens at a time, passing over the table would cost more than the arithmetic.
_LEAST_CHUNK = 256


class FullSoftmax(WordLayer):
    def __init__(self, classes: WordClasses, split: RowSplit, matmul: Matmul, most_logits: int) -> None:
        """Tokens are taken in chunks, so that a device holds about `most_logits` at a time."""
        super().__init__(classes, split, matmul)
        self._most_tokens = max(most_logits // split.rows, _LEAST_CHUNK)

    def log_probs(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> Array:
        def score(chunk: tuple[Any, ...]) -> Array:
            states, rows, _, starts = chunk
            logits, log_normalizers = self._logits(table, states, targets, extra, starts)
            return self._target_log_probs(logits, log_normalizers, rows)

        return lax.map(score, self._chunks(states, targets, extra)).ravel()[: len(states)]

    def gradients(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> tuple[WordLoss, OutputTable]:
        def add_chunk(totals: tuple[Any, ...], chunk: tuple[Any, ...]) -> tuple[Any, Any]:
            grad_table, grad_extra = totals
            states, rows, classes, starts = chunk
            logits, log_normalizers = self._logits(table, states, targets, extra, starts)
            is_target = (jnp.arange(self.split.rows, dtype=rows.dtype)[None] == rows[:, None]).astype(
                logits.dtype
            )
            grad_logits = jnp.where(
                classes[:, None] < 0, 0.0, jnp.exp(logits - log_normalizers[:, None]) - is_target
            )
            grad_table = OutputTable(
                grad_table.rows + self.matmul(grad_logits, states, transpose_left=True),
                grad_table.bias + grad_logits.sum(axis=0),
            )
            grad_extra = add_windows(grad_extra, starts, grad_logits) if extra else None
            loss = -self._target_log_probs(logits, log_normalizers, rows).sum()
            return (grad_table, grad_extra), (loss, self.matmul(grad_logits, table.rows))

        zeros = jax.tree.map(jnp.zeros_like, (table, extra.values if extra else None))
        (grad_table, grad_extra), (losses, grad_states) = lax.scan(
            add_chunk, zeros, self._chunks(states, targets, extra)
        )
        grad_states = grad_states.reshape(-1, states.shape[1])[: len(states)]
        return WordLoss(losses.sum(), grad_states, grad_extra), grad_table

    def working_floats(self, tokens: int, hidden: int) -> int:
        chunk = math.ceil(tokens / math.ceil(tokens / self._most_tokens))
        # The logits and their gradient, which is smaller in bfloat16. XLA reuses more on several devices.
        copies = 2 if self.matmul.dtype is None and self.split.devices == 1 else 1.3
        return int(self.split.rows * (hidden + copies * chunk))

    def _chunks(self, states: Array, targets: Targets, extra: ExtraLogits | None) -> tuple[Any, ...]:
        """The tokens' states, rows, classes and starts in `extra`, with an axis of chunks in front."""
        chunks = math.ceil(len(states) / self._most_tokens)

        def cut(array: Array) -> Array:
            padding = [(0, -len(array) % chunks)] + [(0, 0)] * (array.ndim - 1)
            return jnp.pad(array, padding, constant_values=-1).reshape(chunks, -1, *array.shape[1:])

        starts = extra.starts + self.collectives.index() * self.split.rows if extra else None
        return jax.tree.map(cut, (states, targets.rows, targets.classes, starts))

    def _logits(
        self,
        table: OutputTable,
        states: Array,
        targets: Targets,
        extra: ExtraLogits | None,
        starts: Array,
    ) -> tuple[Array, Array]:
        """This device's logits [tokens, rows], and the log-sum-exp of all devices' [tokens]."""
        is_word = jnp.arange(self.split.rows, dtype=jnp.int32) < targets.bounds[1]
        bias = jnp.where(is_word, table.bias, -jnp.inf)
        logits = self.matmul(states, table.rows, transpose_right=True) + bias[None]
        if extra:
            logits += take_windows(extra.values, starts, self.split.rows)
        per_device = self.collectives.all_gather(jax.nn.logsumexp(logits, axis=1)[None])
        return logits, jax.nn.logsumexp(per_device, axis=0)

    def _target_log_probs(self, logits: Array, log_normalizers: Array, rows: Array) -> Array:
        chosen = jnp.take_along_axis(logits, rows[:, None], axis=1, mode="clip")[:, 0]
        return jnp.where((rows >= 0) & (rows < self.split.rows), chosen - log_normalizers, 0.0)
