"""One window's loss and gradients, by the fast path and by the dense oracle. Losses are summed, in nats."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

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
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.training.step.batches import Batch


def dropout(values: Array, rate: float, seed: Array, numbers: Array) -> Array:
    """Zero each value with probability `rate`, and scale the rest up. `numbers` tells the values apart."""
    if not rate:
        return values
    # MurmurHash3's finaliser fuses with the code around it, and is the same however streams are shared.
    bits = numbers * jnp.uint32(0x9E3779B9) + seed
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), values * (1 / (1 - rate)), 0.0)


class WindowResult(NamedTuple):
    """A window's loss, summed over all devices, its final hidden state and its gradient."""

    loss: Array
    state: Array  # [local streams, state]: after the window
    gradient: Any


class EmbeddingGradient(NamedTuple):
    """The embeddings' sparse gradient: an entry for each input on any device, so rows may repeat."""

    rows: Array  # [inputs]: in this device's table, or -1
    values: Array  # [inputs, embedding]


class SparseGradient(NamedTuple):
    embeddings: EmbeddingGradient
    body: Body
    maxent: tuple[Array, Array] | None  # with respect to all tokens' extra class logits, and word logits


@dataclass(frozen=True, eq=False)
class WindowLoss:
    """A window's loss and gradients. Methods run on one device, with its shard of `weights` and `state`."""

    network: Network
    layer: WordLayer
    streams: int
    bptt: int | None = None
    dropout: float = 0.0
    input_dropout: float = 0.0

    def targets(self, index: WordIndex, batch: Batch) -> Targets:
        return self.layer.targets(index, batch.targets.ravel(), batch.capacity)

    def _features(self, body: Body, embeddings: Array, state: Array, batch: Batch) -> tuple[Array, Array]:
        """The forward pass: the output layer's input [local tokens, features], and the last state."""
        network = self.network
        window = batch.targets.shape[1]
        layers = RecurrentLayers(network.config, self.bptt, self.layer.matmul, deterministic=False)
        device = self.layer.collectives.index()
        inputs = jnp.asarray(batch.inputs)[device]
        keep = network.keeps_state(inputs)
        # A word has an embedding for each side.
        side_embeddings = jnp.split(embeddings.reshape(*inputs.shape, -1), network.sides, axis=2)

        def forward(side: int, times: slice, state: Array) -> tuple[Array, Array]:
            def input_dropout(values: Array, layer: int) -> Array:
                rate = self.dropout if layer else self.input_dropout
                seed = batch.noise_seeds[0] + jnp.uint32((2 * layer + side) * 0x632BE5AB % 2**32)
                return self._dropped(values, rate, seed)

            # The seed is the same on every device, and their streams must differ.
            key = jax.random.fold_in(jax.random.key(batch.noise_seeds[1]), 2 * device + side)
            arguments = (side_embeddings[side][times], state, keep[times], side, input_dropout)
            return cast(Any, layers.apply({"params": body.cell}, *arguments, rngs={"dropout": key}))

        outputs, states = forward(0, slice(window), jnp.where(batch.fresh, 0.0, state))
        if network.sides > 1:
            from_right, _ = forward(1, slice(window, None), jnp.zeros_like(state))
            outputs = jnp.concatenate([outputs, from_right[::-1][:window]], axis=2)
        features = self._dropped(outputs, self.dropout, batch.noise_seeds[1])
        return features.reshape(-1, network.features), states[-1]

    def _dropped(self, values: Array, rate: float, seed: Array) -> Array:
        time, stream, unit = jnp.indices(values.shape, jnp.uint32, sparse=True)
        stream += jnp.uint32(self.layer.collectives.index() * values.shape[1])
        return dropout(values, rate, seed, (time * self.streams + stream) * values.shape[2] + unit)

    def sparse(
        self,
        weights: Params,
        state: Array,
        index: WordIndex,
        batch: Batch,
        word_layer: Callable[[Array, Targets, ExtraLogits | None], tuple[WordLoss, Any]],
    ) -> tuple[WindowResult, Any]:
        """The result with a `SparseGradient`, and the auxiliary output of `word_layer`.

        `word_layer` maps all features, targets and extra logits to their loss and that output.
        """
        collectives = self.layer.collectives
        maxent = self.network.maxent
        targets = self.targets(index, batch)

        def local_shard(per_token: Array) -> Array:
            count = len(per_token) // collectives.devices
            return lax.dynamic_slice_in_dim(per_token, collectives.index() * count, count)

        def class_loss_and_features(
            body: Body, embeddings: Array, class_extra: Array | None
        ) -> tuple[Any, Array]:
            features, last_state = self._features(body, embeddings, state, batch)
            loss = class_loss(body, features, local_shard(targets.classes), class_extra, self.layer.matmul)
            return (loss, features), last_state

        class_extra = word_extra = None
        if maxent:
            class_extra = maxent.class_logits(weights.maxent, local_shard(batch.maxent.class_places))
            word_extra = maxent.planned_word_logits(weights.maxent, batch.maxent)
        rows = collectives.local_rows(index.slots_of(batch.inputs.ravel()), len(weights.input_rows))
        embeddings = collectives.reduce_scatter(take_rows(weights.input_rows, rows))
        (local_class_loss, features), backward, last_state = jax.vjp(
            class_loss_and_features, weights.body, embeddings, class_extra, has_aux=True
        )
        word_loss, auxiliary = word_layer(collectives.all_gather(features), targets, word_extra)
        grad_body, grad_embeddings, grad_class_extra = backward(
            (jnp.ones_like(local_class_loss), collectives.reduce_scatter(word_loss.grad_states))
        )
        loss, grad_body = collectives.all_reduce((local_class_loss + word_loss.loss, grad_body))
        embedding_gradient = EmbeddingGradient(rows, collectives.all_gather(grad_embeddings))
        grad_extra = None
        if maxent:
            grad_extra = (
                collectives.all_gather(grad_class_extra),
                collectives.all_reduce(word_loss.grad_extra),
            )
        gradient = SparseGradient(embedding_gradient, grad_body, grad_extra)
        return WindowResult(loss, last_state, gradient), auxiliary

    def fast(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> WindowResult:
        """The fast path, with its sparse gradient scattered into dense `Params`."""
        table = OutputTable(weights.output_rows, weights.output_bias)
        window, grad_table = self.sparse(
            weights, state, index, batch, lambda *inputs: self.layer.gradients(table, *inputs)
        )
        embeddings, grad_body, grad_extra = window.gradient
        maxent = self.network.maxent
        grad_inputs = jax.ops.segment_sum(embeddings.values, embeddings.rows, len(weights.input_rows))
        grad_maxent = None
        if maxent:
            grad_maxent = maxent.add(jnp.zeros_like(weights.maxent), batch.maxent, *grad_extra)
        return window._replace(
            gradient=Params(grad_inputs, grad_body, grad_table.rows, grad_table.bias, grad_maxent)
        )

    def dense(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> WindowResult:
        """The oracle, for one device: every word's probability for every token, and `jax.grad`."""
        classes, maxent = self.network.classes, self.network.maxent

        def loss_of(weights: Params) -> tuple[Array, Array]:
            embeddings = take_rows(weights.input_rows, batch.inputs.ravel())
            features, last_state = self._features(weights.body, embeddings, state, batch)
            logits = word_logits(weights, features)
            class_extra = None
            if maxent:
                class_extra = maxent.class_logits(weights.maxent, batch.maxent.class_places)
                # The target's class lends its places to the others, whose words do not enter the loss.
                places = batch.maxent.chunk_places[batch.maxent.first_chunks, None].repeat(len(classes), 1)
                logits += maxent.all_word_logits(weights.maxent, places)
            log_probs = word_log_probs(weights.body, classes, features, logits, class_extra)
            return -pick(log_probs, batch.targets.ravel()).sum(), last_state

        (loss, last_state), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
        return WindowResult(loss, last_state, gradient)
