"""Nematus's lists: `id ||| words ||| costs`."""

from collections.abc import Iterator

from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, UNLABELLED, Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.lines import Lines, are_numbers, whole_number
from rnnlm_jax.hypotheses.formats.list_reading import ListReading

NAME = "Nematus"


def recognises(opening: list[str]) -> bool:
    fields = opening[0].split(SEPARATOR)
    return len(fields) == 3 and fields[0].strip().isdecimal() and are_numbers(fields[2])


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    """Each model gives a cost, or in some releases a log probability. Both become log probabilities."""
    signs = set()
    for line in lines:
        if len(fields := line.split(SEPARATOR)) != 3 or not fields[2].strip():
            raise ValueError("expected id ||| words ||| costs, as in the first line")
        if reading.wants(sentence := whole_number(fields[0], "sentence id")):
            values = [finite(cost, "cost") for cost in fields[2].split()]
            signs |= {value > 0 for value in values if value}
            if len(signs) > 1:
                raise ValueError("the scores have both signs, so are neither costs nor log probabilities")
            scores = [-abs(value) for value in values]
            features = {UNLABELLED: scores}
            yield in_moses_format(sentence, fields[1].strip(), features, sum(scores), reading.subwords)
