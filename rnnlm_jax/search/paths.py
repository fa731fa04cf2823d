"""The best distinct strings of a graph whose states are numbered in topological order.

The search is A* from the end, and its bound, the best score from the start, is exact. It passes each state
once with each string that follows it, so no string comes twice.
"""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.text.sentences import Sentences, bounds_of

_PLACE, _REST, _SUFFIX = range(3)
MIXER = -0x61C8864680B583EB


class Lattice(NamedTuple):
    """It runs from state 0 to its last. Arcs are sorted by their targets, and labels spell them."""

    sources: np.ndarray  # [arcs]
    scores: np.ndarray  # [arcs]
    labels: np.ndarray  # [arcs]
    entering: np.ndarray  # [states + 1]: the bounds of each state's arcs
    word_bounds: np.ndarray  # [labels + 1]
    words: np.ndarray

    @staticmethod
    def of(
        sources: np.ndarray, scores: np.ndarray, labels: np.ndarray, entering: np.ndarray, phrases: Sentences
    ) -> "Lattice":
        """With the types that the search is compiled for."""
        return Lattice(
            sources.astype(np.int64), scores, labels.astype(np.int64), entering, phrases.bounds, phrases.ids
        )

    def targets(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.entering) - 1), np.diff(self.entering))

    def with_arcs(self, arcs: np.ndarray, sources: np.ndarray, entering: np.ndarray) -> "Lattice":
        """Copies of those `arcs`, between other states."""
        return Lattice(sources, self.scores[arcs], self.labels[arcs], entering, self.word_bounds, self.words)


def best_from_start(lattice: Lattice) -> np.ndarray:
    """[states], with -inf where there is no path."""
    best = np.full(len(lattice.entering) - 1, -np.inf)
    _forward(lattice.sources, lattice.scores, lattice.entering, best)
    return best


def best_through_arcs(lattice: Lattice) -> np.ndarray:
    to_end = np.full(len(lattice.entering) - 1, -np.inf)
    _backward(lattice.sources, lattice.scores, lattice.entering, to_end)
    return (
        best_from_start(lattice)[lattice.sources]
        + lattice.scores
        + np.repeat(to_end, np.diff(lattice.entering))
    )


def best_strings(lattice: Lattice, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The arcs of each string's best path, end to end from the best string down; and their bounds."""
    through = best_from_start(lattice)[lattice.sources] + lattice.scores
    room = 1 << max(len(through), 64 * count).bit_length()
    while True:
        arcs, lengths = np.empty(room, np.int64), np.zeros(count, np.int64)
        heap = (np.empty(room), np.empty(room, np.int64))
        steps, seen = (np.empty((room, 3), np.int64), np.empty(room)), np.zeros(2 * room, np.int64)
        found = _search(*lattice, through, np.full(len(through), -1), *heap, *steps, seen, arcs, lengths)
        if found >= 0:
            return arcs[: lengths.sum()], bounds_of(lengths[:found])
        room *= 4


@njit(nogil=True)
def _forward(sources: np.ndarray, scores: np.ndarray, entering: np.ndarray, best: np.ndarray) -> None:
    best[0] = 0
    for state in range(1, len(best)):
        for arc in range(entering[state], entering[state + 1]):
            best[state] = max(best[state], best[sources[arc]] + scores[arc])


@njit(nogil=True)
def _backward(sources: np.ndarray, scores: np.ndarray, entering: np.ndarray, best: np.ndarray) -> None:
    best[-1] = 0
    for state in range(len(best) - 1, 0, -1):
        for arc in range(entering[state], entering[state + 1]):
            best[sources[arc]] = max(best[sources[arc]], best[state] + scores[arc])


@njit(nogil=True)
def _search(
    sources: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    entering: np.ndarray,
    word_bounds: np.ndarray,
    words: np.ndarray,
    through: np.ndarray,
    ranked: np.ndarray,
    keys: np.ndarray,
    items: np.ndarray,
    steps: np.ndarray,
    after: np.ndarray,
    seen: np.ndarray,
    arcs: np.ndarray,
    lengths: np.ndarray,
) -> int:
    """Returns how many strings it has put into `arcs` and `lengths`, or -1 if it needs more room.

    A step takes the arc at a place in `ranked`, before the rest of a path, which scores `after`.
    """
    found = written = made = waiting = visits = np.int64(0)
    state, step, suffix, score = len(entering) - 2, np.int64(-1), np.int64(1), 0.0
    while found < len(lengths):
        key = (suffix + state) * MIXER | 1
        slot = (key >> 32) & (len(seen) - 1)
        while seen[slot] and seen[slot] != key:
            slot = (slot + 1) & (len(seen) - 1)
        is_new, seen[slot], visits = not seen[slot], key, visits + 1
        first, size = entering[state], entering[state + 1] - entering[state]
        if made + 2 > len(after) or waiting + size + 1 > len(keys) or visits > len(after):
            return -1
        if is_new and state:
            if ranked[first] < 0:
                # Each state's arcs are ranked when it is first met, in the heap's spare end.
                for arc in range(first, first + size):
                    push(keys[waiting:], items[waiting:], arc - first, through[arc], arc)
                for left in range(size - 1, -1, -1):
                    ranked[first + size - 1 - left] = items[waiting]
                    replace_top(
                        keys[waiting:], items[waiting:], left, keys[waiting + left], items[waiting + left]
                    )
            # The best arc keeps the bound. Following it at once also stops ties from spreading the search.
            steps[made, _PLACE], steps[made, _REST], steps[made, _SUFFIX], after[made] = (
                first,
                step,
                suffix,
                score,
            )
            step, made = made, made + 1
        else:
            while is_new and step >= 0:
                if written == len(arcs):
                    return -1
                arcs[written], step = ranked[steps[step, _PLACE]], steps[step, _REST]
                written, lengths[found] = written + 1, lengths[found] + 1
            found += is_new
            if not waiting:
                break
            step, waiting = items[0], waiting - 1
            replace_top(keys, items, waiting, keys[waiting], items[waiting])

        place, rest, suffix = steps[step, _PLACE], steps[step, _REST], steps[step, _SUFFIX]
        target = len(entering) - 2 if rest < 0 else sources[ranked[steps[rest, _PLACE]]]
        if place + 1 < entering[target + 1] and through[ranked[place + 1]] > -np.inf:
            steps[made, _PLACE], steps[made, _REST], steps[made, _SUFFIX] = place + 1, rest, suffix
            after[made] = after[step]
            push(keys, items, waiting, after[step] + through[ranked[place + 1]], made)
            made, waiting = made + 1, waiting + 1
        arc = ranked[place]
        for index in range(word_bounds[labels[arc] + 1] - 1, word_bounds[labels[arc]] - 1, -1):
            suffix = (suffix + words[index] + 1) * MIXER
            suffix ^= (suffix >> 32) & 0xFFFFFFFF
        state, score = sources[arc], after[step] + scores[arc]
    return int(found)
