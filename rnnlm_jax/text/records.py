"""Recognising files that hold more than sentences, whose ids, markup or columns would pass for words."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.text.scripts import unsegmented_script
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
SEPARATORS = {"\t": "tabs", "|||": "|||", "|": "bars", ",": "commas", ";": "semicolons"}


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def opening_of(lines: Iterable[str]) -> list[str]:
    """The first lines that are not empty, and of a long line its start."""
    return [line[:_LINE_CHARACTERS] for line in islice(filter(str.strip, lines), _OPENING_LINES)]


def require_sentences(source: PathLike, opening: list[str], key: str = "data.verbatim") -> None:
    """Refuse the markup that has no reader. `key` is the setting that allows it."""
    for is_so, what, command in (
        (is_json, "JSON without an object on each line", "jq -r '.[].text'"),
        (is_xml, "SGML or XML", "sed 's/<[^>]*>//g; /^ *$/d'"),
    ):
        if is_so(opening):
            raise UserError(
                f"{source} is {what}, and all of that would be read as words. Give the sentences alone, as "
                f"from: {command} FILE. To take its lines as they stand, add {key}=true"
            )


def is_json(opening: list[str]) -> bool:
    return bool(_JSON_OPENING.match("\n".join(opening[:2]))) or _most(map(_JSON_MEMBER.match, opening), 0.5)


def is_xml(opening: list[str]) -> bool:
    if not any("<" in line for line in opening):
        return False
    closes_often = _most(map(_XML_TAG.match, opening), 0.1)
    return (
        bool(_XML_OPENING.match(opening[0])) or closes_often or _most(map(_XML_ELEMENT.match, opening), 0.5)
    )


def records_in(lines: Iterable[str], with_ids: bool = True) -> str | None:
    """What the opening `lines` are, to follow a file's name in a message; or None if they are plain text."""
    if not (opening := opening_of(lines)):
        return None
    if is_json(opening) or is_xml(opening):
        return "is JSON" if is_json(opening) else "is SGML or XML"
    for separator, name in SEPARATORS.items():
        if columns := columns_between(opening, separator):
            return f"is a table of {len(columns)} columns between {name}"
    return "has an utterance id on each line" if with_ids and has_ids(opening) else None


def is_label(column: Sequence[str]) -> bool:
    """Whether a table's column holds ids, codes or numbers: one token in nearly every row."""
    return _most((len(cell.split()) <= 1 for cell in column), 0.9)


def is_prose(column: Sequence[str]) -> bool:
    return bool(column) and (not is_label(column) or unsegmented_script(column) is not None)


def columns_between(lines: list[str], separator: str, is_named: bool = False) -> list[tuple[str, ...]]:
    """The columns, if nearly all lines have the same number and they are not just words between gaps.

    If the file `is_named` as such a table, half of the lines will do.
    """
    share = 0.5 if is_named else 0.9
    if not _most((separator in line for line in lines), share):
        return []
    if separator in ",;":
        rows = list(csv.reader((line.replace("\r", " ") for line in lines), delimiter=separator))
    else:
        rows = [line.strip().split(separator) for line in lines]
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    if width < 2 or len(columns[0]) < share * len(rows) or not any(map(is_prose, columns)):
        return []
    if separator in ("\t", "|||"):
        # A run of tabs is a gap, and so is one that a single line happens to have.
        filled = [column for column in columns if any(map(str.strip, column))]
        is_chance = len(rows) == 1 and not is_named
        is_chance &= any(is_label(column) and not is_number(column[0]) for column in filled)
        return columns if len(filled) > 1 and not is_chance else []
    # In prose, a space follows these marks or stands around them.
    is_tight = not _most((cell.startswith(" ") for column in columns[1:] for cell in column), 0.5)
    has_header = all(re.fullmatch(r"\w+", cell) for cell in rows[0])
    is_numbered = any(
        is_label(column[1:]) and all(re.search(r"\d", cell) for cell in column[1:]) for column in columns
    )
    return columns if is_tight and (is_named or (len(rows) > 2 and (has_header or is_numbered))) else []


def _most(flags: Iterable[object], share: float) -> bool:
    values = list(map(bool, flags))
    return sum(values) > share * len(values)
