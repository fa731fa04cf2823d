"""A back-off model as four arrays, and finding n-grams in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from rnnlm_jax.errors import UserError
from rnnlm_jax.machine import free_memory
from rnnlm_jax.text.vocabulary import END_ID

ABSENT = -1
# ARPA's stand-in for the logarithm of 0.
LOG10_ZERO = -99.0
MAX_NGRAMS = 2**31 - 1


class Trie(NamedTuple):
    """Each n-gram is a *node*. Nodes are numbered by order, and within it by their words' ids.

    So a unigram's node is its word's id, and the n-grams that add a word to a node are neighbours.
    The last unigram is `<s>`.
    """

    words: np.ndarray  # [nodes]: the last word
    log10_probs: np.ndarray  # [nodes]: NaN for an n-gram that is only the start of longer ones
    backoffs: np.ndarray  # [nodes below the top order], as log10
    children: np.ndarray  # [nodes below the top order + 1]: each node's first child
    sizes: tuple[int, ...]  # [order]: how many n-grams

    @property
    def start_id(self) -> int:
        return self.sizes[0] - 1

    def find(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The node that adds each of `words` to its context's node, or `ABSENT`."""
        return _find(self.words, self.children, contexts.astype(np.int32), words.astype(np.int32))

    def walk(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each order from 2, the nodes of each token's context and of the n-gram that it ends.

        `ids` are whole sentences, and both results are [order - 1, tokens].
        """
        return _walk(
            self.words,
            self.children,
            ids.astype(np.int32),
            previous_tokens(ids),
            len(self.sizes),
            self.start_id,
        )

    def score(self, ids: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Each token's log10 probability, after the token at `previous`. Other threads can run meanwhile."""
        return _score(*self[:-1], ids.astype(np.int32), previous, len(self.sizes), self.start_id)


def previous_tokens(ids: np.ndarray) -> np.ndarray:
    """In whole sentences, the index of the token before each, or `ABSENT` where one begins."""
    return np.where(np.roll(ids, 1) == END_ID, ABSENT, np.arange(len(ids)) - 1).astype(np.int32)


class Level(NamedTuple):
    """The sorted n-grams of one order, on their way into a trie."""

    words: np.ndarray
    parents: np.ndarray  # into the level below: the n-gram without its last word
    log10_probs: np.ndarray
    backoffs: np.ndarray


def join_levels(levels: Sequence[Level]) -> Trie:
    sizes = tuple(len(level.words) for level in levels)
    families = [
        np.bincount(upper.parents, minlength=size) for upper, size in zip(levels[1:], sizes, strict=False)
    ]
    return Trie(
        np.concatenate([level.words for level in levels], dtype=np.int32),
        np.concatenate([level.log10_probs for level in levels], dtype=np.float32),
        np.concatenate(
            [levels[0].backoffs[:0], *(level.backoffs for level in levels[:-1])], dtype=np.float32
        ),
        np.concatenate([sizes[:1], *families], dtype=np.int32).cumsum(dtype=np.int32),
        sizes,
    )


def require_room(ngrams: int, more_bytes: int, what: str, advice: str) -> None:
    if ngrams > MAX_NGRAMS:
        raise UserError(f"{what} is over the limit of {MAX_NGRAMS:,} n-grams. {advice}")
    if more_bytes > (free := free_memory()):
        raise UserError(
            f"{what} needs about {more_bytes / 1e9:,.1f} GB more memory, and {free / 1e9:,.1f} GB is free. "
            f"{advice}"
        )


# The arrays may come from a damaged file, so their bounds are checked.
_compiled = numba.njit(cache=True, boundscheck=True, nogil=True)


@_compiled
def _find(words: np.ndarray, children: np.ndarray, contexts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    nodes = np.full(len(contexts), ABSENT, np.int32)
    for index, context in enumerate(contexts):
        if context == ABSENT:
            continue
        first = np.int64(children[context])
        size = children[context + 1] - first
        while size > 1:
            half = size >> 1
            first += half * (words[first + half] <= wanted[index])
            size -= half
        if size == 1 and words[first] == wanted[index]:
            nodes[index] = first
    return nodes


@_compiled
def _walk(
    words: np.ndarray, children: np.ndarray, ids: np.ndarray, previous: np.ndarray, order: int, start_id: int
) -> tuple[np.ndarray, np.ndarray]:
    contexts, nodes = np.empty((order - 1, len(ids)), np.int32), np.empty((order - 1, len(ids)), np.int32)
    for level in range(order - 1):
        shorter, at_start = (nodes[level - 1], ABSENT) if level else (ids, start_id)
        for index, before in enumerate(previous):
            contexts[level, index] = at_start if before == ABSENT else shorter[before]
        for index, node in enumerate(_find(words, children, contexts[level], ids)):
            nodes[level, index] = node
    return contexts, nodes


@_compiled
def _score(
    words: np.ndarray,
    log10_probs: np.ndarray,
    backoffs: np.ndarray,
    children: np.ndarray,
    ids: np.ndarray,
    previous: np.ndarray,
    order: int,
    start_id: int,
) -> np.ndarray:
    contexts, nodes = _walk(words, children, ids, previous, order, start_id)
    scores = np.zeros(len(ids), np.float32)
    for index, longest in enumerate(ids):
        for level in range(order - 2, -1, -1):
            if nodes[level, index] != ABSENT and not np.isnan(log10_probs[nodes[level, index]]):
                longest = nodes[level, index]
                break
            if contexts[level, index] != ABSENT:
                scores[index] += backoffs[contexts[level, index]]
        scores[index] += log10_probs[longest]
    return scores
