"""From a text file to the words of each line. Every reader of sentences goes through here."""

import codecs
import logging
import os
import re
import select
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from io import BufferedIOBase
from itertools import chain, takewhile
from pathlib import Path
from typing import cast

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, open_input, user_path
from rnnlm_jax.text import moses
from rnnlm_jax.text.subwords import WORD_START, Subwords

log = logging.getLogger(__name__)

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_LINE_CHARACTERS = 10_000_000
# iconv's name for UTF-8 in which accents are decomposed, as macOS writes them.
COMPOSING_UTF8 = "utf-8-mac"
_LF, _BYTE_ORDER_MARK = "\n", "\ufeff"
_BLOCK_BYTES = 1 << 18
# When a pipe is silent for this long, its writer may be waiting for the results of what it has sent.
_PAUSE_MILLISECONDS = 1
_is_composed = partial(unicodedata.is_normalized, "NFC")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_NEEDING_NO_WARNING = bytes(
    code for code in range(256) if code != 0xA0 and not _CONTROL_CHARACTER.match(chr(code))
)


def check_encoding(encoding: str, key: str = "data.encoding") -> None:
    try:
        "a".encode("utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding)
    except LookupError:
        require(False, key, encoding, "a text encoding such as utf-8, latin-1 or utf-16")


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
    path: PathLike, encoding: str = "utf-8", key: str = "data.encoding", keep_marks: bool = False
) -> Iterator[str]:
    """Yield each line without its ending. Only LF and CRLF end a line, so numbering matches `wc -l`.

    `key` is the setting that gave the `encoding`. With `keep_marks`, byte-order marks stay.
    """
    for block in read_blocks(path, encoding, key, keep_marks):
        yield from block.split("\n")


def read_blocks(
    path: PathLike, encoding: str = "utf-8", key: str = "data.encoding", keep_marks: bool = False
) -> Iterator[str]:
    """As `read_lines`, with many lines joined by LF. A pipe's lines come as soon as they have arrived."""
    check_encoding(encoding, key)
    file = existing_file(path)
    composes = encoding.lower() == COMPOSING_UTF8
    looks_at_accents = True
    for number, block in _decoded_blocks(file, "utf-8" if composes else encoding, key):
        if composes:
            block = unicodedata.normalize("NFC", block)
        elif looks_at_accents and not _is_composed(block):
            looks_at_accents = False
            log.warning(
                f"{file}, line {number + len(list(takewhile(_is_composed, block.split(_LF))))}: accents are "
                f"decomposed (NFD), so these words differ from the usual, composed ones. To compose them, "
                f"add {key}={COMPOSING_UTF8}"
            )
        # Files joined with `cat` keep their byte-order marks, so any line may start with one.
        if "\r" in block or _BYTE_ORDER_MARK in block:
            mark = "" if keep_marks else _BYTE_ORDER_MARK
            block = _LF.join(line.removeprefix(mark).rstrip("\r") for line in block.split(_LF))
        yield block


def _decoded_blocks(file: Path, encoding: str, key: str) -> Iterator[tuple[int, str]]:
    """Blocks of whole lines without the last LF, each with the number of its first line."""
    decoder = codecs.getincrementaldecoder(encoding)()
    number, unread = 1, ""
    for data in chain(_byte_blocks(file), [b""]):
        try:
            unread += decoder.decode(data, final=not data)
        except UnicodeError as error:
            raise _decoding_error(error, file, number + unread.count(_LF), encoding, key) from error
        if number == 1 and _seems_ended_by_cr(unread):
            if data and len(unread) <= MAX_LINE_CHARACTERS:
                continue
            raise UserError(f"{file} ends its lines with CR alone. Convert it: tr '\\r' '\\n' < OLD > NEW")
        if len(unread) > MAX_LINE_CHARACTERS:
            _require_short_lines(unread, file, number)
        block, ended, unread = unread.rpartition(_LF)
        if ended:
            yield number, block
            number += block.count(_LF) + 1
    if unread:
        yield number, unread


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


def _seems_ended_by_cr(text: str) -> bool:
    """Whether the text is a single line with a CR inside. In a longer text, a CR separates words."""
    first, _, others = text.partition(_LF)
    return "\r" in first.strip("\r") and not others.strip()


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


@cache
def tokenizer_13a() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()


@dataclass(frozen=True)
class Normalizer:
    """How a line becomes words. A model stores its own, so that scoring repeats what training did.

    Attributes:
        lowercase: Lower-case the line.
        tokenize: `none` splits at spaces and tabs; `13a` applies sacreBLEU's default tokeniser, and `moses`
            that of Moses.
        language: Whose rules `moses` follows. None is English.
        truecaser: What `moses` has learned of each word's case, if anything.
        subwords: The SentencePiece model that then cuts the words, if any.

    Example:
        >>> normalizer = rnnlm_jax.Normalizer(lowercase=True, tokenize="13a")
        >>> list(normalizer.sentences(["A room, please.", "<s> Thanks </s>"]))
        [['a', 'room', ',', 'please', '.'], ['thanks']]
    """

    lowercase: bool = False
    tokenize: str = "none"
    language: str | None = None
    truecaser: moses.Truecaser | None = None
    subwords: Subwords | None = None

    def __str__(self) -> str:
        keys = f"data.lowercase={str(self.lowercase).lower()} data.tokenize={self.tokenize}"
        if self.language:
            keys += f" data.language={self.language}"
        return keys + (f" and {len(self.subwords.pieces):,} subwords" if self.subwords else "")

    @property
    def keeps_words(self) -> bool:
        """Whether its tokens are the words between a line's spaces."""
        return self.tokenize == "none" and self.subwords is None

    def for_tokens(self) -> "Normalizer":
        """For text that a decoder gives as tokens. Moses's rules would split one such as l' again."""
        return replace(self, tokenize="none") if self.tokenize == "moses" else self

    def pieces(self, words: list[str]) -> list[str]:
        """The subwords of words that are normalised otherwise. A literal `<unk>` stays whole."""
        if self.subwords is None:
            return words
        cut = self.subwords.cut
        return [piece for word in words for piece in ([word] if word == UNKNOWN else cut(word))]

    def joined(self, tokens: Iterable[str]) -> str:
        """The tokens as text, with any subwords joined into words."""
        if self.subwords is None:
            return " ".join(tokens)
        marked = (WORD_START + token if token == UNKNOWN else token for token in tokens)
        return " ".join(split_words("".join(marked).replace(WORD_START, " ")))

    def readable(self, text: str) -> str:
        """Undo `moses`, as far as rules can: put punctuation back in its place, and capitalise sentences."""
        if self.tokenize != "moses":
            return text
        return moses.detokenize(text, self.language or "en", capitalise=not self.lowercase)

    def sentences(self, lines: Iterable[str], source: str = "The text") -> Iterator[list[str]]:
        """Yield the words of each line, without sentence marks. An empty line gives an empty list."""
        return self.numbered_sentences(enumerate(lines, 1), source)

    def numbered_sentences(
        self, numbered_lines: Iterable[tuple[int, str]], source: str
    ) -> Iterator[list[str]]:
        """As `sentences`, for lines that come with the numbers that warnings should cite."""
        warned_of_marks = False
        look_for_controls = True
        look_for_spaces = self.tokenize == "none"
        for number, line in numbered_lines:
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
            elif self.tokenize == "moses":
                words = moses.tokenize(" ".join(words), self.language or "en")
                words = self.truecaser.truecase(words) if self.truecaser else words
            yield self.pieces(words) if self.subwords else words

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


def characters_to_warn_of(text: bytes) -> set[str]:
    """Which kinds of character that `Normalizer` warns of are in this UTF-8."""
    found = text.translate(None, _NEEDING_NO_WARNING)
    kinds = {"no-break space"} if 0xA0 in found and "\xa0".encode() in text else set()
    return kinds | {"control character"} if found.strip(b"\xa0") else kinds
