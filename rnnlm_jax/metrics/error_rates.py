"""Word and character error rates of the hypotheses that a ranking chooses, as speech papers report them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rapidfuzz.distance import Levenshtein

from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.scripts import needs_no_spaces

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
    has_words: bool = True,
) -> ErrorRates:
    """`references` has each file's lines, and `hypotheses` all that the oracle may choose, by line number.

    With several references, the nearest counts, over their mean length. Unless the text `has_words`, there is
    no word error rate, and the oracle and the edits go by characters.
    """
    characters = partial(options.characters, has_spaces=not needs_no_spaces(references[0]))
    units: Callable[[str], Sequence[str]] = options.words if has_words else characters
    lines = list(zip(*references, strict=True))
    truths, spelled = ([list(map(read, row)) for row in lines] for read in (units, characters))
    oracle: list[tuple[float, str]] = [(float("inf"), "")] * len(truths)
    for sentence, text in dict.fromkeys(hypotheses):
        found = units(text)
        errors = min(Levenshtein.distance(found, truth) for truth in truths[sentence])
        if errors < oracle[sentence][0]:
            oracle[sentence] = errors, text
    fields: dict[str, Any] = {}
    for suffix, texts in (("_before", before), ("", after), ("_oracle", [text for _, text in oracle])):
        rate, fields[f"edits{suffix}"] = _rate_and_edits(map(units, texts), truths)
        fields[f"wer{suffix}"] = rate if has_words else None
        fields[f"cer{suffix}"] = _rate_and_edits(map(characters, texts), spelled)[0]
    return ErrorRates(**fields)


def _rate_and_edits(
    chosen: Iterable[Sequence[str]], truths: Sequence[Sequence[Sequence[str]]]
) -> tuple[float, dict[str, int]]:
    edits = Counter[str]()
    for found, options in zip(chosen, truths, strict=True):
        edits.update(
            edit.tag for edit in min((Levenshtein.editops(truth, found) for truth in options), key=len)
        )
    length = sum(len(truth) for options in truths for truth in options) / len(truths[0])
    rate = 100 * (edits.total() / length if length else float(edits.total() > 0))
    return rate, {name: edits[tag] for name, tag in _EDITS.items()}
