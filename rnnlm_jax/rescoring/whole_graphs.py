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
from rnnlm_jax.search.beam import FEATURES, LABEL, SCORE, SOURCE, Candidates, SearchGraph, search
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

    def pruned(self, max_arcs: int | None) -> "Expanded":
        """Keep the `max_arcs` arcs on the best paths, and any that tie. Dead ends always go."""
        through = best_through_arcs(self.lattice)
        ascending = np.sort(through[through > -math.inf])
        least = ascending[-max_arcs:][0] if max_arcs else ascending[0]
        arcs = np.flatnonzero(through >= least - 1e-9 * (1 + abs(least)))
        return self.with_arcs(arcs, self.lattice.sources[arcs], np.searchsorted(arcs, self.lattice.entering))

    def reversed(self) -> "Expanded":
        last = len(self.lattice.entering) - 2
        arcs = np.argsort(-self.lattice.sources, kind="stable")
        entering = np.searchsorted(last - self.lattice.sources[arcs], np.arange(last + 2))
        return self.with_arcs(arcs, last - self.lattice.targets()[arcs], entering)

    def as_graph(self) -> Graph:
        """The expanded graph, with one more feature for each model."""
        _, graph, lattice, names, log10_probs = self.pruned(None)
        states, numbers = np.unique([lattice.sources, lattice.targets()], return_inverse=True)
        words = [*(arc.words for arc in graph.arcs), ()]
        arcs = list(map(Arc, *numbers.reshape(2, -1).tolist(), (words[label] for label in lattice.labels)))
        features = np.column_stack([np.pad(graph.features, ((0, 1), (0, 0)))[lattice.labels], log10_probs])
        totals = np.append(graph.totals, 0)[lattice.labels]
        times = {
            new: graph.times[old]
            for arc, label in zip(arcs, lattice.labels.tolist(), strict=True)
            if label < len(graph.arcs)
            for new, old in zip(arc[:2], graph.arcs[label][:2], strict=True)
            if old in graph.times
        }
        weights = graph.decoder_weights and [*graph.decoder_weights, *[0.0] * len(names)]
        finals = [len(states) - 1]
        return Graph(
            graph.origin,
            0,
            finals,
            arcs,
            totals,
            graph.names + names,
            features,
            weights,
            graph.utterance,
            times,
        )


def search_graphs(
    graphs: Iterable[tuple[int, Graph]], adder: FeatureAdder, weights: FeatureWeights, config: SearchConfig
) -> Iterator[Expanded]:
    """Forward models score in one pass, and backward ones in another from the end."""

    def searched(block: list[Expanded], matched: FeatureWeights) -> list[Expanded]:
        # A model that scores later may yet favour a history that is behind, so all of them scale the width.
        weight_sum = sum(map(abs, column_weights(matched, adder.names[: len(adder.models)])))
        width = math.inf if config.width is None else config.width * weight_sum
        named = list(zip(adder.names, adder.models, strict=False))
        forward = {name: model for name, model in named if direction_of(model) == "forward"}
        backward = {name: model for name, model in named if direction_of(model) == "backward"}
        if forward:
            block = _expand(block, forward, matched, width, config)
        if backward:
            block = _expand(list(map(Expanded.reversed, block)), backward, matched, width, config)
            block = list(map(Expanded.reversed, block))
        return block

    # Each block is searched while the next is read.
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(list[Expanded])
        for block in _blocks(graphs, weights, _BLOCK_CANDIDATES // (config.beam or 1000)):
            adder.settle_names(block[0].graph.names)
            previous = waiting
            waiting = pool.submit(searched, block, adder.matched(weights))
            yield from previous.result()
        yield from waiting.result()


def _blocks(
    graphs: Iterable[tuple[int, Graph]], weights: FeatureWeights, max_arcs: int
) -> Iterator[list[Expanded]]:
    block: list[Expanded] = []
    arcs = 0
    for sentence, graph in graphs:
        lattice = graph.lattice(weights)
        if block and arcs + len(lattice.labels) > max_arcs:
            yield block
            block = []
            arcs = 0
        block.append(Expanded(sentence, graph, lattice, [], np.zeros((len(lattice.labels), 0))))
        arcs += len(lattice.labels)
    if block:
        yield block


def _expand(
    block: list[Expanded],
    models: dict[str, IncrementalModel],
    weights: FeatureWeights,
    width: float,
    config: SearchConfig,
) -> list[Expanded]:
    """Search the graphs with `models`, which all read in the direction of the lattices."""
    beam, max_states = config.beam, config.max_states
    max_arcs = max(max_states // (beam or 1), 1) if max_states else None
    block = [expanded.pruned(max_arcs) for expanded in block]
    lattices = [expanded.lattice for expanded in block]
    if max_states:
        # Ties, or a beam without a bound, may have left too many states.
        states = max(int(np.count_nonzero(np.diff(lattice.entering))) for lattice in lattices)
        beam = min(beam or max_states, max(max_states // states, 1))
    expansions = _GraphExpansions(lattices)
    phrases = Sentences.joined([expanded.graph.phrases.select(expanded.lattice.labels) for expanded in block])
    features = [
        ModelFeature(model, as_read_by(model, phrases), weight, len(block))
        for model, weight in zip(models.values(), column_weights(weights, list(models)), strict=True)
    ]
    is_backward = direction_of(next(iter(models.values()))) == "backward"
    history = History(phrases.mirrored() if is_backward else phrases, config.history)
    graph = search(expansions, [*features, history], beam, width)

    results = []
    for index, expanded in enumerate(block):
        rows, sources, entering = graph.of_sentence(index)
        split = expanded.with_arcs(graph.arcs[rows, LABEL] - expansions.arc_bounds[index], sources, entering)
        log10_probs = graph.values[rows, FEATURES : FEATURES + len(models)]
        results.append(
            split._replace(
                lattice=split.lattice._replace(scores=graph.values[rows, SCORE]),
                names=[*split.names, *models],
                log10_probs=np.column_stack([split.log10_probs, log10_probs]),
            )
        )
    return results


class _GraphExpansions:
    """The search space of given lattices, with a stack for each state.

    Labels number the arcs of all lattices. A state's step is the length of the longest path to it.
    """

    def __init__(self, lattices: Sequence[Lattice]) -> None:
        self.initial_state: list[int] = []
        self.stack_bounds = bounds_of(np.array([len(lattice.entering) - 1 for lattice in lattices]))
        self.arc_bounds = bounds_of(np.array([len(lattice.labels) for lattice in lattices]))
        offsets = np.repeat(self.stack_bounds[:-1], np.diff(self.arc_bounds))
        self._sources = np.concatenate([lattice.sources for lattice in lattices]) + offsets
        self._targets = np.concatenate([lattice.targets() for lattice in lattices]) + offsets
        self._scores = np.concatenate([lattice.scores for lattice in lattices])
        self._ends = np.isin(self._targets + 1, self.stack_bounds)
        depths = np.concatenate(
            [best_from_start(lattice._replace(scores=np.ones(len(lattice.labels)))) for lattice in lattices]
        )
        arc_steps = depths[self._targets]
        self.step_count = int(arc_steps.max())
        self.max_arc_steps = int((arc_steps - depths[self._sources]).max())
        self._arcs_by_step = np.argsort(arc_steps, kind="stable")
        self._step_bounds = np.searchsorted(arc_steps[self._arcs_by_step], np.arange(self.step_count + 2))

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        arcs = self._arcs_by_step[self._step_bounds[step] : self._step_bounds[step + 1]]
        first_nodes, end_nodes = graph.stacks[self._sources[arcs]].T
        labels = np.repeat(arcs, end_nodes - first_nodes)
        candidates = graph.blank_candidates(np.unique(self._targets[arcs]), len(labels))
        candidates.bounds[1:] = np.searchsorted(self._targets[labels], candidates.stacks, "right")
        candidates.arcs[:, SOURCE] = ranges(first_nodes, end_nodes - first_nodes)
        candidates.arcs[:, LABEL] = labels
        candidates.values[:, SCORE] = self._scores[labels]
        candidates.future_costs[:] = 0
        candidates.ends[:] = self._ends[labels]
        return candidates
