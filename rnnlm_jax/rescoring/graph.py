"""A word graph, and its best distinct strings."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.errors import UserError
from rnnlm_jax.rescoring.weights import LENGTH, Weights, listed

_NO_WORD, _END, _NO_ARC = "", "\n", -1
# A state's best score by some words, and the arcs that give it, as (the last, those before).
Reached = dict[int, tuple[float, Any]]


class Arc(NamedTuple):
    source: int
    target: int
    words: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Acyclic. A path's total and features are the sums of its arcs'."""

    origin: str
    start: int
    finals: list[int]
    arcs: list[Arc]
    totals: np.ndarray  # [arcs]
    names: list[str]  # of each column; a feature with several values has as many columns
    features: np.ndarray  # [arcs, columns]
    own_weights: list[float] | None = None

    def column_weights(self, weights: Weights) -> list[float]:
        unused = {name: iter(weights.features.get(name, ())) for name in self.names}
        return [next(unused[name], 0.0) for name in self.names]

    def arc_scores(self, weights: Weights) -> np.ndarray:
        by_length = weights.features.get(LENGTH, [0.0])[0] * np.array([len(arc.words) for arc in self.arcs])
        return weights.total * self.totals + self.features @ self.column_weights(weights) + by_length

    def best_paths(self, weights: Weights) -> Iterator[list[int]]:
        """The arcs of each distinct string's best path, from the best string down."""
        return _Search(self._steps, [*self.arc_scores(weights).tolist(), 0.0], self.origin).paths()

    @cached_property
    def _steps(self) -> list[list[tuple[str, int, int]]]:
        """What leaves each state: one word or none, the next state, and the arc that this begins.

        States are numbered anew in topological order. The first is the start, and the last follows the end.
        """
        leaving: dict[Any, list[tuple[str, Any, int]]] = {"first": [(_NO_WORD, self.start, _NO_ARC)]}
        sorter = TopologicalSorter[Any]({self.start: ["first"]})
        for index, (source, target, words) in enumerate(self.arcs):
            states = [source, *((index, place) for place in range(1, len(words))), target]
            for place, word in enumerate(words or (_NO_WORD,)):
                leaving.setdefault(states[place], []).append(
                    (word, states[place + 1], _NO_ARC if place else index)
                )
                sorter.add(states[place + 1], states[place])
        for state in dict.fromkeys(self.finals):
            leaving.setdefault(state, []).append((_END, "last", _NO_ARC))
        try:
            order = ["first", *(state for state in sorter.static_order() if state != "first"), "last"]
        except CycleError as error:
            cycle = listed(state for state in error.args[1] if isinstance(state, int))
            raise UserError(
                f"{self.origin} has a cycle, through the states {cycle}. A word graph may have none."
            ) from error
        number = {state: index for index, state in enumerate(order)}
        return [[(word, number[to], arc) for word, to, arc in leaving.get(state, ())] for state in order]


class _Search:
    """A* over prefixes, each with all the states that it reaches, so that no string comes twice."""

    def __init__(self, steps: list[list[tuple[str, int, int]]], scores: list[float], origin: str) -> None:
        self._steps, self._scores = steps, scores
        self._to_end = to_end = [0.0] * len(steps)
        for state in range(len(steps) - 2, -1, -1):
            to_end[state] = max((scores[arc] + to_end[to] for _, to, arc in steps[state]), default=-math.inf)
        if to_end[0] == -math.inf:
            raise UserError(
                f"{origin} has no path from its start to a final state. Decode the sentence again."
            )

    def paths(self) -> Iterator[list[int]]:
        last, ticks = len(self._steps) - 1, count()
        queue: list[tuple[float, int, Reached]] = [(0.0, next(ticks), {0: (0.0, None)})]
        while queue:
            reached = heapq.heappop(queue)[2]
            # The bound is exact, so the best continuation keeps it. Following it at once also stops ties
            # from spreading the search.
            while last not in reached:
                best, *others = sorted(
                    (-self._bound(after), next(ticks), after) for after in self._by_word(reached)
                )
                reached = best[2]
                for other in others:
                    heapq.heappush(queue, other)
            arcs, trail = [], reached[last][1]
            while trail:
                arc, trail = trail
                arcs.append(arc)
            yield arcs[::-1]

    def _bound(self, reached: Reached) -> float:
        return max(score + self._to_end[state] for state, (score, _) in reached.items())

    def _by_word(self, reached: Reached) -> list[Reached]:
        """What each next word reaches, after any steps without one."""
        following: dict[str, Reached] = {_NO_WORD: reached}
        waiting = sorted(reached)
        while waiting:
            state = heapq.heappop(waiting)
            before, trail = reached[state]
            for word, to, arc in self._steps[state]:
                if self._to_end[to] == -math.inf:
                    continue
                after, score = following.setdefault(word, {}), before + self._scores[arc]
                if word == _NO_WORD and to not in after:
                    heapq.heappush(waiting, to)
                if to not in after or score > after[to][0]:
                    after[to] = score, trail if arc == _NO_ARC else (arc, trail)
        del following[_NO_WORD]
        return list(following.values())
