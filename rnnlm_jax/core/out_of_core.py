"""Merging, gathering and counting for arrays that are larger than memory, with sequential reads alone."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.jit import njit

_BLOCK = 1 << 18
_SAMPLES_PER_RUN_AND_PIECE = 4


def merge_pieces(runs: Sequence[DiskArray], size: int, unit: int = 1) -> list[list[slice]]:
    """Cut sorted `runs` of keys into pieces of about `size` keys, which can be merged one after another.

    A piece is a slice of each run. Keys that have the same quotient by `unit` are in the same piece.
    """
    step = max(size // (_SAMPLES_PER_RUN_AND_PIECE * len(runs)), 1)
    samples = np.sort(np.concatenate([block[::step].copy() for run in runs for block in _strides(run, step)]))
    splitters = np.unique(samples[:: max(size // step, 1)] // unit)[1:] * unit
    cuts = [[0, *_places(run, splitters).tolist(), len(run)] for run in runs]
    return [list(map(slice, firsts, ends)) for firsts, ends in pairwise(zip(*cuts, strict=True))]


def read_piece(runs: Sequence[DiskArray], piece: Sequence[slice]) -> np.ndarray:
    return np.concatenate([run[rows] for run, rows in zip(runs, piece, strict=True)])


def firsts_of_equal(keys: np.ndarray) -> np.ndarray:
    """The index at which each distinct one of the sorted `keys` begins."""
    return np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))


def _strides(run: DiskArray, step: int) -> Iterator[np.ndarray]:
    return run.blocks(max(_BLOCK // step, 1) * step)


def _places(run: DiskArray, keys: np.ndarray) -> np.ndarray:
    places = np.zeros(len(keys), np.int64)
    for block in run.blocks(_BLOCK):
        places += np.searchsorted(block, keys)
    return places


def gather(table: DiskArray, indices: DiskArray, folder: Path, window: int) -> DiskArray:
    """`table[indices]`, with at most `window` rows of the table in memory. New files go into `folder`."""
    result = DiskArray.empty(folder, table.dtype)
    if len(table) <= window:
        _look_up(table[:], indices, result)
        return result
    answers = []
    buckets = _by_window(indices.blocks(_BLOCK), len(table), folder, window)
    for first, bucket in zip(range(0, len(table), window), buckets, strict=True):
        answers.append(DiskArray.empty(folder, table.dtype))
        _look_up(table[first : first + window], bucket, answers[-1])
        bucket.delete()
    # Each window's answers are in the order in which the indices asked for them.
    taken = np.zeros(len(answers), np.int64)
    for block in indices.blocks(_BLOCK):
        order, bounds = group_by(block // window, len(answers))
        piece = list(map(slice, taken, taken + np.diff(bounds)))
        values = np.empty(len(block), table.dtype)
        values[order] = read_piece(answers, piece)
        result.append(values)
        taken += np.diff(bounds)
    for answer in answers:
        answer.delete()
    return result


def _look_up(table: np.ndarray, indices: DiskArray, result: DiskArray) -> None:
    for block in indices.blocks(_BLOCK):
        result.append(table.take(block))


def tally(indices: Iterable[np.ndarray], size: int, folder: Path, window: int) -> DiskArray:
    """How often each number below `size` is among the blocks of `indices`, with `window` counts in memory."""
    result = DiskArray.empty(folder, np.int32)
    if size <= window:
        result.append(counts_of(indices, size))
        return result
    for first, bucket in zip(range(0, size, window), _by_window(indices, size, folder, window), strict=True):
        result.append(counts_of(bucket.blocks(_BLOCK), min(window, size - first)))
        bucket.delete()
    return result


def counts_of(indices: Iterable[np.ndarray], size: int) -> np.ndarray:
    """As `np.bincount`, over blocks and in 32 bits."""
    counts = np.zeros(size, np.int32)
    for block in indices:
        np.add.at(counts, block, np.int32(1))
    return counts


def _by_window(indices: Iterable[np.ndarray], size: int, folder: Path, window: int) -> list[DiskArray]:
    """For each window in turn, the indices that fall into it, counted from its start."""
    buckets = [DiskArray.empty(folder, np.int32) for _ in range(0, size, window)]
    for block in indices:
        order, bounds = group_by(block // window, len(buckets))
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            buckets[number].append(block[order[bounds[number] : bounds[number + 1]]] - number * window)
    return buckets


def group_by(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The stable `argsort` of numbers below `count`, and the bounds [count + 1] of each number in it."""
    order, bounds = np.empty(len(groups), np.int32), np.zeros(count + 2, np.int64)
    _counting_sort(groups, order, bounds)
    return order, bounds[:-1]


@njit(nogil=True)
def _counting_sort(groups: np.ndarray, order: np.ndarray, bounds: np.ndarray) -> None:
    for group in groups:
        bounds[group + 2] += 1
    for group in range(2, len(bounds)):
        bounds[group] += bounds[group - 1]
    for index, group in enumerate(groups):
        order[bounds[group + 1]] = index
        bounds[group + 1] += 1
