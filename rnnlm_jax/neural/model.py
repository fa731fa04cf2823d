"""A network with its weights, as a `LanguageModel`."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.scorer import Context, Scorer, padded_batches
from rnnlm_jax.neural.sharding.placement import Placement
from rnnlm_jax.neural.sharding.row_split import split_rows
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, following_words, reversal

_CALL_TOKENS = 2048
# For texts and N-best lists. A search asks for few words at a time, and would only pad so large a batch.
_BULK_TOKENS = {"gpu": 16_384, "tpu": 16_384}
# With fewer steps in a call, streams would be mostly padding.
_LEAST_WINDOW = 32
_PREFIX_BATCH = 512
_LEAST_BATCH = 16
# Up to here, a text takes less time in calls of one short window than in one that is mostly padding.
_SHORT_TEXT = 256
_FEATURE_NAMES = {"forward": "RNNLM", "backward": "BackLM", "both": "BiLM"}


def scoring_placement(network: Network, devices: Sequence[Any]) -> Placement:
    return Placement(
        devices, split_rows(network.classes, network.vocabulary.counts, _CALL_TOKENS, len(devices))
    )


class NeuralModel(IncrementalModel):
    """A neural language model, for scoring and sampling.

    `weights` must be sharded as `placement` says, by default on one device. If the placement spans several
    processes, all of them must make the same calls.
    """

    # Set where the weights were converted, since they may round differently on another machine.
    stored_fingerprint: str | None = None

    def __init__(
        self,
        network: Network,
        normalizer: Normalizer,
        weights: Params,
        placement: Placement | None = None,
        word_layer: str = "auto",
    ) -> None:
        self.network = network
        self.vocabulary = network.vocabulary
        self.normalizer = normalizer
        self.weights = weights
        self.direction = network.config.direction
        self.feature_name = _FEATURE_NAMES[self.direction]
        self.placement = placement or scoring_placement(network, jax.local_devices()[:1])
        self.first_state = np.zeros(network.state_size, np.float32)
        self.unknown_input = network.vocabulary.unknown_id
        self._scorer = Scorer(network, self.placement, _CALL_TOKENS, word_layer)
        self._short_scorer = Scorer(network, self.placement, _LEAST_WINDOW, word_layer)
        self._bulk_scorer = self._scorer
        # A state that is carried through the text allows only one stream.
        if self.placement.platform in _BULK_TOKENS and not network.carries_state:
            self._bulk_scorer = Scorer(
                network, self.placement, _BULK_TOKENS[self.placement.platform], word_layer
            )

    def __copy__(self) -> "NeuralModel":
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Devices and compiled programs belong to a process, so a pickle holds the weights on the host."""
        kept = vars(self).keys() - {"placement", "_scorer", "_short_scorer", "_bulk_scorer"}
        return {name: getattr(self, name) for name in kept} | {"weights": self.placement.fetch(self.weights)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        NeuralModel.__init__(self, state["network"], state["normalizer"], state["weights"])
        vars(self).update(state, weights=self.placement.put(self.weights))

    def with_weights(self, weights: Params) -> "NeuralModel":
        """The same network with other weights, sharing what has been compiled."""
        model = copy(self)
        model.weights = weights
        model.path = model.stored_fingerprint = None
        return model

    def for_short_texts(self, weights: Params, placement: Placement, tokens: int) -> "NeuralModel":
        """The same network with other weights and devices, scoring `tokens` tokens a call."""
        model = self.with_weights(weights)
        model.placement = placement
        model._scorer = model._short_scorer = model._bulk_scorer = Scorer(
            self.network, placement, tokens, "auto"
        )
        return model

    def fingerprint(self) -> str:
        if self.stored_fingerprint:
            return self.stored_fingerprint
        weights = jax.tree.leaves(self.placement.fetch(self.weights))
        return fingerprint_of(self, [self.network.classes.of_word, self.network.carries_state, *weights])

    def start(self, batch: int) -> np.ndarray:
        """Initial states. Each holds the hidden state, the output layer's input and the last words."""
        context = self.initial_context(batch)
        return as_records(
            context.activations, np.zeros((batch, self.network.features), np.float32), context.histories
        )

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The states after one more word each. Batches are padded to one size, to compile only once."""
        size = 1 if len(words) == 1 else min(_PREFIX_BATCH, self._scorer.tokens)
        new_states = [
            self._extend_batch(state[rows], words[rows]) for _, rows in padded_batches(len(words), size)
        ]
        return np.concatenate(new_states)[: len(words)]

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Batches are padded to a power of two, so that few sizes are compiled."""
        count = len(words)
        size = 1 if count == 1 else max(1 << (count - 1).bit_length(), _LEAST_BATCH)
        state = self._extend_batch(state[_padded(np.arange(count), size)], _padded(np.asarray(words), size))
        log10_probs = self._scorer.all_log10_probs(self.weights, Context(*fields_of(state)[1:]))
        return state[:count], log10_probs[:count]

    def initial_context(self, batch: int) -> Context:
        histories = np.full((batch, self.network.history_length), END_ID, np.int32)
        return Context(np.tile(self.first_state, (batch, 1)), histories)

    def _extend_batch(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        if self.direction == "both":
            raise UserError(
                "A bidirectional model needs the words on both sides, so it cannot give the next word. "
                "Use it to score whole sentences, and a forward or backward model for this."
            )
        hidden, _, histories = fields_of(state)
        after, features = self._forward(Context(np.ascontiguousarray(hidden), histories), words[None])
        return as_records(
            np.asarray(after.activations), np.asarray(features.activations), after.histories.astype(np.int32)
        )

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        state = self.initial_context(1)
        for ids in blocks:
            state, log10_probs = self.score_block(state, ids)
            yield log10_probs

    def score_block(self, state: Context, ids: np.ndarray) -> tuple[Context, np.ndarray]:
        """The state for the next block, and the log10 probabilities of these whole sentences."""
        if not len(ids):
            return state, np.zeros(0, np.float32)
        scorer = self._short_scorer if len(ids) <= _SHORT_TEXT else self._bulk_scorer
        if self.network.carries_state:
            return self._score_streams(scorer, state, ids, np.array([0, len(ids)]))
        order = reversal(ids) if self.direction == "backward" else slice(None)
        cuts = _stream_cuts(ids, scorer.tokens)
        _, log10_probs = self._score_streams(scorer, self.initial_context(len(cuts) - 1), ids[order], cuts)
        return state, log10_probs[order]

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        scorer = self._short_scorer if len(words) == 1 else self._scorer
        return scorer.log10_probs_after(self.weights, Context(*fields_of(state)[1:]), rows, words)

    def log10_probs_in_tree(
        self, words: np.ndarray, parents: np.ndarray, roots: Context | None = None
    ) -> np.ndarray:
        """The log10 probability of each node's word. Negative `parents` index the initial states `roots`.

        All arithmetic has one shape, so a prefix's score does not depend on what is scored with it.
        """
        if not len(words):
            return np.zeros(0, np.float32)
        inputs = np.where(words == OOV_ID, self.unknown_input, words)
        roots = roots or self.initial_context(1)
        log10_probs = self._bulk_scorer.log10_probs_in_tree(self.weights, words, inputs, parents, roots)
        return np.where(words == OOV_ID, OOV_LOG10_PROB, log10_probs)

    def _forward(
        self, state: Context, inputs: np.ndarray, last: int = -1, side: int = 0
    ) -> tuple[Context, Context]:
        known = np.where(inputs == OOV_ID, self.unknown_input, inputs)
        return self._scorer.forward(self.weights, state, known, last, side)

    def _score_streams(
        self, scorer: Scorer, state: Context, ids: np.ndarray, cuts: np.ndarray
    ) -> tuple[Context, np.ndarray]:
        """Score the pieces between `cuts` side by side. For a single piece, also give its last state."""
        window = scorer.tokens // (len(cuts) - 1)
        longest = int(np.diff(cuts).max())
        offsets = np.arange(-(-longest // window) * window).reshape(-1, window, 1)
        real = cuts[:-1] + offsets < cuts[1:]
        positions = np.where(real, cuts[:-1] + offsets, 0)
        previous = np.concatenate([[END_ID], ids])
        from_right = []
        if self.direction == "both":
            from_right = self._features_from_right(following_words(ids)[positions])
        scores: list[Any] = []
        for call, (call_positions, is_real) in enumerate(zip(positions, real, strict=True)):
            if self.placement.split.devices > 1:
                # A CPU device would run the last call's output layer and this forward pass at once. Each
                # holds a thread while it waits for the other devices, which may then have none to run on.
                jax.block_until_ready(scores[-1:])
            last_time = min(longest - call * window, window) - 1
            state, features = self._forward(state, previous[call_positions], last_time)
            if from_right:
                features = features._replace(activations=np.hstack([features.activations, from_right.pop()]))
            targets = np.where(is_real, ids[call_positions], OOV_ID).ravel()
            scores.append(scorer.log10_probs(self.weights, features, targets))

        log10_probs = np.empty(len(ids), np.float32)
        log10_probs[positions[real]] = np.concatenate(scores)[real.ravel()]
        log10_probs[ids == OOV_ID] = OOV_LOG10_PROB
        return state, log10_probs

    def hidden_states(self, ids: np.ndarray) -> np.ndarray:
        """The output layer's input [tokens, features] for one sentence, read from the initial state."""
        order = reversal(ids) if self.direction == "backward" else slice(None)
        length = -(-len(ids) // _LEAST_WINDOW) * _LEAST_WINDOW

        def windows(words: np.ndarray) -> np.ndarray:
            return _padded(words, length).reshape(-1, _LEAST_WINDOW, 1)

        state, outputs = self.initial_context(1), []
        for inputs in windows(np.append(END_ID, ids[order][:-1])):
            state, features = self._forward(state, inputs)
            outputs.append(features.activations)
        states = np.concatenate(outputs)
        if self.direction == "both":
            from_right = self._features_from_right(windows(following_words(ids)))
            states = np.hstack([states, np.concatenate(from_right[::-1])])
        return states[: len(ids)][order]

    def _features_from_right(self, following: np.ndarray) -> list[np.ndarray]:
        """The right-to-left stack's outputs for each call, last call first, from [calls, window, streams]."""
        state = self.initial_context(following.shape[2])
        outputs = []
        for inputs in following[::-1, ::-1]:
            state, features = self._forward(state, inputs, side=1)
            in_text_order = np.asarray(features.activations).reshape(*inputs.shape, -1)[::-1]
            outputs.append(in_text_order.reshape(inputs.size, -1))
        return outputs


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    return np.concatenate([array, np.zeros(length - len(array), array.dtype)])


def _stream_cuts(ids: np.ndarray, tokens: int) -> np.ndarray:
    """Cut a block between sentences into even pieces for calls of `tokens`, or one if that is less work."""
    streams = max(tokens // _LEAST_WINDOW, 1)
    if streams == 1:
        return np.array([0, len(ids)])
    bounds = np.concatenate([[0], np.flatnonzero(ids == END_ID) + 1])
    cuts = bounds[np.searchsorted(bounds, np.arange(streams + 1) * len(ids) // streams)]
    padded = np.diff(cuts).max() * streams
    return cuts if padded <= 4 * max(len(ids), tokens) else bounds[[0, -1]]
