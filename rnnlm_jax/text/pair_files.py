"""Parallel text whose records have both sides: tables, JSON lines, Parquet and TMX."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import note_field
from rnnlm_jax.text.fields import Field, described_column, pair_columns
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.text_files import Plain, TextFiles, new_text_file, on_one_line


def split_pairs(
    text: TextFiles, chosen: Sequence[Field] | None = None, languages: Sequence[str | None] = (None, None)
) -> list[Path]:
    """Temporary files of the source and the target side, in the same encoding, with a line for each record.

    `chosen` are their columns. Without those, columns that are named for the `languages` are taken.
    """
    with ExitStack() as opened:
        sinks = [
            opened.enter_context(new_text_file(f"{text.files[0].stem[:100]} ({side})", text.encoding))
            for side in ("source", "target")
        ]
        for file, shard in zip(text.files, text.shards(pairs=[*(chosen or ()), *languages]), strict=True):
            if isinstance(shard, Plain):
                if any(map(str.strip, shard.blocks)):
                    raise _one_side_error(file)
                continue
            if len(shard.sample) == 1:
                raise _one_side_error(file)
            columns = pair_columns(shard, chosen, languages)
            note_field(text.name, " and ".join(described_column(shard, column) for column in columns))
            for sides in shard.cells(columns):
                for sink, cells in zip(sinks, sides, strict=True):
                    sink.writelines(f"{on_one_line(cell)}\n" for cell in cells)
        if not sinks[0].tell():
            raise empty_text_error(text.name)
    return [Path(sink.name) for sink in sinks]


def _one_side_error(file: Path) -> UserError:
    return UserError(
        f"{file} has no tab or ||| between a source and a target. Give such a file; or for train.es and "
        "train.en, write the path without the language's suffix: parallel.train=train source=es target=en"
    )
