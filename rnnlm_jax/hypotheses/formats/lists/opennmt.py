"""OpenNMT's lists: `score ||| words`."""

import math
from collections.abc import Iterator

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.lines import Lines, are_numbers
from rnnlm_jax.hypotheses.formats.list_reading import ListReading

NAME = "OpenNMT"


def recognises(opening: list[str]) -> bool:
    fields = opening[0].split(SEPARATOR)
    return len(fields) == 2 and are_numbers(fields[0])


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    """Lines have no ids: each `size` lines are a sentence's. Without `size`, all are, as in Thot's files."""
    size = reading.config.size
    previous = math.inf
    number = -1
    if size is None:
        reading.thot_files[0] = lines.path
    for number, line in enumerate(lines):
        score, separator, words = line.partition(SEPARATOR)
        if not separator:
            raise ValueError("expected score ||| words")
        total = finite(score)
        if total > previous and (size is None or number % size):
            raise UserError(
                f"{lines.path}, line {lines.number}: the score rises, so another sentence begins, as in "
                "OpenNMT's output. Give the number of hypotheses that each sentence has as size=N."
            )
        previous = total
        if reading.wants(sentence := number // size if size else 0):
            yield in_moses_format(sentence, words.strip(), {}, total, reading.subwords)
    if size and (number + 1) % size:
        raise UserError(
            f"{lines.path} has {number + 1:,} hypotheses, no multiple of size={size}. Correct it."
        )
