"""The beam search that both decodes and rescores word graphs.

A *stack* holds hypotheses that compete: those that cover the same number of source words, or that end at
the same state of a word graph. A *step* fills every stack that needs only earlier ones, in many sentences
at once, so that a network sees large batches. In each step, `Expansions` proposes *candidates*, the
features score them, and candidates with equal states are recombined into one *node* of the search graph.
Each candidate of a node that survives pruning becomes an *arc* into it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.search.paths import HASH_MULTIPLIER
from rnnlm_jax.text.sentences import bounds_of, ranges

# The columns of `arcs`: the source node, the label, and from `EXTRA` on, two for the expansions' own use.
SOURCE, LABEL, EXTRA = range(3)
ARC_COLUMNS = EXTRA + 2
# The columns of `values`: the weighted score, and from `FEATURES` on, each feature's log10 probability.
SCORE, FEATURES = range(2)
# Recombined candidates form a linked list, from the `last` through each `previous` to the first, where that
# is -1. The first holds the list's `best` and `last`. If the node is kept, its best also gets `last`.
_LINK = np.dtype([("best", np.int64), ("last", np.int64), ("previous", np.int64)], align=True)


class Candidates(NamedTuple):
    """The arcs that one step proposes, grouped by the stack that they lead to."""

    stacks: np.ndarray  # [stacks]: those that the step fills
    bounds: np.ndarray  # [stacks + 1]: of each stack's candidates
    arcs: np.ndarray  # [candidates, ARC_COLUMNS]
    states: np.ndarray  # [candidates, columns]: the expansions' columns, and then each feature's
    values: np.ndarray  # [candidates, FEATURES + features]
    future_costs: np.ndarray  # [candidates]: an estimate of the score still to come, so higher is better
    ends: np.ndarray  # [candidates]: whether it completes the sentence

    def select(self, rows: np.ndarray | slice, bounds: np.ndarray) -> "Candidates":
        """`bounds` are the stacks' among the selected `rows`."""
        return Candidates(
            self.stacks,
            bounds,
            self.arcs[rows],
            self.states[rows],
            self.values[rows],
            self.future_costs[rows],
            self.ends[rows],
        )


class _Survivors(NamedTuple):
    """The nodes that are left of a step's candidates after recombination and pruning."""

    best: np.ndarray  # [nodes]: each node's best candidate
    bounds: np.ndarray  # [stacks + 1]: of each stack's nodes
    links: np.ndarray  # [candidates] of `_LINK`


class _Scratch(NamedTuple):
    slots: np.ndarray  # a hash table from a state to the first candidate that has it, or -1
    heap_keys: np.ndarray
    heap_items: np.ndarray


class _GraphArrays(NamedTuple):
    """Those of a `SearchGraph`, in a form that Numba takes."""

    states: np.ndarray
    totals: np.ndarray
    entering: np.ndarray
    arcs: np.ndarray
    values: np.ndarray


class SentenceGraph(NamedTuple):
    """One sentence's part of a search graph, with its nodes numbered from 0."""

    arcs: np.ndarray  # [arcs]: their rows in the search graph
    sources: np.ndarray  # [arcs]
    entering: np.ndarray  # [nodes + 1]: the bounds of the arcs into each node


class SearchGraph:
    """The nodes and arcs of all sentences, in the order of the steps. Node i is the start of sentence i.

    The arrays have spare rows: only `size` nodes and their arcs are in use.
    """

    def __init__(self, stack_bounds: np.ndarray, initial_state: list[int], features: int) -> None:
        self._stack_bounds = stack_bounds
        self.size = len(stack_bounds) - 1
        self.states = np.tile(np.array(initial_state, np.int64), (self.size, 1))  # [nodes, columns]
        self.totals = np.zeros(self.size)  # each node's best score from the start
        self.stacks = np.zeros((stack_bounds[-1], 2), np.int64)  # the bounds of each stack's nodes
        self.stacks[stack_bounds[:-1]] = np.arange(self.size)[:, None] + [0, 1]
        self.entering = np.zeros(self.size + 1, np.int64)  # the bounds of the arcs into each node
        self.arcs = np.zeros((0, ARC_COLUMNS), np.int32)
        self.values = np.zeros((0, FEATURES + features))

    def blank_candidates(self, stacks: np.ndarray, count: int) -> Candidates:
        return Candidates(
            stacks=stacks,
            bounds=np.zeros(len(stacks) + 1, np.int64),
            arcs=np.empty((count, ARC_COLUMNS), np.int32),
            states=np.empty((count, self.states.shape[1]), np.int64),
            values=np.empty((count, self.values.shape[1])),
            future_costs=np.empty(count),
            ends=np.empty(count, bool),
        )

    def totals_of(self, candidates: Candidates) -> np.ndarray:
        """The score of the best path from the start through each candidate."""
        return self.totals[candidates.arcs[:, SOURCE]] + candidates.values[:, SCORE]

    def add(self, candidates: Candidates, survivors: _Survivors) -> None:
        """Append the surviving nodes, with all arcs into them."""
        size = self.size + len(survivors.best)
        most_arcs = self.entering[self.size] + len(candidates.arcs)
        self.states = _with_room(self.states, size)
        self.totals = _with_room(self.totals, size)
        self.entering = _with_room(self.entering, size + 1)
        self.arcs = _with_room(self.arcs, most_arcs)
        self.values = _with_room(self.values, most_arcs)
        bounds = self.size + survivors.bounds
        self.stacks[candidates.stacks, 0] = bounds[:-1]
        self.stacks[candidates.stacks, 1] = bounds[1:]
        arrays = _GraphArrays(self.states, self.totals, self.entering, self.arcs, self.values)
        _add_nodes(candidates, survivors, arrays, self.size)
        self.size = size

    def of_sentence(self, sentence: int) -> SentenceGraph:
        firsts, ends = self.stacks[self._stack_bounds[sentence] : self._stack_bounds[sentence + 1]].T
        nodes = ranges(firsts, ends - firsts)
        first_arcs = self.entering[firsts]
        arcs = ranges(first_arcs, self.entering[ends] - first_arcs)
        renumbered = np.empty(self.size, np.int64)
        renumbered[nodes] = np.arange(len(nodes))
        entering = bounds_of(self.entering[nodes + 1] - self.entering[nodes])
        return SentenceGraph(arcs, renumbered[self.arcs[arcs, SOURCE]], entering)


class Expansions(Protocol):
    """The search space: how the hypotheses of earlier stacks extend into later ones."""

    stack_bounds: np.ndarray  # [sentences + 1]: of each sentence's stacks, which are in topological order
    initial_state: list[int]  # its columns of the state at a sentence's start
    step_count: int
    max_arc_steps: int  # the most steps that one arc spans

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        """With all but the features' state columns and scores filled in. Steps count from 1."""
        ...


class Feature(ABC):
    """A weighted score that depends on a hypothesis's history, such as a language model's."""

    weight = 0.0
    initial_state: Sequence[int] = ()  # its columns of the state at a sentence's start
    is_costly = False
    # Added to `weight` while the shortlist is chosen, where this feature stands in for the costly ones.
    proxy_weight = 0.0

    @abstractmethod
    def score(self, candidates: Candidates, node_states: np.ndarray, first_column: int) -> np.ndarray:
        """Return each candidate's log10 probability, and fill in its state from `first_column` on."""

    def keep(self, best: np.ndarray, first_needed: int) -> None:
        """Note that the `best` of the candidates just scored have become nodes.

        No node before `first_needed` will be expanded again.
        """
        return


def search(
    expansions: Expansions,
    features: Sequence[Feature],
    beam: int | None,
    width: float = math.inf,
    shortlist: bool = False,
) -> SearchGraph:
    """Each stack keeps its `beam` best nodes, and none more than `width` below its best.

    With `shortlist`, the beam is applied before the costly features, which see only each node's best
    candidate.
    """
    initial_states = [expansions.initial_state, *(feature.initial_state for feature in features)]
    first_columns = np.cumsum(list(map(len, initial_states))).tolist()
    graph = SearchGraph(expansions.stack_bounds, list(chain(*initial_states)), len(features))
    first_node_of_step = [0]

    def score(candidates: Candidates, costly: bool) -> None:
        for index, feature in enumerate(features):
            if feature.is_costly == costly:
                log10_probs = feature.score(candidates, graph.states, first_columns[index])
                candidates.values[:, FEATURES + index] = log10_probs
                candidates.values[:, SCORE] += feature.weight * log10_probs

    for step in range(1, expansions.step_count + 1):
        candidates = expansions.candidates(step, graph)
        score(candidates, costly=False)
        if shortlist:
            candidates = _shortlisted(candidates, graph.totals_of(candidates), features, beam)
        score(candidates, costly=True)
        survivors = _survivors(candidates, graph.totals_of(candidates), beam, width)
        first_node_of_step.append(graph.size)
        graph.add(candidates, survivors)
        first_needed = first_node_of_step[max(step + 1 - expansions.max_arc_steps, 0)]
        for feature in features:
            feature.keep(survivors.best, first_needed)
    return graph


def _shortlisted(
    candidates: Candidates, totals: np.ndarray, features: Sequence[Feature], beam: int | None
) -> Candidates:
    proxy_scores = sum(
        feature.proxy_weight * candidates.values[:, FEATURES + index]
        for index, feature in enumerate(features)
        if feature.proxy_weight
    )
    # Complete hypotheses stay apart here, or the costly features would see only one of them.
    unfinished = candidates._replace(ends=np.zeros_like(candidates.ends))
    survivors = _survivors(unfinished, totals + proxy_scores, beam, math.inf)
    return candidates.select(survivors.best, survivors.bounds)


def _survivors(candidates: Candidates, totals: np.ndarray, beam: int | None, width: float) -> _Survivors:
    count = len(totals)
    survivors = _Survivors(
        best=np.empty(count, np.int64), bounds=np.zeros_like(candidates.bounds), links=np.empty(count, _LINK)
    )
    scratch = _Scratch(
        slots=np.empty(4 * np.diff(candidates.bounds).max() + 2, np.int64),
        heap_keys=np.empty(count),
        heap_items=np.empty(count, np.int64),
    )
    _recombine_and_prune(candidates, totals, beam or count, width, scratch, survivors)
    return survivors._replace(best=survivors.best[: survivors.bounds[-1]])


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(array):
        return array
    larger = np.empty((4 * rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


@njit(nogil=True)
def _recombine_and_prune(
    candidates: Candidates,
    totals: np.ndarray,
    beam: int,
    width: float,
    scratch: _Scratch,
    survivors: _Survivors,
) -> None:
    """Fill in `survivors`. It is one function because Numba counts references to a call's arrays."""
    _, bounds, _, states, _, future_costs, ends = candidates
    slots, keys, items = scratch
    kept_best, kept_bounds, links = survivors
    for stack in range(len(bounds) - 1):
        mask = 1
        while mask < 2 * (bounds[stack + 1] - bounds[stack]):
            mask = 2 * mask + 1
        for slot in range(mask + 1):
            slots[slot] = -1

        # Recombine: link each candidate to the earlier ones with its state.
        for candidate in range(bounds[stack], bounds[stack + 1]):
            # Complete hypotheses have no future to differ in, so all become one final node.
            compared = 0 if ends[candidate] else states.shape[1]
            hashed = 0
            for column in range(compared):
                hashed = (hashed + states[candidate, column]) * HASH_MULTIPLIER
            slot = (hashed >> 32) & mask
            while slots[slot] >= 0:
                column = 0
                while column < compared and states[slots[slot], column] == states[candidate, column]:
                    column += 1
                if column == compared:
                    break
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                slots[slot] = candidate
                links[candidate]["best"] = candidate
                links[candidate]["last"] = -1
            head = links[slots[slot]]
            links[candidate]["previous"] = head["last"]
            head["last"] = candidate
            if totals[candidate] > totals[head["best"]]:
                head["best"] = candidate

        # Prune: take nodes from a heap, best first, until the beam or the width is reached.
        heap_size = np.int64(0)
        for candidate in range(bounds[stack], bounds[stack + 1]):
            if links[candidate]["previous"] < 0:
                estimate = totals[links[candidate]["best"]] + future_costs[candidate]
                push(keys, items, heap_size, estimate, candidate)
                heap_size += 1
        kept = kept_bounds[stack]
        threshold = keys[0] - width if heap_size else 0.0
        while heap_size and kept < kept_bounds[stack] + beam and keys[0] >= threshold:
            head = links[items[0]]
            kept_best[kept] = head["best"]
            links[head["best"]]["last"] = head["last"]
            kept += 1
            heap_size -= 1
            replace_top(keys, items, heap_size, keys[heap_size], items[heap_size])
        kept_bounds[stack + 1] = kept


@njit(nogil=True)
def _add_nodes(candidates: Candidates, survivors: _Survivors, graph: _GraphArrays, first_node: int) -> None:
    _, _, new_arcs, new_states, new_values, _, _ = candidates
    kept_best, _, links = survivors
    states, totals, entering, arcs, values = graph
    for node in range(first_node, first_node + len(kept_best)):
        best = kept_best[node - first_node]
        totals[node] = totals[new_arcs[best, SOURCE]] + new_values[best, SCORE]
        for column in range(states.shape[1]):
            states[node, column] = new_states[best, column]
        arc = entering[node]
        candidate = links[best]["last"]
        while candidate >= 0:
            for column in range(arcs.shape[1]):
                arcs[arc, column] = new_arcs[candidate, column]
            for column in range(values.shape[1]):
                values[arc, column] = new_values[candidate, column]
            arc += 1
            candidate = links[candidate]["previous"]
        entering[node + 1] = arc
