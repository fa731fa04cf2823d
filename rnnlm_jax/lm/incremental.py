"""The base class of our models: every way of scoring, derived from scoring one word at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import UNKNOWN
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary, reversal


class IncrementalModel(ABC):
    """A base class that makes a `LanguageModel` from `start`, `extend` and `log10_probs_after`.

    A state is a NumPy array with a row for each history, so a search can copy, join and reorder states
    without knowing what they hold. Override another method only to make it faster.

    Attributes:
        vocabulary: The model's words. The id -1 stands for any other word.
        normalizer: How the model splits a line into words.
        feature_name: Its feature in an N-best list is this with a number, such as `UserLM0`.
        direction: The order in which it reads a sentence: `forward`, `backward` or `both`.
        path: Where it is saved, if it is.
        knows_end: Whether it has a probability for `</s>`. If not, that counts as an unknown word.
        defect: Why its perplexities would be wrong, if they would, and what to do about it.

    Example:
        >>> import numpy as np
        >>> class Uniform(rnnlm_jax.IncrementalModel):
        ...     vocabulary = rnnlm_jax.Vocabulary(["</s>", "a", "quiet", "room"], counts=[1, 1, 1, 1])
        ...     normalizer = rnnlm_jax.Normalizer()
        ...
        ...     def start(self, batch):
        ...         return np.zeros((batch, 0))
        ...
        ...     def extend(self, state, words):
        ...         return state
        ...
        ...     def log10_probs_after(self, state, rows, words):
        ...         return np.full(len(words), np.log10(1 / 4))
        >>> round(rnnlm_jax.evaluate(Uniform(), ["a quiet room"]).perplexity, 3)
        4.0
    """

    vocabulary: Vocabulary
    normalizer: Normalizer
    feature_name = "UserLM"
    direction = "forward"
    path: Path | None = None
    defect: str | None = None
    knows_end = True

    @abstractmethod
    def start(self, batch: int) -> np.ndarray:
        """The state of `batch` empty histories. Extend it with `</s>` to begin a sentence."""

    @abstractmethod
    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The state after one more word for each row, from the ids `words` [batch]."""

    @abstractmethod
    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        """For each i, the log10 probability of `words[i]` after the history in row `rows[i]`."""

    def score(self, sentence: str, bos: bool = True, eos: bool = True) -> float:
        """One sentence's log10 probability, with its unknown words, as `kenlm.Model.score` gives it.

        Without `bos`, the first word has no history at all. Without `eos`, `</s>` is not scored.
        """
        return self._total(self._sentence_ids(sentence, bos, eos), bos, eos)

    def perplexity(self, sentence: str) -> float:
        """One sentence's, over its tokens and `</s>`, with its unknown words, as `kenlm.Model` gives it."""
        ids = self._sentence_ids(sentence, True, True)
        return 10.0 ** (-self._total(ids, True, True) / (len(ids) + 1))

    def full_scores(
        self, sentence: str, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """For each token: its log10 probability, the length of its n-gram, and whether it is unknown.

        As in `kenlm.Model`, a literal `<unk>` is unknown. A network's n-gram is the sentence so far.
        """
        ids = self._sentence_ids(sentence, bos, eos)
        log10_probs, lengths = self._word_scores(ids, bos, eos)
        unknown = [word in (OOV_ID, self.vocabulary.unknown_id) for word in ids] + [False] * eos
        return zip(log10_probs.tolist(), lengths.tolist(), unknown, strict=True)

    def __contains__(self, word: object) -> bool:
        return word != UNKNOWN and word in self.vocabulary

    def _total(self, ids: list[int], bos: bool, eos: bool) -> float:
        return float(self._word_scores(ids, bos, eos)[0].sum(dtype=np.float64))

    def _word_scores(self, ids: list[int], bos: bool, eos: bool) -> tuple[np.ndarray, np.ndarray]:
        """The log10 probability and the n-gram's length for each of `ids`, and with `eos` for `</s>`."""
        words, lengths = np.array([*ids, END_ID], np.int32), np.arange(len(ids) + eos) + 1 + bos
        if bos:
            (log10_probs,) = self.log10_probs([words])
            return log10_probs[: len(lengths)], lengths
        state, log10_probs, row = self.start(1), np.empty(len(lengths)), np.zeros(1, np.int32)
        for place, word in enumerate(words[: len(lengths), None]):
            log10_probs[place] = self.log10_probs_after(state, row, word)[0]
            state = self.extend(state, word)
        return log10_probs, lengths

    def _sentence_ids(self, sentence: str, bos: bool, eos: bool) -> list[int]:
        if not isinstance(sentence, str):
            raise UserError(
                "A model's score takes one string. For several, use rnnlm_jax.score(model, strings)."
            )
        if self.direction != "forward" and not (bos and eos):
            raise UserError("Only a model that reads forward can score without bos or eos.")
        return self.vocabulary.ids_of(self.normalizer.tokens_of(sentence))

    def select(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The state of the histories in those `rows`, which may repeat and come in any order."""
        return state.take(rows, axis=0)

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Append `words` [batch]; return the state and the next word's log10 probs [batch, vocabulary]."""
        state = self.extend(state, np.asarray(words))
        size = len(self.vocabulary)
        rows, next_words = np.divmod(np.arange(len(state) * size), size)
        return state, self.log10_probs_after(state, rows, next_words).reshape(-1, size)

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each block of whole sentences' ids [tokens], yield their log10 probabilities [tokens]."""
        for ids in blocks:
            order = reversal(ids) if self.direction == "backward" else slice(None)
            lengths = np.diff(np.flatnonzero(ids == END_ID), prepend=-1)
            words, parents, nodes = prefix_tree(ids[order], lengths)
            yield self.log10_probs_in_tree(words, parents)[nodes][order]

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """The log10 probability of each node's word in a `prefix_tree`, after the words above it."""
        log10_probs = np.empty(len(words))
        state = self.sentence_start()
        # `state` has a row for each node from `above` up to `first`, and their children end at `end`.
        above, first = -1, 0
        while first < len(words):
            end = int(np.searchsorted(parents, first))
            rows = parents[first:end] - above
            log10_probs[first:end] = self.log10_probs_after(state, rows, words[first:end])
            state = self.extend(self.select(state, rows), words[first:end])
            above, first = first, end
        return log10_probs

    def sentence_start(self) -> np.ndarray:
        """The state, of one row, from which a sentence's first word is predicted."""
        return self.extend(self.start(1), np.array([END_ID]))

    def fingerprint(self) -> str:
        """A hash that identifies the model. Mixtures store it, so how it is made is part of their format."""
        return fingerprint_of(self, [np.frombuffer(type(self).__qualname__.encode(), np.uint8)])


def as_records(*arrays: np.ndarray) -> np.ndarray:
    """Pack `arrays` [batch, ...] into one structured array [batch], so that a search moves them together."""
    records = np.empty(len(arrays[0]), [("", array.dtype, array.shape[1:]) for array in arrays])
    for field, array in zip(fields_of(records), arrays, strict=True):
        field[:] = array
    return records


def fields_of(records: np.ndarray) -> list[np.ndarray]:
    """The inverse of `as_records`, as views."""
    return [records[name] for name in records.dtype.names or ()]
