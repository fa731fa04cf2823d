"""Reading reference translations."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.metrics.alternations import has_alternations
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.parallel import MAX_SENTENCE_WORDS
from rnnlm_jax.text.reading import empty_text_error, read_lines
from rnnlm_jax.text.records import opening_of, records_in
from rnnlm_jax.text.transcripts import Transcripts, side_by_side, split_ids


class References(NamedTuple):
    """Each reference's lines, all of one length. `ids` are their utterances', if the files are keyed."""

    paths: Sequence[PathLike]
    files: list[list[str]]
    ids: list[str] | None
    may_be_keyed: bool

    def transcripts(self) -> list[Transcripts]:
        return [Transcripts(self.paths[0], lines, self.ids) for lines in self.files]


def read_sentences(path: PathLike, encoding: str, key: str = "data.encoding") -> list[str]:
    """Read every line. An empty one is a sentence too, since files are paired by line number."""
    lines = list(read_lines(path, encoding, key))
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_SENTENCE_WORDS and len(line.split()) > MAX_SENTENCE_WORDS:
            raise UserError(
                f"{path}, line {number}: over the limit of {MAX_SENTENCE_WORDS:,} words. Put one sentence "
                "on each line."
            )
    if not lines:
        raise empty_text_error(path)
    return lines


def checked_transcripts(
    path: PathLike, lines: list[str], options: MetricOptions, columns: int | None = None
) -> Transcripts:
    """The lines without any ids. Records are refused, but for so many `columns` of references."""
    transcripts = split_ids(path, lines, options.keyed)
    if not options.verbatim and (columns or 1) == 1 and (records := records_in(transcripts.lines, False)):
        width = len(opening_of(transcripts.lines)[0].strip().split("\t"))
        several = f"If each column is a reference, add num_refs={width}. " if columns and width > 1 else ""
        raise records.error(path, f"{several}To score its lines as they stand, add verbatim=true")
    return transcripts


def filled_lines(lines: Sequence[str]) -> int:
    """The number of lines, without the empty ones that editors leave at the end."""
    return next((number for number in range(len(lines), 0, -1) if lines[number - 1].strip()), 0)


def read_references(
    paths: Sequence[PathLike], encoding: str, options: MetricOptions, takes_alternations: bool = False
) -> References:
    """Read the reference files, in `encoding` unless `options.refs_encoding` names another."""
    if not paths:
        raise UserError("refs=[] names no file. Give one or more, as refs=[ref.txt].")
    transcripts = []
    for path in paths:
        lines = read_sentences(path, options.refs_encoding or encoding, "refs_encoding")
        if not filled_lines(lines):
            raise empty_text_error(path)
        transcripts.append(transcript := checked_transcripts(path, lines, options, options.num_refs))
        if not (takes_alternations or options.verbatim) and has_alternations(lines, bool(transcript.ids)):
            raise UserError(
                f"{path} has sclite's alternations, such as {{ a / b }}, which only rnnlm-metrics reads. "
                "Keep one of each; to score the braces as words, add verbatim=true"
            )
    files = same_length(paths, side_by_side(transcripts))
    columns = [_columns(path, lines, options.num_refs) for path, lines in zip(paths, files, strict=True)]
    return References(
        paths,
        [lines for file_columns in columns for lines in file_columns],
        transcripts[0].ids,
        options.keyed is None,
    )


def _columns(path: PathLike, lines: list[str], count: int) -> list[list[str]]:
    """The references of a file that has `count` on each line, with tabs between them."""
    if count == 1:
        return [lines]
    rows = [line.split("\t") if line.strip() else [""] * count for line in lines]
    for number, row in enumerate(rows, 1):
        if len(row) < count or any(map(str.strip, row[count:])):
            raise UserError(
                f"{path}, line {number}: there are {len(row)} fields between tabs, and num_refs={count}. "
                "Give each line that many references."
            )
    return [[row[column] for row in rows] for column in range(count)]


def same_length(paths: Sequence[PathLike], files: Sequence[list[str]]) -> list[list[str]]:
    """Cut the files' lines to the length of the shortest. It is an error if that loses any words."""
    length = min(map(len, files))
    if max(map(filled_lines, files)) > length:
        counts = ", ".join(f"{path} has {len(lines):,}" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"The numbers of lines differ: {counts}. Give each sentence one line in each file.")
    return [lines[:length] for lines in files]
