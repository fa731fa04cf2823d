"""Drawing the hypotheses that `rescore` ranks from word graphs."""

import logging
from collections.abc import Iterator
from pathlib import Path

from rnnlm_jax.language_model import direction_of
from rnnlm_jax.rescoring.config import USUAL_PATHS, SearchConfig
from rnnlm_jax.rescoring.graph import Graph, paths_of
from rnnlm_jax.rescoring.graph_formats import write_thot_graph
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.lm_features import FeatureAdder
from rnnlm_jax.rescoring.ranking import Choices
from rnnlm_jax.rescoring.sources import Source
from rnnlm_jax.rescoring.weights import Weights
from rnnlm_jax.rescoring.whole_graphs import search_graphs

log = logging.getLogger(__name__)


def _offer_own_choice(source: Source, sentence: int, graph: Graph, first: Choices) -> None:
    """The decoder's may not be among those that other weights draw."""
    (own,) = source.along(sentence, graph, graph.best_paths(Weights(), 1))
    first.offer(own, own.total)


def drawn(
    source: Source, weights: Weights | None, first: Choices, folder: Path | None
) -> Iterator[Hypothesis]:
    """Each graph's best paths. `first` gets the decoder's choices, and any `folder` the graphs."""
    for sentence, graph in source.graphs():
        if weights is not None:
            _offer_own_choice(source, sentence, graph, first)
        yield from source.draw(sentence, graph, weights or Weights())
        if folder is not None:
            write_thot_graph(graph, weights, folder / f"{sentence:06d}.wg")


def searched(
    source: Source,
    weights: Weights,
    first: Choices,
    folder: Path | None,
    adder: FeatureAdder,
    config: SearchConfig,
) -> Iterator[Hypothesis]:
    """As `drawn`, after the models have scored each whole graph.

    The hypotheses come without the models' scores, which merging has made inexact on all but the best path.
    """
    two_sided = any(direction_of(model) == "both" for model in adder.models)
    size = source.config.size or (USUAL_PATHS if two_sided else 1)
    if two_sided:
        log.warning(f"A bidirectional model needs whole sentences, so it scores each graph's {size} best.")
    for found in search_graphs(source.graphs(), adder, weights, config):
        _offer_own_choice(source, found.sentence, found.graph, first)
        yield from source.along(found.sentence, found.graph, paths_of(found.lattice, size))
        if folder is not None:
            write_thot_graph(found.as_graph(), adder.matched(weights), folder / f"{found.sentence:06d}.wg")
