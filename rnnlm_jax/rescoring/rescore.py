"""`rescore`: from a decoder's output to a list with more features, and its best translations."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_output, write_text
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.census import FeatureCensus
from rnnlm_jax.hypotheses.formats.entries import BARE_STYLE, Entry
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.hypotheses.formats.lists.moses import NBEST_FILE, earlier_result
from rnnlm_jax.hypotheses.formats.lists.thot import write_thot_list
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader, chunks
from rnnlm_jax.hypotheses.weights import FeatureWeights, listed, sentence_digests
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.error_rates import ErrorRates, error_rates
from rnnlm_jax.metrics.preparation import chosen_options, has_words
from rnnlm_jax.rescoring.config import GRAPH_SUFFIXES, RescoreArguments, SearchConfig
from rnnlm_jax.rescoring.features import FeatureAdder
from rnnlm_jax.rescoring.inputs import open_inputs
from rnnlm_jax.rescoring.ranking import Choices, oracle_bleu, warn_of_other_ranking
from rnnlm_jax.store.output import OutputFolder

if TYPE_CHECKING:
    from rnnlm_jax.rescoring.drawing import GraphWriter


BEST_FILE, FIRST_FILE = "best.txt", "first.txt"
KEYED_FILES = {BEST_FILE: "best.text", FIRST_FILE: "first.text"}
GRAPHS_FOLDER, THOT_FOLDER = "graphs", "thot"


@dataclass(frozen=True)
class RescoreResult(ErrorRates):
    """What `rescore` did. BLEU is from 0 to 100, and without references all metrics are None.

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
        p_values: With `weights`, the paired bootstrap test of the change in `bleu` and in `wer` or, for a
            script without spaces, `cer`. It is None on the sentences that the weights were tuned on.
        wer_before: The word error rate, in percent, of the decoder's choices. `wer` is that afterwards, and
            `wer_oracle` the lowest that any choice gives.
        cer: The character error rate, with `cer_before` and `cer_oracle` for the same choices.
        edits: The numbers of `substitutions`, `insertions` and `deletions`, with `edits_before` and
            `edits_oracle` likewise.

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
    p_values: dict[str, float] | None = None


@takes(RescoreArguments)
def rescore(arguments: RescoreArguments) -> RescoreResult:
    """Add language models' scores and the length to a decoder's hypotheses, and rank them again.

    A model's feature is the hypothesis's log10 probability, with `</s>`. An unknown word scores -10, and no
    word scores less.

    Returns:
        A `RescoreResult`.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.rescore(output, "rescored", lms=["my-ngram"], weights="weights.txt")
        >>> result.changed, (result.folder / "best.txt").read_text().splitlines()[0]
        (2, 'we need a quiet room .')
    """
    reader, user_weights, references, inputs = open_inputs(arguments)
    output, lms, options, search = reader.config, arguments.lms, arguments.options, arguments.search
    if search is not None and (not (output.graphs and lms and user_weights) or reader.subwords != "none"):
        raise UserError("whole_graph=true needs graphs=, lm= and weights=, and takes no subwords=.")
    writes = [NBEST_FILE, BEST_FILE, FIRST_FILE]
    if arguments.write_graphs:
        writes.append(f"{GRAPHS_FOLDER}/[0-9]*{GRAPH_SUFFIXES[arguments.graph_format]}")

    with OutputFolder(arguments.out, "rescore", writes, inputs) as folder:
        adder = FeatureAdder(lms, arguments.lm_encoding, reader, arguments.text_options, output.require_fit)
        run = _Rescoring(reader, adder, user_weights, keeps_texts=references is not None)
        writer = None
        if arguments.write_graphs:
            from rnnlm_jax.rescoring.drawing import (
                graph_writer,  # Graphs need Numba, which is slow to import.
            )

            writer = graph_writer(folder.staged(GRAPHS_FOLDER), arguments.graph_format)
        run.write_list(run.hypotheses(writer, search), folder.staged(NBEST_FILE))
        sentences = reader.sentences(need_all=references is not None)
        run.check()

        result = run.result(folder.path, len(sentences))
        if references is not None:
            result = run.with_metrics(result, reader.matching_references(references), options)
        run.write_thot_lists(folder)
        run.write_choices(folder, reader.id_range(need_all=references is not None))
        fields = {
            name: value for name, value in vars(result).items() if name != "folder" and value is not None
        }
        folder.commit(fields | run.list_metadata())
    return result


class _Rescoring:
    """One streaming pass over the hypotheses, in `write_list`, and the results that are left after it."""

    def __init__(
        self, reader: HypothesisReader, adder: FeatureAdder, weights: FeatureWeights | None, keeps_texts: bool
    ) -> None:
        """Without `weights`, the decoder's ranking stays. The oracle's BLEU needs `keeps_texts`."""
        self._reader = reader
        self._adder = adder
        self._reranks = weights is not None
        self._weights = weights or FeatureWeights()
        self._keeps_texts = keeps_texts
        self._census = FeatureCensus()
        self._decoder_choices = Choices()
        self._reranked_choices = Choices()
        self._sentence_ids = array("q")  # [hypotheses]
        self._texts: list[str] = []  # [hypotheses], if kept
        self._is_unlabelled = False  # whether the list gives its features without names
        # By sentence: each hypothesis's new total, and then its added features.
        self._thot_rows: defaultdict[int, list[list[float]]] = defaultdict(list)

    def hypotheses(self, writer: "GraphWriter | None", search: SearchConfig | None) -> Iterator[Entry]:
        """The lists' entries, or the graphs' best paths. Graphs also go to any `writer`."""
        reader = self._reader
        if reader.config.graphs is None:
            return reader.lists()
        from rnnlm_jax.rescoring import drawing  # Graphs need Numba, which is slow to import.

        if search is None:
            weights = self._weights if self._reranks else None
            return drawing.drawn(reader, weights, self._decoder_choices, writer)
        return drawing.searched(reader, self._weights, self._decoder_choices, writer, self._adder, search)

    def write_list(self, hypotheses: Iterator[Entry], path: Path) -> None:
        """Add the features, score and write the hypotheses, a chunk at a time so that memory is bounded."""
        with open_output(path) as sink:
            for lists in map(self._adder.added_to, chunks(hypotheses)):
                scores = self._score(lists)
                sink.writelines(lists.lines_as_read(scores if self._reranks else None))
                self._remember(lists, scores)
        if self._reranks and (latest := self._reader.latest_choices):
            # Totals compare only within a list.
            lists = NBest.of_entries(latest)
            self._decoder_choices = Choices()
            self._decoder_choices.offer(lists, lists.totals)

    def _score(self, lists: NBest) -> np.ndarray:
        weights = self._adder.matched(self._weights)
        self._census.count(lists)
        self._census.check_widths(weights)
        return lists.scores(weights)

    def _remember(self, lists: NBest, scores: np.ndarray) -> None:
        """Keep what the other output files and BLEU need of one chunk."""
        self._decoder_choices.offer(lists, lists.totals)
        self._reranked_choices.offer(lists, scores)
        self._sentence_ids.extend(lists.sentences.tolist())
        self._is_unlabelled = bool(lists.entries and lists.entries[-1].style == BARE_STYLE)
        if self._keeps_texts:
            self._texts += lists.hypotheses
        if self._reader.reading.thot_files and len(self._reader.config.nbest) == 1:
            rows = np.column_stack([scores, lists.matrix(self._adder.names)]).tolist()
            for sentence, row in zip(lists.sentences.tolist(), rows, strict=True):
                self._thot_rows[sentence].append(row)

    def check(self) -> None:
        """Check that the weights and the language models suit the hypotheses that were read."""
        weights, require_fit = self._adder.matched(self._weights), self._reader.config.require_fit
        unweighted = [name for name in self._adder.feature_models if name not in weights.features]
        if self._reranks and unweighted:
            require_fit(
                f"weights= has none for {listed(unweighted)}, which would get 0. Tune with that model."
            )
        self._census.check(weights, require_fit)
        self._adder.require_known_words()
        self._reader.require_usable_totals(weights, are_new=self._reranks)
        if len(self._reader.config.nbest) <= 1:
            warn_of_other_ranking(weights, self._decoder_choices.totals(), self._reranked_choices.totals())

    def result(self, folder: Path, sentences: int) -> RescoreResult:
        return RescoreResult(
            folder=folder,
            sentences=sentences,
            hypotheses=len(self._sentence_ids),
            features_added=self._adder.names,
            changed=sum(map(str.__ne__, self._decoder_choices.texts(), self._reranked_choices.texts())),
        )

    def with_metrics(
        self, result: RescoreResult, references: list[list[str]], options: MetricOptions
    ) -> RescoreResult:
        """Fill in the BLEU and error rates of the decoder's choices, the reranked ones and the oracle's."""
        from rnnlm_jax.metrics.measures import Measures  # sacreBLEU is slow to import.
        from rnnlm_jax.metrics.significance import paired_test

        counts_words = has_words(options, references)
        options = chosen_options(options, references, [self._reranked_choices.texts()])
        measures = Measures(references, options)
        measure = measures.fast_bleu()
        before = measure.statistics(np.arange(result.sentences), self._decoder_choices.texts())
        after = measure.statistics(np.arange(result.sentences), self._reranked_choices.texts())
        bleu_before = float(measure.score(before.sum(axis=0)))
        bleu_after = float(measure.score(after.sum(axis=0)))
        # The oracle's search is greedy. Starting from the better choices, it ends no lower than either.
        oracle_start = before if bleu_before > bleu_after else after
        sentences = np.array(self._sentence_ids) - min(self._sentence_ids)
        oracle = oracle_bleu(sentences, measure.statistics(sentences, self._texts), oracle_start)
        choices = self._decoder_choices.texts(), self._reranked_choices.texts()
        rates = error_rates(
            references, options, *choices, zip(sentences.tolist(), self._texts, strict=True), counts_words
        )
        tested = {}
        if self._reranks and self._were_tuned_on(references[0]):
            warn("The weights were tuned on these sentences, so their gain is too high, and gets no p-value.")
        elif self._reranks:
            error_rate = "wer" if counts_words else "cer"
            tested = {"bleu": measure, error_rate: measures[error_rate]}
        return replace(
            result,
            p_values={name: paired_test(one, *choices, seed=1) for name, one in tested.items()} or None,
            bleu_before=bleu_before,
            bleu=bleu_after,
            bleu_oracle=oracle,
            signature=measure.signature,
            **vars(rates),
        )

    def _were_tuned_on(self, references: list[str]) -> bool:
        shared = set(sentence_digests(references).split()) & set(self._weights.tuned_on.split())
        # A few sentences, such as thanks, may follow each other in any two texts.
        return 20 * len(shared) > len(references)

    def write_thot_lists(self, folder: OutputFolder) -> None:
        """If the input was Thot's file for each sentence, write each again with the added features."""
        weights = self._adder.matched(self._weights) if self._reranks else None
        for sentence, rows in self._thot_rows.items():
            file = self._reader.reading.thot_files[sentence]
            # A pipe cannot be read again.
            if file.is_file():
                lines = Lines(file, self._reader.config.encoding)
                write_thot_list(
                    lines, folder.staged(THOT_FOLDER) / file.name, self._adder.names, rows, weights
                )

    def write_choices(self, folder: OutputFolder, ids: range) -> None:
        """Write the 1-best before and after reranking, and again with utterance ids if there are any."""
        utterances = self._reader.utterances()
        for name, choices in ((FIRST_FILE, self._decoder_choices), (BEST_FILE, self._reranked_choices)):
            texts = choices.texts()
            by_id = choices.by_sentence()
            write_text(folder.staged(name), "".join(by_id.get(sentence, "") + "\n" for sentence in ids))
            if utterances:
                keyed = (f"{utterance} {text}\n" for utterance, text in zip(utterances, texts, strict=True))
                write_text(folder.staged(KEYED_FILES[name]), "".join(keyed))

    def list_metadata(self) -> dict[str, Any]:
        """Fields for result.json that a later command needs to read nbest.txt, which cannot hold them."""
        models = {name: model._asdict() for name, model in self._adder.feature_models.items()}
        fields: dict[str, Any] = {"models": models, "utterances": self._reader.utterances()}
        fields["reranked"] = self._reranks
        if self._is_unlabelled:
            earlier = earlier_result(self._reader.files()[0]).get("unlabelled_features", [])
            fields["unlabelled_features"] = earlier + self._adder.names
        return {name: value for name, value in fields.items() if value}
