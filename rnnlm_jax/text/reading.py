"""From a text file to the words of each line. Every reader of sentences goes through here."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, open_input, user_path

log = logging.getLogger(__name__)

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_LINE_CHARACTERS = 10_000_000
# iconv's name for UTF-8 in which accents are decomposed, as macOS writes them.
COMPOSING_UTF8 = "utf-8-mac"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def check_encoding(encoding: str, key: str = "data.encoding") -> None:
    try:
        "a".encode("utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding)
    except LookupError:
        require(False, key, encoding, "a text encoding such as utf-8, latin-1 or utf-16")


def existing_file(path: PathLike) -> Path:
    file = user_path(path)
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a text file with one sentence a line.")
    if not file.exists():
        raise UserError(f"The file {file.absolute()} does not exist. Check the path.")
    return file


def empty_text_error(path: PathLike) -> UserError:
    return UserError(f"{path} is empty: it holds no words. Give a text file with one sentence a line.")


def read_lines(
    path: PathLike, encoding: str = "utf-8", key: str = "data.encoding", keep_marks: bool = False
) -> Iterator[str]:
    """Yield each line without its ending. Only LF and CRLF end a line, so numbering matches `wc -l`.

    `key` is the setting that gave the `encoding`. With `keep_marks`, byte-order marks stay.
    """
    check_encoding(encoding, key)
    file = existing_file(path)
    composes = encoding.lower() == COMPOSING_UTF8
    number = 0
    looks_at_accents = True
    try:
        with open_input(file, "rt", encoding="utf-8" if composes else encoding, newline="\n") as stream:
            lines = iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), "")
            for number, line in enumerate(_not_ended_by_cr(lines, file), 1):
                if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                    raise UserError(
                        f"{file}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                        "Put one sentence on each line, ended by LF or CRLF."
                    )
                if composes:
                    line = unicodedata.normalize("NFC", line)
                elif looks_at_accents and not unicodedata.is_normalized("NFC", line):
                    looks_at_accents = False
                    log.warning(
                        f"{file}, line {number}: accents are decomposed (NFD), so these words differ from "
                        f"the usual, composed ones. To compose them, add {key}={COMPOSING_UTF8}"
                    )
                # Files joined with `cat` keep their byte-order marks, so any line may start with one.
                yield (line if keep_marks else line.removeprefix("\ufeff")).rstrip("\r\n")
    except UnicodeError as error:
        raise _decoding_error(error, file, number + 1, encoding, key) from error


def _not_ended_by_cr(lines: Iterator[str], file: Path) -> Iterator[str]:
    """Pass the lines on, but refuse a file whose lines end in CR alone. Elsewhere a CR separates words."""
    opening = list(islice(lines, 1))
    if opening and "\r" in opening[0].strip("\r\n"):
        if opening[0].endswith("\n"):
            opening += islice(lines, 100)
        if not any(map(str.strip, opening[1:])):
            raise UserError(f"{file} ends its lines with CR alone. Convert it: tr '\\r' '\\n' < OLD > NEW")
    return chain(opening, lines)


def _decoding_error(error: UnicodeError, file: Path, number: int, encoding: str, key: str) -> UserError:
    culprit = "the text"
    if isinstance(error, UnicodeDecodeError):
        # The stream decodes ahead of the line that it is asked for.
        number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        culprit = f"the byte 0x{error.object[error.start]:02x}"
    return UserError(
        f"{file}, line {number}: {culprit} is not valid {encoding}. Name the file's encoding, such as "
        f"{key}=latin-1 or {key}=utf-16, or save it as UTF-8."
    )


@cache
def tokenizer_13a() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()


@dataclass(frozen=True)
class Normalizer:
    """How a line becomes words. A model stores its own, so that scoring repeats what training did.

    Attributes:
        lowercase: Lower-case the line.
        tokenize: `none` splits at spaces and tabs; `13a` applies sacreBLEU's default tokeniser.

    Example:
        >>> normalizer = rnnlm_jax.Normalizer(lowercase=True, tokenize="13a")
        >>> list(normalizer.sentences(["A room, please.", "<s> Thanks </s>"]))
        [['a', 'room', ',', 'please', '.'], ['thanks']]
    """

    lowercase: bool = False
    tokenize: str = "none"

    def __str__(self) -> str:
        return f"data.lowercase={str(self.lowercase).lower()} data.tokenize={self.tokenize}"

    def sentences(self, lines: Iterable[str], source: str = "The text") -> Iterator[list[str]]:
        """Yield the words of each line, without sentence marks. An empty line gives an empty list."""
        warned_of_marks = False
        look_for_controls = True
        look_for_spaces = self.tokenize == "none"
        for number, line in enumerate(lines, 1):
            words = split_words(line.lower() if self.lowercase else line)
            if look_for_spaces and "\xa0" in line:
                log.warning(
                    f"{source}, line {number}: a no-break space counts as part of a word, here and below, "
                    "as in rnnlm and KenLM. If it parts words, replace it with a plain space."
                )
                look_for_spaces = False
            if look_for_controls and not line.isprintable() and (control := _CONTROL_CHARACTER.search(line)):
                log.warning(
                    f"{source}, line {number}: the control character {control[0]!r} counts as part of a "
                    "word, here and below, and other tools may refuse such a word. Remove it."
                )
                look_for_controls = False
            if "<" in line:
                words, stray_mark = self._without_marks(words)
                if stray_mark and not warned_of_marks:
                    log.warning(
                        f"{source}, line {number}: {START} or {END} inside a sentence is dropped, here and "
                        "below. If it marks a boundary, put each sentence on its own line."
                    )
                    warned_of_marks = True
            if self.tokenize == "13a":
                # 13a would cut <unk> into three tokens.
                pieces = " ".join(words).split(UNKNOWN)
                words = split_words(f" {UNKNOWN} ".join(map(tokenizer_13a(), pieces)))
            yield words

    def read(self, path: PathLike, encoding: str = "utf-8") -> Iterator[list[str]]:
        return self.sentences(read_lines(path, encoding), str(path))

    @staticmethod
    def _without_marks(words: list[str]) -> tuple[list[str], bool]:
        """The words without `<s>` and `</s>`, and whether one stood anywhere but at the line's ends."""
        inner = split_words(" ".join(words).removeprefix(START).removesuffix(END))
        kept = [word for word in inner if word not in (START, END)]
        return kept, len(kept) < len(inner)


def split_words(line: str) -> list[str]:
    # Not str.split(): rnnlm, SRILM and KenLM keep no-break spaces and Unicode separators inside words.
    spaced = line.replace("\t", " ").replace("\r", " ").replace("\n", " ").strip(" ")
    return list(filter(None, spaced.split(" "))) if "  " in spaced or not spaced else spaced.split(" ")
