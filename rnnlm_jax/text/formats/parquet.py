"""Parquet files, through PyArrow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.extras import require_extra
from rnnlm_jax.core.files import first_bytes
from rnnlm_jax.text.formats.base import BLOCK_RECORDS, SAMPLE_RECORDS, Records, as_text

_BUFFER_BYTES = 1 << 20


def is_parquet(path: Path) -> bool:
    # The first page's header follows the magic number, so text that begins with PAR1 is not taken.
    return first_bytes(path, 5) == b"PAR1\x15"


class Parquet(Records):
    """Only the columns in use are read, so audio or images beside the text cost nothing."""

    def __init__(self, path: Path) -> None:
        require_extra("parquet", f"The Parquet file {path}", "pyarrow")
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        def is_readable(kind: Any) -> bool:
            inner = getattr(kind, "value_type", kind)
            return pa.types.is_integer(kind) or inner in (pa.string(), pa.large_string(), pa.string_view())

        self.path = path
        with self._naming_failures():
            # Without these options, a row group is read whole.
            self._file = ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            columns = _flattened(self._file.schema_arrow.empty_table()).schema
        readable = [one.name for one in columns if is_readable(one.type)]
        self.hides_text = any("list<" in str(one.type) and "struct<" in str(one.type) for one in columns)
        self.names = columns.names
        opening = dict(zip(readable, next(self._blocks(readable, SAMPLE_RECORDS), []), strict=False))
        self.sample = [opening.get(name, []) for name in columns.names]

    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        assert self.names is not None
        yield from self._blocks([self.names[column] for column in columns], BLOCK_RECORDS)
        self._file.close()

    def _blocks(self, names: list[str], size: int) -> Iterator[list[Sequence[str]]]:
        import pyarrow as pa

        with self._naming_failures():
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                table = _flattened(pa.Table.from_batches([batch]))
                values = (table[name].to_pylist() for name in names)
                yield [one if set(map(type, one)) == {str} else list(map(as_text, one)) for one in values]

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        import pyarrow as pa

        try:
            yield
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise UserError(
                f"The Parquet file {self.path} cannot be read: {str(error).strip().rstrip('.')}. Copy it "
                "again, or name a column of strings."
            ) from error


def _flattened(table: Any) -> Any:
    """With a column, named with dots, for each member of a struct."""
    flat = table.flatten()
    return flat if flat.schema == table.schema else _flattened(flat)
