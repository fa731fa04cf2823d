"""The one beam search.

A *stack* holds hypotheses that can be compared: those that cover as many source words, or that stand at
one state of a word graph. A *step* fills at once every stack that needs only earlier ones, in many sentences,
so that a network sees large batches. `Expansions` says how hypotheses can go on, features score those *candidates*,
and candidates that no later step can tell apart become one *node*.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.search.paths import MIXER
from rnnlm_jax.text.sentences import bounds_of, ranges

# An arc's columns. The last two are for the expansions' own use.
SOURCE, LABEL, NOTES, ARC_COLUMNS = 0, 1, 2, 4
_BEST, _LAST, _BEFORE, _CHOSEN = range(4)


class Candidates(NamedTuple):
    stacks: np.ndarray
    bounds: np.ndarray  # [stacks + 1]: of each one's candidates
    arcs: np.ndarray  # [candidates, ARC_COLUMNS]
    states: np.ndarray  # [candidates, columns]: the expansions' and then each feature's
    values: np.ndarray  # [candidates, 1 + features]: the score, and each feature's log10 probability
    future_costs: np.ndarray  # [candidates]: an estimate of the score that is still to come
    ends: np.ndarray  # [candidates]: whether the sentence ends with it

    def cut(self, bounds: np.ndarray, rows: np.ndarray | slice) -> "Candidates":
        return Candidates(self.stacks, bounds, *(array[rows] for array in self[2:]))


class SearchGraph:
    """Nodes and their arcs, step by step. The first nodes begin the sentences."""

    def __init__(self, stack_bounds: np.ndarray, first: list[int], features: int) -> None:
        self._stack_bounds, self.size = stack_bounds, len(stack_bounds) - 1
        self.nodes = np.tile(np.array(first, np.int64), (self.size, 1))
        self.totals = np.zeros(self.size)  # the best score from the start
        self.stacks = np.zeros((stack_bounds[-1], 2), np.int64)  # the bounds of each one's nodes
        self.stacks[stack_bounds[:-1]] = np.arange(self.size)[:, None] + [0, 1]
        self.entering = np.zeros(self.size + 1, np.int64)  # the bounds of each node's arcs
        self.arcs, self.values = np.zeros((0, ARC_COLUMNS), np.int32), np.zeros((0, 1 + features))

    def blank_candidates(self, stacks: np.ndarray, count: int) -> Candidates:
        return Candidates(
            stacks,
            np.zeros(len(stacks) + 1, np.int64),
            np.empty((count, ARC_COLUMNS), np.int32),
            np.empty((count, self.nodes.shape[1]), np.int64),
            np.empty((count, self.values.shape[1])),
            np.empty(count),
            np.empty(count, bool),
        )

    def add(self, candidates: Candidates, best: np.ndarray, bounds: np.ndarray, links: np.ndarray) -> None:
        """Make a node of each of the `best` candidates, with all arcs into it."""
        size, arcs = self.size + len(best), self.entering[self.size] + len(candidates.ends)
        self.nodes, self.totals = _with_room(self.nodes, size), _with_room(self.totals, size)
        self.entering = _with_room(self.entering, size + 1)
        self.arcs, self.values = _with_room(self.arcs, arcs), _with_room(self.values, arcs)
        self.stacks[candidates.stacks, 0], self.stacks[candidates.stacks, 1] = bounds[:-1], bounds[1:]
        self.stacks[candidates.stacks] += self.size
        own = self.nodes, self.totals, self.entering, self.arcs, self.values
        _add_nodes(best, links, candidates.states, candidates.arcs, candidates.values, self.size, *own)
        self.size = size

    def part(self, sentence: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its arcs; and their sources and each node's bounds among them, with its nodes counted from 0."""
        firsts, ends = self.stacks[self._stack_bounds[sentence] : self._stack_bounds[sentence + 1]].T
        nodes, first_arcs = ranges(firsts, ends - firsts), self.entering[firsts]
        arcs, numbers = ranges(first_arcs, self.entering[ends] - first_arcs), np.empty(self.size, np.int64)
        numbers[nodes] = np.arange(len(nodes))
        entering = bounds_of(self.entering[nodes + 1] - self.entering[nodes])
        return arcs, numbers[self.arcs[arcs, SOURCE]], entering


class Expansions(Protocol):
    stack_bounds: np.ndarray  # [sentences + 1]. Each one's stacks come after those that lead to them
    first: list[int]  # its columns of a sentence's first node
    steps: int
    reach: int  # the most steps that an arc spans

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        """With the expansions' own columns and scores. Steps count from 1."""
        ...


class Feature(ABC):
    """By default it remembers nothing of its own."""

    weight = 0.0
    first: Sequence[int] = ()  # its columns of a sentence's first node
    is_costly = False
    # How far its score stands in for the costly ones', while candidates are chosen for those.
    guide = 0.0

    @abstractmethod
    def score(self, candidates: Candidates, nodes: np.ndarray, column: int) -> np.ndarray:
        """Each candidate's log10 probability. It fills its columns of their states, which begin at `column`."""

    def keep(self, best: np.ndarray, first_needed: int) -> None:
        """Those of the last candidates are now nodes, and no node before `first_needed` will be gone on from."""
        return


def search(
    expansions: Expansions,
    features: Sequence[Feature],
    beam: int | None,
    width: float = math.inf,
    shortlist: bool = False,
) -> SearchGraph:
    """A stack keeps its `beam` best nodes, and none more than `width` below the best.

    With `shortlist`, that choice comes before the costly features, which see only each node's best candidate.
    """
    parts = [expansions.first, *(feature.first for feature in features)]
    columns, first = np.cumsum(list(map(len, parts))).tolist(), [value for part in parts for value in part]
    graph, step_firsts = SearchGraph(expansions.stack_bounds, first, len(features)), [0]

    def score(candidates: Candidates, costly: bool) -> None:
        for index, feature in enumerate(features):
            if feature.is_costly == costly:
                candidates.values[:, 1 + index] = found = feature.score(
                    candidates, graph.nodes, columns[index]
                )
                candidates.values[:, 0] += feature.weight * found

    def totals(candidates: Candidates) -> np.ndarray:
        return graph.totals[candidates.arcs[:, SOURCE]] + candidates.values[:, 0]

    for step in range(1, expansions.steps + 1):
        candidates = expansions.candidates(step, graph)
        score(candidates, costly=False)
        if shortlist:
            guides = [
                f.guide * candidates.values[:, 1 + index] for index, f in enumerate(features) if f.guide
            ]
            best, bounds, _ = _best_nodes(
                candidates, totals(candidates) + sum(guides), np.zeros_like(candidates.ends), beam
            )
            candidates = candidates.cut(bounds, best)
        score(candidates, costly=True)
        best, bounds, links = _best_nodes(candidates, totals(candidates), candidates.ends, beam, width)
        step_firsts.append(graph.size)
        graph.add(candidates, best, bounds, links)
        for feature in features:
            feature.keep(best, step_firsts[max(step + 1 - expansions.reach, 0)])
    return graph


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(array):
        return array
    larger = np.empty((4 * rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _best_nodes(
    candidates: Candidates, totals: np.ndarray, alike: np.ndarray, beam: int | None, width: float = math.inf
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each kept node's best candidate, the stacks' bounds among those, and the links between a node's candidates."""
    count, bounds = len(totals), np.zeros_like(candidates.bounds)
    links, slots = (
        np.empty((count, 4), np.int64),
        np.empty(4 * np.diff(candidates.bounds).max() + 2, np.int64),
    )
    work = links, slots, np.empty(count), np.empty(count, np.int64)
    _recombine(
        candidates.bounds,
        candidates.states,
        alike,
        totals,
        candidates.future_costs,
        beam or count,
        width,
        bounds,
        *work,
    )
    return links[: bounds[-1], _CHOSEN].copy(), bounds, links


@njit(nogil=True)
def _recombine(
    bounds: np.ndarray,
    states: np.ndarray,
    alike: np.ndarray,
    totals: np.ndarray,
    future_costs: np.ndarray,
    beam: int,
    width: float,
    kept_bounds: np.ndarray,
    links: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    items: np.ndarray,
) -> None:
    """`slots` is a hash table of each node's first candidate, whose `links` name its best and its last."""
    for stack in range(len(bounds) - 1):
        mask, made = 1, np.int64(0)
        while mask < 2 * (bounds[stack + 1] - bounds[stack]):
            mask = 2 * mask + 1
        for slot in range(mask + 1):
            slots[slot] = -1
        for own in range(bounds[stack], bounds[stack + 1]):
            compared, slot = 0 if alike[own] else states.shape[1], 0
            for column in range(compared):
                slot = (slot + states[own, column]) * MIXER
            slot = (slot >> 32) & mask
            while slots[slot] >= 0:
                column = 0
                while column < compared and states[slots[slot], column] == states[own, column]:
                    column += 1
                if column == compared:
                    break
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot], links[own, _BEST], links[own, _LAST] = own, own, -1
            first = slots[slot]
            links[own, _BEFORE], links[first, _LAST] = links[first, _LAST], own
            if totals[own] > totals[links[first, _BEST]]:
                links[first, _BEST] = own
        for own in range(bounds[stack], bounds[stack + 1]):
            if links[own, _BEFORE] < 0:
                push(keys, items, made, totals[links[own, _BEST]] + future_costs[own], own)
                made += 1
        kept, least = kept_bounds[stack], keys[0] - width if made else 0.0
        while made and kept < kept_bounds[stack] + beam and keys[0] >= least:
            best, made = links[items[0], _BEST], made - 1
            links[kept, _CHOSEN], links[best, _LAST], kept = best, links[items[0], _LAST], kept + 1
            replace_top(keys, items, made, keys[made], items[made])
        kept_bounds[stack + 1] = kept


@njit(nogil=True)
def _add_nodes(
    best: np.ndarray,
    links: np.ndarray,
    states: np.ndarray,
    tried_arcs: np.ndarray,
    tried_values: np.ndarray,
    size: int,
    nodes: np.ndarray,
    totals: np.ndarray,
    entering: np.ndarray,
    arcs: np.ndarray,
    values: np.ndarray,
) -> None:
    for node in range(size, size + len(best)):
        own, place = best[node - size], entering[node]
        totals[node] = totals[tried_arcs[own, SOURCE]] + tried_values[own, 0]
        for column in range(nodes.shape[1]):
            nodes[node, column] = states[own, column]
        own = links[own, _LAST]
        while own >= 0:
            for column in range(arcs.shape[1]):
                arcs[place, column] = tried_arcs[own, column]
            for column in range(values.shape[1]):
                values[place, column] = tried_values[own, column]
            place, own = place + 1, links[own, _BEFORE]
        entering[node + 1] = place
