"""One update on one device: by rows on the fast path, or by whole arrays."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from rnnlm_jax.neural.network import Body, Weights
from rnnlm_jax.neural.tiles import Errors, ExtraLogits, Panel, PanelGradient, Rows, TableAccess
from rnnlm_jax.training.batches import Batch
from rnnlm_jax.training.config import OptimizerConfig
from rnnlm_jax.training.gradients import Objective, Window
from rnnlm_jax.training.optimizers import ArrayRule, row_rules


class Momentum(NamedTuple):
    """All that training carries from step to step besides the weights. Part of the checkpoint format."""

    streams: Array  # [batch, state]: each stream's state
    optax: Any
    input_squares: Array  # [vocabulary]: row-wise Adagrad's sums
    output_squares: Array  # [vocabulary]


class TrainState(NamedTuple):
    weights: Weights
    momentum: Momentum


class _OutputTable(NamedTuple):
    rows: Array  # [vocabulary, hidden]
    # As two arrays, each updated from the other, XLA would copy both for every panel.
    bias_and_squares: Array  # [vocabulary, 2]


class Updater:
    """`tokens` is the size of a step over all devices. Without `fast`, gradients come from the oracle."""

    def __init__(self, objective: Objective, optimizer: OptimizerConfig, tokens: int, fast: bool) -> None:
        self._objective, self._tokens, self._fast = objective, tokens, fast
        self._row_wise, self._clip = optimizer.row_wise, optimizer.clip
        self._maxent_rate = optimizer.maxent_rate or 0.0
        self._array_rule = ArrayRule(optimizer)
        self._input_rule, self._output_rule = row_rules(optimizer, tokens)

    def initial_momentum(self, weights: Weights, streams: int) -> Momentum:
        words, size = len(weights.input_rows), self._objective.network.state_size
        optax_state = self._array_rule.init(weights.body if self._row_wise else weights)
        return Momentum(jnp.zeros((streams, size)), optax_state, jnp.zeros(words), jnp.zeros(words))

    def step(self, state: TrainState, batch: Batch, rate_scale: Array) -> tuple[TrainState, Array]:
        """The new state, and the summed loss before it."""
        step = self._sparse_step if self._row_wise and self._fast else self._dense_step
        return step(state, batch, rate_scale)

    def _sparse_step(self, state: TrainState, batch: Batch, rate_scale: Array) -> tuple[TrainState, Array]:
        """The fast path: only the rows in use are read or written."""
        weights, momentum = state

        def read(table: _OutputTable, where: Rows) -> Panel:
            return Panel(where.take(table.rows), where.take(table.bias_and_squares)[:, 0])

        def write(table: _OutputTable, where: Rows, panel: Panel, gradient: PanelGradient) -> _OutputTable:
            squares = where.take(table.bias_and_squares)[:, 1]
            rows, bias, squares = self._update_outputs(panel, squares, gradient, rate_scale)
            return _OutputTable(
                where.put(table.rows, rows),
                where.put(table.bias_and_squares, jnp.stack([bias, squares], axis=1)),
            )

        def word_layer(features: Array, extra: ExtraLogits | None) -> tuple[Errors, _OutputTable]:
            table = _OutputTable(
                weights.output_rows, jnp.stack([weights.output_bias, momentum.output_squares], 1)
            )
            access = TableAccess(read, write)
            return self._objective.layer.backpropagate(batch.plan, features, extra, table, access)

        window, table = self._objective.sparse(weights, momentum.streams, batch, word_layer)
        by_row, by_body = self._clipped(window)
        body, optax_state = self._update_arrays(weights.body, momentum.optax, by_body, rate_scale)

        used = batch.input_rows
        rows, squares, _ = self._input_rule.update(
            weights.input_rows.at[used].get(mode="clip"),
            momentum.input_squares.at[used].get(mode="clip"),
            by_row,
            jnp.ones(len(used)),
            rate_scale,
        )
        input_rows = weights.input_rows.at[used].set(rows, mode="drop", unique_indices=True)
        input_squares = momentum.input_squares.at[used].set(squares, mode="drop", unique_indices=True)
        output_bias, output_squares = table.bias_and_squares.T
        maxent = self._objective.network.maxent
        changes = optax.tree.scale(-self._maxent_rate * rate_scale, window.gradient.maxent)
        hashed = maxent and maxent.add(weights.maxent, batch.maxent, *changes)
        weights = Weights(input_rows, body, table.rows, output_bias, hashed)
        momentum = Momentum(window.state, optax_state, input_squares, output_squares)
        return TrainState(weights, momentum), window.loss

    def _dense_step(self, state: TrainState, batch: Batch, rate_scale: Array) -> tuple[TrainState, Array]:
        """Whole gradients and whole updates: for Optax's optimisers, and as the fast path's oracle."""
        weights, momentum = state
        differentiate = self._objective.tiled if self._fast else self._objective.dense
        window = differentiate(weights, momentum.streams, batch)
        gradient = Weights(*self._clipped(window), *window.gradient[2:])
        if not self._row_wise:
            weights, optax_state = self._update_arrays(weights, momentum.optax, gradient, rate_scale)
            return TrainState(
                weights, momentum._replace(streams=window.state, optax=optax_state)
            ), window.loss

        body, optax_state = self._update_arrays(weights.body, momentum.optax, gradient.body, rate_scale)
        classes = self._objective.network.classes
        is_input = jnp.isin(jnp.arange(len(classes.of_word)), batch.input_rows)
        input_rows, input_squares, _ = self._input_rule.update(
            weights.input_rows, momentum.input_squares, gradient.input_rows, is_input, rate_scale
        )
        is_output = jnp.isin(classes.of_word, batch.target_classes) & ~classes.alone
        output_rows, output_bias, output_squares = self._update_outputs(
            Panel(weights.output_rows, weights.output_bias),
            momentum.output_squares,
            PanelGradient(gradient.output_rows, gradient.output_bias, is_output),
            rate_scale,
        )
        hashed = optax.tree.add_scale(weights.maxent, -self._maxent_rate * rate_scale, gradient.maxent)
        weights = Weights(input_rows, body, output_rows, output_bias, hashed)
        momentum = Momentum(window.state, optax_state, input_squares, output_squares)
        return TrainState(weights, momentum), window.loss

    def _clipped(self, window: Window) -> tuple[Array, Body]:
        """The word layer is left out: it is updated first, and its gradient is bounded anyway."""
        gradient = (window.gradient.input_rows, window.gradient.body)
        if self._clip is None:
            return gradient
        scale = jnp.minimum(1.0, self._clip * self._tokens * lax.rsqrt(window.squared_norm))
        return optax.tree.scale(scale, gradient)

    def _update_arrays(
        self, weights: Weights | Body, state: Any, gradient: Weights | Body, rate_scale: Array
    ) -> tuple[Any, Any]:
        mean = optax.tree.scale(1 / self._tokens, gradient)
        return self._array_rule.update(weights, state, mean, rate_scale)

    def _update_outputs(
        self, panel: Panel, squares: Array, gradient: PanelGradient, rate_scale: Array
    ) -> tuple[Array, Array, Array]:
        rows, squares, step_sizes = self._output_rule.update(
            panel.rows, squares, gradient.rows, gradient.used, rate_scale
        )
        return rows, panel.bias - step_sizes * gradient.bias, squares
