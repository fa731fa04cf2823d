"""The model file of Mikolov's rnnlm, version 10, as text or binary. docs/formats.md gives the layout."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_input, open_output
from rnnlm_jax.text.reading import END, split_words
from rnnlm_jax.text.vocabulary import Vocabulary

VERSION = 10
# rnnlm goes by their order, not their labels. Each has a short name, if it is read, and a default.
_FIELDS = {
    "version": ("version", VERSION),
    "file format": ("binary", 0),
    "training data file": ("", "unknown"),
    "validation data file": ("", "unknown\n"),
    "last probability of validation data": ("", "-100000000.000000"),
    "number of finished iterations": ("", 0),
    "current position in training data": ("", 0),
    "current probability of training data": ("", "0.000000"),
    "save after processing # words": ("", 0),
    "# of training words": ("tokens", 0),
    "input layer size": ("inputs", 0),
    "hidden layer size": ("hidden", 0),
    "compression layer size": ("compression", 0),
    "output layer size": ("outputs", 0),
    "direct connections": ("direct", 0),
    "direct order": ("direct_order", 3),
    "bptt": ("bptt", 0),
    "bptt block": ("bptt_block", 10),
    "vocabulary size": ("words", 0),
    "class size": ("classes", 0),
    "old classes": ("old_classes", 0),
    "independent sentences mode": ("independent", 0),
    "starting learning rate": ("", "0.100000"),
    "current learning rate": ("", "0.100000"),
    "learning rate decrease": ("", 0),
}
_HEADINGS = ("Hidden layer activation", "Weights 0->1", "\nWeights 1->2", "Direct connections")
_PIECE = 1 << 20


@dataclass
class RnnlmFile:
    header: dict[str, int]  # by the short names in `_FIELDS`
    vocabulary: Vocabulary
    of_word: np.ndarray
    activation: np.ndarray  # [hidden]
    into_hidden: np.ndarray  # [hidden, words + hidden]
    out_of_hidden: np.ndarray  # [words + classes, hidden]
    direct: np.ndarray


def is_rnnlm_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_input(path) as stream:
        return re.match(rb"(\xef\xbb\xbf)?\s*version:", stream.read(200)) is not None


def read_header(path: Path) -> dict[str, int]:
    with _opened(path) as stream:
        return _header(_lines(stream), path)


def read_file(path: Path, encoding: str = "utf-8") -> RnnlmFile:
    with _opened(path) as stream:
        lines = _lines(stream)
        header = _header(lines, path)
        words, hidden, classes = header["words"], header["hidden"], header["classes"]
        next(lines)
        vocabulary, of_word = _vocabulary(lines, header, encoding)
        numbers = np.frombuffer(stream.read(), "<f4") if header["binary"] else _numbers(stream)
        sizes = (hidden, hidden * (words + hidden), (words + classes) * hidden, header["direct"])
        if len(numbers) != sum(sizes):
            raise ValueError(f"it has {len(numbers):,} weights where its header calls for {sum(sizes):,}")
        if not np.isfinite(numbers).all():
            raise ValueError("a weight is not finite")
    activation, into, out_of, direct = np.split(numbers, np.cumsum(sizes)[:-1])
    into, out_of = into.reshape(hidden, -1), out_of.reshape(-1, hidden)
    return RnnlmFile(header, vocabulary, of_word, activation, into, out_of, direct)


def write_file(path: Path, model: RnnlmFile) -> None:
    hidden, inputs = model.into_hidden.shape
    vocabulary = model.vocabulary
    header = model.header | {
        "tokens": int(vocabulary.counts.sum()),
        "inputs": inputs,
        "hidden": hidden,
        "outputs": len(model.out_of_hidden),
        "direct": len(model.direct),
        "words": len(vocabulary),
        "classes": len(model.out_of_hidden) - len(vocabulary),
    }
    lines = [f"{label}: {header.get(name, value)}" for label, (name, value) in _FIELDS.items()]
    lines[1] += "\n"
    lines.append("\n\nVocabulary:")
    rows = enumerate(zip(vocabulary.counts, vocabulary.words, model.of_word, strict=True))
    lines += [f"{index:6d}\t{count:10d}\t{word}\t{label}" for index, (count, word, label) in rows]
    arrays = (model.activation, model.into_hidden, model.out_of_hidden, model.direct)
    with open_output(path, "wb") as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode())
        for heading, array in zip(_HEADINGS, arrays, strict=True):
            if header["binary"]:
                stream.write(np.ascontiguousarray(array, "<f4").tobytes())
                continue
            stream.write(f"\n{heading}:\n".encode())
            for piece in np.split(array.ravel(), range(_PIECE, array.size, _PIECE)):
                stream.write(b"%.6f\n" * len(piece) % tuple(piece.tolist()))


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        with open_input(path) as stream:
            yield stream
    except (ValueError, OverflowError, StopIteration) as error:
        raise UserError(
            f"The rnnlm model {path} is damaged: {str(error) or 'it ends too soon'}. Copy it again."
        ) from error


def _lines(stream: IO[bytes]) -> Iterator[bytes]:
    return filter(None, (line.strip(b" \t\r\n") for line in stream))


def _header(lines: Iterator[bytes], path: Path) -> dict[str, int]:
    header = {}
    for label, (name, _) in _FIELDS.items():
        value = next(lines).partition(b":")[2].strip()
        if name and not value.isdigit():
            raise ValueError(f"its {label!r} is not a whole number")
        if name:
            header[name] = int(value)
        if header["version"] != VERSION:
            raise UserError(
                f"{path} is an rnnlm model of version {header['version']}. Only version {VERSION}, of "
                "rnnlm 0.3e and later, can be read. Train it again."
            )
    for unreadable, feature, flag in (
        (header["compression"], "a compression layer", "-compression"),
        (header["binary"] > 1, "compressed direct connections", "-compress"),
    ):
        if unreadable:
            raise UserError(
                f"The rnnlm model {path} has {feature}, which cannot be read. Make one without {flag}."
            )
    if not min(header["hidden"], header["words"], header["classes"]):
        raise ValueError("a size in its header is 0")
    return header


def _vocabulary(
    lines: Iterator[bytes], header: dict[str, int], encoding: str
) -> tuple[Vocabulary, np.ndarray]:
    words, counts, labels = [], [], []
    for index in range(header["words"]):
        line = next(lines)
        text = line.decode(encoding, "backslashreplace")
        fields = split_words(text)
        if len(fields) != 4 or not (fields[1] + fields[3]).isdecimal():
            raise ValueError(f"entry {index} of its vocabulary is not an index, a count, a word and a class")
        words.append(fields[2])
        counts.append(int(fields[1]))
        labels.append(int(fields[3]))
    of_word = np.array(labels, np.int32)
    if words[0] != END or len(set(words)) < len(words) or not any(counts):
        raise ValueError(f"its vocabulary does not begin with {END}, repeats a word or has no counts")
    if labels[0] or not np.isin(np.diff(of_word), (0, 1)).all() or labels[-1] >= header["classes"]:
        raise ValueError("its classes are not runs of neighbouring words")
    return Vocabulary(words, counts), of_word


def _numbers(stream: IO[bytes]) -> np.ndarray:
    pieces = [np.zeros(0, np.float32)]
    while piece := stream.read(16 * _PIECE) + stream.readline():
        for section in piece.split(b":")[:-1]:
            # A heading stands before the colon.
            pieces.append(_parsed(section.rpartition(b"\n")[0]))
        pieces.append(_parsed(piece.rpartition(b":")[2]))
    return np.concatenate(pieces)


def _parsed(text: bytes) -> np.ndarray:
    """The floats in `text`. Older NumPy only warns at a bad one, which the count of weights then shows."""
    with warnings.catch_warnings(action="ignore"):
        return np.fromstring(text, np.float32, sep=" ") if text.strip() else np.zeros(0, np.float32)
