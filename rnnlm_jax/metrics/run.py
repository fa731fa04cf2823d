"""`score_translations`: every metric of a file of translations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rnnlm_jax.errors import require_range
from rnnlm_jax.files import PathLike, result_folder, write_result
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import NAMES, Measures
from rnnlm_jax.metrics.references import (
    filled_lines,
    read_references,
    read_sentences,
    same_length,
    warn_of_mismatch,
)
from rnnlm_jax.metrics.significance import interval, p_value, resampled_scores


@dataclass(frozen=True)
class TranslationScores:
    """Each field is by the metric's name. The last two are empty without a baseline."""

    scores: dict[str, float]
    intervals: dict[str, list[float]]
    signatures: dict[str, str]
    baseline: dict[str, float]
    p_values: dict[str, float]


def score_translations(
    hyp: PathLike,
    refs: Sequence[PathLike],
    out: PathLike | None = None,
    *,
    baseline: PathLike | None = None,
    options: MetricOptions | None = None,
    seed: int = 1,
    encoding: str = "utf-8",
) -> TranslationScores:
    """Score the file `hyp`, and test it against the file `baseline`. Given `out`, write result.json there."""
    options = options or MetricOptions()
    options.check()
    require_range("seed", seed, 0)
    paths = [hyp] if baseline is None else [hyp, baseline]
    systems = [read_sentences(path, encoding) for path in paths]
    files = same_length([*paths, *refs], systems + read_references(refs, encoding))
    # An empty line that ends every file is no sentence.
    files = [lines[: max(map(filled_lines, files))] for lines in files]
    systems, references = files[: len(paths)], files[len(paths) :]
    folder = None if out is None else result_folder(out, "metrics")
    for lines in systems:
        warn_of_mismatch(lines, references[0], options)

    measures, sentences = Measures(references, options), np.arange(len(references[0]))
    found = TranslationScores({}, {}, {}, {}, {})
    for name in NAMES:
        measure = measures[name]
        statistics = [measure.statistics(sentences, lines) for lines in systems]
        scores = [float(measure.score(rows.sum(axis=0))) for rows in statistics]
        resampled = [resampled_scores(measure, rows, seed) for rows in statistics]
        found.scores[name], found.intervals[name] = scores[0], interval(resampled[0])
        found.signatures[name] = measure.signature
        if baseline is not None:
            found.baseline[name] = scores[1]
            found.p_values[name] = p_value(scores[0] - scores[1], resampled[0] - resampled[1])
    if folder:
        details: dict[str, Any] = {
            key: value for key, value in vars(found).items() if value and key != "scores"
        }
        write_result(folder, {**found.scores, "sentences": len(sentences), **details})
    return found
