"""An attention model whose sources are fixed, as a language model that a search can take word by word."""

import numpy as np
from jax import Array

from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.neural.attention.scorer import AttentionScorer
from rnnlm_jax.neural.network import Params
from rnnlm_jax.neural.scorer import Context, padded_batches
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import END_ID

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
        for own, rows in padded_batches(len(words), _BATCH, _SMALL_BATCH):
            inputs = hidden[rows], words[rows], self._encoded, owners[rows]
            outputs = self._scorer.extend(self._weights, self._projected, *inputs)
            hidden[own], features[own] = (output[: own.stop - own.start] for output in outputs)
        return after

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        features = Context(fields_of(state)[1], np.zeros((len(state), 0), np.int32))
        return self._scorer.for_search.log10_probs_after(self._weights, features, rows, words)
