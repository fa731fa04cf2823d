"""Parallel text in one file: `source<TAB>target`, or `source ||| target`."""

import logging
import re
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import temporary_folder
from rnnlm_jax.text.reading import COMPOSING_UTF8, empty_text_error, read_lines

log = logging.getLogger(__name__)

_BARS = re.compile(r"(?<![^ \t])\|\|\|(?![^ \t])")
# A spreadsheet puts quotes around a cell that has one, and doubles those inside.
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_OPENING_LINES = 1000


def split_pairs(path: Path, encoding: str) -> list[Path]:
    """Temporary files of the source and the target side, with the same encoding and line numbers."""
    folder = temporary_folder() / uuid.uuid4().hex[:16]
    folder.mkdir()
    sides = [folder / f"{path.stem[:100]} ({side})" for side in ("source", "target")]
    codec = "utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding
    with ExitStack() as opened:
        sinks = [opened.enter_context(side.open("w", encoding=codec, newline="\n")) for side in sides]
        for pair in _pairs(path, encoding):
            for sink, text in zip(sinks, pair, strict=True):
                sink.write(f"{text}\n")
    return sides


def _pairs(path: Path, encoding: str) -> Iterator[list[str]]:
    lines = read_lines(path, encoding)
    opening = list(islice(lines, _OPENING_LINES))
    if not (filled := [line for line in opening if line.strip()]):
        raise empty_text_error(path)
    by_bars = 2 * sum(bool(_BARS.search(line)) for line in filled) > len(filled)
    separator = "|||" if by_bars else "tabs"

    def cells(line: str) -> list[str]:
        found = [cell.strip(" \t") for cell in (_BARS.split(line) if by_bars else line.split("\t"))]
        # Several tabs may stand for one, and a line may end with some.
        return found if len(found) <= 2 else [*filter(None, found), "", ""][: max(sum(map(bool, found)), 2)]

    rows = list(map(cells, filled))
    ((columns, _),) = Counter(map(len, rows)).most_common(1)
    if columns == 1:
        raise UserError(
            f"{path} has no tab or ||| between a source and a target. Give such a file; or for train.es and "
            "train.en, write the path without the language's suffix: parallel.train=train source=es "
            "target=en"
        )
    if columns > 2:
        if 2 * sum(any(cell.isdecimal() for cell in row[:2]) for row in rows) > len(rows):
            raise UserError(
                f"{path} has {columns} columns, and one holds numbers. Keep just the texts: cut -f"
            )
        log.warning(
            f"{path} has {columns} columns. Taking the first as the source and the second as the target."
        )
    inner_quotes = [cell for row in rows for cell in row if '"' in cell]
    unquotes = not by_bars and all(map(_QUOTED_CELL.fullmatch, inner_quotes))
    unquotes &= any('""' in cell for cell in inner_quotes) or len(inner_quotes) == sum(map(len, rows))
    for number, line in enumerate(chain(opening, lines), 1):
        row = cells(line) if line.strip() else ["", ""]
        if not 2 <= len(row) <= columns:
            raise UserError(
                f"{path}, line {number}: there are {len(row)} fields between {separator}, where other lines "
                f"have {columns}. Mend the line, or remove it."
            )
        quoted = (unquotes and _QUOTED_CELL.fullmatch(cell) for cell in row[:2])
        yield [
            match[1].replace('""', '"') if match else cell for cell, match in zip(row, quoted, strict=False)
        ]
