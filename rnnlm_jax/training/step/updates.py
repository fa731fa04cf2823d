"""One update on one device: by rows on the fast path, or by whole arrays."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from rnnlm_jax.neural.network import Body, Params
from rnnlm_jax.neural.output.word_layer import OutputTable, WordIndex
from rnnlm_jax.training.config import OptimizerConfig
from rnnlm_jax.training.step.batches import Batch
from rnnlm_jax.training.step.exchange import InPlaceExchange
from rnnlm_jax.training.step.gradients import WindowLoss
from rnnlm_jax.training.step.optimizers import ArrayRule, row_rules
from rnnlm_jax.training.step.tables import make_table_updater, update_outputs


class TrainCarry(NamedTuple):
    """All that training carries from step to step besides the weights. Part of the checkpoint format."""

    streams: Array  # [batch, state]: each stream's hidden state
    optax: Any
    input_squares: Array  # [vocabulary]: row-wise Adagrad's accumulators
    output_squares: Array  # [vocabulary]


class TrainState(NamedTuple):
    weights: Params
    carry: TrainCarry


class Updater:
    """One optimiser step on `tokens` tokens over all devices. Without `fast`, it uses the dense oracle."""

    def __init__(
        self,
        window_loss: WindowLoss,
        optimizer: OptimizerConfig,
        tokens: int,
        fast: bool,
        transformation: Any = None,
    ) -> None:
        self._window_loss = window_loss
        self._tied = window_loss.network.config.tied
        self._tokens = tokens
        self._fast = fast
        self._row_wise = optimizer.row_wise
        self._clip = optimizer.clip
        self._maxent_rate = optimizer.maxent_rate or 0.0
        self._array_rule = ArrayRule(optimizer, transformation)
        self._input_rule, self._output_rule = row_rules(optimizer, tokens)
        self._tables = make_table_updater(window_loss.layer, self._input_rule, self._output_rule)

    def initial_carry(self, weights: Params, streams: int) -> TrainCarry:
        words = len(weights.output_rows)
        size = self._window_loss.network.state_size
        optax_state = self._array_rule.init(weights.body if self._row_wise else weights)
        return TrainCarry(jnp.zeros((streams, size)), optax_state, jnp.zeros(words), jnp.zeros(words))

    def step(
        self, state: TrainState, index: WordIndex, batch: Batch, rate_scale: Array
    ) -> tuple[TrainState, Array]:
        """The new state; and in one array the summed loss before it, and the mean gradient's norm."""
        step = self._sparse_step if self._row_wise and self._fast else self._dense_step
        return step(state, index, batch, rate_scale)

    def _sparse_step(
        self, state: TrainState, index: WordIndex, batch: Batch, rate_scale: Array
    ) -> tuple[TrainState, Array]:
        """The fast path: only the rows in use change."""
        weights, carry = state
        table = OutputTable(weights.output_rows, weights.output_bias)
        if index.address is None:
            exchange = self._window_loss.exchange(index, batch)
        else:
            exchange = InPlaceExchange(self._window_loss.layer, index, batch)
        word_layer = partial(self._tables.update_words, exchange, table, carry.output_squares, rate_scale)
        window, (table, output_accumulators) = self._window_loss.sparse(
            weights, carry.streams, index, batch, word_layer, exchange
        )
        grad_embeddings, grad_body, grad_replicated, grad_extra = window.gradient
        if grad_replicated:
            table, output_accumulators = self._tables.update_replicated(
                table, output_accumulators, rate_scale, grad_replicated
            )

        squared_norm, update_embeddings = self._tables.sum_embeddings(
            exchange, table.rows if self._tied else weights.input_rows, grad_embeddings
        )
        loss, squared_norm, grad_body = exchange.all_reduce((window.loss, squared_norm, grad_body))
        scale, norm = self._clipping(squared_norm, grad_body)
        input_rows, input_accumulators = update_embeddings(carry.input_squares, scale, rate_scale)
        body, optax_state = self._update_arrays(
            weights.body, carry.optax, optax.tree.scale(scale, grad_body), rate_scale
        )
        maxent = self._window_loss.network.maxent
        maxent_table = None
        if maxent:
            updates = optax.tree.scale(-self._maxent_rate * rate_scale, grad_extra)
            maxent_table = maxent.add(weights.maxent, batch.maxent, *updates)
        weights = self._assembled(input_rows, body, table, maxent_table)
        carry = TrainCarry(window.state, optax_state, input_accumulators, output_accumulators)
        return TrainState(weights, carry), jnp.stack([loss, norm])

    def _dense_step(
        self, state: TrainState, index: WordIndex, batch: Batch, rate_scale: Array
    ) -> tuple[TrainState, Array]:
        """Dense gradients and updates: for Optax's optimisers, and as the fast path's oracle."""
        weights, carry = state
        differentiate = self._window_loss.fast if self._fast else self._window_loss.dense
        window = differentiate(weights, carry.streams, index, batch)
        gradient = window.gradient
        squared_norm = self._window_loss.layer.collectives.all_reduce(jnp.square(gradient.input_rows).sum())
        scale, norm = self._clipping(squared_norm, gradient.body)
        metrics = jnp.stack([window.loss, norm])
        gradient = Params(*optax.tree.scale(scale, gradient[:2]), *gradient[2:])
        if not self._row_wise:
            if self._tied:
                gradient = gradient._replace(
                    input_rows=None, output_rows=gradient.output_rows + gradient.input_rows
                )
            weights, optax_state = self._update_arrays(weights, carry.optax, gradient, rate_scale)
            carry = carry._replace(streams=window.state, optax=optax_state)
            return TrainState(weights, carry), metrics

        body, optax_state = self._update_arrays(weights.body, carry.optax, gradient.body, rate_scale)
        classes = self._window_loss.network.classes
        table, output_accumulators = update_outputs(
            self._output_rule,
            OutputTable(weights.output_rows, weights.output_bias),
            carry.output_squares,
            OutputTable(gradient.output_rows, gradient.output_bias),
            jnp.isin(classes.of_word, index.classes_of(batch.targets)) & ~classes.alone,
            rate_scale,
        )
        is_input = jnp.isin(jnp.arange(len(classes.of_word)), batch.inputs)
        input_rows, input_accumulators, _ = self._input_rule.update(
            table.rows if self._tied else weights.input_rows,
            carry.input_squares,
            gradient.input_rows,
            is_input,
            rate_scale,
        )
        maxent_table = optax.tree.add_scale(weights.maxent, -self._maxent_rate * rate_scale, gradient.maxent)
        weights = self._assembled(input_rows, body, table, maxent_table)
        carry = TrainCarry(window.state, optax_state, input_accumulators, output_accumulators)
        return TrainState(weights, carry), metrics

    def _assembled(self, input_rows: Array, body: Body, table: OutputTable, maxent: Array | None) -> Params:
        """A tied table has taken the output layer's step and then the embeddings', each at its own rate."""
        if self._tied:
            return Params(None, body, input_rows, table.bias, maxent)
        return Params(input_rows, body, table.rows, table.bias, maxent)

    def _clipping(self, squared_norm: Array, grad_body: Body) -> tuple[Array, Array]:
        """The factor that clips the global norm, and that norm, given the squared one of the embeddings.

        The word layer is left out: it is updated first, and its gradient is bounded anyway.
        """
        squared_norm += optax.tree.norm(grad_body, squared=True)
        norm = jnp.sqrt(squared_norm) / self._tokens
        if self._clip is None:
            return jnp.ones_like(norm), norm
        return jnp.minimum(1.0, self._clip * self._tokens * lax.rsqrt(squared_norm)), norm

    def _update_arrays(
        self, weights: Params | Body, state: Any, gradient: Params | Body, rate_scale: Array
    ) -> tuple[Any, Any]:
        mean = optax.tree.scale(1 / self._tokens, gradient)
        return self._array_rule.update(weights, state, mean, rate_scale)
