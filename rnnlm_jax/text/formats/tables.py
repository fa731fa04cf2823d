"""CSV, TSV, and columns between bars."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import format_suffix
from rnnlm_jax.text.formats.base import BLOCK_RECORDS, SAMPLE_RECORDS, Records
from rnnlm_jax.text.reading import MAX_LINE_CHARACTERS
from rnnlm_jax.text.records import SEPARATORS, columns_between, is_prose

_BARS = re.compile(r"(?<![^ \t])\|\|\|(?![^ \t])")
# A spreadsheet puts quotes around a cell that has one, and doubles those inside.
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_HEADING = re.compile(r"(?:\w[\w .:/()-]{0,60})?")
# What may be a name or a short sentence: one word, or up to three with capitals.
HEADING_WORDS = re.compile(r"[A-Za-z_]+|[A-Z][a-z]*(?: [A-Z][A-Za-z]*){1,2}")
_NUMBERED = re.compile(r"\S*\d\S*")
_TITLE_LINES, _LONGEST_NAME = 5, 60
_BY_SUFFIX = {".csv": (",", ";", "\t"), ".tsv": ("\t",)}


class Layout(NamedTuple):
    separator: str
    names: list[str] | None = None
    skipped: int = 0  # lines that are not empty, up to the first record


def layout_of(
    path: Path, opening: list[str], is_header: Callable[[list[str]], bool], is_expected: bool
) -> Layout | None:
    """That of the table that begins with these filled lines, or None if they are no table.

    A header is told by standing above numbers, or by `is_header` from its names in lower case. Less evidence
    does if the file's suffix says that it is a table, or if one `is_expected`.
    """
    named = _BY_SUFFIX.get(format_suffix(path), ())
    opening = _whole_rows(opening) if "," in named or (named and _is_quoted("\n".join(opening))) else opening
    present = [one for one in SEPARATORS if any(one in line for line in opening[:_TITLE_LINES])]
    for separator in present:
        if layout := _below_header(opening, separator, is_header, separator in named):
            return layout
    for separator in present:
        if columns_between(opening, separator, separator in named):
            return Layout(separator)
    if named and is_header([opening[0].strip().strip('"').lower()]):
        return Layout(named[0], [opening[0].strip().strip('"')], 1)
    if "," in named and _width(_rows(opening, ",")) == 1:
        may_have_header = HEADING_WORDS.fullmatch(opening[0].strip()) and is_prose(opening[1:])
        if may_have_header or any(line[0] == '"' for line in opening):
            return Layout(",")
    for separator in ("|||", *named, "\t") if is_expected else ():
        if 2 * sum(separator in line for line in opening) >= len(opening):
            return Layout(separator)
    return None


def _whole_rows(lines: list[str]) -> list[str]:
    """With the lines of a quoted cell joined."""
    rows: list[str] = []
    is_open = False
    for line in lines:
        if is_open:
            rows[-1] += f" {line}"
        else:
            rows.append(line)
        is_open ^= line.count('"') % 2 == 1 and (is_open or bool(re.search(r'(?:^|[,;\t])"', line)))
    return rows[:-1] if is_open and rows[1:] else rows


def _below_header(
    opening: list[str], separator: str, is_header: Callable[[list[str]], bool], is_named: bool
) -> Layout | None:
    """A few narrower lines may stand above the header, as a title, or a row that groups the columns."""
    # A spreadsheet writes an empty row as separators alone.
    opening = [line for line in opening if line.strip(f'{separator}" \t')]
    rows = _rows(opening[:100], separator)
    for skipped, (names, *below) in ((at + 1, rows[at:]) for at in range(min(_TITLE_LINES, len(rows)))):
        if sum(map(bool, names[1:])) == 0 or opening[skipped - 1].startswith("sep="):
            continue
        columns = list(zip_longest(*below, fillvalue=""))
        # Prose has a space after its commas.
        is_tight = is_named or separator not in ",;" or f"{separator} " not in opening[skipped - 1]
        fits = is_named or (below and _width(below) == len(names))
        pairs = list(zip(names, [*columns, *[()] * len(names)], strict=False))
        # A name does not come again in its column, as a language's code in each row would.
        is_known = is_header([name.lower() for name, column in pairs if name not in column])
        is_above_numbers = all(map(_HEADING.fullmatch, names)) and any(
            len(column) > 1 and not re.search(r"\d", name) and all(map(_NUMBERED.fullmatch, column))
            for name, column in pairs
        )
        if not is_known and "" in names[1:] and below and is_header([name.lower() for name in below[0]]):
            continue
        if is_tight and fits and (is_above_numbers or (is_known and max(map(len, names)) <= _LONGEST_NAME)):
            return Layout(separator, names, skipped)
        return None
    return None


def _rows(lines: Iterable[str], separator: str) -> list[list[str]]:
    if separator in ",;":
        rows = csv.reader((line.replace("\r", " ") for line in lines), delimiter=separator)
        return [[cell.strip() for cell in row] for row in islice(rows, 100)]
    return [[cell.strip('"') for cell in _split(line, separator)] for line in lines]


def _split(line: str, separator: str) -> list[str]:
    return [
        cell.strip(" \t") for cell in (_BARS.split(line) if separator == "|||" else line.split(separator))
    ]


def _width(rows: Iterable[Sequence[str]]) -> int:
    return max(Counter(map(len, rows)).items(), key=lambda pair: (pair[1], pair[0] > 1), default=(0,))[0]


def _is_quoted(text: str) -> bool:
    """Whether a TSV file's quotes are a spreadsheet's. Many such files have only those of their sentences."""
    cell = r'(?:"(?:[^"]|"")*+"|[^"\t\n]*+)'
    # The opening may end within a cell.
    if '"' not in text or not re.fullmatch(rf'(?:{cell}[\t\n])*+(?:{cell}|"(?:[^"]|"")*+)', text):
        return False
    cells = _QUOTED_CELL.findall(text)
    # Speech that one row opens and a later one closes would pass for one cell.
    if any("\t" in one and "\n" in one for one in cells):
        return False
    return any(re.search('["\t\n]', one) for one in cells) or not _QUOTED_CELL.sub("", text).strip()


class Table(Records):
    """With `keeps_empty`, an empty line is a record of empty cells."""

    def __init__(self, path: Path, blocks: Iterator[str], layout: Layout, keeps_empty: bool = False) -> None:
        self.path, self.layout, self.names = path, layout, layout.names
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        opening = next(blocks)
        is_quoted = layout.separator in ",;" or (layout.separator == "\t" and _is_quoted(opening))
        lines = chain.from_iterable(block.split("\n") for block in chain([opening], blocks))
        rows = self._quoted_rows(lines) if is_quoted else self._split_rows(lines)
        for _ in islice(filter(lambda row: any(row[1]), rows), layout.skipped):
            pass
        self._keeps_empty = keeps_empty
        # Only what has arrived is looked at, since a pipe's writer may be waiting for its scores.
        arrived = opening.count("\n") + 1
        first: list[tuple[int, list[str]]] = []
        for row in rows:
            first.append(row)
            if row[0] >= arrived or len(first) == SAMPLE_RECORDS:
                break
        self._first, self._rest = first, rows
        filled = [row for _, row in first if any(row)]
        self.width = len(self.names) if self.names else self._width_of(filled)
        fitted = [self._fitted(row) for row in filled]
        self.sample = list(zip(*(row for row in fitted if len(row) == self.width), strict=True))
        self.sample = self.sample or [()] * self.width

    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        block = self._first
        while block:
            kept = (pair for pair in block if any(pair[1]) or len(pair[1]) > 1 or self._has_empty_records)
            if rows := [self._checked(*pair, max(columns)) for pair in kept]:
                yield [[row[column] for row in rows] for column in columns]
            block = list(islice(self._rest, BLOCK_RECORDS if self.path.is_file() else 1))

    @property
    def _has_empty_records(self) -> bool:
        return self._keeps_empty or self.width == 1

    def _width_of(self, rows: list[list[str]]) -> int:
        """Several tabs may stand for one, unless they leave the same column empty throughout."""
        without_gaps = {max(sum(map(bool, row)), 2) for row in rows}
        has_empty_column = not all(map(any, list(zip(*rows, strict=False))[:-1]))
        if self.layout.separator == "\t" and _width(rows) > 2 and len(without_gaps) == 1:
            return _width(rows) if has_empty_column else min(without_gaps)
        return _width(rows)

    def _fitted(self, row: list[str]) -> list[str]:
        if len(row) <= self.width:
            return row
        if not any(row[self.width :]):
            return row[: self.width]
        filled = list(filter(None, row))
        return filled if self.layout.separator == "\t" and len(filled) == self.width else row

    def _checked(self, number: int, row: list[str], last_column: int) -> list[str]:
        if len(row) == self.width or len(row := self._fitted(row)) == self.width:
            return row
        # Editors strip the tabs that end a line, and with them its empty cells.
        is_stripped = self.layout.separator == "\t" and max(last_column, 1) < len(row) < self.width
        if is_stripped or not any(row):
            return [*row, *[""] * self.width]
        raise UserError(
            f"{self.path}, line {number}: there are {len(row)} fields between "
            f"{SEPARATORS[self.layout.separator]}, where other lines have {self.width}. Mend the line, or "
            "remove it."
        )

    def _split_rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines, 1):
            row = _split(line, self.layout.separator)
            if '""' in line:
                matches = ('""' in cell[1:-1] and _QUOTED_CELL.fullmatch(cell) for cell in row)
                row = [m[1].replace('""', '"') if m else cell for cell, m in zip(row, matches, strict=True)]
            yield number, row

    def _quoted_rows(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row, with the number of its last line."""
        ended = (line.replace("\r", " ").rstrip(" ") + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=self.layout.separator, strict=True, skipinitialspace=True)
        number = 0
        try:
            for row in reader:
                yield (number := reader.line_num), [cell.strip(" \t") for cell in row]
        except csv.Error as error:
            raise UserError(
                f"{self.path}, line {number + 1}: a cell's quotes do not match ({error}). Close them, and "
                "double any quote inside."
            ) from error
