"""Parallel text in one file: `source<TAB>target`, or `source ||| target`."""

import re
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import temporary_folder
from rnnlm_jax.text.reading import COMPOSING_UTF8, empty_text_error, read_lines
from rnnlm_jax.text.records import is_label

_BARS = re.compile(r"(?<![^ \t])\|\|\|(?![^ \t])")
# A spreadsheet puts quotes around a cell that has one, and doubles those inside.
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_OPENING_LINES = 1000


def split_pairs(path: Path, encoding: str, chosen: Sequence[int] | None = None) -> list[Path]:
    """Temporary files of the source and the target side, with the same encoding and line numbers.

    `chosen` are the numbers of their columns, from 1.
    """
    folder = temporary_folder() / uuid.uuid4().hex[:16]
    folder.mkdir()
    sides = [folder / f"{path.stem[:100]} ({side})" for side in ("source", "target")]
    codec = "utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding
    with ExitStack() as opened:
        sinks = [opened.enter_context(side.open("w", encoding=codec, newline="\n")) for side in sides]
        for pair in _pairs(path, encoding, chosen):
            for sink, text in zip(sinks, pair, strict=True):
                sink.write(f"{text}\n")
    return sides


def _require_two_texts(path: Path, rows: list[list[str]]) -> None:
    """Refuse a table unless its first two columns are the only ones that could be the languages."""

    def is_text(column: Sequence[str]) -> bool:
        is_repeated = len(column) > 1 and len({cell[:20] for cell in column}) == 1
        numbers = sum(bool(re.search(r"\d", cell)) for cell in column)
        is_numbered = is_label(column) and 2 * numbers > len(column)
        return not (is_repeated or is_numbered)

    texts = [number for number, column in enumerate(zip(*rows, strict=True), 1) if is_text(column)]
    if texts != [1, 2] and len(rows[0]) > 2:
        example = ",".join(map(str, [*texts, 1, 2][:2]))
        raise UserError(
            f"{path} has {len(rows[0])} columns. Name the source's and the target's, as in: "
            f'"columns=[{example}]"'
        )


def _pairs(path: Path, encoding: str, chosen: Sequence[int] | None) -> Iterator[list[str]]:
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
    if chosen is None:
        _require_two_texts(path, [row for row in rows if len(row) == columns])
    require(max(chosen or [2]) <= columns, "columns", chosen, f"among the {columns} columns of {path}")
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
        row = [row[column - 1] if column <= len(row) else "" for column in chosen or (1, 2)]
        quoted = (unquotes and _QUOTED_CELL.fullmatch(cell) for cell in row)
        yield [
            match[1].replace('""', '"') if match else cell for cell, match in zip(row, quoted, strict=False)
        ]
