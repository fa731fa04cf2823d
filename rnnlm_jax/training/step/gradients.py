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


class Window(NamedTuple):
    """What a window gave, summed over all devices."""

    loss: Array
    state: Array  # [own streams, state]: after the window
    gradient: Any


class EmbeddingGradient(NamedTuple):
    """For each of all devices' input words, so that a row may come several times."""

    rows: Array  # [inputs]: in this device's table, or -1
    values: Array  # [inputs, embedding]


class SparseGradient(NamedTuple):
    embeddings: EmbeddingGradient
    body: Body
    maxent: tuple[Array, Array] | None  # in all tokens' further logits for classes, and for words


@dataclass(frozen=True, eq=False)
class WindowLoss:
    """Each method runs on one device, with its part of the weights and the `state` of its streams."""

    network: Network
    layer: WordLayer
    streams: int
    bptt: int | None = None
    dropout: float = 0.0
    input_dropout: float = 0.0

    def targets(self, index: WordIndex, batch: Batch) -> Targets:
        return self.layer.targets(index, batch.targets.ravel(), batch.capacity)

    def _features(self, body: Body, embeddings: Array, state: Array, batch: Batch) -> tuple[Array, Array]:
        """What the output layer sees, [own tokens, features], and the last state."""
        network, window = self.network, batch.targets.shape[1]
        layers = RecurrentLayers(network.config, self.bptt, self.layer.matmul, deterministic=False)
        device = self.layer.collectives.index()
        inputs = jnp.asarray(batch.inputs)[device]
        keep = network.keeps_state(inputs)
        # A word has an embedding for each side.
        by_side = jnp.split(embeddings.reshape(*inputs.shape, -1), network.sides, axis=2)

        def read(side: int, times: slice, state: Array) -> tuple[Array, Array]:
            def noise(values: Array, layer: int) -> Array:
                rate = self.dropout if layer else self.input_dropout
                seed = batch.noise_seeds[0] + jnp.uint32((2 * layer + side) * 0x632BE5AB % 2**32)
                return self._dropped(values, rate, seed)

            # The seed is the same on every device, and their streams must differ.
            key = jax.random.fold_in(jax.random.key(batch.noise_seeds[1]), 2 * device + side)
            arguments = (by_side[side][times], state, keep[times], side, noise)
            return cast(Any, layers.apply({"params": body.cell}, *arguments, rngs={"dropout": key}))

        outputs, states = read(0, slice(window), jnp.where(batch.fresh, 0.0, state))
        if network.sides > 1:
            from_right, _ = read(1, slice(window, None), jnp.zeros_like(state))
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
    ) -> tuple[Window, Any]:
        """The window with its `SparseGradient`, and whatever `word_layer` made.

        `word_layer` maps all features, targets and extra logits to their loss, and a result of its own.
        """
        collectives, maxent, targets = self.layer.collectives, self.network.maxent, self.targets(index, batch)

        def own(of_all_tokens: Array) -> Array:
            count = len(of_all_tokens) // collectives.devices
            return lax.dynamic_slice_in_dim(of_all_tokens, collectives.index() * count, count)

        def below_words(body: Body, embeddings: Array, class_extra: Array | None) -> tuple[Any, Array]:
            features, last = self._features(body, embeddings, state, batch)
            loss = class_loss(body, features, own(targets.classes), class_extra, self.layer.matmul)
            return (loss, features), last

        class_extra = word_extra = None
        if maxent:
            class_extra = maxent.class_logits(weights.maxent, own(batch.maxent.class_places))
            word_extra = maxent.planned_word_logits(weights.maxent, batch.maxent)
        rows = collectives.local_rows(index.slots_of(batch.inputs.ravel()), len(weights.input_rows))
        embeddings = collectives.reduce_scatter(take_rows(weights.input_rows, rows))
        (own_loss, features), backward, last = jax.vjp(
            below_words, weights.body, embeddings, class_extra, has_aux=True
        )
        words, result = word_layer(collectives.all_gather(features), targets, word_extra)
        grad_body, grad_embeddings, grad_class_extra = backward(
            (jnp.ones_like(own_loss), collectives.reduce_scatter(words.grad_states))
        )
        loss, grad_body = collectives.all_reduce((own_loss + words.loss, grad_body))
        gradient = SparseGradient(
            EmbeddingGradient(rows, collectives.all_gather(grad_embeddings)),
            grad_body,
            (collectives.all_gather(grad_class_extra), collectives.all_reduce(words.grad_extra))
            if maxent
            else None,
        )
        return Window(loss, last, gradient), result

    def fast(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> Window:
        """The fast path, with its gradient spread over whole `Params`."""
        table = OutputTable(weights.output_rows, weights.output_bias)
        window, grad_table = self.sparse(
            weights, state, index, batch, lambda *inputs: self.layer.gradients(table, *inputs)
        )
        (embeddings, grad_body, grad_extra), maxent = window.gradient, self.network.maxent
        grad_inputs = jax.ops.segment_sum(embeddings.values, embeddings.rows, len(weights.input_rows))
        grad_maxent = maxent and maxent.add(jnp.zeros_like(weights.maxent), batch.maxent, *grad_extra)
        return window._replace(
            gradient=Params(grad_inputs, grad_body, grad_table.rows, grad_table.bias, grad_maxent)
        )

    def dense(self, weights: Params, state: Array, index: WordIndex, batch: Batch) -> Window:
        """The oracle, for one device: every word's probability for every token, and `jax.grad`."""
        classes, maxent = self.network.classes, self.network.maxent

        def loss_of(weights: Params) -> tuple[Array, Array]:
            embeddings = take_rows(weights.input_rows, batch.inputs.ravel())
            features, last = self._features(weights.body, embeddings, state, batch)
            logits, class_extra = word_logits(weights, features), None
            if maxent:
                class_extra = maxent.class_logits(weights.maxent, batch.maxent.class_places)
                # The target's class lends its places to the others, whose words do not enter the loss.
                places = batch.maxent.chunk_places[batch.maxent.first_chunks, None].repeat(len(classes), 1)
                logits += maxent.all_word_logits(weights.maxent, places)
            log_probs = word_log_probs(weights.body, classes, features, logits, class_extra)
            return -pick(log_probs, batch.targets.ravel()).sum(), last

        (loss, last), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
        return Window(loss, last, gradient)
