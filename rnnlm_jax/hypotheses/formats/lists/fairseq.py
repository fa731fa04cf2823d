"""The output of `fairseq-generate`."""

import math
import re
from collections.abc import Iterator

from rnnlm_jax.hypotheses.formats.entries import Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.formats.list_reading import ListReading

NAME = "fairseq"
_LINE = re.compile(r"([HDP])-(\d+)(?:\s+(.*))?")


def recognises(opening: list[str]) -> bool:
    return any(re.match(r"[SH]-\d+\s", line) for line in opening)


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    """The total is the `H-` line's score. The one feature is the sum of the `P-` line's token scores.

    The words are the `D-` line's, if there is one and the user has not said how to join those of `H-`.
    """
    reading.may_have_gaps = True
    pending: Entry | None = None
    for match in filter(None, map(_LINE.fullmatch, map(str.strip, lines))):
        kind, sentence, rest = match[1], whole_number(match[2], "sentence id"), match[3] or ""
        score, after_score = [*rest.split(maxsplit=1), "", ""][:2]
        if kind == "H":
            if pending:
                yield pending
            words, tokens, features = after_score, None, {}
            total = finite(score)
        elif not pending or pending.sentence != sentence:
            continue
        elif kind == "P":
            features = {"P": [round(math.fsum(map(finite, rest.split())), 4)]}
        elif reading.takes_detokenized and after_score != words:
            words, tokens = after_score, words
        pending = in_moses_format(sentence, words, features, total, reading.subwords)
        pending.tokens = tokens
        pending = pending if reading.wants(sentence) else None
    if pending:
        yield pending
