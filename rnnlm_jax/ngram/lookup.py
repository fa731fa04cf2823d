"""The loops that search a `Trie`'s arrays. Python runs a process's first look-ups, and Numba the rest."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

ABSENT = -1
_SEARCHES_AT_ONCE = 512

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

    for called in (child_of, back_off, _find_into):
        # Counting references to the arrays would cost more than the look-up.
        register_jitable(_nrt=False, forceinline=True)(called)


@cache
def _compiled_loops() -> dict[Callable[..., Any], Callable[..., Any]]:
    from rnnlm_jax.core.jit import njit

    register_with_numba()
    return {loop: njit(nogil=True)(loop) for loop in (find, score, score_sentence)}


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
    child = ABSENT if context == ABSENT else child_of(words, children, context, word)
    if child != ABSENT and not np.isnan(log10_probs[child]):
        return child, float(log10_probs[child])
    return child, shorter if context == ABSENT else shorter + float(backoffs[context])


def _find_into(
    words: np.ndarray, children: np.ndarray, nodes: np.ndarray, wanted: np.ndarray, room: np.ndarray
) -> None:
    """Replace each of `nodes` by its `child_of`. `room` [3, searches] is for the searches' states.

    The binary searches take their steps in turn, so that the processor waits for many cache misses at once.
    """
    firsts, sizes, unfinished = room[0], room[1], room[2]
    for start in range(0, len(nodes), len(firsts)):
        searches = min(len(firsts), len(nodes) - start)
        for search in range(searches):
            context = nodes[start + search]
            firsts[search] = 0 if context == ABSENT else children[context]
            sizes[search] = 0 if context == ABSENT else children[context + 1] - children[context]
        targets = wanted[start:]
        count = 0
        for search in range(searches):
            unfinished[count] = search
            count += int(sizes[search] > 1)
        while count:
            remaining = 0
            # Unsigned indices spare Numba's checks for negative ones.
            for place in range(count):
                which = np.uint64(unfinished[np.uint64(place)])
                first, size = firsts[which], sizes[which]
                half = size >> 1
                # A mask, since a comparison would compile to a branch that is often mispredicted.
                is_above = (np.int64(targets[which]) - words[np.uint64(first + half)]) >> 63
                firsts[which], sizes[which] = first + (half & ~is_above), size - half
                unfinished[np.uint64(remaining)] = which
                remaining += int(size > 2)
            count = remaining
        for search in range(searches):
            is_found = sizes[search] == 1 and words[firsts[search]] == wanted[start + search]
            nodes[start + search] = firsts[search] if is_found else ABSENT


def find(words: np.ndarray, children: np.ndarray, contexts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `Trie.find`."""
    nodes = contexts.copy()
    _find_into(words, children, nodes, wanted, np.empty((3, _SEARCHES_AT_ONCE), np.int64))
    return nodes


def score(trie: Any, states: np.ndarray, previous: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """As `Trie.score`. Token i goes on from row `previous[i]` of `states`, and fills row i."""
    words, listed, backoffs, children = trie
    nodes = ids.copy()
    room = np.empty((3, _SEARCHES_AT_ONCE), np.int64)
    # One order at a time, so that the searches do not wait for each other and share that order's cache lines.
    for column in range(states.shape[1]):
        for index, node in enumerate(nodes):
            states[index, column] = node
        for index, row in enumerate(previous):
            nodes[index] = states[row, column]
        _find_into(words, children, nodes, ids, room)
    # From the longest n-gram down, since each probability that is read may be a cache miss.
    log10_probs = np.empty(len(ids))
    for index, node in enumerate(nodes):
        column, backed_off = states.shape[1], 0.0
        while column and (node == ABSENT or np.isnan(listed[node])):
            column -= 1
            context = states[previous[index], column]
            backed_off += 0.0 if context == ABSENT else float(backoffs[context])
            node = states[index, column]
        log10_probs[index] = backed_off + float(listed[node])
    return log10_probs


def score_sentence(
    words: np.ndarray,
    listed: np.ndarray,
    backoffs: np.ndarray,
    children: np.ndarray,
    ids: np.ndarray,
    marks: np.ndarray,
    bos: bool,
    each: np.ndarray,
) -> float:
    """The sum of the `ids`' log10 probabilities. `marks` has the order, and the ids of `<s>` and of `<unk>`.

    If `each` [2, tokens] has room, it gets each token's, and the length of the n-gram that was found.
    Numba takes separate arrays from Python several times faster than a tuple of them.
    """
    order, start, unknown = marks[0], marks[1], marks[2]
    nodes = np.full(order, ABSENT, np.int64)
    nodes[0] = start if bos else ABSENT
    total = 0.0
    for place, word in enumerate(ids):
        node = int(unknown if word < 0 else word)
        known, log10_prob, length = node, float(listed[node]), 1
        for column in range(order - 1):
            context = nodes[column]
            nodes[column] = node
            node, log10_prob = back_off((words, listed, backoffs, children), context, known, log10_prob)
            if node != ABSENT and not np.isnan(listed[node]):
                length = column + 2
        total += log10_prob
        if place < each.shape[1]:
            each[0, place], each[1, place] = log10_prob, length
        if word == 0:
            nodes[:] = ABSENT
            nodes[0] = start
    return total
