"""JSON lines, as in NeMo's manifests and most crawled corpora: an object on each line."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.text.formats.base import SAMPLE_RECORDS, Records, as_text

# Not strict, so that a string may hold a tab.
_decode = json.JSONDecoder(strict=False).decode
_BAD_RECORD = (ValueError, LookupError, TypeError, RecursionError)
_Keys = tuple[str, ...]


class JsonLines(Records):
    """A member of an inner object is named with dots, as `translation.en`."""

    def __init__(self, path: Path, blocks: Iterator[str]) -> None:
        self.path = path
        self._blocks = chain([opening := next(blocks)], blocks)
        filled = (pair for pair in enumerate(opening.split("\n"), 1) if pair[1].strip())
        records = [dict(_members(self._record(*pair))) for pair in islice(filled, SAMPLE_RECORDS)]
        self._keys = list(dict.fromkeys(keys for one in records for keys in one if one[keys] is not None))
        self.hides_text = any(None in record.values() for record in records)
        self.names = [".".join(keys) for keys in self._keys]
        self.sample = [[record.get(keys) or "" for record in records] for keys in self._keys]

    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        chosen, first = [self._keys[column] for column in columns], 1
        for block in self._blocks:
            lines = block.split("\n")
            # Such an escape may be half of a surrogate pair.
            cells = None if "\\ud" in block or "\\uD" in block else _plain_strings(lines, chosen)
            if cells is None:
                filled = (pair for pair in enumerate(lines, first) if pair[1].strip())
                cells = list(zip(*(self._row(*pair, chosen) for pair in filled), strict=True))
            if cells:
                yield cells
            first += len(lines)

    def _record(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(record := _decode(line), dict):
                return record
            problem = "it holds no object"
        except _BAD_RECORD as error:
            problem = getattr(error, "msg", str(error))
        raise UserError(
            f"{self.path}, line {number}: this is no record of JSON lines ({problem}). Mend the line, or "
            "remove it. To put each object on one line, use: jq -c . FILE"
        )

    def _row(self, number: int, line: str, chosen: Sequence[_Keys]) -> list[str]:
        record, row = self._record(number, line), []
        for keys in chosen:
            value: Any = record
            try:
                for key in keys:
                    value = value[key]
                row.append(as_text(value).encode().decode())
            except _BAD_RECORD as error:
                problem = f"cannot be read: {error}" if isinstance(error, ValueError) else "is missing"
                raise UserError(
                    f"{self.path}, line {number}: the field {'.'.join(keys)} {problem}. Mend the line, or "
                    "remove it."
                ) from error
        return row


def _plain_strings(lines: list[str], chosen: Sequence[_Keys]) -> list[Sequence[str]] | None:
    """The cells, without a loop in Python; or None unless each line has a string in each."""
    with suppress(*_BAD_RECORD):
        records = list(map(_decode, filter(None, lines)))
        columns: list[Sequence[str]] = []
        for keys in chosen:
            values = records
            for key in keys:
                values = list(map(itemgetter(key), values))
            columns.append(values)
        if set(map(type, chain(*columns))) == {str}:
            return columns
    return None


def _members(record: dict[str, Any], above: _Keys = ()) -> Iterator[tuple[_Keys, str | None]]:
    """None stands for a list of objects."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _members(value, (*above, key))
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield (*above, key), None
        else:
            with suppress(ValueError):
                yield (*above, key), as_text(value)
