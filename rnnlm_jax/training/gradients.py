"""One window's loss and gradients, by the fast path and by the dense oracle. Losses are summed, in nats."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rnnlm_jax.neural.dense_output import word_log_probs, word_logits
from rnnlm_jax.neural.exchange import Exchange
from rnnlm_jax.neural.network import Body, Network, Weights, class_log_probs, pick
from rnnlm_jax.neural.tiles import Errors, ExtraLogits, Panel, cut
from rnnlm_jax.neural.word_layer import WordLayer
from rnnlm_jax.training.batches import Batch


def dropout(values: Array, rate: float, seed: Array, numbers: Array) -> Array:
    """Zero each value with probability `rate`, and scale the rest up. `numbers` tells the values apart."""
    if not rate:
        return values
    # MurmurHash3's finaliser fuses with the code around it, and is the same however streams are shared.
    bits = numbers * jnp.uint32(0x9E3779B9) + seed
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), values / (1 - rate), 0.0)


class Window(NamedTuple):
    """What a window gave, summed over all devices."""

    loss: Array
    state: Array  # [own streams, state]: after the window
    gradient: Any
    squared_norm: Array  # of the gradient below the word layer


class SparseGradient(NamedTuple):
    input_rows: Array  # [rows, hidden]: for the batch's `input_rows`
    body: Body
    maxent: tuple[Array, Array] | None  # in all tokens' further logits for classes, and for words


@dataclass(frozen=True, eq=False)
class Objective:
    """Each method runs on one device, with its part of the weights and the `state` of its streams."""

    network: Network
    layer: WordLayer
    streams: int
    bptt: int | None = None
    dropout: float = 0.0
    input_dropout: float = 0.0

    @property
    def _exchange(self) -> Exchange:
        return Exchange(self.layer.layout.split.devices)

    def _features(self, body: Body, rows: Array, state: Array, batch: Batch) -> tuple[Array, Array]:
        """What the output layer sees, [own tokens, features], and the last state, from the input `rows`."""
        network, window = self.network, len(batch.targets) // len(state)
        # A word has a vector for each side.
        rows = rows.reshape(len(rows) * network.sides, -1)

        def read(side: int, times: slice, state: Array) -> tuple[Array, Array]:
            def noise(values: Array, layer: int) -> Array:
                rate = self.dropout if layer else self.input_dropout
                seed = batch.noise_seeds[0] + jnp.uint32((2 * layer + side) * 0x632BE5AB % 2**32)
                return self._dropped(values, rate, seed)

            places = batch.input_places[times]
            vectors = jnp.where(places[..., None] < 0, 0.0, rows[places * network.sides + side])
            return network.read(
                body, vectors, state, batch.keep[times], side, self.bptt, self.layer.rounding, noise
            )

        outputs, states = read(0, slice(window), state)
        if network.sides > 1:
            from_right, _ = read(1, slice(window, None), jnp.zeros_like(state))
            outputs = jnp.concatenate([outputs, from_right[::-1][:window]], axis=2)
        features = self._dropped(outputs, self.dropout, batch.noise_seeds[1])
        return features.reshape(len(batch.targets), -1), states[-1]

    def _dropped(self, values: Array, rate: float, seed: Array) -> Array:
        time, stream, unit = jnp.indices(values.shape, jnp.uint32, sparse=True)
        stream += jnp.uint32(self._exchange.index() * values.shape[1])
        return dropout(values, rate, seed, (time * self.streams + stream) * values.shape[2] + unit)

    def sparse(
        self,
        weights: Weights,
        state: Array,
        batch: Batch,
        word_layer: Callable[[Array, ExtraLogits | None], tuple[Errors, Any]],
    ) -> tuple[Window, Any]:
        """The window with its `SparseGradient`, and whatever `word_layer` made.

        `word_layer` maps all features and extra logits to their errors, and a result of its own.
        """
        exchange, maxent = self._exchange, self.network.maxent

        def below_words(body: Body, rows: Array, by_class: Array | None) -> tuple[Any, Array]:
            features, last = self._features(body, rows, state, batch)
            log_probs = class_log_probs(body, features, by_class, self.layer.rounding)
            return (-pick(log_probs, batch.target_classes).sum(), features), last

        by_class = by_word = None
        if maxent:
            own = cut(batch.maxent.class_places, exchange.index() * len(batch.targets), len(batch.targets))
            by_class = maxent.class_logits(weights.maxent, own)
            by_word = maxent.planned_word_logits(weights.maxent, batch.maxent)
        rows = exchange.gather(weights.input_rows.at[batch.input_rows].get(mode="clip"))
        (class_loss, features), backward, last = jax.vjp(
            below_words, weights.body, rows, by_class, has_aux=True
        )
        errors, result = word_layer(exchange.gather(features), by_word)
        body, by_row, by_class = backward(
            (jnp.ones_like(class_loss), exchange.own_part_of_sum(errors.states))
        )
        by_row = exchange.own_part_of_sum(by_row)
        loss, body, squares = exchange.sum((class_loss + errors.loss, body, _squared_norm(by_row)))
        by_logit = errors.extra and (exchange.gather(by_class), exchange.sum(errors.extra.values))
        gradient = SparseGradient(by_row, body, by_logit)
        return Window(loss, last, gradient, squares + _squared_norm(body)), result

    def tiled(self, weights: Weights, state: Array, batch: Batch) -> Window:
        """The fast path, with its gradient spread over whole `Weights`."""
        word_layer = partial(
            self.layer.gradients, batch.plan, Panel(weights.output_rows, weights.output_bias)
        )
        window, outputs = self.sparse(weights, state, batch, word_layer)
        (by_row, body, by_logit), maxent = window.gradient, self.network.maxent
        inputs = jnp.zeros_like(weights.input_rows).at[batch.input_rows].set(by_row, mode="drop")
        table = maxent and maxent.add(jnp.zeros_like(weights.maxent), batch.maxent, *by_logit)
        return window._replace(gradient=Weights(inputs, body, outputs.rows, outputs.bias, table))

    def dense(self, weights: Weights, state: Array, batch: Batch) -> Window:
        """The oracle, for one device: every word's probability for every token, and `jax.grad`."""
        classes, maxent = self.network.classes, self.network.maxent

        def loss_of(weights: Weights) -> tuple[Array, Array]:
            rows = weights.input_rows.at[batch.input_rows].get(mode="clip")
            features, last = self._features(weights.body, rows, state, batch)
            logits, by_class = word_logits(weights, features), None
            if maxent:
                by_class = maxent.class_logits(weights.maxent, batch.maxent.class_places)
                # The target's class lends its places to the others, whose words do not enter the loss.
                places = batch.maxent.chunk_places[batch.maxent.first_chunks, None].repeat(len(classes), 1)
                logits += maxent.all_word_logits(weights.maxent, places)
            log_probs = word_log_probs(weights.body, classes, features, logits, by_class)
            return -pick(log_probs, batch.targets).sum(), last

        (loss, last), gradient = jax.value_and_grad(loss_of, has_aux=True)(weights)
        return Window(loss, last, gradient, _squared_norm((gradient.input_rows, gradient.body)))


def _squared_norm(tree: Any) -> Array:
    return optax.tree.norm(tree, squared=True)
