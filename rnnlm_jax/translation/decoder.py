"""Decoding a text on all cores, into lists of distinct translations and word graphs."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.hypotheses.formats.graphs.thot import write_thot_graph
from rnnlm_jax.hypotheses.graph import Arc, Graph
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.search.beam import FEATURES, LABEL, SCORE, SOURCE, Feature, SearchGraph, search
from rnnlm_jax.search.features import History, ModelFeature, NgramFeature, as_read_by
from rnnlm_jax.search.paths import Lattice, best_strings, best_through_arcs
from rnnlm_jax.text.sentences import Sentences, bounds_of
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.expansions import JUMP, ORIENTATION, DecoderExpansions
from rnnlm_jax.translation.options import DISTORTION, LM, REORDERING, Options
from rnnlm_jax.translation.phrase_table import BACKWARD, FORWARD

# A written graph has the arcs of the list, and this many more for each source word: those on the best paths.
ARCS_PER_WORD = 10
CANDIDATES_PER_NODE = 10
# Nodes that are searched together: few enough to stay in cache, or enough to fill a network's batches.
_BLOCK_NODES, _BLOCK_NODES_WITH_MODEL = 20_000, 150_000
# About as many as a model that sees the source encodes in one call.
_BLOCK_SOURCE_WORDS = 2500


class InSearch(NamedTuple):
    """A model that is one more feature within the search, as a log10 probability."""

    name: str
    model: IncrementalModel | PairModel
    beam: int  # the candidates that it scores for each stack
    history: int | None  # the last words in which hypotheses must agree to recombine, or None for all


class _Derivations(NamedTuple):
    """One sentence's best hypotheses."""

    options: np.ndarray  # those of all hypotheses, end to end
    bounds: np.ndarray  # [hypotheses + 1]: of each hypothesis's options
    features: np.ndarray  # [hypotheses, columns]


class Decoder:
    """Decodes the text of its `options`, under any number of weight settings."""

    def __init__(self, options: Options, config: DecoderConfig, added: InSearch | None = None) -> None:
        self.options, self.config, self.added = options, config, added
        self.start_weights = options.start_weights
        self.names = [name for name, weights in self.start_weights.features.items() for _ in weights]
        if added:
            self.names.append(added.name)

    def decode(
        self,
        weights: FeatureWeights,
        size: int,
        graphs: Path | None = None,
        first_id: int = 0,
        advance: Callable[[float], None] = lambda _: None,
    ) -> NBest:
        """Each sentence's `size` best translations. With `graphs`, write ID.wg into that folder too.

        `advance` is told of the work that is done, in sentences of the mean length.
        """
        run = _Run(self, weights, size, graphs, first_id)
        lengths = self.options.text.lengths
        longest_first = np.argsort(-lengths, kind="stable")
        filled, empty = np.split(longest_first, [np.count_nonzero(lengths)])
        blocks, derivations = self._blocks(filled), []
        with ThreadPoolExecutor(usable_cores()) as pool:
            for block, translated in zip(blocks, pool.map(run.translate, blocks), strict=True):
                derivations += translated
                advance(lengths[block].sum() / lengths.mean())
        derivations += map(run.translate_empty, empty)
        return self._as_lists([derivations[index] for index in np.argsort(longest_first)])

    def _blocks(self, sentences: np.ndarray) -> list[np.ndarray]:
        """Split them into groups that are searched together, with at least about one for each core."""
        text = self.options.text
        words = _BLOCK_NODES_WITH_MODEL // self.added.beam if self.added else _BLOCK_NODES // self.config.beam
        if self.added and isinstance(self.added.model, PairModel):
            words = min(words, _BLOCK_SOURCE_WORDS)
        words = max(min(words, len(text.ids) // usable_cores()), 1)
        block_numbers = bounds_of(text.lengths[sentences])[:-1] // words
        blocks = np.split(sentences, np.flatnonzero(np.diff(block_numbers)) + 1)
        return [block for block in blocks if len(block)]

    def _as_lists(self, derivations: list[_Derivations]) -> NBest:
        options, bounds, features = zip(*derivations, strict=True)
        used_options = np.concatenate(options)
        hypothesis_bounds = bounds_of(np.concatenate(list(map(np.diff, bounds))))

        def spelled(phrases: Sentences) -> Sentences:
            used = phrases.select(used_options)
            return replace(used, bounds=used.bounds[hypothesis_bounds])

        sentences = np.repeat(np.arange(len(derivations)), list(map(len, features)))
        hypotheses = spelled(self.options.matches.pairs.target)
        tuples = spelled(self.options.tuples) if self.options.tuples else self.options.tuples
        return NBest.of_matrix(sentences, hypotheses, self.names, np.concatenate(features), tuples)


class _Run:
    """A decoding under one set of weights. Arc labels index `_kept`, the options that those weights keep."""

    def __init__(
        self, decoder: Decoder, weights: FeatureWeights, size: int, graphs: Path | None, first_id: int
    ) -> None:
        options, config, added = decoder.options, decoder.config, decoder.added
        self._options, self._config, self._added = options, config, added
        self._size, self._graphs, self._first_id = size, graphs, first_id
        self._names = decoder.names
        self._weight_vector = column_weights(weights, self._names)
        # Until the added model has scored a candidate, the n-gram of words stands in for it.
        proxy_weight = self._weight_vector[-1] if added else 0.0
        with_proxy = {LM: [column_weights(weights, [LM])[0] + proxy_weight / math.log(10)]}
        self._kept, self._weighted = options.weighted(
            FeatureWeights(0.0, weights.features | with_proxy), config.options
        )
        self._targets = options.matches.pairs.target.select(self._kept)
        self._ngram_features: list[Feature] = [
            NgramFeature(
                lm.model,
                lm.phrases.select(self._kept),
                weight=math.log(10) * column_weights(weights, [name])[0],
                proxy_weight=proxy_weight if name == LM else 0.0,
            )
            for name, lm in options.ngrams.items()
        ]
        self._as_read = as_read_by(added.model, self._targets) if added else self._targets

    def translate(self, sentences: np.ndarray) -> list[_Derivations]:
        options, added = self._options, self._added
        expansions = DecoderExpansions(
            options.text.bounds[sentences],
            options.text.lengths[sentences],
            self._weighted,
            options.pattern_arcs,
            options.distortion_limit,
            max_candidates=self._config.beam * CANDIDATES_PER_NODE,
        )
        if added:
            model = added.model
            if isinstance(model, PairModel):
                model = model.conditioned_on(options.text.select(sentences))
            feature = ModelFeature(model, self._as_read, self._weight_vector[-1], len(sentences))
            features = [*self._ngram_features, feature, History(self._targets, added.history)]
            graph = search(expansions, features, added.beam, shortlist=True)
        else:
            graph = search(expansions, self._ngram_features, self._config.beam)
        return [self._best_of(graph, index, sentence) for index, sentence in enumerate(sentences)]

    def translate_empty(self, sentence: int) -> _Derivations:
        features = np.zeros((1, len(self._names)), np.float32)
        if self._graphs:
            self._write_graph(sentence, [Arc(0, 1, ())], np.zeros(1), features)
        return _Derivations(np.zeros(0, np.int64), np.zeros(2, np.int64), features)

    def _best_of(self, graph: SearchGraph, index: int, sentence: int) -> _Derivations:
        """The sentence is number `index` in the `graph`, and number `sentence` in the text."""
        rows, sources, entering = graph.of_sentence(index)
        lattice = Lattice.of(
            sources, graph.values[rows, SCORE], graph.arcs[rows, LABEL], entering, self._targets
        )
        path_arcs, bounds = best_strings(lattice, self._size)
        wanted = path_arcs
        if self._graphs:
            further = ARCS_PER_WORD * self._options.text.lengths[sentence]
            wanted = np.append(path_arcs, np.argsort(-best_through_arcs(lattice))[:further])
        arcs, places = np.unique(wanted, return_inverse=True)
        features = self._feature_values(graph, rows[arcs])
        if self._graphs:
            self._write_graph(sentence, self._spelled_arcs(lattice, arcs), lattice.scores[arcs], features)
        sums = np.add.reduceat(features[places[: len(path_arcs)]], bounds[:-1])
        return _Derivations(self._kept[lattice.labels[path_arcs]], bounds, sums.astype(np.float32))

    def _spelled_arcs(self, lattice: Lattice, arcs: np.ndarray) -> list[Arc]:
        """With their words, and their states renumbered without gaps."""
        targets = np.searchsorted(lattice.entering, arcs, "right") - 1
        _, states = np.unique([lattice.sources[arcs], targets], return_inverse=True)
        phrases = ((text,) for text in self._targets.select(lattice.labels[arcs]).texts())
        return list(map(Arc, *states.reshape(2, -1).tolist(), phrases))

    def _feature_values(self, graph: SearchGraph, rows: np.ndarray) -> np.ndarray:
        """[arcs, columns]: the unweighted features of these arcs, in the order of the names."""
        options = self._options
        arcs = graph.arcs[rows]
        chosen = self._kept[arcs[:, LABEL]]
        columns = {name: values[chosen] for name, values in options.features.items()}
        columns[DISTORTION] = -arcs[:, JUMP]

        # All arcs into a node have the same forward scores, so the first serves. A start node has none.
        first_arcs, end_arcs = graph.entering[arcs[:, SOURCE]], graph.entering[arcs[:, SOURCE] + 1]
        previous = self._kept[graph.arcs[first_arcs, LABEL]]
        forward = options.reordering[previous, FORWARD] * (end_arcs > first_arcs)[:, None]
        is_taken = np.tile(arcs[:, ORIENTATION, None] == np.arange(3), 2)
        columns[REORDERING] = np.where(
            is_taken, np.hstack([options.reordering[chosen, BACKWARD], forward]), 0
        )

        for column, name in enumerate(options.ngrams, FEATURES):
            columns[name] = math.log(10) * graph.values[rows, column]
        if self._added:
            columns[self._added.name] = graph.values[rows, FEATURES + len(options.ngrams)]
        return np.column_stack([columns[name] for name in dict.fromkeys(self._names)])

    def _write_graph(self, sentence: int, arcs: list[Arc], scores: np.ndarray, features: np.ndarray) -> None:
        assert self._graphs is not None
        final_state = max(arc.target for arc in arcs)
        graph = Graph("", 0, [final_state], arcs, scores, self._names, features, self._weight_vector)
        write_thot_graph(graph, None, self._graphs / f"{self._first_id + sentence:05d}.wg")
