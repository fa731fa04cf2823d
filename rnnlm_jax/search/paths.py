"""The best distinct strings of a graph whose states are numbered in topological order.

The search is A* from the end, and its bound, the best score from the start, is exact. It passes each state
once with each string that follows it, so no string comes twice.
"""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.text.sentences import Sentences, bounds_of

HASH_MULTIPLIER = -0x61C8864680B583EB  # 2**64 over the golden ratio, as a signed integer
# A path to the end: one arc, and then an earlier such path.
_PATH = np.dtype(
    [
        ("rank", np.int64),  # the arc, as an index into `_Scratch.ranked`
        ("rest", np.int64),  # the path that follows the arc, or -1
        ("rest_hash", np.int64),  # of that path's words
        ("rest_score", np.float64),
    ],
    align=True,
)


class Lattice(NamedTuple):
    """A graph from state 0 to its last state, with its arcs sorted by their targets."""

    sources: np.ndarray  # [arcs]
    scores: np.ndarray  # [arcs]
    labels: np.ndarray  # [arcs]
    entering: np.ndarray  # [states + 1]: the bounds of the arcs into each state
    word_bounds: np.ndarray  # [labels + 1]
    words: np.ndarray  # the ids of the labels' words, end to end

    @staticmethod
    def of(
        sources: np.ndarray, scores: np.ndarray, labels: np.ndarray, entering: np.ndarray, phrases: Sentences
    ) -> "Lattice":
        """Convert to the types that the search is compiled for. `phrases` has each label's words."""
        return Lattice(
            sources.astype(np.int64), scores, labels.astype(np.int64), entering, phrases.bounds, phrases.ids
        )

    def targets(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.entering) - 1), np.diff(self.entering))

    def with_arcs(self, arcs: np.ndarray, sources: np.ndarray, entering: np.ndarray) -> "Lattice":
        """A lattice of copies of these `arcs`, between the states that the other arguments give."""
        return Lattice(sources, self.scores[arcs], self.labels[arcs], entering, self.word_bounds, self.words)


class _Scratch(NamedTuple):
    ranked: np.ndarray  # [arcs]: the arcs into each state from the best down, or -1 until it is reached
    paths: np.ndarray  # of `_PATH`
    heap_keys: np.ndarray
    heap_items: np.ndarray  # into `paths`
    visited: np.ndarray  # a hash set of pairs of a state and the words after it, with 0 in free slots


def best_from_start(lattice: Lattice) -> np.ndarray:
    """[states]: the score of the best path from the start, or -inf where there is none."""
    best = np.full(len(lattice.entering) - 1, -np.inf)
    _forward(lattice.sources, lattice.scores, lattice.entering, best)
    return best


def best_through_arcs(lattice: Lattice) -> np.ndarray:
    """[arcs]: the score of the best complete path through each arc."""
    to_end = np.full(len(lattice.entering) - 1, -np.inf)
    _backward(lattice.sources, lattice.scores, lattice.entering, to_end)
    return (
        best_from_start(lattice)[lattice.sources]
        + lattice.scores
        + np.repeat(to_end, np.diff(lattice.entering))
    )


def best_strings(lattice: Lattice, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The best path of each of the `count` best strings: their arcs end to end, and each path's bounds."""
    from_start = best_from_start(lattice)[lattice.sources] + lattice.scores
    room = 1 << max(len(from_start), 64 * count).bit_length()
    while True:
        arcs = np.empty(room, np.int64)
        lengths = np.zeros(count, np.int64)
        scratch = _Scratch(
            ranked=np.full(len(from_start), -1),
            paths=np.empty(room, _PATH),
            heap_keys=np.empty(room),
            heap_items=np.empty(room, np.int64),
            visited=np.zeros(2 * room, np.int64),
        )
        strings = _search(lattice, from_start, scratch, arcs, lengths)
        if strings >= 0:
            return arcs[: lengths.sum()], bounds_of(lengths[:strings])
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
    lattice: Lattice, from_start: np.ndarray, scratch: _Scratch, arcs: np.ndarray, lengths: np.ndarray
) -> int:
    """Return how many strings it has put into `arcs` and `lengths`, or -1 if it needs more room.

    `from_start` has the best score from the start up to and including each arc.
    """
    sources, scores, labels, entering, word_bounds, words = lattice
    ranked, paths, keys, items, visited = scratch
    final_state = len(entering) - 2
    strings = written = path_count = heap_size = visits = np.int64(0)
    # The current path, the state at which it begins, and its hash and score.
    path = np.int64(-1)
    state = final_state
    hashed = np.int64(1)
    score = 0.0
    while strings < len(lengths):
        key = (hashed + state) * HASH_MULTIPLIER | 1
        slot = (key >> 32) & (len(visited) - 1)
        while visited[slot] and visited[slot] != key:
            slot = (slot + 1) & (len(visited) - 1)
        is_new = not visited[slot]
        visited[slot] = key
        visits += 1
        first = entering[state]
        degree = entering[state + 1] - first
        if path_count + 2 > len(paths) or heap_size + degree + 1 > len(keys) or visits > len(paths):
            return -1

        if is_new and state:
            if ranked[first] < 0:
                # A state's arcs are sorted when it is first reached, in the heap's spare end.
                for arc in range(first, first + degree):
                    push(keys[heap_size:], items[heap_size:], arc - first, from_start[arc], arc)
                for left in range(degree - 1, -1, -1):
                    ranked[first + degree - 1 - left] = items[heap_size]
                    last = heap_size + left
                    replace_top(keys[heap_size:], items[heap_size:], left, keys[last], items[last])
            # The best arc keeps the bound. Following it at once also stops ties from spreading the search.
            longer = paths[path_count]
            longer["rank"] = first
            longer["rest"] = path
            longer["rest_hash"] = hashed
            longer["rest_score"] = score
            path = path_count
            path_count += 1
        else:
            if is_new:
                # The path has reached the start with a new string.
                while path >= 0:
                    if written == len(arcs):
                        return -1
                    arcs[written] = ranked[paths[path]["rank"]]
                    path = paths[path]["rest"]
                    written += 1
                    lengths[strings] += 1
                strings += 1
            if not heap_size:
                break
            path = items[0]
            heap_size -= 1
            replace_top(keys, items, heap_size, keys[heap_size], items[heap_size])

        # Queue the path that differs only in taking the next best arc into the same state.
        current = paths[path]
        rank, rest = current["rank"], current["rest"]
        target = final_state if rest < 0 else sources[ranked[paths[rest]["rank"]]]
        if rank + 1 < entering[target + 1] and from_start[ranked[rank + 1]] > -np.inf:
            sibling = paths[path_count]
            sibling["rank"] = rank + 1
            sibling["rest"] = rest
            sibling["rest_hash"] = current["rest_hash"]
            sibling["rest_score"] = current["rest_score"]
            push(keys, items, heap_size, current["rest_score"] + from_start[ranked[rank + 1]], path_count)
            path_count += 1
            heap_size += 1

        arc = ranked[rank]
        hashed = current["rest_hash"]
        for index in range(word_bounds[labels[arc] + 1] - 1, word_bounds[labels[arc]] - 1, -1):
            hashed = (hashed + words[index] + 1) * HASH_MULTIPLIER
            hashed ^= (hashed >> 32) & 0xFFFFFFFF
        state = sources[arc]
        score = current["rest_score"] + scores[arc]
    return int(strings)
