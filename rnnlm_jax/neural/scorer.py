"""The compiled programs that score: reading words, and the output layer for one word or for all."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.neural.layers import RecurrentLayers
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.output.choice import capacity_for, make_word_layer
from rnnlm_jax.neural.output.class_layer import target_class_log_probs
from rnnlm_jax.neural.output.dense import word_log_probs, word_logits
from rnnlm_jax.neural.output.word_layer import OutputTable
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.neural.sharding.placement import REPLICATED, Placement
from rnnlm_jax.neural.tree_order import order_tree
from rnnlm_jax.text.vocabulary import OOV_ID

_TREE_BATCH = 256


class Context(NamedTuple):
    """A state, from which more words are read; or features, from which a word is predicted."""

    units: Any  # [rows, size]
    histories: np.ndarray  # [rows, history_length]: the words that led there, latest first


def joined(contexts: Sequence[Context]) -> Context:
    return Context(*map(np.concatenate, zip(*contexts, strict=True)))


class Scorer:
    """`log10_probs` always takes `tokens` tokens, so the output layer compiles once."""

    def __init__(self, network: Network, placement: Placement, tokens: int, word_layer: str) -> None:
        self.network, self.placement, self.tokens = network, placement, tokens
        self._layer = make_word_layer(network, placement.split, tokens, placement.platform, word_layer)
        self._index = placement.replicate(self._layer.index)
        specs = placement.specs(network.weight_shapes)
        self._read = [
            placement.jit(
                lambda *args, side=side: self._on_device_read(side, *args), (specs, REPLICATED), REPLICATED
            )
            for side in range(network.sides)
        ]
        self._score = placement.jit(self._on_device_score, (specs, REPLICATED), REPLICATED)
        self._predict = placement.jit(self._on_device_predict, (specs, REPLICATED), REPLICATED)
        self._tree_batch = math.gcd(tokens, max(tokens // 8, _TREE_BATCH))
        self._score_nodes = placement.jit(
            self._on_device_score_nodes, (specs, REPLICATED, REPLICATED), REPLICATED, donate_argnums=1
        )

    def read(
        self, weights: Params, state: Context, inputs: np.ndarray, last: int = -1, side: int = 0
    ) -> tuple[Context, Context]:
        """The state after row `last` of `inputs` [time, batch], and the features after each input."""
        given = self.placement.as_arguments((*self._inputs(inputs), np.int32(last)))
        units, features = self._read[side](weights, (self._on_devices(state.units), *given))
        histories = self.network.histories(np.concatenate([state.histories.T[::-1], inputs]))[1:]
        return Context(units, histories[last]), Context(features, histories.reshape(inputs.size, -1))

    def log10_probs(self, weights: Params, features: Context, targets: np.ndarray) -> Array:
        """Of the `targets` [tokens]. Those of -1 give any value."""
        given = self._targets(features.histories, targets)
        return self._score(weights, (self._on_devices(features.units), *given))

    def log10_probs_in_tree(
        self, weights: Params, words: np.ndarray, inputs: np.ndarray, parents: np.ndarray, roots: Context
    ) -> np.ndarray:
        """Of each node's word, as `order_tree` takes them. The host waits only for the last call."""
        batch, network = self._tree_batch, self.network
        tree = order_tree(network, words, inputs, parents, roots.histories, batch, self.tokens)
        states = np.zeros((tree.buffer_rows, network.state_size), np.float32)
        states[-len(roots.units) :] = roots.units
        states, found = self.placement.replicate(states), []
        for first in range(0, len(tree.targets), self.tokens):
            own = slice(first, first + self.tokens)
            rows = (np.arange(first, own.stop, batch) % tree.buffer_rows).astype(np.int32)
            read = (*self._inputs(tree.inputs[own].reshape(-1, 1, batch)), tree.parent_rows[own], rows)
            given = self.placement.as_arguments(read), self._targets(tree.histories[own], tree.targets[own])
            states, log10_probs = self._score_nodes(weights, states, given)
            found.append(log10_probs)
        return np.concatenate(found)[tree.positions]

    def all_log10_probs(self, weights: Params, features: Context) -> np.ndarray:
        """[rows, vocabulary]."""
        histories = self.placement.as_arguments(self.network.maxent and features.histories)
        return np.asarray(self._predict(weights, (features.units, histories)))

    def _inputs(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slots = np.where(words == OOV_ID, OOV_ID, self.placement.split.slots[words])
        return slots, self.network.keeps_state(words)

    def _targets(self, histories: np.ndarray, targets: np.ndarray) -> tuple[Any, ...]:
        network, classes = self.network, self.network.classes
        class_counts = np.bincount(classes.of_word[targets[targets != OOV_ID]], minlength=len(classes))
        capacity = capacity_for(network, self._layer, self.tokens, class_counts[None])
        given = (targets.astype(np.int32), network.maxent and histories.astype(np.int32))
        return self._index, capacity, *self.placement.as_arguments(given)

    def _on_devices(self, units: Any) -> Array:
        return self.placement.as_arguments(units) if isinstance(units, np.ndarray) else units

    def _on_device_read(self, side: int, weights: Params, given: tuple[Any, ...]) -> tuple[Array, Array]:
        (state, slots, keep, last), collectives = given, self.placement.collectives
        rows = take_rows(weights.input_rows, collectives.local_rows(slots, len(weights.input_rows)))
        rows = jnp.split(rows, self.network.sides, axis=2)[side]
        layers, embeddings = (
            RecurrentLayers(self.network.config, matmul=self._layer.matmul),
            collectives.all_reduce(rows),
        )
        outputs, states = cast(
            Any, layers.apply({"params": weights.body.cell}, embeddings, state, keep, side)
        )
        return states[last], outputs.reshape(slots.size, -1)

    def _on_device_score(self, weights: Params, given: tuple[Any, ...]) -> Array:
        (features, index, capacity, words, histories), maxent = given, self.network.maxent
        targets, by_class, by_word = self._layer.targets(index, words, capacity), None, None
        if maxent:
            plan = maxent.plan(histories, targets.classes, capacity.chunks)
            by_class = maxent.class_logits(weights.maxent, plan.class_places)
            by_word = maxent.planned_word_logits(weights.maxent, plan)
        table = OutputTable(weights.output_rows, weights.output_bias)
        within_class = self.placement.collectives.all_reduce(
            self._layer.log_probs(table, features, targets, by_word)
        )
        of_class = target_class_log_probs(
            weights.body, features, targets.classes, by_class, self._layer.matmul
        )
        return (of_class + within_class) / math.log(10)

    def _on_device_score_nodes(self, weights: Params, states: Array, given: Any) -> tuple[Array, Array]:
        def read_batch(states: Array, batch: tuple[Array, ...]) -> tuple[Array, Array]:
            slots, keep, parent_rows, first_row = batch
            after, features = self._on_device_read(0, weights, (states[parent_rows], slots, keep, 0))
            return lax.dynamic_update_slice_in_dim(states, after, first_row, 0), features

        (slots, keep, parent_rows, rows), targets = given
        states, features = lax.scan(
            read_batch, states, (slots, keep, parent_rows.reshape(len(rows), -1), rows)
        )
        return states, self._on_device_score(weights, (features.reshape(self.tokens, -1), *targets))

    def _on_device_predict(self, weights: Params, given: tuple[Any, ...]) -> Array:
        (features, histories), maxent, collectives = given, self.network.maxent, self.placement.collectives
        logits = collectives.all_gather(word_logits(weights, features))
        logits = logits[self.placement.split.slots] if collectives.devices > 1 else logits
        by_class = None
        if maxent:
            places = maxent.word_places(histories[:, None], jnp.arange(len(self.network.classes))[None])
            logits += maxent.all_word_logits(weights.maxent, places)
            by_class = maxent.class_logits(weights.maxent, maxent.class_places(histories))
        return word_log_probs(weights.body, self.network.classes, features, logits, by_class) / math.log(10)
