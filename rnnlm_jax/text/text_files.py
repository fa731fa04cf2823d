"""A text as it is stored: in one file or in shards, plain or as records. Its readers take it line by line."""

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, format_suffix, temporary_folder
from rnnlm_jax.core.warning_log import note_field
from rnnlm_jax.store.checksums import contents_hash
from rnnlm_jax.text.fields import Field, described_column, id_column, is_header, text_column
from rnnlm_jax.text.formats.base import Records
from rnnlm_jax.text.formats.json_lines import JsonLines
from rnnlm_jax.text.formats.parquet import Parquet, is_parquet
from rnnlm_jax.text.formats.tables import Layout, Table, layout_of
from rnnlm_jax.text.formats.tmx import Tmx
from rnnlm_jax.text.reading import codec_of, read_blocks
from rnnlm_jax.text.records import is_json, is_number, is_xml, opening_of, records_in, require_sentences
from rnnlm_jax.text.shards import shards_of
from rnnlm_jax.text.sources import Text, as_file, rereadable
from rnnlm_jax.text.transcripts import Transcripts, has_ids, looks_like_id, without_ids

_LINE_END = re.compile(r"\r\n?")
# A shard with fewer lines shows too little of its format, and may be read as the one before it.
_TELLING_LINES = 20


class Keys(NamedTuple):
    """The settings that messages name."""

    encoding: str = "data.encoding"
    field: str = "data.field"
    verbatim: str = "data.verbatim"


SOURCE_KEYS = Keys(field="data.source.field")


class Plain(NamedTuple):
    blocks: Iterator[str]
    had_ids: bool = False


@dataclass(frozen=True)
class TextFiles:
    name: str
    files: tuple[Path, ...]
    encoding: str = "utf-8"
    field: Field | None = None  # plain files have no use for it
    verbatim: bool = False  # without a `field`, the lines are taken as they stand
    keeps_ids: bool = False  # the lines of keyed transcripts keep their utterance ids
    splits_documents: bool = True  # or else each record is one line
    keys: Keys = Keys()  # noqa: RUF009

    def __str__(self) -> str:
        return self.name

    @property
    def is_on_disk(self) -> bool:
        return all(map(Path.is_file, self.files))

    def rereadable(self) -> "TextFiles":
        """With copies in the place of pipes."""
        return replace(self, files=tuple(map(rereadable, self.files)))

    def identity(self) -> list[object]:
        """All that decides its lines."""
        contents = [(contents_hash(file), file.suffix.lower(), format_suffix(file)) for file in self.files]
        return [contents, self.encoding, self.field, self.verbatim, self.keeps_ids, self.splits_documents]

    def lines(self, cut_long: bool = False) -> Iterator[str]:
        return chain.from_iterable(block.split("\n") for block in self.blocks(cut_long))

    def blocks(self, cut_long: bool = False) -> Iterator[str]:
        """As `read_blocks`."""
        for shard in self.shards(cut_long):
            if isinstance(shard, Plain):
                yield from shard.blocks
            else:
                yield from (self._as_lines(cells) for (cells,) in shard.cells([self._column(shard)]))

    def transcripts(self) -> Transcripts:
        """All lines, with what any records tell of their order."""
        lines, ids, sizes = list[str](), list[str](), list[int]()
        for shard in self.shards():
            if isinstance(shard, Plain):
                lines += chain.from_iterable(block.split("\n") for block in shard.blocks)
                continue
            named = id_column(shard, column := self._column(shard))
            for cells, *names in shard.cells([column] if named is None else [column, named]):
                documents = [self._as_lines([cell]).split("\n") for cell in cells]
                lines += chain(*documents)
                sizes += map(len, documents)
                ids += chain(*names)
        are_usable = len(set(ids)) == len(ids) == len(lines)
        return Transcripts(self.name, lines, None, ids if are_usable else None, sizes)

    def as_plain_file(self) -> Path:
        """Its one file if that is plain, or else a temporary file of its lines."""
        text = self.rereadable()
        if len(text.files) == 1 and isinstance(only := next(text.shards()), Plain) and not only.had_ids:
            return text.files[0]
        with new_text_file(f"{self.files[0].stem[:100]} (its text)", self.encoding) as file:
            file.writelines(f"{block}\n" for block in text.blocks())
        return Path(file.name)

    def shards(
        self, cut_long: bool = False, pairs: Sequence[Field | None] | None = None
    ) -> Iterator[Records | Plain]:
        """Each file, in its format. If it must hold `pairs`, those are the names that its header may have."""
        earlier: Records | Plain | None = None
        for file in self.files:
            yield (earlier := self._opened(file, cut_long, pairs, earlier))

    def _opened(
        self,
        file: Path,
        cut_long: bool,
        pairs: Sequence[Field | None] | None,
        earlier: Records | Plain | None,
    ) -> Records | Plain:
        if is_parquet(file):
            return Parquet(file)
        as_it_stands = self.verbatim and self.field is None and pairs is None
        if format_suffix(file) == ".tmx" and not as_it_stands:
            return Tmx(file)
        blocks = read_blocks(file, self.encoding, self.keys.encoding, cut_long=cut_long)
        # Only what has arrived is looked at, since a pipe's writer may be waiting for its scores.
        first = next(blocks, None)
        blocks = chain([] if first is None else [first], blocks)
        if as_it_stands or not (opening := opening_of((first or "").split("\n", 5000)[:5000])):
            return Plain(blocks)
        if opening[0].lstrip().startswith("{") and (
            is_json(opening) or format_suffix(file).startswith(".json")
        ):
            return JsonLines(file, blocks)
        if file.is_file() and is_xml(opening) and any("<tmx" in line for line in opening[:10]):
            return Tmx(file)
        if not self.verbatim:
            require_sentences(file, opening, self.keys.verbatim)
        layout = self._layout(file, opening, pairs, earlier)
        is_keyed = self._is_keyed(opening, layout, earlier) and pairs is None
        if layout and not is_keyed:
            return Table(file, blocks, layout, keeps_empty=pairs is not None and layout.names is None)
        if self.keeps_ids or self.verbatim:
            return Plain(blocks)
        if not is_keyed:
            is_settled = file.is_file() or len(opening) >= _TELLING_LINES
            return Plain(blocks if is_settled else self._still_plain(file, blocks))
        if not (layout or self.field) and all(
            is_number(line.split()[0]) for line in opening[:_TELLING_LINES]
        ):
            raise UserError(
                f"The lines of {file} begin with numbers. If those are ids, add {self.keys.field}=2; "
                f"if they are words, {self.keys.verbatim}=true"
            )
        note_field(self.name, "the words without their utterance ids")
        words = (without_ids(block.split("\n"), opening[:_TELLING_LINES]) for block in blocks)
        return Plain(map("\n".join, words), had_ids=True)

    def _still_plain(self, pipe: Path, blocks: Iterator[str]) -> Iterator[str]:
        """The `blocks` of a pipe whose first lines were too few to tell."""
        opening: list[str] = []
        for block in blocks:
            if len(opening) < _TELLING_LINES:
                opening += opening_of(block.split("\n"))
                if records := records_in(opening):
                    raise UserError(
                        f"{pipe} {records}, which its first line did not show. Save it to a file; or to take "
                        f"its lines as they stand, add {self.keys.verbatim}=true"
                    )
            yield block

    def _layout(
        self,
        file: Path,
        opening: list[str],
        pairs: Sequence[Field | None] | None,
        earlier: Records | Plain | None,
    ) -> Layout | None:
        is_named = partial(is_header, asked_for=[self.field, *(pairs or ())], of_pairs=pairs is not None)
        layout = layout_of(file, opening, is_named, is_expected=pairs is not None or self.field is not None)
        is_alike = isinstance(earlier, Table) and format_suffix(earlier.path) == format_suffix(file)
        if isinstance(earlier, Table) and is_alike and not (layout and layout.names):
            # `split` leaves a header only in the first shard.
            separator = earlier.layout.separator
            fits = opening[0].count(separator) + 1 == earlier.width and all(
                separator in line for line in opening
            )
            return earlier.layout._replace(skipped=0) if fits else layout
        return layout

    def _is_keyed(self, opening: list[str], layout: Layout | None, earlier: Records | Plain | None) -> bool:
        """Whether its lines are an utterance id and words, be there a space or a tab between them."""
        has_more_columns = layout and 2 * sum(
            len(re.findall("\t+", one.strip())) > 1 for one in opening
        ) > len(opening)
        if layout and (layout != Layout("\t") or self.field or has_more_columns):
            return False
        follows_keyed = isinstance(earlier, Plain) and earlier.had_ids and len(opening) < _TELLING_LINES
        return has_ids(opening) or (follows_keyed and all(looks_like_id(line.split()[0]) for line in opening))

    def _column(self, records: Records) -> int:
        column = text_column(records, self.field, self.keys.field)
        note_field(self.name, described_column(records, column))
        return column

    def _as_lines(self, cells: Sequence[str]) -> str:
        text = "\n".join(cells)
        if "\r" not in text and text.count("\n") < len(cells):
            return text
        if self.splits_documents:
            return _LINE_END.sub("\n", "\n".join(cell.rstrip("\r\n") for cell in cells))
        return "\n".join(map(on_one_line, cells))


def on_one_line(cell: str) -> str:
    return cell.replace("\n", " ").replace("\r", " ")


def open_text(
    text: Text, key: str, encoding: str = "utf-8", field: Field | None = None, verbatim: bool = False
) -> TextFiles:
    """The text that the setting `key` names or, in Python, holds. Its files must exist."""
    files = shards_of(named := as_file(text, key, encoding))
    name = str(named if files[1:] else files[0])
    return TextFiles(name, tuple(files), encoding, field, verbatim)


def as_sides(source: TextFiles, target: TextFiles) -> tuple[TextFiles, TextFiles]:
    """The two sides of parallel text, which can be read again. Where a record has both, it is one pair."""
    are_apart = source.files != target.files
    source = replace(source, splits_documents=are_apart, keys=SOURCE_KEYS).rereadable()
    files = target.rereadable().files if are_apart else source.files
    return source, replace(target, files=files, splits_documents=are_apart)


def new_text_file(name: PathLike, encoding: str) -> IO[str]:
    """An open temporary file, which stays until the process ends."""
    (folder := temporary_folder() / uuid.uuid4().hex[:16]).mkdir()
    return (folder / name).open("w", encoding=codec_of(encoding), newline="\n")
