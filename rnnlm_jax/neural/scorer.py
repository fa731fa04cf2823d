"""The jitted scoring programs: the recurrent forward pass, and the output layer for one word or for all."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.neural.layers import RecurrentLayers
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.output.choice import capacity_for, make_word_layer
from rnnlm_jax.neural.output.class_layer import target_class_log_probs
from rnnlm_jax.neural.output.dense import word_log_probs, word_logits
from rnnlm_jax.neural.output.word_layer import OutputTable
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.neural.sharding.placement import REPLICATED, Placement
from rnnlm_jax.neural.tree_order import TreeOrder, order_tree
from rnnlm_jax.text.vocabulary import OOV_ID

_TREE_BATCH = 256


class Context(NamedTuple):
    """A batch of hidden states, or of the output layer's inputs ("features"), with their n-gram histories."""

    activations: Any  # [rows, state_size] or [rows, features]
    histories: np.ndarray  # [rows, history_length]: the words that led there, latest first


class _Inputs(NamedTuple):
    """The input words [time, batch], as the devices need them. An unknown word has -1."""

    slots: Any
    classes: Any
    keep: Any  # whether the state is kept from the step before


class TreeCall(NamedTuple):
    """The first `count` batches are run, and their features predict the `targets`."""

    inputs: Any  # arrays of [batches, ...]
    parent_rows: Any  # [batches, batch]
    first_row: Any
    count: Any
    feature_rows: Any  # [tokens]
    targets: tuple[Any, ...]


def joined(contexts: Sequence[Context]) -> Context:
    return Context(*map(np.concatenate, zip(*contexts, strict=True)))


def padded_batches(count: int, size: int, small_size: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """Each batch's rows, and the same with the last one repeated up to a size that is compiled.

    Any `small_size` serves the rows that would not half fill a batch.
    """
    first = 0
    while first < count:
        end = first + (size if 2 * (count - first) > size else small_size or size)
        yield slice(first, min(end, count)), np.arange(first, end).clip(max=count - 1)
        first = end


class Scorer:
    """A network's jitted programs. `log10_probs` always takes `tokens` tokens, so that it compiles once."""

    def __init__(self, network: Network, placement: Placement, tokens: int, word_layer: str) -> None:
        self.network = network
        self.placement = placement
        self.tokens = tokens
        self._layer = make_word_layer(network, placement.split, tokens, placement.platform, word_layer)
        self._index = placement.replicate(self._layer.index)
        specs = placement.specs(network.weight_shapes)
        self._forward = [
            placement.jit(
                lambda *args, side=side: self._on_device_forward(side, *args), (specs, REPLICATED), REPLICATED
            )
            for side in range(network.sides)
        ]
        self._score = placement.jit(self._on_device_score, (specs, REPLICATED), REPLICATED)
        self._predict = placement.jit(self._on_device_predict, (specs, REPLICATED), REPLICATED)
        self._tree_batch = math.gcd(tokens, max(tokens // 8, _TREE_BATCH))
        self._score_nodes = placement.jit(
            self._on_device_score_nodes, (specs, REPLICATED, REPLICATED), REPLICATED, donate_argnums=1
        )

    def forward(
        self, weights: Params, state: Context, inputs: np.ndarray, last: int = -1, side: int = 0
    ) -> tuple[Context, Context]:
        """Run the recurrent layers on `inputs` [time, batch]: the state at time `last`, and all features."""
        args = self.placement.as_arguments((self._inputs(inputs), np.int32(last)))
        activations, features = self._forward[side](weights, (self._on_devices(state.activations), *args))
        histories = self.network.histories(np.concatenate([state.histories.T[::-1], inputs]))[1:]
        return Context(activations, histories[last]), Context(features, histories.reshape(inputs.size, -1))

    def log10_probs(self, weights: Params, features: Context, targets: np.ndarray) -> Array:
        """The log10 probabilities of the `targets` [tokens]. A target of -1 gives an arbitrary value."""
        args = self._targets(features.histories, targets)
        return self._score(weights, (self._on_devices(features.activations), *args))

    def log10_probs_after(
        self, weights: Params, features: Context, rows: np.ndarray, words: np.ndarray
    ) -> np.ndarray:
        """The log10 probabilities of any number of `words`, each after its row of `features` on the host."""
        scores = [
            self.log10_probs(
                weights,
                Context(*(field[rows[padded]] for field in features)),
                np.where(np.arange(self.tokens) < own.stop - own.start, words[padded], OOV_ID),
            )
            for own, padded in padded_batches(len(words), self.tokens)
        ]
        log10_probs = np.concatenate([np.zeros(0, np.float32), *scores])[: len(words)]
        return np.where(words == OOV_ID, OOV_LOG10_PROB, log10_probs)

    def log10_probs_in_tree(
        self, weights: Params, words: np.ndarray, inputs: np.ndarray, parents: np.ndarray, roots: Context
    ) -> np.ndarray:
        """Each node's log10 probability, for a tree as `order_tree` takes it. The host waits only once."""
        network = self.network
        tree = order_tree(network, inputs, parents, roots.histories, self._tree_batch, self.tokens)
        states = np.zeros((tree.buffer_rows, network.state_size), np.float32)
        states[-len(roots.activations) :] = roots.activations
        program, node_inputs = partial(self._score_nodes, weights), self._inputs(tree.inputs[:, None])
        return self._run_tree(program, self.placement.replicate(states), tree, words, node_inputs)

    def all_log10_probs(self, weights: Params, features: Context) -> np.ndarray:
        """The log10 probability of every word after each row of `features`: [rows, vocabulary]."""
        histories = self.placement.as_arguments(features.histories if self.network.maxent else None)
        return np.asarray(self._predict(weights, (features.activations, histories)))

    def _run_tree(
        self, program: Callable[..., Any], states: Array, tree: TreeOrder, words: np.ndarray, inputs: Any
    ) -> np.ndarray:
        """`program` takes the `states` and a `TreeCall`. `inputs` has arrays with a row for each batch."""
        batch, scores = tree.inputs.shape[1], []
        for nodes in tree.calls:
            first, last = tree.positions[[nodes.start, nodes.stop - 1]] // batch
            batches = np.arange(first, first + self.tokens // batch).clip(max=last)
            places = np.arange(nodes.start, nodes.start + self.tokens)
            own = places.clip(max=nodes.stop - 1)
            arguments = (
                *jax.tree.map(itemgetter(batches), (inputs, tree.parent_rows)),
                np.int32(first * batch % tree.buffer_rows),
                np.int32(last + 1 - first),
                (tree.positions[own] - first * batch).astype(np.int32),
            )
            targets = self._targets(tree.histories[own], np.where(places == own, words[own], OOV_ID))
            states, log10_probs = program(
                states, TreeCall._make((*self.placement.as_arguments(arguments), targets))
            )
            scores.append(log10_probs)
        return np.concatenate(
            [
                np.asarray(one)[: nodes.stop - nodes.start]
                for one, nodes in zip(scores, tree.calls, strict=True)
            ]
        )

    def _inputs(self, words: np.ndarray) -> _Inputs:
        self.network.vocabulary.checked(words)
        tables = self.placement.split.slots, self.network.classes.of_word
        slots, classes = (np.where(words == OOV_ID, OOV_ID, table[words]) for table in tables)
        return _Inputs(slots, classes, self.network.keeps_state(words))

    def _targets(self, histories: Any, targets: np.ndarray) -> tuple[Any, ...]:
        network = self.network
        classes = network.classes
        network.vocabulary.checked(targets)
        class_counts = np.bincount(classes.of_word[targets[targets != OOV_ID]], minlength=len(classes))
        capacity = capacity_for(network, self._layer, self.tokens, class_counts[None])
        args = (targets.astype(np.int32), histories.astype(np.int32) if network.maxent else None)
        return self._index, capacity, *self.placement.as_arguments(args)

    def _on_devices(self, activations: Any) -> Array:
        return (
            self.placement.as_arguments(activations) if isinstance(activations, np.ndarray) else activations
        )

    def _on_device_forward(self, side: int, weights: Params, args: tuple[Any, ...]) -> tuple[Array, Array]:
        state, (slots, classes, keep), last = args
        network, matmul = self.network, self._layer.matmul
        collectives, table = self.placement.collectives, weights.embedding_rows
        rows = collectives.all_reduce(take_rows(table, collectives.local_rows(slots, len(table))))
        embeddings = jnp.split(network.with_class_vectors(weights.body, rows, classes), network.sides, axis=2)
        layers = RecurrentLayers(network.config, matmul=matmul)
        outputs, states = cast(
            Any, layers.apply({"params": weights.body.cell}, embeddings[side], state, keep, side)
        )
        return states[last], network.projected(weights.body, outputs, side, matmul).reshape(slots.size, -1)

    def _on_device_score(self, weights: Params, args: tuple[Any, ...]) -> Array:
        features, index, capacity, words, histories = args
        maxent = self.network.maxent
        targets = self._layer.targets(index, words, capacity)
        class_extra = word_extra = None
        if maxent:
            plan = maxent.plan(histories, targets.classes, capacity.chunks)
            class_extra = maxent.class_logits(weights.maxent, plan.class_places)
            word_extra = maxent.planned_word_logits(weights.maxent, plan)
        table = OutputTable(weights.output_rows, weights.output_bias)
        within_class = self.placement.collectives.all_reduce(
            self._layer.log_probs(table, features, targets, word_extra)
        )
        of_class = target_class_log_probs(
            weights.body, features, targets.classes, class_extra, self._layer.matmul
        )
        return (of_class + within_class) / math.log(10)

    def _on_device_score_nodes(self, weights: Params, states: Array, call: TreeCall) -> tuple[Array, Array]:
        return self._on_device_tree(
            weights,
            states,
            call,
            lambda before, inputs: self._on_device_forward(0, weights, (before, inputs, 0)),
        )

    def _on_device_tree(
        self, weights: Params, states: Array, call: TreeCall, step: Callable[..., tuple[Array, Array]]
    ) -> tuple[Array, Array]:
        """`step` takes a batch's states and inputs, and gives the next states and the features."""
        batch = call.parent_rows.shape[1]

        def run_batch(number: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
            states, features = buffers
            inputs, parent_rows = jax.tree.map(itemgetter(number), (call.inputs, call.parent_rows))
            after, outputs = step(states[parent_rows], inputs)
            row = (call.first_row + number * batch) % len(states)
            return (
                lax.dynamic_update_slice_in_dim(states, after, row, 0),
                lax.dynamic_update_slice_in_dim(features, outputs, number * batch, 0),
            )

        features = jnp.zeros((self.tokens, self.network.features), states.dtype)
        states, features = lax.fori_loop(np.int32(0), call.count, run_batch, (states, features))
        return states, self._on_device_score(weights, (features[call.feature_rows], *call.targets))

    def _on_device_predict(self, weights: Params, args: tuple[Any, ...]) -> Array:
        features, histories = args
        maxent = self.network.maxent
        collectives = self.placement.collectives
        logits = collectives.all_gather(word_logits(weights, features))
        if collectives.devices > 1 or len(logits) > len(self.network.vocabulary):
            logits = logits[self.placement.split.slots]
        class_extra = None
        if maxent:
            places = maxent.word_places(histories[:, None], jnp.arange(len(self.network.classes))[None])
            logits += maxent.all_word_logits(weights.maxent, places)
            class_extra = maxent.class_logits(weights.maxent, maxent.class_places(histories))
        return word_log_probs(weights.body, self.network.classes, features, logits, class_extra) / math.log(
            10
        )
