"""One window's loss and gradients, by the fast path and by the dense oracle. Losses are summed, in nats.

The gradients include those of the penalties on activations, and the losses leave them out. With tied vectors,
`input_rows` of a gradient holds the part that comes from the table's use as input embeddings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.attention.layers import AttentionLayers
from rnnlm_jax.neural.layers import RecurrentLayers
from rnnlm_jax.neural.network import Body, Network, Params, pick
from rnnlm_jax.neural.output.class_layer import class_loss
from rnnlm_jax.neural.output.dense import word_log_probs, word_logits
from rnnlm_jax.neural.output.word_layer import (
    ExtraLogits,
    OutputTable,
    Targets,
    WordIndex,
    WordLayer,
    WordLoss,
)
from rnnlm_jax.neural.sharding.collectives import put_rows, take_rows
from rnnlm_jax.training.step.batches import PADDING, Batch
from rnnlm_jax.training.step.exchange import EmbeddingGradient, Exchange, ReplicatedGradient, RoutedExchange
from rnnlm_jax.training.step.regularizers import Regularizers
from rnnlm_jax.training.step.routing import Routing


class WindowResult(NamedTuple):
    """A window's loss, its final hidden state and its gradient."""

    loss: Array
    state: Array  # [local streams, state]: after the window
    gradient: Any


class SparseGradient(NamedTuple):
    embeddings: EmbeddingGradient
    body: Body
    replicated: ReplicatedGradient | None
    maxent: tuple[Array, Array] | None  # with respect to all tokens' extra class logits, and word logits


class _Forward(NamedTuple):
    features: Array  # [local tokens, features]: the output layer's input
    penalty: Array
    state: Array  # after the window


@dataclass(frozen=True, eq=False)
class WindowLoss:
    """A window's loss and gradients. Methods run on one device, with its shard of `weights` and `state`."""

    network: Network
    layer: WordLayer
    regularizers: Regularizers
    bptt: int | None = None
    routing: Routing | None = None

    def exchange(self, index: WordIndex, batch: Batch) -> Exchange:
        """By XLA's collectives."""
        if self.routing is None:
            return Exchange(self.layer, index, batch)
        return RoutedExchange(self.layer, index, batch, self.routing)

    def _forward(self, body: Body, rows: Array, state: Array, index: WordIndex, batch: Batch) -> _Forward:
        """The pass from the local inputs' `rows` of the embedding table up to the output layer."""
        network, regularizers, matmul = self.network, self.regularizers, self.layer.matmul
        _, window, streams = batch.targets.shape
        device = self.layer.collectives.index()
        inputs, seeds = batch.of_device(batch.inputs, device), batch.noise_seeds
        keep = network.keeps_state(inputs)
        embeddings = network.with_class_vectors(
            body, rows.reshape(*inputs.shape, -1), index.classes_of(inputs)
        )
        embeddings = regularizers.drop_words(embeddings, inputs, seeds)
        variables = {"params": regularizers.drop_weights(network, body.cell, seeds)}
        drop_inputs = partial(regularizers.drop_inputs, seeds=seeds, first_stream=device * streams)

        def rngs(side: int) -> dict[str, Array]:
            # The seed is the same on every device, and their streams must differ.
            return {"dropout": jax.random.fold_in(jax.random.key(seeds[1]), 2 * device + side)}

        def run_side(side: int, times: slice, state: Array) -> tuple[Array, Array]:
            # A word has an embedding for each side.
            own = jnp.split(embeddings, network.sides, axis=2)[side][times]
            layers = RecurrentLayers(network.config, self.bptt, matmul, deterministic=False)
            arguments = (own, state, keep[times], side, partial(drop_inputs, side=side))
            return cast(Any, layers.apply(variables, *arguments, rngs=rngs(side)))

        if network.config.attends:
            attention = AttentionLayers(network.config, matmul, deterministic=False, dropout=drop_inputs)
            outputs = cast(Array, attention.apply(variables, embeddings, inputs, window, rngs=rngs(0)))
        else:
            outputs, states = run_side(0, slice(window), jnp.where(batch.fresh, 0.0, state))
            if network.sides > 1:
                from_right, _ = run_side(1, slice(window, None), jnp.zeros_like(state))
                outputs = jnp.concatenate([outputs, from_right[::-1][:window]], axis=2)
            state = states[-1]
        # An attention model has had dropout on every term of its outputs.
        dropped = (
            outputs if network.config.attends else regularizers.drop_outputs(outputs, seeds, device * streams)
        )
        counted = batch.of_device(batch.targets, device) != PADDING
        penalty = regularizers.penalty(outputs, dropped, counted, keep[:window])
        halves = enumerate(jnp.split(dropped, network.sides, axis=2))
        features = jnp.concatenate(
            [network.projected(body, half, side, matmul) for side, half in halves], axis=2
        )
        return _Forward(features.reshape(-1, network.features), penalty, state)

    def sparse(
        self,
        weights: Params,
        state: Array,
        index: WordIndex,
        batch: Batch,
        word_layer: Callable[[Array, Targets, ExtraLogits | None], tuple[WordLoss, Any]],
        exchange: Exchange,
    ) -> tuple[WindowResult, Any]:
        """The result with a `SparseGradient`, and the auxiliary output of `word_layer`.

        `word_layer` maps features, targets and extra logits to their loss and that output. The loss
        and the body's gradient are this device's share.
        """
        collectives = self.layer.collectives
        maxent = self.network.maxent
        classes = index.classes_of(exchange.own(batch.targets).ravel())

        def class_loss_and_features(
            body: Body, embeddings: Array, class_extra: Array | None
        ) -> tuple[Any, Any]:
            features, penalty, last_state = self._forward(body, embeddings, state, index, batch)
            loss = class_loss(body, features, classes, class_extra, self.layer.matmul)
            return (loss + penalty, features), (loss, last_state)

        class_extra = word_extra = None
        if maxent:
            places = exchange.own(batch.maxent.class_places.reshape(collectives.devices, len(classes), -1))
            class_extra = maxent.class_logits(weights.maxent, places)
            word_extra = maxent.planned_word_logits(weights.maxent, batch.maxent)
        embeddings, to_owners = exchange.look_up(weights.embedding_rows)
        (_, features), backward, (local_class_loss, last_state) = jax.vjp(
            class_loss_and_features, weights.body, embeddings, class_extra, has_aux=True
        )
        word_loss, auxiliary, grad_replicated = exchange.score_words(
            lambda states, targets: word_layer(states, targets, word_extra),
            OutputTable(weights.output_rows, weights.output_bias),
            features,
        )
        grad_body, grad_embeddings, grad_class_extra = backward(
            (jnp.ones_like(local_class_loss), word_loss.grad_states)
        )
        grad_extra = None
        if maxent:
            grad_extra = (
                collectives.all_gather(grad_class_extra),
                collectives.all_reduce(word_loss.grad_extra),
            )
        gradient = SparseGradient(to_owners(grad_embeddings), grad_body, grad_replicated, grad_extra)
        return WindowResult(local_class_loss + word_loss.loss, last_state, gradient), auxiliary

    def fast(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> WindowResult:
        """The fast path, with its sparse gradient scattered into dense `Params`."""
        table = OutputTable(weights.output_rows, weights.output_bias)
        exchange = self.exchange(index, batch)
        window, grad_table = self.sparse(
            weights, state, index, batch, partial(self.layer.gradients, table), exchange
        )
        embeddings, grad_body, replicated, grad_extra = window.gradient
        if replicated:
            grad_table = jax.tree.map(partial(put_rows, replicated.rows), grad_table, replicated.values)
        loss, grad_body = exchange.all_reduce((window.loss, grad_body))
        maxent = self.network.maxent
        grad_inputs = jax.ops.segment_sum(embeddings.values, embeddings.rows, len(weights.output_rows))
        grad_maxent = None
        if maxent:
            grad_maxent = maxent.add(jnp.zeros_like(weights.maxent), batch.maxent, *grad_extra)
        return window._replace(
            loss=loss, gradient=Params(grad_inputs, grad_body, grad_table.rows, grad_table.bias, grad_maxent)
        )

    def dense(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> WindowResult:
        """The oracle, for one device: every word's probability for every token, and `jax.grad`."""
        classes, maxent = self.network.classes, self.network.maxent

        def loss_of(weights: Params) -> tuple[Array, Any]:
            embeddings = take_rows(weights.input_rows, batch.inputs.ravel())
            features, penalty, last_state = self._forward(weights.body, embeddings, state, index, batch)
            logits = word_logits(weights, features)
            class_extra = None
            if maxent:
                class_extra = maxent.class_logits(weights.maxent, batch.maxent.class_places)
                # The target's class lends its places to the others, whose words do not enter the loss.
                places = batch.maxent.chunk_places[batch.maxent.first_chunks, None].repeat(len(classes), 1)
                logits += maxent.all_word_logits(weights.maxent, places)
            log_probs = word_log_probs(weights.body, classes, features, logits, class_extra)
            loss = -pick(log_probs, batch.targets.ravel()).sum()
            return loss + penalty, (loss, last_state)

        untied = weights._replace(input_rows=weights.embedding_rows)
        gradient, (loss, last_state) = jax.grad(loss_of, has_aux=True)(untied)
        return WindowResult(loss, last_state, gradient)
