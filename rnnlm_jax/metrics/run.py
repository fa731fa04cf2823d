"""`score_translations`: every metric of a file of translations."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, as_spreadsheet_text, write_lines
from rnnlm_jax.metrics.alternations import has_alternations, nearest_reading
from rnnlm_jax.metrics.config import MetricsArguments
from rnnlm_jax.metrics.measures import NAMES, ON_CHARACTERS, ON_WORDS, USUAL_NAMES, Measures
from rnnlm_jax.metrics.preparation import chosen_options, has_words, no_words_error
from rnnlm_jax.metrics.references import (
    filled_lines,
    read_references,
    read_transcripts,
    same_length,
)
from rnnlm_jax.metrics.significance import interval, p_value, resampled_scores
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.records import is_prose
from rnnlm_jax.text.text_files import Plain, TextFiles
from rnnlm_jax.text.transcripts import ids_or_words, side_by_side

SENTENCES_FILE = "sentences.tsv"


@dataclass(frozen=True)
class TranslationScores:
    """A system's corpus-level scores. All but NIST are percentages.

    Each field is keyed by metric: `bleu`, `nist`, `ter`, `chrf`, `chrfpp`, `wer`, `cer`, `per`, `ser` and
    `meteor`.

    Attributes:
        scores: The system's scores. Lower is better for TER, WER, CER, PER and SER.
        intervals: The ends of the 95% confidence interval, from 1,000 bootstrap resamples of the sentences.
        signatures: The settings to publish beside each score.
        baseline: The baseline's scores. It is empty without one.
        p_values: The two-sided paired bootstrap test against the baseline. It is empty without one.
        by_sentence: With `per_sentence`, each sentence's scores. A baseline's are `baseline_bleu` and so on.

    Example:
        >>> result = rnnlm_jax.score_translations("dev.ref", ["dev.ref"])
        >>> result.scores["wer"], result.intervals["wer"], result.p_values
        (0.0, [0.0, 0.0], {})
    """

    scores: dict[str, float]
    intervals: dict[str, list[float]]
    signatures: dict[str, str]
    baseline: dict[str, float]
    p_values: dict[str, float]
    by_sentence: dict[str, list[float]] = field(default_factory=dict)


@takes(MetricsArguments)
def score_translations(arguments: MetricsArguments) -> TranslationScores:
    """Score translations by BLEU, NIST, TER, chrF, chrF++, WER, CER, PER, SER and METEOR.

    Without `out`, nothing is written.

    Returns:
        `TranslationScores`, with a confidence interval for each metric.

    Example:
        >>> result = rnnlm_jax.score_translations("dev.hyp", ["dev.ref"], baseline="dev.ref")
        >>> round(result.scores["ser"], 1), result.baseline["ser"]  # two of the three sentences are wrong
        (66.7, 0.0)
    """
    options, encoding, metrics = arguments.options, arguments.encoding, arguments.metrics
    names = list(USUAL_NAMES if metrics is None else dict.fromkeys(name.lower() for name in metrics))
    known = bool(names) and set(names) <= set(NAMES)
    require(known, "metrics", f"[{','.join(names)}]", f"some of {', '.join(NAMES)}")
    systems_texts = [
        options.text(text, key, encoding, arguments.field)
        for key in ("hyp", "baseline")
        if (text := getattr(arguments, key)) is not None
    ]
    reference_texts = options.references(arguments.refs, encoding, arguments.field)
    paths = [text.name for text in systems_texts]
    inputs = [file for text in systems_texts + reference_texts for file in text.files]
    writes = [SENTENCES_FILE] * arguments.per_sentence
    folder = None if arguments.out is None else OutputFolder(arguments.out, "metrics", writes, inputs)
    transcripts = [read_transcripts(text, options) for text in systems_texts]
    transcripts += read_references(reference_texts, options, takes_alternations=True).transcripts()
    if options.refs_field is None and any(text.files == systems_texts[0].files for text in reference_texts):
        _require_one_field(systems_texts[0])
    files = same_length([file.path for file in transcripts], side_by_side(transcripts))
    if options.keyed is None and transcripts[0].ids is None:
        _require_no_ids(paths[0], files)
    # An empty line that ends every file is no sentence.
    files = [lines if transcripts[0].ids else lines[: max(map(filled_lines, files))] for lines in files]
    systems, references = files[: len(paths)], files[len(paths) :]
    if not has_words(options, references):
        if metrics is not None and set(names) & set(ON_WORDS):
            raise no_words_error("metrics")
        names = [name for name in names if name not in ON_WORDS]
    options = chosen_options(options, references, systems, needs_words=not set(names) <= set(ON_CHARACTERS))

    by_system = [Measures(references, options)] * len(systems)
    if not options.verbatim and has_alternations([*chain(*references)], bool(transcripts[0].ids)):
        by_system = [
            Measures(
                [list(map(nearest_reading, file, lines, repeat(options))) for file in references], options
            )
            for lines in systems
        ]
    sentences = np.arange(len(references[0]))
    result = TranslationScores({}, {}, {}, {}, {})
    for name in names:
        own = {measures: measures[name] for measures in set(by_system)}
        measure = own[by_system[0]]
        statistics = [
            own[measures].statistics(sentences, lines)
            for measures, lines in zip(by_system, systems, strict=True)
        ]
        scores = [float(measure.score(rows.sum(axis=0))) for rows in statistics]
        resampled = resampled_scores(measure, statistics, arguments.seed)
        result.scores[name] = scores[0]
        result.intervals[name] = interval(resampled[0])
        result.signatures[name] = measure.signature
        if arguments.per_sentence:
            for column, rows in zip((name, f"baseline_{name}"), statistics, strict=False):
                result.by_sentence[column] = list(
                    map(float, map(measure.sentence_score or measure.score, rows))
                )
        if arguments.baseline is not None:
            result.baseline[name] = scores[1]
            result.p_values[name] = p_value(scores[0] - scores[1], resampled[0] - resampled[1])
    if folder:
        details: dict[str, Any] = {
            key: value
            for key, value in vars(result).items()
            if value and key not in ("scores", "by_sentence")
        }
        with folder:
            if arguments.per_sentence:
                write_lines(folder.staged(SENTENCES_FILE), _table(result.by_sentence, transcripts[0].ids))
            folder.commit({**result.scores, "sentences": len(sentences), **details})
    return result


def _table(by_sentence: dict[str, list[float]], ids: list[str] | None) -> Iterator[str]:
    yield "\t".join(["id" if ids else "sentence", *by_sentence])
    for name, *scores in zip(ids or count(1), *by_sentence.values(), strict=False):
        yield "\t".join([as_spreadsheet_text(str(name)), *(f"{score:.4f}" for score in scores)])


def _require_one_field(text: TextFiles) -> None:
    """Of records that are given as both sides, since a field would be scored against itself."""
    records = next(text.shards())
    if not isinstance(records, Plain) and sum(map(is_prose, records.sample)) > 1:
        raise UserError(f"{text} holds both sides. Name them with data.field= and refs_field=.")


def _require_no_ids(path: PathLike, files: list[list[str]]) -> None:
    """Refuse lines that seem to begin with ids that `split_ids` cannot tell from text, such as numbers."""
    labels, *others = ([line.split()[0] for line in lines if line.strip()] for lines in files)
    numbered = 2 * sum(any(map(str.isdigit, label)) for label in labels) > len(labels)
    reordered = len(labels) > 2 and any(other != labels for other in others)
    shared = len(set(labels)) == len(labels) and all(sorted(other) == sorted(labels) for other in others)
    if shared and (numbered or reordered):
        raise ids_or_words(path, labels[0])
