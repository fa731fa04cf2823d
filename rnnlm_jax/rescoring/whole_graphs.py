"""Rescoring every path of word graphs. Each state becomes a stack, with a node for each history."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rnnlm_jax.language_model import SavedModel, direction_of
from rnnlm_jax.rescoring.config import SearchConfig
from rnnlm_jax.rescoring.graph import Arc, Graph
from rnnlm_jax.rescoring.lm_features import FeatureAdder
from rnnlm_jax.rescoring.weights import Weights, column_weights
from rnnlm_jax.search.beam import LABEL, SOURCE, SearchGraph, Tries, search
from rnnlm_jax.search.features import History, ModelFeature, as_read_by
from rnnlm_jax.search.paths import Lattice, best_from_start, best_through_arcs
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges

# Graphs are searched together until their arcs, times the beam, reach this.
_BLOCK_TRIES = 1_000_000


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
    graphs: Iterable[tuple[int, Graph]], adder: FeatureAdder, weights: Weights, config: SearchConfig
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
        for block in _blocks(graphs, weights, _BLOCK_TRIES // (config.beam or 1000)):
            adder.settle_names(block[0].graph.names)
            done, waiting = waiting, pool.submit(searched, block)
            yield from done.result()
        yield from waiting.result()


def _blocks(
    graphs: Iterable[tuple[int, Graph]], weights: Weights, most_arcs: int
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
    block: list[Expanded], models: dict[str, SavedModel], weights: Weights, sway: float, config: SearchConfig
) -> list[Expanded]:
    beam, limit = config.beam, config.max_states
    block = [one.pruned(limit and max(limit // (beam or 1), 1)) for one in block]
    if limit:
        # Ties, or a beam without a bound, may have left too many.
        states = max(int(np.count_nonzero(np.diff(one.lattice.entering))) for one in block)
        beam = min(beam or limit, max(limit // states, 1))
    moves = _GraphMoves([one.lattice for one in block])
    phrases = Sentences.joined([one.graph.phrases.select(one.lattice.labels) for one in block])
    features = [
        ModelFeature(model, as_read_by(model, phrases), weight, len(block))
        for model, weight in zip(models.values(), column_weights(weights, list(models)), strict=True)
    ]
    width = math.inf if config.width is None else config.width * sway
    is_backward = direction_of(next(iter(models.values()))) == "backward"
    history = History(phrases.mirrored() if is_backward else phrases, config.history)
    graph, found = search(moves, [*features, history], beam, width), []
    for number, one in enumerate(block):
        arcs, sources, entering = graph.part(number)
        one = one.with_arcs(graph.arcs[arcs, LABEL] - moves.arc_bounds[number], sources, entering)
        found.append(
            one._replace(
                lattice=one.lattice._replace(scores=graph.values[arcs, 0]),
                names=[*one.names, *models],
                log10_probs=np.column_stack([one.log10_probs, graph.values[arcs, 1:-1]]),
            )
        )
    return found


class _GraphMoves:
    """The labels are the lattices' arcs, end to end. A state's wave is its longest way from the start."""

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
        waves = depths[self._targets]
        self.waves, self.reach = int(waves.max()), int((waves - depths[self._sources]).max())
        self._order = np.argsort(waves, kind="stable")
        self._wave_bounds = np.searchsorted(waves[self._order], np.arange(self.waves + 2))

    def tries(self, wave: int, graph: SearchGraph) -> Tries:
        arcs = self._order[self._wave_bounds[wave] : self._wave_bounds[wave + 1]]
        firsts, ends = graph.stacks[self._sources[arcs]].T
        labels = np.repeat(arcs, ends - firsts)
        tries = graph.blank_tries(np.unique(self._targets[arcs]), len(labels))
        tries.bounds[1:] = np.searchsorted(self._targets[labels], tries.stacks, "right")
        tries.arcs[:, SOURCE], tries.arcs[:, LABEL] = ranges(firsts, ends - firsts), labels
        tries.values[:, 0], tries.rests[:], tries.ends[:] = self._scores[labels], 0, self._ends[labels]
        return tries
