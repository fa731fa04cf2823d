"""Drawing the hypotheses that `rescore` ranks from word graphs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.config import USUAL_PATHS
from rnnlm_jax.hypotheses.formats.entries import Entry
from rnnlm_jax.hypotheses.formats.graphs.htk import write_htk_lattice
from rnnlm_jax.hypotheses.formats.graphs.thot import write_thot_graph
from rnnlm_jax.hypotheses.graph import Graph, paths_of
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.rescoring.config import GRAPH_SUFFIXES, SearchConfig
from rnnlm_jax.rescoring.features import FeatureAdder
from rnnlm_jax.rescoring.ranking import Choices
from rnnlm_jax.rescoring.whole_graphs import search_graphs

GraphWriter = Callable[[int, Graph, FeatureWeights | None], None]


def graph_writer(folder: Path, graph_format: str) -> GraphWriter:
    folder.mkdir()
    write = write_htk_lattice if graph_format == "htk" else write_thot_graph
    return lambda sentence, graph, weights: write(
        graph, weights, folder / f"{sentence:06d}{GRAPH_SUFFIXES[graph_format]}"
    )


def _offer_decoders_best(reader: HypothesisReader, sentence: int, graph: Graph, first_pass: Choices) -> None:
    """Record the decoder's own best path, which other weights may not draw."""
    choice = NBest.of_entries(list(reader.along(sentence, graph, graph.best_paths(FeatureWeights(), 1))))
    first_pass.offer(choice, choice.totals)


def drawn(
    reader: HypothesisReader, weights: FeatureWeights | None, first_pass: Choices, writer: GraphWriter | None
) -> Iterator[Entry]:
    """Each graph's best paths. `first_pass` gets the decoder's own best, and any `writer` the graphs."""
    for sentence, graph in reader.graphs():
        if weights is not None:
            _offer_decoders_best(reader, sentence, graph, first_pass)
        yield from reader.draw(sentence, graph, weights or FeatureWeights())
        if writer is not None:
            writer(sentence, graph, weights)


def searched(
    reader: HypothesisReader,
    weights: FeatureWeights,
    first_pass: Choices,
    writer: GraphWriter | None,
    adder: FeatureAdder,
    config: SearchConfig,
) -> Iterator[Entry]:
    """As `drawn`, after the models have scored each whole graph.

    The hypotheses come without the models' scores, which merging has made inexact on all but the best path.
    """
    has_bidirectional = any(direction_of(model) == "both" for model in adder.models)
    size = reader.config.size or (USUAL_PATHS if has_bidirectional else 1)
    if has_bidirectional:
        warn(f"A bidirectional model needs whole sentences, so it scores each graph's {size} best.")
    for expanded in search_graphs(reader.graphs(), adder, weights, config):
        _offer_decoders_best(reader, expanded.sentence, expanded.graph, first_pass)
        yield from reader.along(expanded.sentence, expanded.graph, paths_of(expanded.lattice, size))
        if writer is not None:
            writer(expanded.sentence, expanded.as_graph(), adder.matched(weights))
