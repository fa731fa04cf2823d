"""A network with its weights, as a `LanguageModel`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from rnnlm_jax.language_model import OOV_LOG10_PROB, fingerprint_of
from rnnlm_jax.neural.dense_output import word_log_probs, word_logits
from rnnlm_jax.neural.network import Network, Weights, class_log_probs, pick
from rnnlm_jax.neural.panels import lay_out_panels
from rnnlm_jax.neural.placement import SPLIT, WHOLE, Placement
from rnnlm_jax.neural.plans import Plan
from rnnlm_jax.neural.tiles import Panel
from rnnlm_jax.neural.word_layer import WordLayer, uses_batched_products
from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

# Every call takes this many tokens, so the output layer compiles once.
_CALL_TOKENS = 2048
_STREAMS = 64
_TREE_BATCH = 512


def scoring_placement(network: Network, devices: Sequence[Any]) -> Placement:
    layout = lay_out_panels(network.classes, network.vocabulary.counts, _CALL_TOKENS, len(devices))
    return Placement(devices, layout.split)


class NeuralModel:
    """`weights` lie as `placement` puts them, by default on one device. All its processes score together."""

    feature_name: ClassVar[str] = "RNNLM"

    def __init__(
        self,
        network: Network,
        normalizer: Normalizer,
        weights: Weights,
        placement: Placement | None = None,
        word_layer: str = "auto",
    ) -> None:
        self.network = network
        self.vocabulary = network.vocabulary
        self.normalizer = normalizer
        self.weights = weights
        placement = self.placement = placement or scoring_placement(network, jax.local_devices()[:1])
        layout = lay_out_panels(network.classes, network.vocabulary.counts, _CALL_TOKENS, placement.split)
        layer = self._layer = WordLayer(layout, uses_batched_products(placement.mesh.devices[0], word_layer))
        exchange = placement.exchange

        def recur(weights: Weights, state: Array, slots: Array, keep: Array) -> tuple[Array, Array]:
            vectors = exchange.sum(exchange.own_rows(weights.input_rows, slots))
            states = network.states(weights.body, vectors, state, keep)
            return states[-1], states.reshape(slots.size, -1)

        def score(weights: Weights, states: Array, classes: Array, plan: Plan) -> Array:
            plan = jax.tree.map(lambda array: array[0, 0], plan)
            within_class = layer.log_probs(plan, Panel(weights.output_rows, weights.output_bias), states)
            of_class = pick(class_log_probs(weights.body, states), classes)
            return (of_class + exchange.sum(within_class)) / math.log(10)

        def predict(weights: Weights, states: Array) -> Array:
            logits = exchange.gather(word_logits(weights, states))
            logits = logits[layout.split.slots] if exchange.devices > 1 else logits
            return word_log_probs(weights.body, network.classes, states, logits) / math.log(10)

        specs = placement.specs(weights)
        self._recur = placement.jit(recur, (specs, WHOLE, WHOLE, WHOLE), WHOLE)
        self._score = placement.jit(score, (specs, WHOLE, WHOLE, SPLIT), WHOLE)
        self._predict = placement.jit(predict, (specs, WHOLE), WHOLE)

    def with_weights(self, weights: Weights) -> "NeuralModel":
        """The same network with other weights, sharing what has been compiled."""
        model = copy(self)
        model.weights = weights
        return model

    def fingerprint(self) -> str:
        weights = jax.tree.leaves(self.placement.fetch(self.weights))
        return fingerprint_of(self, [self.network.classes.of_word, self.network.carries_state, *weights])

    def start(self, batch: int) -> Array:
        return self.placement.put_whole(np.zeros((batch, self.network.config.hidden), np.float32))

    def advance(self, state: Array, words: np.ndarray) -> tuple[Array, np.ndarray]:
        state, _ = self._read(state, np.asarray(words)[None])
        return state, np.asarray(self._predict(self.weights, state))

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        state = self.start(1)
        for ids in blocks:
            if not len(ids):
                yield np.zeros(0, np.float32)
            elif self.network.carries_state:
                state, log10_probs = self._score_streams(state, ids, np.array([0, len(ids)]))
                yield log10_probs
            else:
                cuts = _stream_cuts(ids)
                yield self._score_streams(self.start(len(cuts) - 1), ids, cuts)[1]

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Every call has one shape, so a prefix's score does not depend on what is scored with it."""
        found, waiting, done = [], np.zeros((0, self.network.config.hidden), np.float32), 0
        for states in self._states_in_tree(words, parents):
            waiting = np.concatenate([waiting, states])
            while len(waiting) >= _CALL_TOKENS or 0 < len(waiting) == len(words) - done:
                batch, waiting = waiting[:_CALL_TOKENS], waiting[_CALL_TOKENS:]
                targets = _padded(words[done : done + len(batch)], _CALL_TOKENS, OOV_ID)
                found.append(
                    self._score_targets(self.placement.put_whole(_padded(batch, _CALL_TOKENS)), targets)
                )
                done += len(batch)
        return np.where(words == OOV_ID, OOV_LOG10_PROB, np.concatenate(found)[: len(words)])

    def _states_in_tree(self, words: np.ndarray, parents: np.ndarray) -> Iterator[np.ndarray]:
        """For the prefixes of each length in turn, the states from which their last words are predicted."""
        states, first, end = np.zeros((1, self.network.config.hidden), np.float32), -1, 0
        inputs = np.append(words, END_ID)
        while end < len(words):
            following = int(np.searchsorted(parents, np.int32(end)))
            distinct, own = np.unique(parents[end:following], return_inverse=True)
            batches = np.split(distinct, range(_TREE_BATCH, len(distinct), _TREE_BATCH))
            after = [
                self._read(
                    self.placement.put_whole(_padded(states[batch - first], _TREE_BATCH)),
                    _padded(inputs[batch], _TREE_BATCH)[None],
                )[0]
                for batch in batches
            ]
            states, first, end = np.concatenate(after)[own], end, following
            yield states

    def _score_targets(self, states: Array, targets: np.ndarray) -> Array:
        plan = self.placement.put_parts(self._layer.plan(targets[None]))
        classes = self.placement.put_whole(self.network.classes.of_word[targets])
        return self._score(self.weights, states, classes, plan)

    def _read(self, state: Array, inputs: np.ndarray) -> tuple[Array, Array]:
        """The last state and all states [time * batch, hidden] after `inputs` [time, batch]."""
        known = np.where(inputs == OOV_ID, self.vocabulary.unknown_id, inputs)
        slots = np.where(known == OOV_ID, OOV_ID, self.placement.split.slots[known])
        return self._recur(
            self.weights, state, *self.placement.put_whole((slots, self.network.keeps_state(inputs)))
        )

    def _score_streams(self, state: Array, ids: np.ndarray, cuts: np.ndarray) -> tuple[Array, np.ndarray]:
        """Score the pieces between `cuts` side by side. For a single piece, also give its last state."""
        window = _CALL_TOKENS // (len(cuts) - 1)
        longest = int(np.diff(cuts).max())
        previous = np.concatenate([[END_ID], ids])
        calls: list[tuple[np.ndarray, np.ndarray, Array]] = []
        for offset in range(0, longest, window):
            positions = cuts[:-1] + offset + np.arange(window)[:, None]
            real = positions < cuts[1:]
            positions *= real
            targets = np.where(real, ids[positions], OOV_ID).ravel()
            if self.placement.split.devices > 1:
                # A CPU device would run the last scoring and this reading at once. Each holds a thread
                # while it waits for the other devices, which may then have none to arrive on.
                jax.block_until_ready(calls[-1:])
            state, states = self._read(state, previous[positions])
            calls.append((positions[real], real.ravel(), self._score_targets(states, targets)))

        log10_probs = np.empty(len(ids), np.float32)
        for positions, real, scores in calls:
            log10_probs[positions] = np.asarray(scores)[real]
        log10_probs[ids == OOV_ID] = OOV_LOG10_PROB
        # The last call ran on through padding, so `state` is past the text's end.
        return self.placement.put_whole(np.asarray(states)[(longest - 1) % window][None]), log10_probs


def _padded(array: np.ndarray, length: int, value: int = 0) -> np.ndarray:
    return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), value, array.dtype)])


def _stream_cuts(ids: np.ndarray) -> np.ndarray:
    """Cut a block between sentences into `_STREAMS` even pieces, or into one if that is less work."""
    bounds = np.concatenate([[0], np.flatnonzero(ids == END_ID) + 1])
    cuts = bounds[np.searchsorted(bounds, np.arange(_STREAMS + 1) * len(ids) // _STREAMS)]
    padded = np.diff(cuts).max() * _STREAMS
    return cuts if padded <= 4 * max(len(ids), _CALL_TOKENS) else bounds[[0, -1]]
