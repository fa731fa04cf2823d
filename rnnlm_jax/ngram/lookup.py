"""The loops that search a `Trie`'s arrays. Python runs a process's first look-ups, and Numba the rest."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

ABSENT = -1

# Python makes this many look-ups in a fraction of the second that Numba takes to start.
_interpreted_lookups_left = 10_000


def runner(loop: Callable[..., Any], lookups: int) -> Callable[..., Any]:
    """`loop` itself while this process has made few `lookups`, and from then on its compiled form."""
    global _interpreted_lookups_left
    _interpreted_lookups_left -= lookups
    return loop if _interpreted_lookups_left >= 0 else _compiled_loops()[loop]


@cache
def register_with_numba() -> None:
    """Let compiled functions call `back_off`."""
    from numba.extending import register_jitable

    for called in (child_of, back_off):
        # Counting references to the arrays would cost more than the look-up.
        register_jitable(_nrt=False, forceinline=True)(called)


@cache
def _compiled_loops() -> dict[Callable[..., Any], Callable[..., Any]]:
    from rnnlm_jax.core.jit import njit

    register_with_numba()
    return {loop: njit(nogil=True)(loop) for loop in (find, score)}


def child_of(words: np.ndarray, children: np.ndarray, context: int, word: int) -> int:
    """The node that adds `word` to the n-gram `context`, or `ABSENT`, by binary search among its children."""
    first = np.int64(children[context])
    size = children[context + 1] - first
    while size > 1:
        half = size >> 1
        first += half * (words[first + half] <= word)
        size -= half
    return int(first) if size == 1 and words[first] == word else ABSENT


def back_off(trie: Any, context: int, word: int, shorter: float) -> tuple[int, float]:
    """The node of the n-gram `context` + `word`, or `ABSENT`, and log10 P(word | context).

    `shorter` is the word's log10 probability after the context without its first word.
    """
    words, log10_probs, backoffs, children = trie
    if context == ABSENT:
        return ABSENT, shorter
    child = child_of(words, children, context, word)
    if child != ABSENT and not np.isnan(log10_probs[child]):
        return child, float(log10_probs[child])
    return child, shorter + float(backoffs[context])


def find(words: np.ndarray, children: np.ndarray, contexts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `Trie.find`."""
    nodes = np.full(len(contexts), ABSENT, np.int32)
    for index, context in enumerate(contexts):
        if context != ABSENT:
            nodes[index] = child_of(words, children, context, wanted[index])
    return nodes


def score(trie: Any, states: np.ndarray, previous: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """As `Trie.score`. Token i goes on from row `previous[i]` of `states`, and fills row i."""
    log10_probs = np.empty(len(ids))
    unigram_log10_probs = trie[1]
    for index, word in enumerate(ids):
        log10_probs[index] = unigram_log10_probs[word]
    nodes = ids.copy()
    # One order at a time, so that the searches do not wait for each other and share that order's cache lines.
    for column in range(states.shape[1]):
        for index, node in enumerate(nodes):
            states[index, column] = node
        for index, word in enumerate(ids):
            context = states[previous[index], column]
            nodes[index], log10_probs[index] = back_off(trie, context, word, log10_probs[index])
    return log10_probs
