"""`score_translations`: every metric of a file of translations."""

from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.metrics.alternations import has_alternations, nearest_reading
from rnnlm_jax.metrics.config import MetricsArguments
from rnnlm_jax.metrics.measures import NAMES, ON_CHARACTERS, ON_WORDS, Measures
from rnnlm_jax.metrics.preparation import chosen_options, has_words, no_words_error
from rnnlm_jax.metrics.references import (
    checked_transcripts,
    filled_lines,
    read_references,
    read_sentences,
    same_length,
)
from rnnlm_jax.metrics.significance import interval, p_value, resampled_scores
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.sources import as_file, as_files
from rnnlm_jax.text.transcripts import ids_or_words, side_by_side


@dataclass(frozen=True)
class TranslationScores:
    """A system's corpus-level scores. All but NIST are percentages.

    Each field is keyed by metric: `bleu`, `nist`, `ter`, `chrf`, `wer`, `cer`, `per`, `ser` and `meteor`.

    Attributes:
        scores: The system's scores. Lower is better for TER, WER, CER, PER and SER.
        intervals: The ends of the 95% confidence interval, from 1,000 bootstrap resamples of the sentences.
        signatures: The settings to publish beside each score.
        baseline: The baseline's scores. It is empty without one.
        p_values: The two-sided paired bootstrap test against the baseline. It is empty without one.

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


@takes(MetricsArguments)
def score_translations(arguments: MetricsArguments) -> TranslationScores:
    """Score translations by BLEU, NIST, TER, chrF, WER, CER, PER, SER and METEOR.

    Without `out`, nothing is written.

    Returns:
        `TranslationScores`, with a confidence interval for each metric.

    Example:
        >>> result = rnnlm_jax.score_translations("dev.hyp", ["dev.ref"], baseline="dev.ref")
        >>> round(result.scores["ser"], 1), result.baseline["ser"]  # two of the three sentences are wrong
        (66.7, 0.0)
    """
    options, encoding, metrics = arguments.options, arguments.encoding, arguments.metrics
    names = list(NAMES if metrics is None else dict.fromkeys(name.lower() for name in metrics))
    known = bool(names) and set(names) <= set(NAMES)
    require(known, "metrics", f"[{','.join(names)}]", f"some of {', '.join(NAMES)}")
    paths = [as_file(arguments.hyp, "hyp", encoding)]
    if arguments.baseline is not None:
        paths.append(as_file(arguments.baseline, "baseline", encoding))
    ref_files = as_files(arguments.refs, "refs", options.refs_encoding or encoding)
    folder = (
        None if arguments.out is None else OutputFolder(arguments.out, "metrics", inputs=[*paths, *ref_files])
    )
    transcripts = [checked_transcripts(path, read_sentences(path, encoding), options) for path in paths]
    transcripts += read_references(ref_files, encoding, options, takes_alternations=True).transcripts()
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
        if arguments.baseline is not None:
            result.baseline[name] = scores[1]
            result.p_values[name] = p_value(scores[0] - scores[1], resampled[0] - resampled[1])
    if folder:
        details: dict[str, Any] = {
            key: value for key, value in vars(result).items() if value and key != "scores"
        }
        with folder:
            folder.commit({**result.scores, "sentences": len(sentences), **details})
    return result


def _require_no_ids(path: PathLike, files: list[list[str]]) -> None:
    """Refuse lines that seem to begin with ids that `split_ids` cannot tell from text, such as numbers."""
    labels, *others = ([line.split()[0] for line in lines if line.strip()] for lines in files)
    numbered = 2 * sum(any(map(str.isdigit, label)) for label in labels) > len(labels)
    reordered = len(labels) > 2 and any(other != labels for other in others)
    shared = len(set(labels)) == len(labels) and all(sorted(other) == sorted(labels) for other in others)
    if shared and (numbered or reordered):
        raise ids_or_words(path, labels[0])
