"""A back-off n-gram model as a `LanguageModel`."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import cast

import numpy as np

from rnnlm_jax.core.files import reading
from rnnlm_jax.language_model import fingerprint_of
from rnnlm_jax.ngram.trie import ABSENT, Trie, previous_tokens, unknown_id
from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary


@dataclass(eq=False)
class NgramModel:
    """A word outside the vocabulary is scored as `<unk>`, and stays in the context as that."""

    feature_name = "NgramLM"

    trie: Trie
    vocabulary: Vocabulary
    normalizer: Normalizer
    mapped_from: Path | None = None
    stored_fingerprint: str | None = None
    path: Path | None = None

    def fingerprint(self) -> str:
        return self.stored_fingerprint or fingerprint_of(self, self.trie[:-1])

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        # Each block is scored while the next is read.
        with ThreadPoolExecutor(1) as pool:
            started = (pool.submit(self.trie.score, self._known(ids), previous_tokens(ids)) for ids in blocks)
            for scoring, _ in pairwise(chain(started, [None])):
                with self._reading():
                    yield cast(Future[np.ndarray], scoring).result()

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        with self._reading():
            return self.trie.score(self._known(words), parents)

    def start(self, batch: int) -> np.ndarray:
        """A state [order - 1, batch] holds the nodes of the last word, the last two, and so on."""
        return np.full((len(self.trie.sizes) - 1, batch), ABSENT, np.int32)

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        trie, state = self.trie, self.extend(state.T, np.asarray(words)).T
        with self._reading():
            rows = np.tile(trie.log10_probs[: trie.sizes[0]], (len(words), 1))
            for row, contexts in zip(rows, state.T, strict=True):
                for context in contexts[contexts != ABSENT]:
                    family = slice(trie.children[context], trie.children[context + 1])
                    listed = ~np.isnan(trie.log10_probs[family])
                    row += trie.backoffs[context]
                    row[trie.words[family][listed]] = trie.log10_probs[family][listed]
        return state, rows[:, : len(self.vocabulary)]

    def first_prefix(self) -> np.ndarray:
        return self.extend(self.start(1).T, np.array([END_ID]))

    def extend(self, prefixes: np.ndarray, words: np.ndarray) -> np.ndarray:
        trie, ends = self.trie, words == END_ID
        words = np.where(ends, trie.start_id, self._known(words))
        with self._reading():
            longer = [np.where(ends, ABSENT, trie.find(contexts, words)) for contexts in prefixes.T[:-1]]
        return np.array([words, *longer], np.int32)[: prefixes.shape[1]].T

    def log10_probs_after(self, prefixes: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        trie, words = self.trie, self._known(words)
        with self._reading():
            scores = trie.log10_probs[words]
            for contexts in prefixes[rows].T:
                nodes = trie.find(contexts, words)
                listed = np.where(nodes == ABSENT, np.nan, trie.log10_probs[nodes])
                backed_off = scores + np.where(contexts == ABSENT, 0, trie.backoffs[contexts])
                scores = np.where(np.isnan(listed), backed_off, listed)
        return scores

    def _known(self, ids: np.ndarray) -> np.ndarray:
        return np.where(ids == OOV_ID, unknown_id(self.vocabulary), ids)

    def _reading(self) -> AbstractContextManager[None]:
        return nullcontext() if self.mapped_from is None else reading(self.mapped_from)
