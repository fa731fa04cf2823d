"""Row-wise updates of the two vocabulary tables, on one device."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.output.compiled import CompiledWordLayer
from rnnlm_jax.neural.output.tiled import TiledWordLayer
from rnnlm_jax.neural.output.word_layer import ExtraLogits, OutputTable, Targets, WordLayer, WordLoss
from rnnlm_jax.neural.sharding.collectives import put_rows, take_rows
from rnnlm_jax.training.step.exchange import EmbeddingGradient, Exchange, ReplicatedGradient
from rnnlm_jax.training.step.optimizers import RowRule

# From the accumulators, the clipping factor and the rate's scale, to the new table and accumulators.
EmbeddingUpdate = Callable[[Array, Array, Array], tuple[Array, Array]]


def update_outputs(
    rule: RowRule,
    table: OutputTable,
    accumulators: Array,
    gradient: OutputTable,
    used: Array,
    rate_scale: Array,
) -> tuple[OutputTable, Array]:
    """The new output table and accumulators. A word's bias takes the step size of its row."""
    rows, accumulators, step_sizes = rule.update(table.rows, accumulators, gradient.rows, used, rate_scale)
    return OutputTable(rows, table.bias - step_sizes * gradient.bias), accumulators


class TableUpdater:
    """Updates the input and output embeddings with XLA's operations, which run on any device."""

    def __init__(self, layer: WordLayer, input_rule: RowRule, output_rule: RowRule) -> None:
        self._layer = layer
        self._input_rule = input_rule
        self._output_rule = output_rule

    def update_words(
        self,
        exchange: Exchange,
        table: OutputTable,
        accumulators: Array,
        rate_scale: Array,
        states: Array,
        targets: Targets,
        extra: ExtraLogits | None,
    ) -> tuple[WordLoss, tuple[OutputTable, Array]]:
        """The word layer's loss, and the table and its accumulators after a step on that loss."""
        layer, rule = self._layer, self._output_rule
        used = layer.rows_in_use(targets)
        if not isinstance(layer, TiledWordLayer):
            loss, dense = layer.gradients(table, states, targets, extra)
            return loss, update_outputs(rule, table, accumulators, dense, used, rate_scale)
        loss, gradient = layer.block_gradient(table, states, targets, extra)
        mean_squares = layer.squared_norms(gradient) / table.rows.shape[1]
        accumulators, step_sizes = rule.step_sizes(accumulators, mean_squares, rate_scale)
        table = table._replace(rows=rule.decayed(table.rows, used, rate_scale))
        return loss, (layer.descend(table, gradient, step_sizes), accumulators)

    def update_replicated(
        self, table: OutputTable, accumulators: Array, rate_scale: Array, gradient: ReplicatedGradient
    ) -> tuple[OutputTable, Array]:
        """Update those of the replicated rows that this device owns."""
        old = jax.tree.map(partial(take_rows, rows=gradient.rows), (table, accumulators))
        new = update_outputs(self._output_rule, old[0], old[1], gradient.values, gradient.used, rate_scale)
        return jax.tree.map(partial(put_rows, gradient.rows), (table, accumulators), new)

    def sum_embeddings(
        self, exchange: Exchange, table: Array, gradient: EmbeddingGradient
    ) -> tuple[Array, EmbeddingUpdate]:
        """The squared norm of the `table`'s gradient, and the update to make once clipping is decided."""
        # Each row's gradients are summed at its first input, which takes no sorting.
        inputs = jnp.arange(len(gradient.rows), dtype=gradient.rows.dtype)
        firsts = jax.ops.segment_min(inputs, gradient.rows, len(table))
        firsts = jnp.where(gradient.rows < 0, -1, firsts[gradient.rows])
        sums = jax.ops.segment_sum(gradient.values, firsts, len(inputs))
        rows = jnp.where(firsts == inputs, gradient.rows, len(table) + inputs)

        def update(accumulators: Array, scale: Array, rate_scale: Array) -> tuple[Array, Array]:
            old = take_rows(table, rows), take_rows(accumulators, rows)
            new_rows, new_accumulators, _ = self._input_rule.update(
                *old, scale * sums, jnp.ones(len(rows)), rate_scale
            )
            return (
                table.at[rows].set(new_rows, mode="drop", unique_indices=True),
                accumulators.at[rows].set(new_accumulators, mode="drop", unique_indices=True),
            )

        return jnp.square(sums).sum(), update


class CompiledTableUpdater(TableUpdater):
    """Updates the embeddings with the CPU kernels: in place, and while the rows in use are in cache."""

    def update_words(
        self,
        exchange: Exchange,
        table: OutputTable,
        accumulators: Array,
        rate_scale: Array,
        states: Array,
        targets: Targets,
        extra: ExtraLogits | None,
    ) -> tuple[WordLoss, tuple[OutputTable, Array]]:
        step = self._output_rule.for_kernels(rate_scale)
        result = calls.update_words(*table, accumulators, states, targets, extra, step, exchange.peers)
        loss = WordLoss(result.loss, result.grad_states, result.grad_extra)
        return loss, (OutputTable(result.table, result.bias), result.accumulators)

    def sum_embeddings(
        self, exchange: Exchange, table: Array, gradient: EmbeddingGradient
    ) -> tuple[Array, EmbeddingUpdate]:
        sums = calls.sum_embeddings(*gradient, len(table), exchange.peers)

        def update(accumulators: Array, scale: Array, rate_scale: Array) -> tuple[Array, Array]:
            step = self._input_rule.for_kernels(rate_scale)
            return calls.update_embeddings(table, accumulators, sums, scale, step)

        return sums.squared_norms.sum(), update


def make_table_updater(layer: WordLayer, input_rule: RowRule, output_rule: RowRule) -> TableUpdater:
    kind = CompiledTableUpdater if isinstance(layer, CompiledWordLayer) else TableUpdater
    return kind(layer, input_rule, output_rule)
