"""Arrays that stay on disk, and are read and written in slices."""

import math
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from rnnlm_jax.core.files import naming, replacing

_BLOCK_ROWS = 1 << 18


@dataclass
class DiskArray:
    """The rows that a file holds from byte `offset` on.

    Unlike a memory map, it keeps nothing resident, and a full disk gives an error rather than a crash.
    """

    path: Path
    dtype: np.dtype
    length: int = 0
    row_shape: tuple[int, ...] = ()
    offset: int = 0

    @staticmethod
    def empty(folder: Path, dtype: DTypeLike) -> "DiskArray":
        """One to `append` to, under a new name."""
        (path := folder / uuid.uuid4().hex).touch()
        return DiskArray(path, np.dtype(dtype))

    @staticmethod
    def of(folder: Path, values: np.ndarray) -> "DiskArray":
        array = DiskArray.empty(folder, values.dtype)
        array.append(values)
        return array

    @staticmethod
    def create_npy(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> "DiskArray":
        """A .npy file of zeros to `write` into."""
        with naming(path), path.open("wb") as file:
            header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header | {"shape": tuple(map(int, shape))})
            file.truncate(file.tell() + math.prod(shape) * np.dtype(dtype).itemsize)
        return DiskArray.open_npy(path)

    @staticmethod
    def open_npy(path: Path) -> "DiskArray":
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return DiskArray(path, dtype, shape[0], shape[1:], file.tell())

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, end, _ = rows.indices(self.length)
        shape = (max(end - first, 0), *self.row_shape)
        values = np.fromfile(self.path, self.dtype, math.prod(shape), offset=self._place(first))
        return values.reshape(shape)

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        return (self[first : first + rows] for first in range(0, self.length, rows))

    def mapped(self) -> np.ndarray:
        """For a few scattered reads, as in a binary search."""
        if not self.length:
            return self[:]
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, (self.length, *self.row_shape)))

    def write(self, first: int, values: np.ndarray) -> None:
        with naming(self.path), self.path.open("rb+") as file:
            file.seek(self._place(first))
            file.write(np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data)

    def append(self, values: np.ndarray) -> None:
        self.write(self.length, values)
        self.length += len(values)

    def sync(self) -> None:
        """Return once what was written would survive a power cut."""
        with naming(self.path), self.path.open("rb+") as file:
            os.fsync(file.fileno())

    def move_to_npy(self, path: Path) -> None:
        with replacing(path) as scratch:
            copy = DiskArray.create_npy(scratch, self.dtype, (self.length, *self.row_shape))
            for first in range(0, self.length, _BLOCK_ROWS):
                copy.write(first, self[first : first + _BLOCK_ROWS])
        self.delete()

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def _place(self, row: int) -> int:
        return self.offset + int(row) * math.prod(self.row_shape) * self.dtype.itemsize
