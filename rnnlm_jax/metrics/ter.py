"""TER's edit count, compiled. It makes the same choices as sacreBLEU's search, and so as Tercom's."""

import math

import numpy as np

from rnnlm_jax.core.jit import njit

# sacreBLEU's bounds on the search.
_MAX_SHIFT_WORDS = 10
_MAX_SHIFT_DISTANCE = 50
_BEAM = 25
_MAX_CANDIDATES = 1000
_UNREACHED = 1 << 29


@njit(nogil=True)
def count_edits(hypothesis: np.ndarray, reference: np.ndarray) -> int:
    """The number of shifts, insertions, deletions and substitutions. Shifts are chosen greedily."""
    if not len(reference) or not len(hypothesis):
        return len(hypothesis) + len(reference)
    band = _band(len(hypothesis), len(reference))
    table = np.empty((len(hypothesis) + 1, (band[1:, 1] - band[1:, 0]).max()), np.int32)
    trial = table.copy()
    words, moved = hypothesis.copy(), hypothesis.copy()
    shifts = candidates = 0
    while True:
        distance = _fill(table, band, words, reference, 0)
        aligned, wrong, unmatched = _alignment(table, band, words, reference)
        # Ties go to the longer phrase, the earlier phrase, and the earlier place.
        best = (0, 0, 0, 0)
        for start in range(len(words)):
            nearest, furthest = max(start - _MAX_SHIFT_DISTANCE, 0), start + _MAX_SHIFT_DISTANCE
            for match in range(nearest, min(furthest + 1, len(reference))):
                is_wrong = is_unmatched = False
                for length in range(1, min(_MAX_SHIFT_WORDS, len(words) - start, len(reference) - match) + 1):
                    if words[start + length - 1] != reference[match + length - 1]:
                        break
                    is_wrong |= wrong[start + length - 1]
                    is_unmatched |= unmatched[match + length - 1]
                    if not (is_wrong and is_unmatched) or start <= aligned[match] < start + length:
                        continue
                    tried = -1
                    for before in range(match - 1, match + length):
                        place = aligned[before] + 1 if before >= 0 else 0
                        if place != tried:
                            tried = place
                            candidates += 1
                            same = min(start, place)
                            _shift(words, start, length, place, moved)
                            for column in range(table.shape[1]):
                                trial[same, column] = table[same, column]
                            gain = distance - _fill(trial, band, moved, reference, same)
                            if (gain, length, -start, -place) > best:
                                best = (gain, length, -start, -place)
                    if candidates >= _MAX_CANDIDATES:
                        return shifts + distance
        best_gain, best_length, negated_start, negated_place = best
        if best_gain <= 0:
            return shifts + distance
        _shift(words, -negated_start, best_length, -negated_place, moved)
        words, moved = moved, words
        shifts += 1


@njit()
def _band(words: int, reference_words: int) -> np.ndarray:
    """For each row of the edit-distance table, the first column within the beam and the one past the last."""
    ratio = reference_words / words
    beam = math.ceil(ratio / 2 + _BEAM) if ratio / 2 > _BEAM else _BEAM
    band = np.zeros((words + 1, 2), np.int64)
    for row in range(1, words + 1):
        middle = math.floor(row * ratio)
        band[row, 0], band[row, 1] = max(middle - beam, 0), min(middle + beam, reference_words + 1)
    band[words, 1] = reference_words + 1
    return band


@njit()
def _cell(table: np.ndarray, band: np.ndarray, row: int, column: int) -> int:
    if row == 0 and column >= 0:
        return column
    return table[row, column - band[row, 0]] if band[row, 0] <= column < band[row, 1] else _UNREACHED


@njit()
def _fill(table: np.ndarray, band: np.ndarray, words: np.ndarray, reference: np.ndarray, same: int) -> int:
    """Fill the table and return the edit distance. The row for the first `same` words is there already."""
    for row in range(same + 1, len(words) + 1):
        first = band[row, 0]
        word = words[row - 1]
        above_first, above_end = band[row - 1, 0], band[row - 1, 1]
        cost = _UNREACHED
        diagonal = _cell(table, band, row - 1, first - 1)
        for column in range(first, band[row, 1]):
            # `_cell` is several times slower here, as Numba counts references to its arrays.
            above = column if row == 1 else _UNREACHED
            if column < above_end:
                above = table[row - 1, column - above_first]
            cost = min(min(diagonal + (word != reference[column - 1]), above + 1), cost + 1)
            table[row, column - first] = cost
            diagonal = above
    return _cell(table, band, len(words), len(reference))


@njit()
def _alignment(
    table: np.ndarray, band: np.ndarray, words: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last word at or before each reference word; and which words of each side are errors."""
    aligned = np.zeros(len(reference), np.int64)
    wrong, unmatched = np.ones(len(words), np.bool_), np.ones(len(reference), np.bool_)
    row, column = len(words), len(reference)
    while column:
        cost = _cell(table, band, row, column)
        differs = row == 0 or words[row - 1] != reference[column - 1]
        if row and cost == _cell(table, band, row - 1, column - 1) + differs:
            row, column = row - 1, column - 1
            aligned[column] = row
            wrong[row] = differs
            unmatched[column] = differs
        elif row and cost == _cell(table, band, row - 1, column) + 1:
            row -= 1
        else:
            column -= 1
            aligned[column] = row - 1
    return aligned, wrong, unmatched


@njit()
def _shift(words: np.ndarray, start: int, length: int, place: int, moved: np.ndarray) -> None:
    """Move a phrase to before the word at `place`. A place within it moves it that far to the right."""
    new_start = place - length if place > start + length else min(place, len(words) - length)
    for index in range(len(words)):
        if new_start <= index < new_start + length:
            moved[index] = words[start + index - new_start]
        else:
            among_others = index if index < new_start else index - length
            moved[index] = words[among_others if among_others < start else among_others + length]
