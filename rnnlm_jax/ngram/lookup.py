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
        register_jitable(_nrt=False)(called)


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


def back_off(trie: Any, states: np.ndarray, source: int, target: int, columns: range, word: int) -> float:
    """log10 P(word | the history in row `source` of `states`). Row `target` gets the history with the word.

    The `columns` of a row hold the nodes of the history's last word, its last two, and so on. The two rows
    may be the same.
    """
    words, log10_probs, backoffs, children = trie
    log10_prob = 0.0
    is_listed = False
    for column in range(columns.stop - 1, columns.start - 1, -1):
        context = states[source, column]
        child = ABSENT
        if context != ABSENT:
            child = child_of(words, children, context, word)
            if not is_listed:
                is_listed = child != ABSENT and not np.isnan(log10_probs[child])
                log10_prob += float(log10_probs[child] if is_listed else backoffs[context])
        if column + 1 < columns.stop:
            states[target, column + 1] = child
    if columns.start < columns.stop:
        states[target, columns.start] = word
    return log10_prob if is_listed else log10_prob + float(log10_probs[word])


def find(words: np.ndarray, children: np.ndarray, contexts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `Trie.find`."""
    nodes = np.full(len(contexts), ABSENT, np.int32)
    for index, context in enumerate(contexts):
        if context != ABSENT:
            nodes[index] = child_of(words, children, context, wanted[index])
    return nodes


def score(trie: Any, states: np.ndarray, previous: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """As `Trie.score`. Token i goes on from row `previous[i]` of `states`, and fills row i."""
    log10_probs = np.empty(len(ids), np.float32)
    for index, word in enumerate(ids):
        log10_probs[index] = back_off(trie, states, previous[index], index, range(states.shape[1]), word)
    return log10_probs
