"""Lists with `size` lines for each sentence: the words alone, or with a tab and a score."""

import re
from collections.abc import Iterator

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, Entry, finite
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.ranked import entries_of
from rnnlm_jax.text.records import is_number, records_in

NAME = "plain lines with size=N"
_SCORE_LAST = re.compile(r"(?P<words>[^\t]*)\t\s*(?P<score>\S+)\s*")
_SCORE_FIRST = re.compile(r"\s*(?P<score>\S+)(?: *\t\s*(?P<words>[^\t]*))?\s*")


def recognises(opening: list[str]) -> bool:
    return SEPARATOR not in opening[0] and (_form_of(opening) is not None or not records_in(opening))


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    if (size := reading.config.size) is None:
        raise UserError(f"{lines.path} has no sentence ids. Give the number of lines for each as size=N.")
    hypotheses: list[tuple[str, float | None]] = []
    if form := _form_of(lines.peek(200)):
        for line in lines:
            if not (match := form.fullmatch(line)):
                raise ValueError("expected words, a tab and a score, as in the other lines")
            hypotheses.append((match["words"] or "", finite(match["score"])))
    else:
        hypotheses = [(line, None) for line in _hypotheses(lines, size)]
    if len(hypotheses) % size:
        raise UserError(
            f"{lines.path} has {len(hypotheses):,} hypotheses, no multiple of size={size}. Correct it."
        )
    lists = (hypotheses[first : first + size] for first in range(0, len(hypotheses), size))
    yield from entries_of(lines.path, list(enumerate(lists)), reading)


def _form_of(opening: list[str]) -> re.Pattern[str] | None:
    for form in (_SCORE_LAST, _SCORE_FIRST):
        matches = (form.fullmatch(line) for line in opening if "\t" in line)
        if 2 * sum(bool(match and is_number(match["score"])) for match in matches) > len(opening):
            return form
    return None


def _hypotheses(lines: Lines, size: int) -> list[str]:
    """An empty line is an empty hypothesis, or nothing, whichever gives each sentence `size` of them."""
    every = lines.with_empty()
    places = [place for place, line in enumerate(every) if line]
    filled, end = [every[place] for place in places], places[-1] + 1
    with_empty = every[: end + -end % size]
    if len(filled) == end and len(filled) % size == 0:
        return filled
    if len(filled) % size or len(with_empty) % size:
        return filled if len(with_empty) % size else with_empty
    gaps = {index for index in range(1, len(places)) if places[index] > places[index - 1] + 1}
    if gaps in ({*range(step, len(places), step)} for step in (1, size)):
        return filled
    raise UserError(
        f"{lines.path}, line {every.index('') + 1}: this empty line and others may or may not be hypotheses. "
        "Remove them; or if they are, give each line a tab and a score."
    )
