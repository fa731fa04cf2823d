"""Word and character error rates of the hypotheses that a ranking chooses, as speech papers report them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rapidfuzz.distance import Levenshtein

from rnnlm_jax.metrics.config import MetricOptions

_EDITS = {"substitutions": "replace", "insertions": "insert", "deletions": "delete"}


@dataclass(frozen=True, kw_only=True)
class ErrorRates:
    """The fields that the results of `rescore` and `tune` share. Rates are in percent."""

    wer_before: float | None = None
    wer: float | None = None
    wer_oracle: float | None = None
    cer_before: float | None = None
    cer: float | None = None
    cer_oracle: float | None = None
    edits_before: dict[str, int] | None = None
    edits: dict[str, int] | None = None
    edits_oracle: dict[str, int] | None = None


def error_rates(
    references: Sequence[Sequence[str]],
    options: MetricOptions,
    before: Sequence[str],
    after: Sequence[str],
    hypotheses: Iterable[tuple[int, str]],
) -> ErrorRates:
    """`references` has each file's lines, and `hypotheses` all that the oracle may choose, by line number.

    With several references, the nearest counts, over their mean length.
    """
    truths = [list(map(options.words, lines)) for lines in zip(*references, strict=True)]
    oracle: list[tuple[float, str]] = [(float("inf"), "")] * len(truths)
    for sentence, text in dict.fromkeys(hypotheses):
        words = options.words(text)
        errors = min(Levenshtein.distance(words, truth) for truth in truths[sentence])
        if errors < oracle[sentence][0]:
            oracle[sentence] = errors, text
    fields: dict[str, Any] = {}
    for suffix, texts in (("_before", before), ("", after), ("_oracle", [text for _, text in oracle])):
        figures = _figures(list(map(options.words, texts)), truths)
        fields |= {name + suffix: value for name, value in zip(("wer", "cer", "edits"), figures, strict=True)}
    return ErrorRates(**fields)


def _figures(chosen: list[list[str]], truths: list[list[list[str]]]) -> tuple[Any, ...]:
    edits = Counter[str]()
    character_errors = 0
    for words, options in zip(chosen, truths, strict=True):
        edits.update(
            edit.tag for edit in min((Levenshtein.editops(truth, words) for truth in options), key=len)
        )
        character_errors += min(Levenshtein.distance(" ".join(truth), " ".join(words)) for truth in options)
    every_truth = [truth for options in truths for truth in options]
    files = len(truths[0])
    wer = _percent(edits.total(), sum(map(len, every_truth)) / files)
    cer = _percent(character_errors, sum(len(" ".join(truth)) for truth in every_truth) / files)
    return wer, cer, {name: edits[tag] for name, tag in _EDITS.items()}


def _percent(errors: int, length: float) -> float:
    return 100 * (errors / length if length else float(errors > 0))
