"""Reading reference translations."""

from collections.abc import Sequence
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.metrics.alternations import has_alternations
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.parallel import MAX_SENTENCE_WORDS
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.records import records_in
from rnnlm_jax.text.text_files import TextFiles
from rnnlm_jax.text.transcripts import Transcripts, side_by_side, split_ids


class References(NamedTuple):
    """Each reference's lines, all of one length. `ids` are their utterances', if the files are keyed."""

    paths: Sequence[PathLike]
    files: list[list[str]]
    ids: list[str] | None
    may_be_keyed: bool
    first: Transcripts  # as it was read

    def transcripts(self) -> list[Transcripts]:
        return [self.first._replace(lines=lines, ids=self.ids) for lines in self.files]


def read_sentences(text: TextFiles) -> Transcripts:
    """Read every line. An empty one is a sentence too, since files are paired by line number."""
    path, lines, *_ = transcripts = text.transcripts()
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_SENTENCE_WORDS and len(line.split()) > MAX_SENTENCE_WORDS:
            raise UserError(
                f"{path}, line {number}: over the limit of {MAX_SENTENCE_WORDS:,} words. Put one sentence "
                "on each line."
            )
    if not lines:
        raise empty_text_error(path)
    return transcripts


def read_transcripts(text: TextFiles, options: MetricOptions, columns: int = 1) -> Transcripts:
    """The lines without any ids. What is left must be no records, but for so many `columns` of references."""
    path, lines, _, *of_records = read_sentences(text)
    transcripts = Transcripts._make([*split_ids(path, lines, options.keyed)[:3], *of_records])
    if not options.verbatim and columns == 1 and (records := records_in(transcripts.lines, False)):
        raise UserError(
            f"{path} {records}, and all of that would be read as words. Name the text's column, as with "
            f"{text.keys.field}=2. To score its lines as they stand, add verbatim=true"
        )
    return transcripts


def filled_lines(lines: Sequence[str]) -> int:
    """The number of lines, without the empty ones that editors leave at the end."""
    return next((number for number in range(len(lines), 0, -1) if lines[number - 1].strip()), 0)


def read_references(
    texts: Sequence[TextFiles], options: MetricOptions, takes_alternations: bool = False
) -> References:
    """Read the `texts` that `options.references` has given."""
    if not texts:
        raise UserError("refs=[] names no file. Give one or more, as refs=[ref.txt].")
    paths, transcripts = [text.name for text in texts], []
    for path, text in zip(paths, texts, strict=True):
        transcripts.append(transcript := read_transcripts(text, options, options.num_refs))
        if not (filled_lines(lines := transcript.lines) or transcript.ids):
            raise empty_text_error(path)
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
        transcripts[0],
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
