"""A user's `LanguageModel`, with any kind of state, as an `IncrementalModel`."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB, LanguageModel, direction_of
from rnnlm_jax.text.vocabulary import OOV_ID


class _Batch(NamedTuple):
    """What one call of the user's `advance` gave."""

    state: Any
    log10_probs: np.ndarray  # [batch, vocabulary]


class UserModel(IncrementalModel):
    """An adapter for opaque states, which cannot be joined: each row points to a row of some `_Batch`."""

    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self.direction = direction_of(model)
        self.vocabulary, self.normalizer = model.vocabulary, model.normalizer

    def start(self, batch: int) -> np.ndarray:
        batches = np.empty(batch, object)
        batches.fill(_Batch(self._model.start(1), np.zeros((1, 0))))
        return as_records(batches, np.zeros(batch, np.int64))

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        batches = np.empty(len(state), object)
        new_rows = np.empty(len(state), np.int64)
        for batch, positions, rows in _by_batch(state):
            extended = _Batch(*self._model.advance(self._model.select(batch.state, rows), words[positions]))
            for row, position in enumerate(positions):
                batches[position] = extended
                new_rows[position] = row
        return as_records(batches, new_rows)

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        log10_probs = np.empty(len(words))
        for batch, positions, batch_rows in _by_batch(state[rows]):
            log10_probs[positions] = batch.log10_probs[batch_rows, words[positions]]
        return np.where(words == OOV_ID, OOV_LOG10_PROB, log10_probs)

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return self._model.log10_probs(blocks)

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Score sentence by sentence, since going by levels would hold a distribution for every node."""
        log10_probs = np.empty(len(words))
        for leaf in np.setdiff1d(np.arange(len(words)), parents):
            nodes = [leaf]
            while parents[nodes[-1]] >= 0:
                nodes.append(parents[nodes[-1]])
            # The tree has the order in which the model reads, and `log10_probs` takes the text's.
            nodes = [*nodes[1:], leaf] if self.direction == "backward" else nodes[::-1]
            (log10_probs[nodes],) = self._model.log10_probs([words[nodes]])
        return log10_probs

    def fingerprint(self) -> str:
        return fingerprint_of(self, [np.frombuffer(type(self._model).__qualname__.encode(), np.uint8)])


def _by_batch(state: np.ndarray) -> Iterator[tuple[_Batch, np.ndarray, np.ndarray]]:
    """Group a state's rows by batch. Yield the batch, the rows' positions in `state`, and theirs in it."""
    batches, rows = fields_of(state)
    identities = np.array(list(map(id, batches)))
    for identity in np.unique(identities):
        positions = np.flatnonzero(identities == identity)
        yield batches[positions[0]], positions, rows[positions]
