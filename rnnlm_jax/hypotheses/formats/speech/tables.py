"""Kaldi's text tables, which ESPnet writes too: a key, and then its value."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.formats.lines import Lines

Value = TypeVar("Value")

_LINE = re.compile(r"[ \t]*([^ \t]+)[ \t]*(.*?)[ \t]*")


def read_table(path: Path, encoding: str, parse: Callable[[str], Value]) -> dict[str, Value]:
    lines = Lines(path, encoding)
    table: dict[str, Value] = {}
    with lines.located():
        for match in filter(None, map(_LINE.fullmatch, lines)):
            if match[1] in table:
                raise ValueError(f"{match[1]} has come before")
            table[match[1]] = parse(match[2])
    return table


def require_same_keys(tables: dict[Path, Iterable[str]]) -> None:
    keys = {path: set(table) for path, table in tables.items()}
    every_key = set[str]().union(*keys.values())
    for path, present in keys.items():
        if missing := every_key - present:
            raise UserError(
                f"{path} lacks {len(missing):,} of the hypotheses that the files beside it have, such as "
                f"{min(missing)}. The job may have been cut short: run it again."
            )
