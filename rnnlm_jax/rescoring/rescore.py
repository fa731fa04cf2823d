"""`rescore`: from a decoder's output to a list with more features, and its best translations."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, open_output, write_text
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.hypotheses.census import FeatureCensus
from rnnlm_jax.hypotheses.config import DecoderOutput
from rnnlm_jax.hypotheses.formats.entries import BARE_STYLE, Entry
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.hypotheses.formats.lists.moses import NBEST_FILE, earlier_result
from rnnlm_jax.hypotheses.formats.lists.thot import write_thot_list
from rnnlm_jax.hypotheses.source import Source, chunks
from rnnlm_jax.hypotheses.weights import FeatureWeights, listed, read_weights
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.references import read_references, warn_of_mismatch
from rnnlm_jax.models.loading import path_of
from rnnlm_jax.rescoring.config import SearchConfig
from rnnlm_jax.rescoring.features import FeatureAdder, ScorerSource
from rnnlm_jax.rescoring.ranking import Choices, oracle_bleu, warn_of_other_ranking

log = logging.getLogger(__name__)

BEST_FILE, FIRST_FILE = "best.txt", "first.txt"
KEYED_FILES = {BEST_FILE: "best.text", FIRST_FILE: "first.text"}
GRAPHS_FOLDER, THOT_FOLDER = "graphs", "thot"


@dataclass(frozen=True)
class RescoreResult:
    """What `rescore` did. BLEU is from 0 to 100, and the last four fields are None without references.

    Attributes:
        folder: Where nbest.txt, best.txt, first.txt and result.json were written.
        sentences: How many sentences were read.
        hypotheses: How many hypotheses they have in all.
        features_added: The names of the new features.
        changed: How many sentences' best hypothesis is no longer the decoder's.
        bleu_before: The BLEU of the decoder's choices, first.txt.
        bleu: The BLEU of the choices under the weights, best.txt.
        bleu_oracle: The BLEU of a greedy oracle: a lower bound on that of the best possible choices.
        signature: BLEU's settings.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.rescore(output, "rescored", lms=["my-ngram"], refs=["dev.ref"])
        >>> result.features_added, result.changed, round(result.bleu_oracle)
        (['NgramLM0', 'Length0'], 0, 100)
    """

    folder: Path
    sentences: int
    hypotheses: int
    features_added: list[str]
    changed: int
    bleu_before: float | None = None
    bleu: float | None = None
    bleu_oracle: float | None = None
    signature: str | None = None


def rescore(
    output: DecoderOutput,
    out: PathLike | None = None,
    *,
    lms: Sequence[ScorerSource] = (),
    weights: PathLike | None = None,
    refs: Sequence[PathLike] | None = None,
    options: MetricOptions | None = None,
    write_graphs: bool = False,
    search: SearchConfig | None = None,
    lm_encoding: str = "utf-8",
) -> RescoreResult:
    """Add language models' scores and the length to a decoder's hypotheses, and rank them again.

    A model's feature is the hypothesis's log10 probability, with `</s>`. An unknown word scores -10, and no
    word scores less.

    Args:
        output: The N-best lists or word graphs.
        out: The folder for nbest.txt, best.txt, first.txt and result.json. By default, a new one under
            outputs/.
        lms: Models, their paths or `SentenceScorer`s. Each adds a feature.
        weights: A folder that `tune` wrote, or a file of weights. By default, the decoder's ranking stands.
        refs: Files of references, to measure BLEU.
        options: How lines are split into words for BLEU.
        write_graphs: Also write the graphs, in Thot's format.
        search: If given, the models score whole graphs within these bounds, and the lists are drawn
            afterwards. It needs `lms` and `weights`.
        lm_encoding: The encoding of any ARPA files.

    Returns:
        A `RescoreResult`.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.rescore(output, "rescored", lms=["my-ngram"], weights="weights.txt")
        >>> result.changed, (result.folder / "best.txt").read_text().splitlines()[0]
        (2, 'we need a quiet room .')
    """
    output.check()
    options = options or MetricOptions()
    options.check()
    require(not write_graphs or output.graphs is not None, "write_graphs", "true", "left out without graphs=")
    given = None if weights is None else read_weights(weights, output.encoding)
    source = Source(output, given)
    if search is not None:
        search.check()
        if not (output.graphs and lms and weights) or source.subwords != "none":
            raise UserError("whole_graph=true needs graphs=, lm= and weights=, and takes no subwords=.")
    references = None if refs is None else read_references(refs, output.encoding, options)
    writes = [NBEST_FILE, BEST_FILE, FIRST_FILE]
    writes += [f"{GRAPHS_FOLDER}/[0-9]*.wg"] * write_graphs
    inputs = [*source.files(), *map(path_of, lms), *(refs or ()), weights]
    with OutputFolder(out, "rescore", writes, inputs) as folder:
        adder = FeatureAdder(lms, lm_encoding, source.subwords, source.earlier_models())
        run = _Rescoring(source, adder, given, keeps_texts=references is not None)
        run.write_list(run.hypotheses(folder, write_graphs, search), folder.staged(NBEST_FILE))
        present = source.sentences(need_all=references is not None)
        run.check()
        changed = sum(map(str.__ne__, run.first.texts(), run.best.texts()))
        result = RescoreResult(folder.path, len(present), len(run.ids), adder.names, changed)
        if references is not None:
            result = run.with_bleu(result, source.own_references(references), options)
        run.write_choices(folder)
        fields = {
            name: value for name, value in vars(result).items() if name != "folder" and value is not None
        }
        folder.commit(fields | run.record())
    return result


class _Rescoring:
    """One pass over the hypotheses, and what is kept of them."""

    def __init__(
        self, source: Source, adder: FeatureAdder, given: FeatureWeights | None, keeps_texts: bool
    ) -> None:
        self._source, self._adder, self._given, self._keeps_texts = source, adder, given, keeps_texts
        self._weights, self._census, self._is_unlabelled = given or FeatureWeights(), FeatureCensus(), False
        self.first, self.best, self.ids, self._texts = Choices(), Choices(), array("q"), list[str]()
        self._for_thot: defaultdict[int, list[list[float]]] = defaultdict(list)

    def hypotheses(
        self, folder: OutputFolder, write_graphs: bool, search: SearchConfig | None
    ) -> Iterator[Entry]:
        source = self._source
        if source.config.graphs is None:
            if len(source.config.nbest) > 1 and self._weights.total:
                log.warning(
                    "Totals from different rounds may not compare. To rank by the features, give weights=."
                )
            return source.lists()
        from rnnlm_jax.rescoring import drawing  # Graphs need Numba, which is slow to import.

        if graphs := folder.staged(GRAPHS_FOLDER) if write_graphs else None:
            graphs.mkdir()
        if search is None:
            return drawing.drawn(source, self._given, self.first, graphs)
        return drawing.searched(source, self._weights, self.first, graphs, self._adder, search)

    def write_list(self, hypotheses: Iterator[Entry], path: Path) -> None:
        adder, source = self._adder, self._source
        with open_output(path) as sink:
            for lists in map(adder.added_to, chunks(hypotheses)):
                weights = adder.matched(self._weights)
                self._census.count(lists)
                self._census.check_widths(weights)
                scores = lists.scores(weights)
                self.first.offer(lists, lists.totals)
                self.best.offer(lists, scores)
                sink.writelines(lists.lines_as_read(None if self._given is None else scores))
                self.ids.extend(lists.sentences.tolist())
                self._is_unlabelled = bool(lists.entries and lists.entries[-1].style == BARE_STYLE)
                if self._keeps_texts:
                    self._texts += lists.hypotheses
                if source.reading.thot_files and len(source.config.nbest) == 1:
                    rows = np.column_stack([scores, lists.matrix(adder.names)]).tolist()
                    for sentence, row in zip(lists.sentences.tolist(), rows, strict=True):
                        self._for_thot[sentence].append(row)

    def check(self) -> None:
        weights = self._adder.matched(self._weights)
        self._census.check(weights)
        self._adder.warn_of_unknown_words()
        unweighted = [name for name in self._adder.feature_models if name not in weights.features]
        if self._given is not None and unweighted and not weights.of_decoder:
            log.warning(f"weights= has none for {listed(unweighted)}, which gets 0. Tune with that model.")
        if len(self._source.config.nbest) <= 1:
            warn_of_other_ranking(weights, self.first.totals(), self.best.totals())

    def with_bleu(
        self, result: RescoreResult, references: list[list[str]], options: MetricOptions
    ) -> RescoreResult:
        from rnnlm_jax.metrics.measures import Measures  # sacreBLEU is slow to import.

        warn_of_mismatch(self.best.texts(), references[0], options)
        measure, numbers = Measures(references, options).fast_bleu(), np.arange(result.sentences)
        before, after = (measure.statistics(numbers, each.texts()) for each in (self.first, self.best))
        scores = [float(measure.score(rows.sum(axis=0))) for rows in (before, after)]
        sentences = np.array(self.ids) - min(self.ids)
        oracle = oracle_bleu(
            sentences, measure.statistics(sentences, self._texts), before if scores[0] > scores[1] else after
        )
        return replace(
            result, bleu_before=scores[0], bleu=scores[1], bleu_oracle=oracle, signature=measure.signature
        )

    def write_choices(self, folder: OutputFolder) -> None:
        source, weights = self._source, self._given and self._adder.matched(self._weights)
        for sentence, rows in self._for_thot.items():
            # A pipe cannot be read again.
            if (file := source.reading.thot_files[sentence]).is_file():
                lines, target = Lines(file, source.config.encoding), folder.staged(THOT_FOLDER) / file.name
                write_thot_list(lines, target, self._adder.names, rows, weights)
        for name, choices in ((FIRST_FILE, self.first), (BEST_FILE, self.best)):
            write_text(folder.staged(name), "".join(text + "\n" for text in choices.texts()))
            if utterances := source.utterances():
                keyed = zip(utterances, choices.texts(), strict=True)
                write_text(folder.staged(KEYED_FILES[name]), "".join(f"{u} {text}\n" for u, text in keyed))

    def record(self) -> dict[str, Any]:
        """What the written list has no place for, and a command that reads it needs."""
        models = {name: model._asdict() for name, model in self._adder.feature_models.items()}
        fields: dict[str, Any] = {"models": models, "utterances": self._source.utterances()}
        if self._is_unlabelled:
            earlier = earlier_result(self._source.files()[0]).get("unlabelled_features", [])
            fields["unlabelled_features"] = earlier + self._adder.names
        return {name: value for name, value in fields.items() if value}
