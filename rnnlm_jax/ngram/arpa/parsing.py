"""From an ARPA file's bytes to its entries. A compiled loop takes the ordinary lines, Python the rest."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_input
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.ngram.arpa.kernels import Entries, parse_entries
from rnnlm_jax.ngram.config import MAX_ORDER
from rnnlm_jax.ngram.trie import LOG10_ZERO, require_room
from rnnlm_jax.text.reading import MAX_LINE_CHARACTERS
from rnnlm_jax.text.spellings import Spellings

_CHUNK_BYTES = 1 << 22
_DATA_LINE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*\\data\\[ \t\r]*\n", re.MULTILINE)
_FIELD = re.compile(rb"[^ \t\r]+")
_AGAIN = "Copy the file again, or have its toolkit write it again."
_CONVERT = "Convert it with IRSTLM: compile-lm --text=yes FILE model.arpa"
_OTHER_FORMATS = {
    b"mmap lm http://kheafield.com/code": "a KenLM binary, which must be given as a file and uncompressed.",
    b"SRILM_BINARY_NGRAM": "an SRILM binary. Convert it: ngram -order ORDER -lm FILE -write-lm model.arpa",
    b"iARPA": f"in IRSTLM's iARPA format, whose numbers are not ARPA's probabilities. {_CONVERT}",
    b"qARPA": "in IRSTLM's quantised format. Give the ARPA file that quantize-lm read.",
    b"Qblmt": "a quantised IRSTLM binary. Give the ARPA file that quantize-lm read.",
    b"blmt": f"an IRSTLM binary. {_CONVERT}",
}


def is_arpa_file(path: Path) -> bool:
    with open_input(path) as stream:
        return _DATA_LINE.search(stream.read(_CHUNK_BYTES)) is not None


class ArpaParser:
    """Reads an ARPA file's header at once. Then call `unigrams`, and `entries` for each higher order."""

    def __init__(self, stream: IO[bytes], path: Path, encoding: str = "utf-8") -> None:
        self._stream = stream
        self.path = path
        self._encoding = encoding
        self._text = b""
        self._start = 0
        self._line = 0
        self._warned = False
        self._heading: list[bytes] = []
        self._counted: list[int] = []
        self._skip_to_data()
        self.sizes: list[int] = []
        while (fields := self._next_fields("its list of counts"))[0] == b"ngram":
            count = re.fullmatch(rb"ngram (\d{1,9}) ?= ?(\d{1,18})", b" ".join(fields))
            if not count or int(count[1]) != len(self.sizes) + 1:
                raise self._unexpected(fields, f"ngram {len(self.sizes) + 1}=COUNT")
            if len(self.sizes) == MAX_ORDER:
                raise self.error(f"the order is over the limit of {MAX_ORDER}.", "Use a lower one.")
            self.sizes.append(int(count[2]))
        if not self.sizes:
            raise self._unexpected(fields, "ngram 1=COUNT")
        needed = sum(size * (40 + 8 * order) for order, size in enumerate(self.sizes, 1))
        what = f"{path}, whose header lists {sum(self.sizes):,} n-grams,"
        require_room(sum(self.sizes), needed, what, "Prune the model.")
        self._heading = fields

    def error(self, problem: str, advice: str = _AGAIN, line: int | None = None) -> UserError:
        return UserError(f"{self.path}, line {line or self._line}: {problem} {advice}")

    def unigrams(self) -> Iterator[tuple[str, float, float]]:
        """Each word, its log10 probability and its back-off."""
        count = 0
        is_listed = self._begin_section(1)
        while is_listed and (entry := self._entry(1)):
            (word,), log10_prob, backoff = entry
            count += 1
            try:
                yield word.decode(self._encoding), log10_prob, backoff
            except UnicodeDecodeError as error:
                advice = "Add data.lm_encoding=latin-1 or the like, or convert it: iconv -f latin1 -t utf-8"
                problem = f"the word {_shown([word])} is not valid {self._encoding.upper()}."
                raise self.error(problem, advice) from error
        self._end_section(count)

    def entries(self, order: int, ids: dict[bytes, int], spellings: Spellings) -> Entries:
        size = self.sizes[order - 1]
        filled = 0
        entries = Entries(
            np.empty((size, order), "i4"), *(np.empty(size, kind) for kind in ("f4", "f4", "i8"))
        )
        is_listed = self._begin_section(order)
        while is_listed:
            self._start, self._line, filled = parse_entries(
                np.frombuffer(self._text, np.uint8), self._start, self._line, spellings, entries, filled
            )
            if not (entry := self._entry(order)):
                break
            if filled == len(entries.rows):
                entries = Entries(
                    *(np.resize(array, (2 * filled + 1, *array.shape[1:])) for array in entries)
                )
            words, entries.log10_probs[filled], entries.backoffs[filled] = entry
            if missing := [word for word in words if word not in ids]:
                raise self.error(f"the word {_shown(missing[:1])} is not among the 1-grams.")
            entries.rows[filled] = [ids[word] for word in words]
            entries.lines[filled] = self._line
            filled += 1
        self._end_section(filled)
        return Entries(*(array[:filled] for array in entries))

    def _entry(self, order: int) -> tuple[list[bytes], float, float] | None:
        """The next entry, or None at the next heading."""
        fields = self._next_fields(f"the {order}-grams, with no \\end\\")
        if fields[0].startswith(b"\\"):
            self._heading = fields
            return None
        if len(fields) not in (order + 1, order + 2):
            words = "1 word" if order == 1 else f"{order} words"
            raise self._unexpected(fields, f"a log10 probability, {words} and perhaps a back-off")
        log10_prob = self._number(fields[0])
        backoff = self._number(fields[-1]) if len(fields) == order + 2 else 0.0
        if log10_prob > 0 and not self._warned:
            warn(f"{self.path}, line {self._line}: a probability above 1 is read as 1, here and below.")
            self._warned = True
        return fields[1 : order + 1], min(log10_prob, 0), backoff

    def _number(self, field: bytes) -> float:
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        if not value <= -LOG10_ZERO:
            raise self._unexpected([field], "the log10 of a probability or of a back-off, such as -1.25,")
        return max(value, LOG10_ZERO)

    def _begin_section(self, order: int) -> bool:
        """Whether the order has its heading. Some writers leave out that of an empty one."""
        heading = f"\\{order}-grams:"
        if self._heading != [heading.encode()] and self.sizes[order - 1]:
            raise self._unexpected(self._heading, heading)
        return self._heading == [heading.encode()]

    def _end_section(self, count: int) -> None:
        self._counted.append(count)
        if len(self._counted) < len(self.sizes):
            return
        if self._heading != [b"\\end\\"]:
            raise self._unexpected(self._heading, "\\end\\")
        if self._counted != self.sizes:
            found, listed = (" / ".join(f"{n:,}" for n in sizes) for sizes in (self._counted, self.sizes))
            warn(f"{self.path} has {found} n-grams, and its header lists {listed}. It is read as it stands.")

    def _unexpected(self, fields: list[bytes], expected: str) -> UserError:
        return self.error(f"expected {expected} and found {_shown(fields)}.")

    def _skip_to_data(self) -> None:
        self._text = self._stream.read(_CHUNK_BYTES)
        opening = self._text.removeprefix(b"\xef\xbb\xbf").lstrip()
        for signature, explanation in _OTHER_FORMATS.items():
            if opening.startswith(signature):
                raise UserError(f"{self.path} is {explanation}")
        if not (data := _DATA_LINE.search(self._text)):
            raise UserError(
                f"{self.path} is no model: an ARPA file has a line \\data\\ near its start, and is in UTF-8 "
                "with LF or CRLF line ends. Give such a file, or the folder that rnnlm-train, rnnlm-ngram "
                "or rnnlm-mix wrote."
            )
        self._line = self._text.count(b"\n", 0, data.end())
        self._take(self._text[data.end() :])

    def _take(self, chunk: bytes) -> None:
        """Make `chunk`, with the rest of its last line, the text in hand."""
        rest = self._stream.readline(MAX_LINE_CHARACTERS)
        if len(rest) == MAX_LINE_CHARACTERS:
            line = self._line + chunk.count(b"\n") + 1
            raise self.error(f"over the limit of {MAX_LINE_CHARACTERS:,} bytes.", line=line)
        self._text = chunk + rest
        self._start = 0
        if self._text and not self._text.endswith(b"\n"):
            self._text += b"\n"

    def _next_fields(self, within: str) -> list[bytes]:
        """The fields of the next line that is not blank. `within` names the section, for an error."""
        while True:
            if self._start == len(self._text):
                self._take(self._stream.read(_CHUNK_BYTES))
                if not self._text:
                    raise self.error(f"the file is truncated: it ends in {within}.")
            end = self._text.index(b"\n", self._start)
            fields = _FIELD.findall(self._text, self._start, end)
            self._start = end + 1
            self._line = self._line + 1
            if fields:
                return fields


def _shown(fields: list[bytes]) -> str:
    return repr(b" ".join(fields)[:80].decode(errors="replace")).replace("\\\\", "\\")
