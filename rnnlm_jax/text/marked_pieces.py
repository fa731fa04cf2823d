"""Text that was cut into subwords beforehand, with BPE's `@@` or SentencePiece's `▁`."""

from collections.abc import Iterator
from itertools import accumulate

from rnnlm_jax.text.reading import split_words
from rnnlm_jax.text.subwords import CONTINUED, WORD_START
from rnnlm_jax.text.vocabulary import Vocabulary

_LEAST_MARKED_SHARE = 0.05
_LONGEST_PIECE = 32


def marks_in(text: str) -> str:
    """`sentencepiece`, `bpe` or `none`."""
    return "sentencepiece" if WORD_START in text else "bpe" if f"{CONTINUED} " in text else "none"


def marks_of(vocabulary: Vocabulary) -> str:
    """As `marks_in`, for the text that a model was trained on."""
    text = " ".join(vocabulary.words) + " "
    counts = {"sentencepiece": text.count(WORD_START), "bpe": text.count(f"{CONTINUED} ")}
    return next((marks for marks in counts if counts[marks] > _LEAST_MARKED_SHARE * len(vocabulary)), "none")


def recut(line: str, vocabulary: Vocabulary, marks: str) -> str:
    """The line in the pieces of a `vocabulary` that has those `marks`.

    A word keeps its pieces if the vocabulary has them all. How its training text was cut is not known, so any
    other word is cut into the longest pieces that it has.
    """
    pieces = []
    for word, given in _words(line):
        is_marked = marks == "bpe" or given[0].startswith(WORD_START)
        is_known = is_marked and all(piece in vocabulary for piece in given)
        pieces += given if is_known else _longest_pieces(word, vocabulary, marks) or given
    return " ".join(pieces)


def _words(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each word without marks, and its pieces as they stand."""
    tokens = split_words(line)
    if marks_in(line) == "sentencepiece":
        begins = [token.startswith(WORD_START) for token in tokens]
    else:
        begins = [not before.endswith(CONTINUED) for before in ["", *tokens[:-1]]]
    words: dict[int, list[str]] = {}
    for number, token in zip(accumulate(begins), tokens, strict=False):
        words.setdefault(number, []).append(token)
    for pieces in words.values():
        yield "".join(piece.removesuffix(CONTINUED).removeprefix(WORD_START) for piece in pieces), pieces


def _longest_pieces(word: str, vocabulary: Vocabulary, marks: str) -> list[str]:
    """From the left. A character that begins no piece stands alone."""
    word = WORD_START + word if marks == "sentencepiece" else word
    pieces = []
    first = 0
    while first < len(word):
        for end in range(min(len(word), first + _LONGEST_PIECE), first, -1):
            piece = word[first:end] + (CONTINUED if marks == "bpe" and end < len(word) else "")
            if piece in vocabulary:
                break
        pieces.append(piece)
        first = end
    return pieces
