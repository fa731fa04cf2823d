"""Decoding a text on all cores, into lists of distinct translations and word graphs."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.hypotheses.formats.graphs.thot import write_thot_graph
from rnnlm_jax.hypotheses.graph import Arc, Graph
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.search.beam import LABEL, SOURCE, Feature, SearchGraph, search
from rnnlm_jax.search.features import History, ModelFeature, NgramFeature, as_read_by
from rnnlm_jax.search.paths import Lattice, best_strings, best_through_arcs
from rnnlm_jax.text.sentences import Sentences, bounds_of
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.expansions import JUMP, ORIENTATION, DecoderExpansions
from rnnlm_jax.translation.options import DISTORTION, LM, REORDERING, Options

# A written graph has the arcs of the list, and this many more for each source word: those on the best paths.
ARCS_PER_WORD = 10
CANDIDATES_PER_NODE = 10
# Nodes that are searched together: few enough to stay in cache, or enough to fill a network's batches.
_BLOCK_NODES, _BLOCK_NODES_WITH_MODEL = 20_000, 150_000
# A sentence's hypotheses: their options end to end, the bounds of each one's, and their features.
_Found = tuple[np.ndarray, np.ndarray, np.ndarray]


class InSearch(NamedTuple):
    """A model as a further feature of the search, in log10. It scores `beam` candidates for each stack."""

    name: str
    model: IncrementalModel
    beam: int
    history: int | None


class Decoder:
    """It can decode the text of its `options` under many weights."""

    def __init__(self, options: Options, config: DecoderConfig, added: InSearch | None = None) -> None:
        self.options, self.config, self.added = options, config, added
        self.start_weights = options.start_weights
        self.names = [name for name, weights in self.start_weights.features.items() for _ in weights]
        self.names += [added.name] if added else []

    def decode(
        self, weights: FeatureWeights, size: int, graphs: Path | None = None, first_id: int = 0
    ) -> NBest:
        """Each sentence's `size` best translations. With `graphs`, write ID.wg into that folder too."""
        text, targets, tuples = self.options.text, self.options.matches.pairs.target, self.options.tuples
        run, order = _Run(self, weights, size, graphs, first_id), np.argsort(-text.lengths, kind="stable")
        filled, empty = np.split(order, [np.count_nonzero(text.lengths)])
        words = _BLOCK_NODES_WITH_MODEL // self.added.beam if self.added else _BLOCK_NODES // self.config.beam
        words = max(min(words, len(text.ids) // usable_cores()), 1)
        blocks = np.split(filled, np.flatnonzero(np.diff(bounds_of(text.lengths[filled])[:-1] // words)) + 1)
        with ThreadPoolExecutor(usable_cores()) as pool:
            found = [
                *chain.from_iterable(pool.map(run.translate, filter(len, blocks))),
                *map(run.empty, empty),
            ]
        chosen, bounds, features = zip(*(found[place] for place in np.argsort(order)), strict=True)
        paths = Sentences([], np.concatenate(chosen), bounds_of(np.concatenate(list(map(np.diff, bounds)))))

        def spelled(phrases: Sentences) -> Sentences:
            along = phrases.select(paths.ids)
            return replace(along, bounds=along.bounds[paths.bounds])

        sentences = np.repeat(np.arange(len(text)), list(map(len, features)))
        return NBest.of_matrix(
            sentences, spelled(targets), self.names, np.concatenate(features), tuples and spelled(tuples)
        )


class _Run:
    """One decoding. Its labels are the options that the weights keep."""

    def __init__(
        self, decoder: Decoder, weights: FeatureWeights, size: int, graphs: Path | None, first_id: int
    ) -> None:
        options, config, added = decoder.options, decoder.config, decoder.added
        self._options, self._config, self._added = options, config, added
        self._names, self._size, self._graphs, self._first_id = decoder.names, size, graphs, first_id
        self._vector = column_weights(weights, self._names)
        # Until the added model has scored a candidate, the n-gram of words stands in for it.
        guide = self._vector[-1] if added else 0.0
        guided = {LM: [column_weights(weights, [LM])[0] + guide / math.log(10)]}
        self._kept, self._choices = options.weighted(
            FeatureWeights(0.0, weights.features | guided), config.options
        )
        self._targets = options.matches.pairs.target.select(self._kept)
        self._features: list[Feature] = [
            NgramFeature(
                lm.model,
                lm.phrases.select(self._kept),
                math.log(10) * column_weights(weights, [name])[0],
                guide * (name == LM),
            )
            for name, lm in options.ngrams.items()
        ]
        self._as_read = as_read_by(added.model, self._targets) if added else self._targets

    def translate(self, sentences: np.ndarray) -> list[_Found]:
        options, added, features, beam = self._options, self._added, self._features, self._config.beam
        places = options.text.bounds[sentences], options.text.lengths[sentences]
        expansions = DecoderExpansions(
            *places, self._choices, options.steps, options.limit, beam * CANDIDATES_PER_NODE
        )
        if added:
            costly = ModelFeature(added.model, self._as_read, self._vector[-1], len(sentences))
            features, beam = [*features, costly, History(self._targets, added.history)], added.beam
        graph = search(expansions, features, beam, shortlist=added is not None)
        return [self._best_of(graph, number, sentence) for number, sentence in enumerate(sentences)]

    def empty(self, sentence: int) -> _Found:
        features = np.zeros((1, len(self._names)), np.float32)
        if self._graphs:
            self._write(sentence, [Arc(0, 1, ())], np.zeros(1), features)
        return np.zeros(0, np.int64), np.zeros(2, np.int64), features

    def _best_of(self, graph: SearchGraph, number: int, sentence: int) -> _Found:
        own, sources, entering = graph.part(number)
        lattice = Lattice.of(sources, graph.values[own, 0], graph.arcs[own, LABEL], entering, self._targets)
        path_arcs, bounds = best_strings(lattice, self._size)
        most = ARCS_PER_WORD * self._options.text.lengths[sentence]
        best = np.argsort(-best_through_arcs(lattice))[:most] if self._graphs else path_arcs[:0]
        arcs, places = np.unique(np.append(path_arcs, best), return_inverse=True)
        features = self._values(graph, own[arcs])
        if self._graphs:
            ends = np.unique(
                [sources[arcs], np.searchsorted(entering, arcs, "right") - 1], return_inverse=True
            )[1]
            phrases = ((text,) for text in self._targets.select(lattice.labels[arcs]).texts())
            self._write(
                sentence,
                list(map(Arc, *ends.reshape(2, -1).tolist(), phrases)),
                lattice.scores[arcs],
                features,
            )
        sums = np.add.reduceat(features[places[: len(path_arcs)]], bounds[:-1])
        return self._kept[lattice.labels[path_arcs]], bounds, sums.astype(np.float32)

    def _values(self, graph: SearchGraph, arcs: np.ndarray) -> np.ndarray:
        """[arcs, columns]."""
        options, rows = self._options, graph.arcs[arcs]
        own, taken = self._kept[rows[:, LABEL]], np.tile(rows[:, ORIENTATION, None] == np.arange(3), 2)
        # Every arc into a node has the same scores for the next orientation.
        first_arcs, end_arcs = graph.entering[rows[:, SOURCE]], graph.entering[rows[:, SOURCE] + 1]
        onward = (
            options.reordering[self._kept[graph.arcs[first_arcs, LABEL]], 3:]
            * (end_arcs > first_arcs)[:, None]
        )
        found = {name: values[own] for name, values in options.features.items()}
        found |= {
            REORDERING: np.where(taken, np.hstack([options.reordering[own, :3], onward]), 0),
            DISTORTION: -rows[:, JUMP],
        }
        found |= dict(zip(options.ngrams, math.log(10) * graph.values[arcs, 1:].T, strict=False))
        found |= {self._added.name: graph.values[arcs, -2]} if self._added else {}
        return np.column_stack([found[name] for name in dict.fromkeys(self._names)])

    def _write(self, sentence: int, arcs: list[Arc], scores: np.ndarray, features: np.ndarray) -> None:
        assert self._graphs is not None
        graph = Graph(
            "", 0, [max(arc.target for arc in arcs)], arcs, scores, self._names, features, self._vector
        )
        write_thot_graph(graph, None, self._graphs / f"{self._first_id + sentence:05d}.wg")
