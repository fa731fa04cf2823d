"""SentencePiece models, which cut words into subwords."""

import hashlib
import io
import json
import logging
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from rnnlm_jax.core.errors import UserError

log = logging.getLogger(__name__)

WORD_START = "▁"
MAX_PIECES = 1_000_000
_REMEMBERED_WORDS = 1 << 18


class Subwords:
    """A SentencePiece model that is applied word by word, so that it also serves the arcs of a word graph.

    Two are equal if they cut text alike. `proto` is the content of a `.model` file.
    """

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
        self.pieces: list[str] = processor.id_to_piece(ids)
        self.cut = lru_cache(_REMEMBERED_WORDS)(lambda word: processor.encode(word, out_type=str))
        spans_words = any(WORD_START in piece.lstrip(WORD_START) for piece in self.pieces)
        if spans_words or not "".join(self.cut("a")).startswith(WORD_START):
            raise ValueError(f"its pieces do not keep within words that begin with {WORD_START}")
        # Not a hash of the file, which also records how it was trained. The probe shows its normalisation.
        described = [self.pieces, processor.get_score(ids), self.cut("A\ufb01e\u0301\u00b2")]
        self.digest = hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subwords) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Subwords({self.digest[:16]})"

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return Subwords, (self.proto,)


def train_subwords(counts: Iterable[tuple[str, int]], size: int) -> Subwords:
    """Byte-pair encoding of the words with these counts. It keeps every character, so no text is changed."""
    from sentencepiece import SentencePieceTrainer

    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in counts),
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    except RuntimeError as error:
        problem = str(error).rpartition("]")[2].partition(" Increase")[0].strip()
        raise UserError(
            f"data.subwords={size} does not suit this text ({problem or 'it has no words to cut'}). Give a "
            "number above that of its distinct characters, such as 4000."
        ) from error
    subwords = Subwords(model.getvalue())
    # SentencePiece counts <unk>, <s> and </s> too.
    if (made := len(subwords.pieces) + 3) < size:
        log.warning(f"data.subwords={size} is too many for this text: using {made:,}.")
    return subwords
