"""From estimated orders on disk to the four arrays of a `Trie`, without the n-grams that are cut off."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.ngram.estimation import Estimated
from rnnlm_jax.ngram.trie import Trie, require_room
from rnnlm_jax.ngram.workspace import Workspace


def write_trie(levels: list[Estimated], folder: Path, space: Workspace) -> Trie:
    """Write each array into `folder`, as NAME.npy. The trie is mapped from those files."""
    for level, below in pairwise(reversed(levels)):
        if not all(map(np.all, chain(level.kept.blocks(space.piece), below.kept.blocks(space.piece)))):
            _keep_prefixes_and_suffixes(level, below, space)
    sizes = tuple(int(sum(map(np.count_nonzero, level.kept.blocks(space.piece)))) for level in levels)
    advice = "Lower ngram.order, or raise ngram.min_counts."
    require_room(sum(sizes), 0, f"A model of {sum(sizes):,} n-grams", advice)

    def written(name: str, dtype: str, length: int, blocks: Iterable[np.ndarray]) -> np.ndarray:
        array = DiskArray.create_npy(folder / f"{name}.npy", dtype, (length,))
        first = 0
        for block in blocks:
            array.write(first, block)
            first += len(block)
        array.sync()
        return array.mapped()

    def joined(arrays: Iterable[DiskArray]) -> Iterator[np.ndarray]:
        for array, level in zip(arrays, levels, strict=False):
            yield from _kept_blocks(array, level, space)

    nodes, contexts = sum(sizes), sum(sizes[:-1])
    child_counts = chain([np.array(sizes[:1])], joined(level.child_counts for level in levels[:-1]))
    return Trie(
        written("words", "<i4", nodes, joined(level.counted.words for level in levels)),
        written("log10_probs", "<f4", nodes, joined(level.log10_probs for level in levels)),
        written("backoffs", "<f4", contexts, joined(level.backoffs for level in levels[:-1])),
        written("children", "<i4", contexts + 1, _running_sums(child_counts)),
        sizes,
    )


def _keep_prefixes_and_suffixes(level: Estimated, below: Estimated, space: Workspace) -> None:
    """KenLM needs those of every kept n-gram, whatever their counts."""
    below.child_counts, as_suffix = (
        space.tally(_kept_blocks(links, level, space), len(below.kept))
        for links in (level.counted.parents, level.counted.suffixes)
    )
    for first in range(0, len(below.kept), space.piece):
        rows = slice(first, first + space.piece)
        below.kept.write(first, below.kept[rows] | (below.child_counts[rows] > 0) | (as_suffix[rows] > 0))
    as_suffix.delete()


def _kept_blocks(array: DiskArray, level: Estimated, space: Workspace) -> Iterator[np.ndarray]:
    for block, kept in zip(array.blocks(space.piece), level.kept.blocks(space.piece), strict=True):
        yield block if kept.all() else block[kept]


def _running_sums(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    total = 0
    for block in blocks:
        yield total + block.cumsum()
        total += int(block.sum())
