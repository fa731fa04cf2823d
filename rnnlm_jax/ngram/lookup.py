"""The loops that search a `Trie`'s arrays. Python runs a process's first look-ups, and Numba the rest."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

ABSENT = -1

# Python makes this many look-ups in a fraction of the second that Numba takes to start.
_interpreted_lookups_left = 10_000


def runner(loop: Callable[..., Any], lookups: int) -> Callable[..., Any]:
    """One of this module's loops, in the form that should make about that many `lookups`."""
    global _interpreted_lookups_left
    _interpreted_lookups_left -= lookups
    return loop if _interpreted_lookups_left >= 0 else _compiled_loops()[loop]


@cache
def _compiled_loops() -> dict[Callable[..., Any], Callable[..., Any]]:
    from numba.extending import register_jitable

    from rnnlm_jax.core.jit import njit

    # The arrays may come from a damaged file, so their bounds are checked.
    for called in (find, walk):
        register_jitable(boundscheck=True)(called)
    return {loop: njit(boundscheck=True, nogil=True)(loop) for loop in (find, walk, score)}


def find(words: np.ndarray, children: np.ndarray, contexts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `Trie.find`, by a binary search among each context's children."""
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


def walk(
    words: np.ndarray, children: np.ndarray, ids: np.ndarray, previous: np.ndarray, order: int, start_id: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `Trie.walk`. `previous` has the index of the token before each."""
    contexts, nodes = np.empty((order - 1, len(ids)), np.int32), np.empty((order - 1, len(ids)), np.int32)
    for level in range(order - 1):
        shorter, at_start = (nodes[level - 1], ABSENT) if level else (ids, start_id)
        for index, before in enumerate(previous):
            contexts[level, index] = at_start if before == ABSENT else shorter[before]
        for index, node in enumerate(find(words, children, contexts[level], ids)):
            nodes[level, index] = node
    return contexts, nodes


def score(
    words: np.ndarray,
    log10_probs: np.ndarray,
    backoffs: np.ndarray,
    children: np.ndarray,
    ids: np.ndarray,
    previous: np.ndarray,
    order: int,
    start_id: int,
) -> np.ndarray:
    """As `Trie.score`: the longest listed n-gram's log10 probability, plus the back-offs on the way to it."""
    contexts, nodes = walk(words, children, ids, previous, order, start_id)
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
