"""A word graph, and its best distinct strings."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureWeights, column_weights, listed
from rnnlm_jax.search.paths import Lattice, best_from_start, best_strings
from rnnlm_jax.text.sentences import Sentences

_MARKS = ("<s>", "</s>", "!NULL", "!SENT_START", "!SENT_END", "!ENTER", "!EXIT")


def spoken_words(tokens: Iterable[str]) -> tuple[str, ...]:
    """The tokens without sentence marks and null words."""
    return tuple(token for token in tokens if token and token not in _MARKS)


class Arc(NamedTuple):
    source: int
    target: int
    words: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """An acyclic word graph. A path's total score and features are the sums of its arcs'."""

    origin: str  # where it was read, for messages
    start: int
    finals: list[int]
    arcs: list[Arc]
    totals: np.ndarray  # [arcs]
    names: list[str]  # [columns]; a feature with several values has as many columns
    features: np.ndarray  # [arcs, columns]
    decoder_weights: list[float] | None = None  # [columns], if the file gives them
    utterance: str | None = None
    times: dict[int, float] = field(default_factory=dict)  # in seconds, of the states that have one

    def arc_scores(self, weights: FeatureWeights) -> np.ndarray:
        by_length = weights.features.get(LENGTH, [0.0])[0] * np.array([len(arc.words) for arc in self.arcs])
        return weights.total * self.totals + self.features @ column_weights(weights, self.names) + by_length

    def lattice(self, weights: FeatureWeights) -> Lattice:
        """The graph in the form that the path searches take, with its arcs scored by `weights`.

        An arc's label is its index in `arcs`. The label `len(arcs)` marks the empty arcs that are added into
        the start and out of the final states.
        """
        lattice = self._lattice
        scores = np.append(self.arc_scores(weights), 0)
        lattice = lattice._replace(scores=scores[lattice.labels])
        if best_from_start(lattice)[-1] == -math.inf:
            raise UserError(
                f"{self.origin} has no path from its start to a final state. Decode the sentence again."
            )
        return lattice

    def best_paths(self, weights: FeatureWeights, count: int) -> list[list[int]]:
        return paths_of(self.lattice(weights), count)

    @cached_property
    def phrases(self) -> Sentences:
        """The words of each label of the `lattice`: those of each arc, and then an empty phrase."""
        return Sentences.of([*(arc.words for arc in self.arcs), ()])

    @cached_property
    def _lattice(self) -> Lattice:
        sorter = TopologicalSorter[int]({state: [] for state in (self.start, *self.finals)})
        for source, target, _ in self.arcs:
            sorter.add(target, source)
        try:
            rank = {state: index for index, state in enumerate(sorter.static_order(), 1)}
        except CycleError as error:
            raise UserError(
                f"{self.origin} has a cycle, through the states {listed(error.args[1])}. A word graph may "
                "have none."
            ) from error
        empty_label = len(self.arcs)
        end_state = len(rank) + 1
        rows = [(rank[target], rank[source], index) for index, (source, target, _) in enumerate(self.arcs)]
        rows += [
            (rank[self.start], 0, empty_label),
            *((end_state, rank[state], empty_label) for state in set(self.finals)),
        ]
        targets, sources, labels = np.array(sorted(rows)).T
        entering = np.searchsorted(targets, np.arange(end_state + 2))
        return Lattice.of(sources, np.zeros(0), labels, entering, self.phrases)


def paths_of(lattice: Lattice, count: int) -> list[list[int]]:
    """The best path of each of the `count` best distinct strings, as indices into the graph's arcs."""
    arcs, bounds = best_strings(lattice, count)
    labels = lattice.labels[arcs].tolist()
    return [labels[first + 1 : end - 1] for first, end in pairwise(bounds.tolist())]


def feature_matrix(rows: list[dict[tuple[str, int], float]]) -> tuple[list[str], np.ndarray]:
    """Column names and values [arcs, columns], from each arc's values by (feature, index in the feature)."""
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    values = np.array([[row.get(column, 0.0) for column in columns] for row in rows])
    return [name for name, _ in columns], values.reshape(len(rows), len(columns))
