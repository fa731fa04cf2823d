"""What the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# So many records show what a file's columns hold.
SAMPLE_RECORDS = 1000
BLOCK_RECORDS = 1024


class Records(ABC):
    """One pass over a file of records. Columns are numbered from 0."""

    path: Path
    names: list[str] | None  # of the columns, if the file has any
    sample: list[Sequence[str]]  # each column's first cells

    @abstractmethod
    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        """For each block of records, the cells of each of those `columns`. A cell may have several lines."""


def as_text(value: Any) -> str:
    """A cell of JSON or Parquet. Null is empty, and a list of strings has a line for each."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n".join(value)
    if isinstance(value, int | float):
        return str(value)
    if value is None:
        return ""
    raise ValueError(f"it holds a {type(value).__name__}, and no text")
