"""Recognising files that hold more than sentences, whose ids, markup or columns would pass for words."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.text.transcripts import has_ids

_OPENING_LINES, _LINE_CHARACTERS = 1000, 10_000
_JSON_MEMBER = re.compile(r'\s*(?:[\[{]\s*)*"(?:[^"\\\s]|\\.)(?:[^"\\]|\\.)*"(?::|\s+:\s*["\d\[{])|\s*\["')
_JSON_OPENING = re.compile(r'\s*[\[{]\s*\n\s*(?:\{\s*$|\{?"\S)', re.MULTILINE)
_XML_OPENING = re.compile(
    r"""\s*<(?:\?xml|!doctype|[a-z][\w:-]* [\w:-]+=[^<>]*>\s*$|mteval|tmx)""", re.IGNORECASE
)
_XML_ELEMENT = re.compile(r"\s*<(?!s>)([A-Za-z][\w:-]*)(?: [^<>]*)?>.*</\1>\s*$")
_XML_TAG = re.compile(r"\s*</(?!s>)[A-Za-z][\w:-]*>\s*$")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
# By separator: its name, and how to take one column.
_SEPARATORS = {
    "\t": ("tabs", "cut -f N"),
    "|||": ("|||", "awk -F ' [|][|][|] ' '{print $N}'"),
    "|": ("bars", "cut -d '|' -f N"),
    ",": ("commas", "csvcut -c N"),
    ";": ("semicolons", "csvcut -d ';' -c N"),
}


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def opening_of(lines: Iterable[str]) -> list[str]:
    """The first lines that are not empty, and of a long line its start."""
    return [line[:_LINE_CHARACTERS] for line in islice(filter(str.strip, lines), _OPENING_LINES)]


class Records(NamedTuple):
    what: str  # follows a file's name in a message
    command: str  # prints the sentences

    def error(self, source: PathLike, advice: str) -> UserError:
        return UserError(
            f"{source} {self.what}, and all of that would be read as words. Give the sentences alone, as "
            f"from: {self.command} FILE. {advice}"
        )


def require_sentences(source: PathLike, lines: Iterable[str], with_ids: bool = True) -> None:
    if records := records_in(lines, with_ids):
        raise records.error(source, "To take its lines as they stand, add data.verbatim=true")


def records_in(lines: Iterable[str], with_ids: bool = True) -> Records | None:
    """What the opening `lines` are, or None if they are plain text."""
    if not (opening := opening_of(lines)):
        return None
    if _JSON_OPENING.match("\n".join(opening[:2])) or _most(map(_JSON_MEMBER.match, opening), 0.5):
        return Records("is JSON", "jq -r .text")
    closes_often = _most(map(_XML_TAG.match, opening), 0.1)
    if _XML_OPENING.match(opening[0]) or closes_often or _most(map(_XML_ELEMENT.match, opening), 0.5):
        return Records("is SGML or XML", "sed 's/<[^>]*>//g; /^ *$/d'")
    for separator, (name, command) in _SEPARATORS.items():
        if columns := _columns(opening, separator):
            scored = ", the last of them numbers" if all(map(is_number, columns[-1])) else ""
            return Records(f"is a table of {len(columns)} columns between {name}{scored}", command)
    if with_ids and has_ids(opening):
        return Records("has an utterance id on each line, as Kaldi's text does", "cut -d ' ' -f 2-")
    return None


def is_label(column: Sequence[str]) -> bool:
    """Whether a table's column holds ids, codes or numbers: one token in nearly every row."""
    return _most((len(cell.split()) <= 1 for cell in column), 0.9)


def _columns(lines: list[str], separator: str) -> list[tuple[str, ...]]:
    """The columns, if nearly all lines have the same number and they are not just words between gaps."""
    if not _most((separator in line for line in lines), 0.9):
        return []
    if separator in ",;":
        rows = list(csv.reader((line.replace("\r", " ") for line in lines), delimiter=separator))
    else:
        rows = [line.strip().split(separator) for line in lines]
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    if width < 2 or len(columns[0]) < 0.9 * len(rows) or all(map(is_label, columns)):
        return []
    if separator in ("\t", "|||"):
        # A run of tabs is a gap, and so is one that a single line happens to have.
        filled = [column for column in columns if any(map(str.strip, column))]
        is_chance = len(rows) == 1 and any(is_label(column) and not is_number(column[0]) for column in filled)
        return columns if len(filled) > 1 and not is_chance else []
    # In prose, a space follows these marks or stands around them.
    is_tight = not _most((cell.startswith(" ") for column in columns[1:] for cell in column), 0.5)
    has_header = all(re.fullmatch(r"\w+", cell) for cell in rows[0])
    is_numbered = any(
        is_label(column[1:]) and all(re.search(r"\d", cell) for cell in column[1:]) for column in columns
    )
    return columns if len(rows) > 2 and is_tight and (has_header or is_numbered) else []


def _most(flags: Iterable[object], share: float) -> bool:
    values = list(map(bool, flags))
    return sum(values) > share * len(values)
