"""A back-off n-gram model as a `LanguageModel`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.ngram.lookup import ABSENT, runner, score_sentence
from rnnlm_jax.ngram.trie import Trie, previous_tokens, unknown_id
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary

# The fewest tokens that are worth a thread.
_THREAD_TOKENS = 8192
_NO_TOKENS = np.empty((2, 0))


class NgramModel(IncrementalModel):
    """A back-off model. A word outside the vocabulary is scored as `<unk>`, and stays in the context as that.

    A row of its state holds the trie's nodes for the history's last word, its last two, and so on.
    """

    feature_name = "NgramLM"

    def __init__(
        self,
        trie: Trie,
        vocabulary: Vocabulary,
        normalizer: Normalizer,
        path: Path | None = None,
        fingerprint: str | None = None,
    ) -> None:
        self.trie = trie
        self.vocabulary = vocabulary
        self.normalizer = normalizer
        self.path = path
        self._fingerprint = fingerprint
        self._marks = np.array([len(trie.sizes), trie.start_id, unknown_id(vocabulary)])

    def start(self, batch: int) -> np.ndarray:
        return np.full((batch, len(self.trie.sizes) - 1), ABSENT, np.int32)

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        _, extended = self.trie.score(self._known(words), np.arange(-len(state), 0), state)
        return np.where((words == END_ID)[:, None], self.trie.sentence_start(), extended)

    def _total(self, ids: list[int], bos: bool, eos: bool, each: np.ndarray = _NO_TOKENS) -> float:
        words = np.fromiter([*ids, END_ID] if eos else ids, np.int32, len(ids) + eos)
        score = runner(score_sentence, len(words) * len(self.trie.sizes))
        return float(score(*self.trie[:-1], words, self._marks, bool(bos), each))

    def _word_scores(self, ids: list[int], bos: bool, eos: bool) -> tuple[np.ndarray, np.ndarray]:
        self._total(ids, bos, eos, each := np.empty((2, len(ids) + eos)))
        return each[0], each[1].astype(int)

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        return self.trie.score(self._known(words), rows - len(state), state)[0]

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Back-off for the whole vocabulary at once, from the shortest context up, which sampling needs."""
        trie = self.trie
        state = self.extend(state, np.asarray(words))
        log10_probs = np.tile(trie.log10_probs[: trie.sizes[0]], (len(state), 1))
        for row, nodes in zip(log10_probs, state, strict=True):
            for context in nodes[nodes != ABSENT]:
                children = slice(trie.children[context], trie.children[context + 1])
                is_listed = ~np.isnan(trie.log10_probs[children])
                row += trie.backoffs[context]
                row[trie.words[children][is_listed]] = trie.log10_probs[children][is_listed]
        return state, log10_probs[:, : len(self.vocabulary)]

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        def scored(ids: np.ndarray) -> np.ndarray:
            return self.log10_probs_in_tree(ids, previous_tokens(ids))

        for ids in blocks:
            if len(ids) < 2 * _THREAD_TOKENS:
                yield scored(ids)
                continue
            parts = min(len(ids) // _THREAD_TOKENS, usable_cores())
            ends = np.flatnonzero(ids == END_ID) + 1
            first, *others = np.split(
                ids, ends[np.searchsorted(ends, np.arange(1, parts) * len(ids) // parts)]
            )
            with ThreadPoolExecutor(parts) as pool:
                later = pool.map(scored, others)
                log10_probs = np.concatenate([scored(first), *later])
            yield log10_probs

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        return self.trie.score(self._known(words), parents)[0]

    def fingerprint(self) -> str:
        return self._fingerprint or fingerprint_of(self, self.trie[:-1])

    def _known(self, ids: np.ndarray) -> np.ndarray:
        return np.where(ids == OOV_ID, unknown_id(self.vocabulary), self.vocabulary.checked(ids))
