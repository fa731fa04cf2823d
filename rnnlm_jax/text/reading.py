"""From a text file to the words of each line. Every reader of sentences goes through here."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from rnnlm_jax.errors import UserError, require
from rnnlm_jax.files import PathLike, open_by_suffix, unpacking

log = logging.getLogger(__name__)

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_LINE_CHARACTERS = 10_000_000


def check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        require(False, "data.encoding", encoding, "a text encoding such as utf-8, latin-1 or utf-16")


def existing_file(path: PathLike) -> Path:
    file = Path(path).expanduser()
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a text file with one sentence a line.")
    if not file.exists():
        raise UserError(f"The file {file.absolute()} does not exist. Check the path.")
    return file


def empty_text_error(path: PathLike) -> UserError:
    return UserError(f"{path} is empty: it holds no words. Give a text file with one sentence a line.")


def read_lines(path: PathLike, encoding: str = "utf-8") -> Iterator[str]:
    """Yield each line without its ending. Only LF and CRLF end a line, so numbering matches `wc -l`."""
    check_encoding(encoding)
    file = existing_file(path)
    number = 0
    try:
        with unpacking(file), open_by_suffix(file, "rt", encoding=encoding, newline="\n") as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if not line.endswith("\n"):
                    _check_unterminated(line, number, file)
                # Files joined with `cat` keep their byte-order marks, so any line may start with one.
                yield line.removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeError as error:
        raise _decoding_error(error, file, number + 1, encoding) from error


def _check_unterminated(line: str, number: int, file: Path) -> None:
    if number == 1 and "\r" in line.strip("\r"):
        raise UserError(f"{file} ends its lines with CR alone. Convert it: tr '\\r' '\\n' < OLD > NEW")
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(
            f"{file}, line {number}: over the limit of {MAX_LINE_CHARACTERS:,} characters. "
            "Put one sentence on each line, ended by LF or CRLF."
        )


def _decoding_error(error: UnicodeError, file: Path, number: int, encoding: str) -> UserError:
    found = "the text"
    if isinstance(error, UnicodeDecodeError):
        # The stream decodes ahead of the line that it is asked for.
        number += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        found = f"the byte 0x{error.object[error.start]:02x}"
    return UserError(
        f"{file}, line {number}: {found} is not valid {encoding}. Name the file's encoding, such as "
        "data.encoding=latin-1 or data.encoding=utf-16, or save it as UTF-8."
    )


@cache
def tokenizer_13a() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()


@dataclass(frozen=True)
class Normalizer:
    """How a line becomes words. A model stores its own, so that scoring repeats what training did."""

    lowercase: bool = False
    tokenize: str = "none"

    def __str__(self) -> str:
        return f"data.lowercase={str(self.lowercase).lower()} data.tokenize={self.tokenize}"

    def sentences(self, lines: Iterable[str], source: str = "The text") -> Iterator[list[str]]:
        """Yield the words of each line, without sentence marks. An empty line gives an empty list."""
        warned = False
        look_for_spaces = self.tokenize == "none"
        for number, line in enumerate(lines, 1):
            words = split_words(line.lower() if self.lowercase else line)
            if look_for_spaces and "\xa0" in line:
                log.warning(
                    f"{source}, line {number}: a no-break space counts as part of a word, here and below, "
                    "as in rnnlm and KenLM. If it parts words, replace it with a plain space."
                )
                look_for_spaces = False
            if "<" in line:
                words, stray_mark = self._without_marks(words)
                if stray_mark and not warned:
                    log.warning(
                        f"{source}, line {number}: {START} or {END} inside a sentence is dropped, here and "
                        "below. If it marks a boundary, put each sentence on its own line."
                    )
                    warned = True
            if self.tokenize == "13a":
                # 13a would cut <unk> into three tokens.
                pieces = " ".join(words).split(UNKNOWN)
                words = split_words(f" {UNKNOWN} ".join(map(tokenizer_13a(), pieces)))
            yield words

    def read(self, path: PathLike, encoding: str = "utf-8") -> Iterator[list[str]]:
        return self.sentences(read_lines(path, encoding), str(path))

    @staticmethod
    def _without_marks(words: list[str]) -> tuple[list[str], bool]:
        """Also says whether a mark stood anywhere but at the line's ends."""
        inner = split_words(" ".join(words).removeprefix(START).removesuffix(END))
        kept = [word for word in inner if word not in (START, END)]
        return kept, len(kept) < len(inner)


def split_words(line: str) -> list[str]:
    # Not str.split(): rnnlm, SRILM and KenLM keep no-break spaces and Unicode separators inside words.
    spaced = line.replace("\t", " ").replace("\r", " ").replace("\n", " ").strip(" ")
    return list(filter(None, spaced.split(" "))) if "  " in spaced or not spaced else spaced.split(" ")
