"""`rescore`: from a decoder's output to a list with more features, and its best translations."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rnnlm_jax.errors import UserError, require
from rnnlm_jax.files import PathLike, replacing, result_folder, write_result, write_text
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.references import read_references, warn_of_mismatch
from rnnlm_jax.rescoring.config import DecoderOutput
from rnnlm_jax.rescoring.graph_formats import write_thot_graph
from rnnlm_jax.rescoring.hypothesis import BARE_STYLE, Hypothesis
from rnnlm_jax.rescoring.lines import Lines
from rnnlm_jax.rescoring.lm_features import FeatureAdder
from rnnlm_jax.rescoring.nbest import NBEST_FILE, list_files, unlabelled_names
from rnnlm_jax.rescoring.ranking import best_of_each, oracle_bleu, warn_of_other_ranking
from rnnlm_jax.rescoring.sources import Source, chunks
from rnnlm_jax.rescoring.thot_lists import write_thot_list
from rnnlm_jax.rescoring.weights import FeatureCensus, Weights, read_weights

log = logging.getLogger(__name__)

BEST_FILE = "best.txt"


@dataclass(frozen=True)
class RescoreResult:
    """The fields are as in result.json. Those of BLEU are None without references."""

    folder: Path
    sentences: int
    hypotheses: int
    features_added: list[str]
    changed: int
    bleu_before: float | None = None
    bleu: float | None = None
    bleu_oracle: float | None = None
    signature: str | None = None


class _Tally:
    """What is kept of the hypotheses as they stream by."""

    def __init__(self, keeps_texts: bool) -> None:
        self.sentences, self.totals, self.scores = array("q"), array("d"), array("d")
        self.best: dict[int, tuple[float, str]] = {}
        self.texts: list[str] = []
        self._keeps_texts = keeps_texts

    def count(self, hypothesis: Hypothesis, score: float) -> None:
        self.sentences.append(hypothesis.sentence)
        self.totals.append(hypothesis.total)
        self.scores.append(score)
        if hypothesis.sentence not in self.best or score > self.best[hypothesis.sentence][0]:
            self.best[hypothesis.sentence] = score, hypothesis.text
        if self._keeps_texts:
            self.texts.append(hypothesis.text)


def rescore(
    output: DecoderOutput,
    out: PathLike | None = None,
    *,
    lms: Sequence[PathLike] = (),
    weights: PathLike | None = None,
    refs: Sequence[PathLike] | None = None,
    options: MetricOptions | None = None,
    write_graphs: bool = False,
) -> RescoreResult:
    """Add a feature for each model in `lms`, and the length, and rank by `weights` or else as before.

    Writes nbest.txt, best.txt and result.json into `out` (default: a new folder under outputs/).
    """
    source, options = Source(output), options or MetricOptions()
    options.check()
    require(not write_graphs or output.graphs is not None, "write_graphs", "true", "left out without graphs=")
    given = None if weights is None else read_weights(weights, output.encoding)
    references = None if refs is None else read_references(refs, output.encoding)
    earlier_names = unlabelled_names(list_files(output.nbest[0])[0]) if output.nbest else []
    adder, census, tally = FeatureAdder(lms), FeatureCensus(), _Tally(references is not None)
    folder, ranking = result_folder(out, "rescore"), given or Weights()
    for_thot: defaultdict[int, list[list[float]]] = defaultdict(list)
    if len(output.nbest) > 1 and ranking.total:
        log.warning("Totals from different rounds may not compare. To rank by the features, give weights=.")

    hypotheses = source.lists() if output.nbest else _drawn(source, given, folder if write_graphs else None)
    with replacing(folder / NBEST_FILE) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as sink:
        for chunk in chunks(hypotheses):
            adder.add_to(chunk)
            census.count(chunk)
            census.check_widths(ranking)
            for hypothesis in chunk:
                tally.count(hypothesis, score := ranking.score(hypothesis))
                sink.write(hypothesis.line(None if given is None else score))
                if source.reader.thot_files and len(output.nbest) == 1:
                    for_thot[hypothesis.sentence].append(
                        [score, *(hypothesis.features[n][0] for n in adder.names)]
                    )
        present = source.sentences(need_all=references is not None)
        census.check(ranking)
        if refs is not None and references is not None:
            references = source.own_references(refs, references)
    adder.warn_of_unknown_words()
    for sentence, rows in for_thot.items():
        file = source.reader.thot_files[sentence]
        write_thot_list(Lines(file, output.encoding), folder / "thot" / file.name, adder.names, rows, given)
    best = [tally.best[sentence][1] for sentence in present]
    write_text(folder / BEST_FILE, "".join(text + "\n" for text in best))

    sentences, totals = np.array(tally.sentences) - present[0], np.array(tally.totals)
    first, chosen = best_of_each(sentences, totals), best_of_each(sentences, np.array(tally.scores))
    if len(output.nbest) <= 1:
        warn_of_other_ranking(ranking, totals, first, chosen)
    scores: tuple[float, float, float, str] | tuple[()] = ()
    if references is not None:
        warn_of_mismatch(best, references[0], options)
        measure = Measures(references, options).fast_bleu()
        statistics = measure.statistics(sentences, tally.texts)
        before, after = (float(measure.score(statistics[each].sum(axis=0))) for each in (first, chosen))
        scores = (
            before,
            after,
            oracle_bleu(sentences, statistics, first if before > after else chosen),
            measure.signature,
        )
    result = RescoreResult(
        folder, len(present), len(sentences), adder.names, int((first != chosen).sum()), *scores
    )
    fields = {name: value for name, value in vars(result).items() if name != "folder" and value is not None}
    if hypothesis.style == BARE_STYLE:
        fields["unlabelled_features"] = earlier_names + adder.names
    write_result(folder, fields)
    return result


def _drawn(source: Source, weights: Weights | None, folder: Path | None) -> Iterator[Hypothesis]:
    """Given a `folder`, also write the graphs below it."""
    if folder is not None:
        folder /= "graphs"
        if any(folder.glob("*.wg")):
            raise UserError(
                f"{folder} already holds graphs, which would be mixed with these. Give another out=."
            )
        folder.mkdir(exist_ok=True)
    for sentence, graph in source.graphs():
        yield from source.draw(sentence, graph, weights or Weights())
        if folder is not None:
            write_thot_graph(graph, weights, folder / f"{sentence:06d}.wg")
