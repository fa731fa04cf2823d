"""Rescoring every path of word graphs. Each state becomes a stack, with a node for each history."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rnnlm_jax.hypotheses.graph import Arc, Graph
from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.rescoring.config import SearchConfig
from rnnlm_jax.rescoring.features import FeatureAdder
from rnnlm_jax.search.beam import LABEL, SOURCE, Candidates, SearchGraph, search
from rnnlm_jax.search.features import History, ModelFeature, as_read_by
from rnnlm_jax.search.paths import Lattice, best_from_start, best_through_arcs
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges

# Graphs are searched together until their arcs, times the beam, reach this.
_BLOCK_CANDIDATES = 1_000_000


class Expanded(NamedTuple):
    """A graph with its states split by history. The lattice's labels are still the graph's."""

    sentence: int
    graph: Graph
    lattice: Lattice
    names: list[str]  # of the models that have scored it
    log10_probs: np.ndarray  # [arcs, models]

    def with_arcs(self, arcs: np.ndarray, sources: np.ndarray, entering: np.ndarray) -> "Expanded":
        lattice = self.lattice.with_arcs(arcs, sources, entering)
        return self._replace(lattice=lattice, log10_probs=self.log10_probs[arcs])

    def pruned(self, most: int | None) -> "Expanded":
        """To the `most` arcs on the best paths, with those that tie. Dead ends go in any case."""
        through = best_through_arcs(self.lattice)
        least = np.sort(through[through > -math.inf])[-most if most else 0 :][0]
        arcs = np.flatnonzero(through >= least - 1e-9 * (1 + abs(least)))
        return self.with_arcs(arcs, self.lattice.sources[arcs], np.searchsorted(arcs, self.lattice.entering))

    def turned(self) -> "Expanded":
        last = len(self.lattice.entering) - 2
        arcs = np.argsort(-self.lattice.sources, kind="stable")
        entering = np.searchsorted(last - self.lattice.sources[arcs], np.arange(last + 2))
        return self.with_arcs(arcs, last - self.lattice.targets()[arcs], entering)

    def as_graph(self) -> Graph:
        """With a further feature for each model."""
        _, graph, lattice, names, log10_probs = self.pruned(None)
        states, numbers = np.unique([lattice.sources, lattice.targets()], return_inverse=True)
        words = [*(arc.words for arc in graph.arcs), ()]
        arcs = list(map(Arc, *numbers.reshape(2, -1).tolist(), (words[label] for label in lattice.labels)))
        features = np.column_stack([np.pad(graph.features, ((0, 1), (0, 0)))[lattice.labels], log10_probs])
        totals = np.append(graph.totals, 0)[lattice.labels]
        return Graph(graph.origin, 0, [len(states) - 1], arcs, totals, graph.names + names, features)


def search_graphs(
    graphs: Iterable[tuple[int, Graph]], adder: FeatureAdder, weights: FeatureWeights, config: SearchConfig
) -> Iterator[Expanded]:
    """Forward models score in one pass, and backward ones in another from the end."""

    def searched(block: list[Expanded]) -> list[Expanded]:
        matched = adder.matched(weights)
        # A model that scores later may yet favour a history that is behind, so all set the width.
        sway = sum(map(abs, column_weights(matched, adder.names[: len(adder.models)])))
        for direction in ("forward", "backward"):
            named = zip(adder.names, adder.models, strict=False)
            if models := {name: model for name, model in named if direction_of(model) == direction}:
                turn = Expanded.turned if direction == "backward" else lambda one: one
                block = list(map(turn, _expand(list(map(turn, block)), models, matched, sway, config)))
        return block

    # Each block is searched while the next is read.
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list[Expanded])
        for block in _blocks(graphs, weights, _BLOCK_CANDIDATES // (config.beam or 1000)):
            adder.settle_names(block[0].graph.names)
            done, waiting = waiting, pool.submit(searched, block)
            yield from done.result()
        yield from waiting.result()


def _blocks(
    graphs: Iterable[tuple[int, Graph]], weights: FeatureWeights, most_arcs: int
) -> Iterator[list[Expanded]]:
    block: list[Expanded] = []
    arcs = 0
    for sentence, graph in graphs:
        lattice = graph.lattice(weights)
        if block and arcs + len(lattice.labels) > most_arcs:
            yield block
            block, arcs = [], 0
        block.append(Expanded(sentence, graph, lattice, [], np.zeros((len(lattice.labels), 0))))
        arcs += len(lattice.labels)
    if block:
        yield block


def _expand(
    block: list[Expanded],
    models: dict[str, IncrementalModel],
    weights: FeatureWeights,
    sway: float,
    config: SearchConfig,
) -> list[Expanded]:
    beam, limit = config.beam, config.max_states
    block = [one.pruned(limit and max(limit // (beam or 1), 1)) for one in block]
    if limit:
        # Ties, or a beam without a bound, may have left too many.
        states = max(int(np.count_nonzero(np.diff(one.lattice.entering))) for one in block)
        beam = min(beam or limit, max(limit // states, 1))
    expansions = _GraphExpansions([one.lattice for one in block])
    phrases = Sentences.joined([one.graph.phrases.select(one.lattice.labels) for one in block])
    features = [
        ModelFeature(model, as_read_by(model, phrases), weight, len(block))
        for model, weight in zip(models.values(), column_weights(weights, list(models)), strict=True)
    ]
    width = math.inf if config.width is None else config.width * sway
    is_backward = direction_of(next(iter(models.values()))) == "backward"
    history = History(phrases.mirrored() if is_backward else phrases, config.history)
    graph, found = search(expansions, [*features, history], beam, width), []
    for number, one in enumerate(block):
        arcs, sources, entering = graph.part(number)
        one = one.with_arcs(graph.arcs[arcs, LABEL] - expansions.arc_bounds[number], sources, entering)
        found.append(
            one._replace(
                lattice=one.lattice._replace(scores=graph.values[arcs, 0]),
                names=[*one.names, *models],
                log10_probs=np.column_stack([one.log10_probs, graph.values[arcs, 1:-1]]),
            )
        )
    return found


class _GraphExpansions:
    """The labels are the lattices' arcs, end to end. A state's step is its longest way from the start."""

    def __init__(self, lattices: Sequence[Lattice]) -> None:
        self.first: list[int] = []
        self.stack_bounds = bounds_of(np.array([len(one.entering) - 1 for one in lattices]))
        self.arc_bounds = bounds_of(np.array([len(one.labels) for one in lattices]))
        offsets = np.repeat(self.stack_bounds[:-1], np.diff(self.arc_bounds))
        self._sources, self._targets, self._scores = (
            np.concatenate(parts)
            for parts in zip(*((x.sources, x.targets(), x.scores) for x in lattices), strict=True)
        )
        self._sources += offsets
        self._targets += offsets
        self._ends = np.isin(self._targets + 1, self.stack_bounds)
        depths = np.concatenate(
            [best_from_start(x._replace(scores=np.ones(len(x.labels)))) for x in lattices]
        )
        steps = depths[self._targets]
        self.steps, self.reach = int(steps.max()), int((steps - depths[self._sources]).max())
        self._order = np.argsort(steps, kind="stable")
        self._step_bounds = np.searchsorted(steps[self._order], np.arange(self.steps + 2))

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        arcs = self._order[self._step_bounds[step] : self._step_bounds[step + 1]]
        firsts, ends = graph.stacks[self._sources[arcs]].T
        labels = np.repeat(arcs, ends - firsts)
        candidates = graph.blank_candidates(np.unique(self._targets[arcs]), len(labels))
        candidates.bounds[1:] = np.searchsorted(self._targets[labels], candidates.stacks, "right")
        candidates.arcs[:, SOURCE], candidates.arcs[:, LABEL] = ranges(firsts, ends - firsts), labels
        candidates.values[:, 0], candidates.future_costs[:], candidates.ends[:] = (
            self._scores[labels],
            0,
            self._ends[labels],
        )
        return candidates
