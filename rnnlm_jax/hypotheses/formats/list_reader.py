"""Reading an N-best list in whichever format it has.

Each module in `lists/` is one format. It defines:

- `NAME`, the toolkits that write it, for messages;
- `recognises(opening)`, whether a file that begins with these lines has the format;
- `read(lines, reading)`, which yields an `Entry` for each hypothesis, and raises ValueError at a bad line.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, format_suffix, user_path
from rnnlm_jax.hypotheses.formats import lists
from rnnlm_jax.hypotheses.formats.entries import Entry
from rnnlm_jax.hypotheses.formats.lines import Lines, files_of, modules_in
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.lists import json_lists, moses, plain, thot
from rnnlm_jax.hypotheses.formats.speech import espnet, kaldi
from rnnlm_jax.text.records import records_in

# fairseq's log comes first.
_OPENING_LINES = 200


def list_files(path: PathLike) -> list[Path]:
    """A list's one file, or Thot's file for each sentence, or a recogniser's files."""
    written = user_path(path) / moses.NBEST_FILE
    return [written] if written.is_file() else recogniser_files(path) or files_of(path, ".nbl")


def recogniser_files(path: PathLike) -> list[Path]:
    """Empty unless `path` is a folder of ESPnet's or Kaldi's."""
    folder = user_path(path)
    return (espnet.files(folder) or kaldi.files(folder)) if folder.is_dir() else []


def read_list(path: PathLike, reading: ListReading, widths: dict[str, int]) -> Iterator[Entry]:
    """The wanted hypotheses. `widths` has the number of values of each feature met so far, and grows."""
    files = list_files(path)
    if files == recogniser_files(path):
        yield from (espnet if espnet.files(user_path(path)) else kaldi).read(files, reading)
        return
    for number, file in enumerate(files):
        reading.file_number = number
        lines = Lines(file, reading.config.encoding)
        entry = None
        with lines.located():
            list_format = (
                thot
                if len(files) > 1 or ".nbl" in file.suffixes
                else _format_of(lines, bool(reading.config.size))
            )
            for entry in list_format.read(lines, reading):
                for name, values in entry.features.items():
                    if (width := widths.setdefault(name, len(values))) != len(values):
                        raise ValueError(f"{name} has {len(values)} values, and had {width} before")
                yield entry
        if entry is None and reading.thot_files.get(number) == file and reading.config.wants(number):
            raise UserError(f"{file}, the list of sentence {number}, has no hypotheses. Decode it again.")


def _format_of(lines: Lines, has_size: bool) -> Any:
    if format_suffix(lines.path) in (".json", ".jsonl"):
        return json_lists
    # The loosest layouts are tried last.
    formats = sorted(modules_in(lists), key=lambda module: (module is plain, module is moses))
    opening = lines.peek(_OPENING_LINES)
    for list_format in formats:
        # Any text could be plain lines, so only `size` or their scores say that it is.
        is_possible = list_format is not plain or has_size or (opening and "\t" in opening[0])
        if not opening or (is_possible and list_format.recognises(opening)):
            return list_format
    if "|||" not in opening[0] and (records := records_in(opening)):
        raise UserError(
            f"{lines.path} {records}, and no N-best list that can be read here. Write each hypothesis "
            "as: ID ||| WORDS ||| ||| SCORE"
        )
    names = ", ".join(list_format.NAME for list_format in formats)
    raise lines.unknown_format(
        "N-best list",
        f"the lists of {names}, and the folders of ESPnet and Kaldi. Give a word graph as graphs=",
    )


def identity(entry: Entry) -> tuple[int, str, str]:
    """The key for finding duplicates. The same words with other features are another derivation."""
    return entry.sentence, entry.text, " ".join(sorted(map(repr, entry.features.items())))
