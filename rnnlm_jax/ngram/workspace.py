"""The memory and the folder that building an n-gram model may use."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.out_of_core import gather, tally


class Workspace(NamedTuple):
    folder: Path  # for files that can be deleted afterwards
    memory: int  # in bytes

    @property
    def piece(self) -> int:
        """How many n-grams to work on at once. More would fall out of the processor's cache."""
        return min(self.memory // 1024, 1 << 18)

    def gather(self, table: DiskArray, indices: DiskArray) -> DiskArray:
        return gather(table, indices, self.folder, window=self.memory // (2 * table.dtype.itemsize))

    def tally(self, indices: Iterable[np.ndarray], size: int) -> DiskArray:
        return tally(indices, size, self.folder, window=self.memory // 8)

    def stored(self, blocks: Iterable[np.ndarray], dtype: type) -> DiskArray:
        array = DiskArray.empty(self.folder, dtype)
        for block in blocks:
            array.append(block)
        return array
