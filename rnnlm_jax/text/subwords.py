"""Cutting words into subwords, by a SentencePiece model or by subword-nmt's codes."""

import hashlib
import io
import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.reading import UNKNOWN, split_words

WORD_START, CONTINUED = "▁", "@@"
_WORD_END = "</w>"
MAX_PIECES = 1_000_000
_REMEMBERED_WORDS = 1 << 18
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
# A piece that is a sentence mark or holds a space can be no word of a model.
_NO_WORD = re.compile(r"^</?s>$|[\s\x00]")


def joined_pieces(text: str) -> str:
    """Undo SentencePiece, also where it fell back on bytes."""
    joined = text.replace(" ", "")
    if "<0x" in joined:
        joined = _BYTE_PIECES.sub(_decoded, joined)
    return joined.replace(WORD_START, " ").strip(" ")


def _decoded(pieces: re.Match[str]) -> str:
    characters = bytes.fromhex(pieces[0].replace("<0x", "").replace(">", "")).decode(errors="replace")
    # A line end would shift all later lines.
    return re.sub("[\r\n]", " ", characters)


class Subwords(ABC):
    """A way to cut words that goes word by word, so that it also serves the arcs of a word graph.

    Two are equal if they cut text alike.
    """

    proto: bytes  # the content of its file
    pieces: list[str]
    digest: str
    cut: Callable[[str], list[str]]
    cut_with_runs: Callable[[str], list[str]]  # for a model that is not `Normalizer.canonical`

    @abstractmethod
    def is_cut(self, tokens: list[str]) -> bool:
        """Whether a line's tokens are pieces already."""

    @abstractmethod
    def joined(self, tokens: Iterable[str]) -> str: ...

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subwords) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Subwords({self.digest[:16]})"

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.proto,)


class SentencePieces(Subwords):
    def __init__(self, proto: bytes) -> None:
        from sentencepiece import SentencePieceProcessor

        self.proto = proto
        processor: Any = SentencePieceProcessor()
        try:
            processor.load_from_serialized_proto(proto)
        except RuntimeError as error:
            raise ValueError("it is no SentencePiece model") from error
        ids = [
            index
            for index in range(processor.get_piece_size())
            if not (processor.is_control(index) or processor.is_unknown(index) or processor.is_unused(index))
        ]
        listed: list[str] = processor.id_to_piece(ids)
        self.pieces = [piece for piece in listed if not _NO_WORD.search(piece)]
        usable = set(self.pieces)

        def with_runs(word: str) -> list[str]:
            """As SentencePiece cuts, which leaves a run of characters that it lacks as one piece."""
            return list(processor.encode(word, out_type=str))

        def by_characters(word: str) -> list[str]:
            return [part for piece in with_runs(word) for part in ([piece] if piece in usable else piece)]

        self.cut_with_runs, self.cut = map(lru_cache(_REMEMBERED_WORDS), (with_runs, by_characters))
        spans_words = any(WORD_START in piece.lstrip(WORD_START) for piece in self.pieces)
        if spans_words or not "".join(self.cut("a")).startswith(WORD_START):
            raise ValueError(f"its pieces do not keep within words that begin with {WORD_START}")
        # Not a hash of the file, which also records how it was trained. The probe shows its normalisation.
        described = [listed, processor.get_score(ids), with_runs("A\ufb01e\u0301\u00b2")]
        self.digest = hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def is_cut(self, tokens: list[str]) -> bool:
        return bool(tokens) and tokens[0].startswith(WORD_START)

    def joined(self, tokens: Iterable[str]) -> str:
        return joined_pieces(" ".join(WORD_START + token if token == UNKNOWN else token for token in tokens))


class BpeCodes(Subwords):
    """The merges of subword-nmt, whose pieces end with `@@` unless they end a word."""

    def __init__(self, proto: bytes) -> None:
        """`proto` is as `as_codes` gives it."""
        from subword_nmt.apply_bpe import BPE

        self.proto, self.digest = proto, hashlib.sha256(proto).hexdigest()
        codes = BPE(io.StringIO(proto.decode()))
        symbols = dict.fromkeys(
            symbol for pair in reversed(codes.bpe_codes) for symbol in (*pair, "".join(pair))
        )
        forms = []
        for symbol in symbols:
            stem = symbol.removesuffix(_WORD_END)
            # In the first version, the end of a word is a symbol of its own.
            if stem != symbol or len(stem) == 1 or codes.version == (0, 1):
                forms.append(stem)
            if stem == symbol or len(stem) == 1:
                forms.append(stem + CONTINUED)
        self.pieces = [piece for piece in dict.fromkeys(forms) if piece and not _NO_WORD.search(piece)]

        @lru_cache(_REMEMBERED_WORDS)
        def cut(word: str) -> list[str]:
            # The library's own cache has no bound.
            codes.cache.clear()
            return list(codes.segment_tokens([word]))

        self.cut = self.cut_with_runs = cut

    def is_cut(self, tokens: list[str]) -> bool:
        return any(token.endswith(CONTINUED) for token in tokens[:-1])

    def joined(self, tokens: Iterable[str]) -> str:
        return " ".join(tokens).replace(f"{CONTINUED} ", "").removesuffix(CONTINUED)


def as_codes(lines: Iterable[str]) -> bytes:
    """A file of subword-nmt's or fastBPE's merges, in the one form that is stored. Raises a ValueError."""
    version, merges, made = "", list[str](), {_WORD_END}
    for number, fields in enumerate(map(split_words, lines), 1):
        if fields[:1] == ["#version:"] and fields[1:] in (["0.1"], ["0.2"]) and not merges:
            version = fields[1]
        elif fields:
            # fastBPE adds a count, and names no version.
            version = version or ("0.2" if len(fields) == 3 else "0.1")
            is_pair = len(fields) == 2 or (len(fields) == 3 and fields[2].isdecimal())
            if not (
                is_pair and all(one in made or len(one.removesuffix(_WORD_END)) == 1 for one in fields[:2])
            ):
                raise ValueError(
                    f"it is no SentencePiece model, and line {number} is no merge of two known symbols"
                )
            merges.append(f"{fields[0]} {fields[1]}\n")
            made.add(fields[0] + fields[1])
    if not merges:
        raise ValueError("it is no SentencePiece model, and has no merges")
    return f"#version: {version}\n{''.join(merges)}".encode()


def stored_subwords(proto: bytes) -> Subwords:
    return BpeCodes(proto) if proto.startswith(b"#version") else SentencePieces(proto)


def _parts(word: str) -> list[str]:
    """The trainer aborts at a word of over 65,535 characters, such as a page of Chinese."""
    return [word[first : first + 10_000] for first in range(0, len(word), 10_000)]


def train_subwords(counts: Sequence[tuple[str, int]], size: int, is_limit: bool = False) -> Subwords:
    """Byte-pair encoding of the words with these counts. It keeps every character, so no text is changed.

    If the `size` only `is_limit`, fewer pieces give no warning.
    """
    from sentencepiece import SentencePieceTrainer

    characters = Counter[str]()
    for word, count in counts:
        for character in word:
            characters[character] += count
    # Its coverage is a float32, which reaches 1 before the rarest characters of a large text are in.
    least = characters.total() >> 22
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=(f"{part}\t{count}" for word, count in counts for part in _parts(word)),
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            required_chars="".join(sorted(rare for rare, count in characters.items() if count <= least)),
            max_sentence_length=1 << 30,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    except RuntimeError as error:
        problem = str(error).rpartition("]")[2].partition(" Increase")[0].strip()
        raise UserError(
            f"data.subwords={size} does not suit this text ({problem or 'it has no words to cut'}). Give a "
            "number above that of its distinct characters, such as 4000."
        ) from error
    subwords = SentencePieces(model.getvalue())
    # SentencePiece counts <unk>, <s> and </s> too.
    if (made := len(subwords.pieces) + 3) < size and not is_limit:
        warn(f"data.subwords={size} is too many for this text: using {made:,}.")
    return subwords
