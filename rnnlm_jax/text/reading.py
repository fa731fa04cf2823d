"""From a text file to its lines. Every reader of sentences goes through here."""

import codecs
import os
import re
import select
import unicodedata
from collections.abc import Iterator
from functools import partial
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import cast

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, open_input, user_path
from rnnlm_jax.core.warning_log import warn

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_LINE_CHARACTERS = 10_000_000
# iconv's name for UTF-8 in which accents are decomposed, as macOS writes them.
COMPOSING_UTF8 = "utf-8-mac"
_LF, _BYTE_ORDER_MARK = "\n", "\ufeff"
_BLOCK_BYTES = 1 << 18
# When a pipe is silent for this long, its writer may be waiting for the results of what it has sent.
_PAUSE_MILLISECONDS = 1
_BARE_CR = re.compile(r"(?<=[^\r\n])\r+(?=[^\r\n])")
# By their first bytes, the formats in which corpora are stored that are not text.
_BINARY_FORMATS = {
    b"PAR1": "a piped, compressed or damaged Parquet file",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"PK\x03\x04": "a zip archive, as Word and Excel save",
    b"%PDF-": "a PDF file",
    b"SQLite format 3": "an SQLite database",
}


def check_encoding(encoding: str, key: str = "data.encoding") -> None:
    try:
        "a".encode(codec_of(encoding))
    except LookupError:
        require(False, key, encoding, "a text encoding such as utf-8, latin-1 or utf-16")


def codec_of(encoding: str) -> str:
    return "utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding


def existing_file(path: PathLike) -> Path:
    file = user_path(path)
    # Unlike `Path.exists`, this does not raise when a long sentence is given as a path.
    if not os.path.exists(file):  # noqa: PTH110
        is_sentence = isinstance(path, str) and path.count(" ") > 1 and os.sep not in path
        hint = " From Python, give sentences as a list of strings for each file." if is_sentence else ""
        raise UserError(f"The file {file.absolute()} does not exist. Check the path.{hint}")
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a text file with one sentence a line.")
    return file


def empty_text_error(path: PathLike) -> UserError:
    return UserError(f"{path} is empty: it holds no words. Give a text file with one sentence a line.")


def read_lines(
    path: PathLike,
    encoding: str = "utf-8",
    key: str = "data.encoding",
    keep_marks: bool = False,
    cut_long: bool = False,
) -> Iterator[str]:
    """Yield each line without its ending.

    `key` is the setting that gave the `encoding`. With `keep_marks`, byte-order marks stay. With `cut_long`,
    a line that is over the limit comes as several, cut between words.
    """
    for block in read_blocks(path, encoding, key, keep_marks, cut_long):
        yield from block.split("\n")


def read_blocks(
    path: PathLike,
    encoding: str = "utf-8",
    key: str = "data.encoding",
    keep_marks: bool = False,
    cut_long: bool = False,
) -> Iterator[str]:
    """As `read_lines`, with many lines joined by LF. A pipe's lines come as soon as they have arrived."""
    check_encoding(encoding, key)
    file = existing_file(path)
    composes = encoding.lower() == COMPOSING_UTF8
    for block in _decoded_blocks(file, codec_of(encoding), key, cut_long):
        if composes:
            block = unicodedata.normalize("NFC", block)
        # Files joined with `cat` keep their byte-order marks, so any line may start with one.
        if "\r" in block or _BYTE_ORDER_MARK in block:
            mark = "" if keep_marks else _BYTE_ORDER_MARK
            block = _LF.join(line.removeprefix(mark).rstrip("\r") for line in block.split(_LF))
        yield block


def _decoded_blocks(file: Path, encoding: str, key: str, cut_long: bool) -> Iterator[str]:
    """Blocks of whole lines without the last LF."""
    decoder = codecs.getincrementaldecoder(encoding)()
    number, unread = 1, ""
    ends_at_cr = is_cutting = False
    for index, data in enumerate(chain(_byte_blocks(file), [b""])):
        if index == 0:
            _require_text(data, file, encoding, key)
        try:
            unread += decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise _decoding_error(error, file, number + unread.count(_LF), encoding, key) from error
        if "\r" in unread and (ends_at_cr := ends_at_cr or _ends_lines_with_cr(unread, number - 1)):
            # A CR that ends the block may be half of a CRLF.
            unread = re.sub(r"\r\n|\r(?!\Z)" if data else r"\r\n?", _LF, unread)
        if len(unread) > MAX_LINE_CHARACTERS and not (cut_long and " " in unread[-_BLOCK_BYTES:]):
            _require_short_lines(unread, file, number)
        block, ended, unread = unread.rpartition(_LF)
        if ended:
            is_cutting = False
            yield block
            number += block.count(_LF) + 1
        if is_cutting or len(unread) > MAX_LINE_CHARACTERS:
            if not is_cutting:
                warn(
                    f"{file}, line {number}: this line is cut into sentences of about {_BLOCK_BYTES:,} "
                    f"characters, after its first {MAX_LINE_CHARACTERS:,}."
                )
            is_cutting = True
            block, _, unread = unread.rpartition(" ")
            yield block
    if unread:
        yield unread


def _require_text(opening: bytes, file: Path, encoding: str, key: str) -> None:
    for magic_number, kind in _BINARY_FORMATS.items():
        if opening.startswith(magic_number) and (b"\0" in opening or not opening.isascii()):
            raise UserError(f"{file} is {kind}, and not text. Write its sentences to a file, one a line.")
    if 4 * opening.count(b"\0") > len(opening) and b"\0" not in "a".encode(encoding):
        raise UserError(
            f"{file} is full of zero bytes, as UTF-16 is. Name its encoding, such as {key}=utf-16, or save "
            "it as UTF-8."
        )


def _byte_blocks(file: Path) -> Iterator[bytes]:
    with open_input(file) as stream:
        if file.is_file():
            yield from iter(partial(stream.read, _BLOCK_BYTES), b"")
            return
        arrivals = select.poll()
        arrivals.register(stream, select.POLLIN)
        block = bytearray()
        while data := cast(BufferedIOBase, stream).read1(_BLOCK_BYTES):
            block += data
            if len(block) >= _BLOCK_BYTES or not arrivals.poll(_PAUSE_MILLISECONDS):
                yield bytes(block)
                block.clear()
        if block:
            yield bytes(block)


def _ends_lines_with_cr(text: str, earlier_lines: int) -> bool:
    """Whether CR alone is a line end here. An occasional one among LFs is a gap, as `wc -l` has it."""
    crs = text.count("\r") - text.count("\r\n") and len(_BARE_CR.findall(text))
    lines = text.rstrip().count(_LF) + 1
    return crs >= max(min(earlier_lines + lines, 2 + lines // 10), 1)


def _require_short_lines(text: str, file: Path, first_number: int) -> None:
    for number, line in enumerate(text.split(_LF), first_number):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(
                f"{file}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Put one sentence on each line, ended by LF or CRLF."
            )


def _decoding_error(error: UnicodeError, file: Path, number: int, encoding: str, key: str) -> UserError:
    culprit = "the text"
    if isinstance(error, UnicodeDecodeError):
        number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        culprit = f"the byte 0x{error.object[error.start]:02x}"
    return UserError(
        f"{file}, line {number}: {culprit} is not valid {encoding}. Name the file's encoding, such as "
        f"{key}=latin-1 or {key}=utf-16, or save it as UTF-8."
    )


def split_words(line: str) -> list[str]:
    # Not str.split(): rnnlm, SRILM and KenLM keep no-break spaces and Unicode separators inside words.
    spaced = line.replace("\t", " ").replace("\r", " ").replace("\n", " ").strip(" ")
    return list(filter(None, spaced.split(" "))) if "  " in spaced or not spaced else spaced.split(" ")
