"""Decoding a text on all cores, into lists of distinct translations and word graphs."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rnnlm_jax.machine import usable_cores
from rnnlm_jax.ngram.counting import unknown_id
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import ABSENT
from rnnlm_jax.rescoring.graph import Arc, Graph
from rnnlm_jax.rescoring.graph_formats import write_thot_graph
from rnnlm_jax.rescoring.lists import Lists
from rnnlm_jax.rescoring.paths import Lattice, best_strings, best_through_arcs
from rnnlm_jax.rescoring.weights import Weights, column_weights
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.options import NAMES, find_options
from rnnlm_jax.translation.phrase_table import PhraseTable
from rnnlm_jax.translation.search import (
    JUMP,
    LOG10_PROB,
    ONWARD,
    OPTION,
    ORIENTATION,
    SCORE,
    SOURCE,
    Model,
    SearchGraph,
    search,
)

# A written graph has the arcs of the list, and this many more for each source word: those on the best paths.
ARCS_PER_WORD = 10


class Decoder:
    """It finds the `text`'s options once, and can then decode it under many weights."""

    def __init__(self, text: Sentences, table: PhraseTable, lm: NgramModel, config: DecoderConfig) -> None:
        self._text, self._lm, self._config = text, lm, config
        self._options = find_options(text, table, lm, config.options)
        self._model = Model(*lm.trie[:4], unknown_id(lm.vocabulary))

    def decode(self, weights: Weights, size: int, graphs: Path | None = None, first_id: int = 0) -> Lists:
        """Each sentence's `size` best translations. With `graphs`, write ID.wg into that folder too."""
        text, config, trie = self._text, self._config, self._lm.trie
        kept, spans, choices = self._options.weighted(weights, config.options)
        targets = self._options.targets.select(kept)
        contexts = [trie.start_id, *[ABSENT] * (len(trie.sizes) - 2)]

        def translate(sentence: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """The words, lengths and features of its hypotheses."""
            own = spans[text.bounds[sentence] : text.bounds[sentence + 1]]
            file = graphs and graphs / f"{first_id + sentence:05d}.wg"
            if not len(own):
                return self._empty_translation(weights, file)
            graph = search(own, choices, self._model, contexts, config.beam, config.distortion_limit)
            columns = (graph.arcs[:, SOURCE], graph.values[:, SCORE].copy(), graph.arcs[:, OPTION])
            lattice = Lattice.of(*columns, graph.entering, targets)
            path_arcs, bounds = best_strings(lattice, size)
            best = (
                np.argsort(-best_through_arcs(lattice))[: ARCS_PER_WORD * len(own)] if file else path_arcs[:0]
            )
            arcs, places = np.unique(np.append(path_arcs, best), return_inverse=True)
            features = self._features(graph, arcs, kept)
            if file:
                _write_graph(lattice, arcs, features, targets, weights, file)
            labels = lattice.labels[path_arcs]
            lengths = targets.lengths[labels]
            return (
                targets.ids[ranges(targets.bounds[labels], lengths)],
                np.add.reduceat(lengths, bounds[:-1]),
                np.add.reduceat(features[places[: len(path_arcs)]], bounds[:-1]).astype(np.float32),
            )

        with ThreadPoolExecutor(usable_cores()) as pool:
            words, lengths, features = zip(*pool.map(translate, range(len(text))), strict=True)
        hypotheses = Sentences(targets.types, np.concatenate(words), bounds_of(np.concatenate(lengths)))
        return Lists(
            hypotheses,
            np.repeat(np.arange(len(text)), list(map(len, lengths))),
            NAMES,
            np.concatenate(features),
        )

    def _features(self, graph: SearchGraph, arcs: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """[arcs, columns]."""
        options, rows = self._options, graph.arcs[arcs]
        own, taken = kept[rows[:, OPTION]], rows[:, ORIENTATION, None] == np.arange(3)
        reordering = options.backward[own], options.onward[graph.nodes[rows[:, SOURCE], ONWARD]]
        lm = graph.values[arcs, LOG10_PROB] * math.log(10)
        return np.column_stack(
            [options.features[own], *(np.where(taken, part, 0) for part in reordering), -rows[:, JUMP], lm]
        )

    def _empty_translation(
        self, weights: Weights, file: Path | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        features = np.zeros((1, len(NAMES)), np.float32)
        if file:
            vector = column_weights(weights, NAMES)
            write_thot_graph(
                Graph("", 0, [1], [Arc(0, 1, ())], np.zeros(1), NAMES, features, vector), None, file
            )
        return np.zeros(0, np.int32), np.zeros(1, np.int64), features


def _write_graph(
    lattice: Lattice, arcs: np.ndarray, features: np.ndarray, targets: Sentences, weights: Weights, file: Path
) -> None:
    ends = lattice.sources[arcs], np.searchsorted(lattice.entering, arcs, "right") - 1
    states, numbers = np.unique(ends, return_inverse=True)
    phrases = ((text,) for text in targets.select(lattice.labels[arcs]).texts())
    listed = list(map(Arc, *numbers.reshape(2, -1).tolist(), phrases))
    graph = Graph(
        "",
        0,
        [len(states) - 1],
        listed,
        lattice.scores[arcs],
        NAMES,
        features,
        column_weights(weights, NAMES),
    )
    write_thot_graph(graph, None, file)
