"""Hypotheses from lists or graphs alike, and the references that belong to them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import PathLike
from rnnlm_jax.metrics.references import filled_lines
from rnnlm_jax.rescoring.config import USUAL_PATHS, DecoderOutput
from rnnlm_jax.rescoring.hypothesis import Hypothesis, in_moses_format
from rnnlm_jax.rescoring.lines import gathered
from rnnlm_jax.rescoring.nbest import ListReader, merged
from rnnlm_jax.rescoring.weights import Weights, listed

if TYPE_CHECKING:
    from rnnlm_jax.rescoring.graph import Graph

log = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 1 << 23


class Source:
    """Read it to its end, and then ask for the `sentences`."""

    def __init__(self, config: DecoderOutput) -> None:
        config.check()
        self.config, self.reader = config, ListReader(config)
        self._name = listed(config.nbest) or str(config.graphs)

    def lists(self) -> Iterator[Hypothesis]:
        hypotheses = chain.from_iterable(map(self.reader.read, self.config.nbest))
        return merged(hypotheses) if len(self.config.nbest) > 1 else hypotheses

    def graphs(self) -> Iterator[tuple[int, "Graph"]]:
        from rnnlm_jax.rescoring.graph_formats import read_graphs  # Numba is slow to import.

        assert self.config.graphs is not None
        for sentence, graph in read_graphs(self.config.graphs, self.config.encoding):
            if sentence in self.reader.ids:
                raise UserError(
                    f"{graph.origin} is the second graph of sentence {sentence}. Give each one graph."
                )
            self.reader.ids.add(sentence)
            if self.config.wants(sentence):
                yield sentence, graph

    def draw(self, sentence: int, graph: "Graph", weights: Weights) -> Iterator[Hypothesis]:
        return self.along(sentence, graph, graph.best_paths(weights, self.config.size or USUAL_PATHS))

    def along(self, sentence: int, graph: "Graph", paths: list[list[int]]) -> Iterator[Hypothesis]:
        for path in paths:
            words = " ".join(word for arc in path for word in graph.arcs[arc].words)
            features = gathered(zip(graph.names, graph.features[path].sum(axis=0).tolist(), strict=True))
            yield in_moses_format(
                sentence, words, features, float(graph.totals[path].sum()), self.config.subwords
            )

    def sentences(self, need_all: bool) -> list[int]:
        """The wanted ids, in order. Only a part of fairseq's output, such as a shard, may have gaps."""
        found, wanted = sorted(self.reader.ids), self.config.sentences
        if not found:
            raise UserError(f"{self._name} is empty: it holds no hypotheses. Give a decoder's output.")
        wanted = wanted or range(found[0], found[-1] + 1)
        present = [sentence for sentence in found if sentence in wanted]
        if len(present) < len(wanted):
            gaps = [
                (a + 1, b - 1) for a, b in pairwise([wanted.start - 1, *present, wanted.stop]) if b > a + 1
            ]
            problem = (
                f"{self._name} has ids from {found[0]} to {found[-1]}, and no hypotheses for "
                f"{len(wanted) - len(present):,} of those from {wanted.start} to {wanted.stop - 1}: "
                f"{listed(a if a == b else f'{a} to {b}' for a, b in gaps)}."
            )
            if need_all or not present or not self.reader.met_fairseq:
                raise UserError(f"{problem} Decode them, or choose others with sentences=FIRST:END.")
            log.warning(f"{problem} best.txt has no lines for them.")
        return present

    def own_references(self, paths: Sequence[PathLike], files: list[list[str]]) -> list[list[str]]:
        """Each file's lines for the `sentences`. It holds just those, the source's, or all from id 0."""
        present, first, last = self.sentences(need_all=True), min(self.reader.ids), max(self.reader.ids)
        least, most = max(map(filled_lines, files)), len(files[0])
        layouts = [(len(present), present[0]), (last + 1 - first, first), (last + 1, 0)]
        fitting = [start for length, start in layouts if least <= length <= most]
        if not fitting and self.config.sentences is not None and most > present[-1]:
            log.warning(
                f"{listed(paths)} has {most:,} lines, and {self._name} has {last + 1 - first:,} sentences. "
                "Taking the first line for id 0."
            )
            fitting.append(0)
        if not fitting:
            part = f" If the list is of their first lines, add sentences={first}:{last + 1}." * (
                most > last + 1
            )
            raise UserError(
                f"{listed(paths)} has {most:,} lines, and {self._name} has {last + 1 - first:,} sentences, "
                f"with ids from {first} to {last}. Give one reference line for each.{part}"
            )
        return [lines[present[0] - fitting[0] :][: len(present)] for lines in files]


def chunks(hypotheses: Iterable[Hypothesis]) -> Iterator[list[Hypothesis]]:
    chunk, size = [], 0
    for hypothesis in hypotheses:
        chunk.append(hypothesis)
        size += len(hypothesis.text) + 50 * len(hypothesis.features) + 50
        if size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
