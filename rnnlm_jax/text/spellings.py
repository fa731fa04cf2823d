"""A vocabulary as a hash table of UTF-8 bytes, in which compiled code looks words up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.vocabulary import END_ID

_SPACE, _TAB, _CR, _LF = b" \t\r\n"
_EMPTY_HASH = 0x811C9DC5


class Spellings(NamedTuple):
    letters: np.ndarray  # all words' UTF-8, end to end
    starts: np.ndarray  # [words + 1]
    table: np.ndarray  # word ids by hash, with linear probing; -1 where empty


def spell(words: Sequence[bytes]) -> Spellings:
    letters = np.frombuffer(b"".join(words), np.uint8)
    starts = np.append(0, np.fromiter(map(len, words), np.int64, len(words)).cumsum())
    spellings = Spellings(letters, starts, np.full(4 << len(words).bit_length(), -1, np.int32))
    _fill_table(*spellings)
    return spellings


@njit(inline="always")
def _hashed(code: int, letter: int) -> int:
    """FNV-1a."""
    return ((code ^ letter) * 0x01000193) & 0xFFFFFFFF


@njit(nogil=True)
def _fill_table(letters: np.ndarray, starts: np.ndarray, table: np.ndarray) -> None:
    for word in range(len(starts) - 1):
        slot = _EMPTY_HASH
        for letter in letters[starts[word] : starts[word + 1]]:
            slot = _hashed(slot, letter)
        while table[slot & (len(table) - 1)] >= 0:
            slot += 1
        table[slot & (len(table) - 1)] = word


@njit(inline="always")
def is_gap(letter: int) -> bool:
    return letter in (_SPACE, _TAB, _CR)


# Counting references to the arrays would cost more than the look-up.
@njit(_nrt=False, forceinline=True)
def next_word(
    text: np.ndarray, at: int, letters: np.ndarray, starts: np.ndarray, table: np.ndarray
) -> tuple[int, int]:
    """The id of the word that begins at `at`, or -1, and the place after it. `text` must end with LF."""
    first = at
    slot = _EMPTY_HASH
    while text[at] > _SPACE or not (is_gap(text[at]) or text[at] == _LF):
        slot = _hashed(slot, text[at])
        at += 1
    while True:
        word = table[slot & (len(table) - 1)]
        if word < 0:
            return word, at
        length = at - first
        if starts[word + 1] - starts[word] == length:
            same = 0
            while same < length and letters[starts[word] + same] == text[first + same]:
                same += 1
            if same == length:
                return word, at
        slot += 1


@njit(nogil=True)
def encode_lines(text: np.ndarray, spellings: Spellings) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the lines' tokens, and each line's number of them. `text` must end with LF.

    A line that has words ends with `</s>`.
    """
    letters, starts, table = spellings
    ids = np.empty(len(text), np.int32)
    lengths = np.empty(len(text), np.int32)
    at = tokens = lines = line_start = 0
    while at < len(text):
        if text[at] == _LF:
            if tokens > line_start:
                ids[tokens] = END_ID
                tokens += 1
            lengths[lines] = tokens - line_start
            lines += 1
            line_start = tokens
            at += 1
        elif is_gap(text[at]):
            at += 1
        else:
            ids[tokens], at = next_word(text, at, letters, starts, table)
            tokens += 1
    return ids[:tokens], lengths[:lines]
