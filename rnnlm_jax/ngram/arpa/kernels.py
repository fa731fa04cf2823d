"""The compiled loops that read, sort and write the entries of an ARPA file."""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.spellings import Spellings, is_gap, next_word

_SPACE, _TAB, _LF, _MINUS, _PLUS, _POINT, _ZERO, _SMALL_E, _LARGE_E = b" \t\n-+.0eE"
_DECIMALS = 7
_POWERS_OF_TEN = 10.0 ** np.arange(-300, 21)
# The most that two numbers, their tabs and the line's end take.
_NUMBER_BYTES = 32


class Entries(NamedTuple):
    """An ARPA file's entries of one order."""

    rows: np.ndarray  # [entries, order]: word ids
    log10_probs: np.ndarray
    backoffs: np.ndarray
    lines: np.ndarray  # each entry's line number


@njit(nogil=True)
def _number(text: np.ndarray, at: int) -> tuple[float, int]:
    """The decimal number at `at`, or NaN if there is no ordinary one, and the place after it."""
    negative = text[at] == _MINUS
    at += negative
    value = 0.0
    digits = 0
    exponent = 0
    after_point = False
    while _ZERO <= text[at] < _ZERO + 10 or (text[at] == _POINT and not after_point):
        if text[at] == _POINT:
            after_point = True
        else:
            value = 10 * value + (text[at] - _ZERO)
            digits = digits + 1
            exponent = exponent - after_point
        at += 1
    if (text[at] == _SMALL_E or text[at] == _LARGE_E) and (text[at + 1] == _MINUS or text[at + 1] == _PLUS):
        sign = -1 if text[at + 1] == _MINUS else 1
        power = 0
        at = at + 2
        if not _ZERO <= text[at] < _ZERO + 10:
            digits = 0
        while _ZERO <= text[at] < _ZERO + 10 and power < 1000:
            power = 10 * power + int(np.int64(text[at])) - _ZERO
            at = at + 1
        exponent += sign * power
    if not digits or not -300 <= exponent <= 20 or not (is_gap(text[at]) or text[at] == _LF):
        return np.nan, at
    return (-value if negative else value) * _POWERS_OF_TEN[exponent + 300], at


@njit(nogil=True)
def parse_entries(
    text: np.ndarray, start: int, line: int, spellings: Spellings, entries: Entries, filled: int
) -> tuple[int, int, int]:
    """Take ordinary entries from `text`, which ends with LF, up to the first line that is anything else.

    Returns the new `start`, the number of the last `line` taken, and how many `entries` are `filled`.
    """
    letters, starts, table = spellings
    rows, log10_probs, backoffs, lines = entries
    while start < len(text) and filled < len(rows):
        at = start
        while is_gap(text[at]):
            at += 1
        if text[at] == _LF:
            start, line = at + 1, line + 1
            continue
        log10_prob, at = _number(text, at)
        for column in range(rows.shape[1]):
            while is_gap(text[at]):
                at += 1
            word, at = next_word(text, at, letters, starts, table)
            if word < 0:
                return start, line, filled
            rows[filled, column] = word
        while is_gap(text[at]):
            at += 1
        backoff, at = (0.0, at) if text[at] == _LF else _number(text, at)
        while is_gap(text[at]):
            at += 1
        if text[at] != _LF or not (-99 <= log10_prob <= 0 and -99 <= backoff <= 99):
            break
        log10_probs[filled] = log10_prob
        backoffs[filled] = backoff
        lines[filled] = line + 1
        start = at + 1
        line = line + 1
        filled = filled + 1
    return start, line, filled


@njit(nogil=True)
def sorting_order(rows: np.ndarray, ids: int) -> np.ndarray:
    """The permutation that sorts `rows` of ids below `ids`: a radix sort, from the last column."""
    order = np.arange(len(rows), dtype=np.int32)
    resorted = np.empty(len(rows), np.int32)
    keys = np.empty(len(rows), np.int32)
    for column in range(rows.shape[1] - 1, -1, -1):
        for index in range(len(rows)):
            keys[index] = rows[order[index], column]
        places = np.zeros(ids + 1, np.int64)
        for key in keys:
            places[key + 1] += 1
        places = places.cumsum()
        for index, key in enumerate(keys):
            resorted[places[key]] = order[index]
            places[key] += 1
        order, resorted = resorted, order
    return order


@njit(nogil=True)
def locate(rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of the sorted `rows`, where its prefix first stands in the sorted `among`, or -1."""
    places = np.full(len(rows), -1, np.int32)
    index, place = 0, 0
    while index < len(rows) and place < len(among):
        column = 0
        while column < among.shape[1] and rows[index, column] == among[place, column]:
            column += 1
        if column == among.shape[1]:
            places[index] = place
            index += 1
        elif rows[index, column] < among[place, column]:
            index += 1
        else:
            place += 1
    return places


@njit(nogil=True)
def _write_number(text: np.ndarray, at: int, value: float) -> int:
    scaled = int(abs(np.float64(value)) * 10**_DECIMALS + 0.5)
    text[at] = _MINUS
    at += value < 0 and scaled > 0
    point = at + 1 + (scaled >= 10 ** (_DECIMALS + 1)) + (scaled >= 10 ** (_DECIMALS + 2))
    for place in range(point + _DECIMALS, at - 1, -1):
        if place != point:
            text[place] = _ZERO + scaled % 10
            scaled = scaled // 10
    text[point] = _POINT
    at = point + _DECIMALS + 1
    while text[at - 1] == _ZERO:
        at -= 1
    return at - (text[at - 1] == _POINT)


@njit(nogil=True)
def format_entries(
    rows: np.ndarray, log10_probs: np.ndarray, backoffs: np.ndarray, spellings: Spellings
) -> np.ndarray:
    """The entries' lines, for numbers below 1,000. A back-off of NaN is left out."""
    letters, starts, _ = spellings
    size = len(rows) * _NUMBER_BYTES
    for word in rows.ravel():
        size += starts[word + 1] - starts[word] + 1
    text = np.empty(size, np.uint8)
    at = 0
    for index in range(len(rows)):
        at = _write_number(text, at, log10_probs[index])
        for column in range(rows.shape[1]):
            text[at] = _SPACE if column else _TAB
            at = at + 1
            for place in range(starts[rows[index, column]], starts[rows[index, column] + 1]):
                text[at] = letters[place]
                at = at + 1
        if not np.isnan(backoffs[index]):
            text[at] = _TAB
            at = _write_number(text, at + 1, backoffs[index])
        text[at] = _LF
        at = at + 1
    return text[:at]
