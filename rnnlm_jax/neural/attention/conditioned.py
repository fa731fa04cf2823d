"""An attention model whose sources are fixed, as a language model that a search can take word by word."""

from collections.abc import Iterator

import numpy as np
from jax import Array

from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.neural.attention.scorer import AttentionScorer
from rnnlm_jax.neural.network import Params
from rnnlm_jax.neural.scorer import Context
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

# Each is compiled. The small one serves the few long phrases.
_BATCH, _SMALL_BATCH = 256, 32


class ConditionedModel(IncrementalModel):
    """A state holds the hidden state, the output layer's input and the index of the source."""

    def __init__(
        self, scorer: AttentionScorer, weights: Params, projected: Array | None, sources: Sentences
    ) -> None:
        self.vocabulary = scorer.network.vocabulary
        self._scorer, self._weights, self._projected = scorer, weights, projected
        self._encoded = scorer.encoded(weights, sources)

    def start(self, batch: int) -> np.ndarray:
        """Row i has source i."""
        network = self._scorer.network
        zeros = (np.zeros((batch, size), np.float32) for size in (network.state_size, network.features))
        return as_records(*zeros, np.arange(batch, dtype=np.int32))

    def sentence_start(self) -> np.ndarray:
        """A row for each source."""
        count = len(self._encoded.lengths)
        return self.extend(self.start(count), np.full(count, END_ID))

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        after = state.copy()
        hidden, features, owners = fields_of(after)
        for own, rows in _batches(len(words), _BATCH, _SMALL_BATCH):
            inputs = hidden[rows], words[rows], self._encoded, owners[rows]
            outputs = self._scorer.extend(self._weights, self._projected, *inputs)
            hidden[own], features[own] = (output[: own.stop - own.start] for output in outputs)
        return after

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        scorer = self._scorer.for_search
        features, size = fields_of(state)[1], scorer.tokens
        log10_probs = np.empty(len(words), np.float32)
        for own, padded in _batches(len(words), size, size):
            targets = np.where(np.arange(size) < own.stop - own.start, words[padded], OOV_ID)
            context = Context(features[rows[padded]], np.zeros((size, 0), np.int32))
            scores = scorer.log10_probs(self._weights, context, targets)
            log10_probs[own] = np.asarray(scores)[: own.stop - own.start]
        return np.where(words == OOV_ID, OOV_LOG10_PROB, log10_probs)


def _batches(count: int, size: int, small_size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Each batch's rows, and the same with the last one repeated up to one of the two sizes."""
    first = 0
    while first < count:
        end = first + (size if 2 * (count - first) > size else small_size)
        yield slice(first, min(end, count)), np.arange(first, end).clip(max=count - 1)
        first = end
