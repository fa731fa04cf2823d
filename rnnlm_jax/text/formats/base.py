"""What the formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rnnlm_jax.text.scripts import unsegmented_script

# So many records show what a file's columns hold.
SAMPLE_RECORDS = 1000
BLOCK_RECORDS = 1024


class Records(ABC):
    """One pass over a file of records. Columns are numbered from 0."""

    path: Path
    names: list[str] | None  # of the columns, if the file has any
    sample: list[Sequence[str]]  # each column's first cells
    hides_text = False  # whether it also has lists of objects, which have no column and may hold the text

    @abstractmethod
    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        """For each block of records, the cells of each of those `columns`. A cell may have several lines."""


def as_text(value: Any) -> str:
    """A cell of JSON or Parquet. Null is empty. A list of strings is a sentence's words, or else lines."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(item, str | None) for item in value):
        items = list(filter(None, value))
        return ("\n" if any(" " in item for item in items) or unsegmented_script(items) else " ").join(items)
    # Pandas writes a missing string as NaN.
    if value is None or value != value:
        return ""
    if isinstance(value, int | float):
        return str(value)
    raise ValueError(f"it holds a {type(value).__name__}, and no text")
