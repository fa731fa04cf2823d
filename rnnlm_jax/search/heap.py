"""A max-heap in two arrays, for compiled loops. Numba's `heapq` takes seconds longer to compile."""

import numpy as np

from rnnlm_jax.core.jit import njit

# A counter that starts as a literal 0 would have its callees compiled twice, so callers start from np.int64.
Index = int | np.int64


@njit(nogil=True)
def push(keys: np.ndarray, items: np.ndarray, size: Index, key: float, item: Index) -> None:
    """Add to a heap of `size` entries. The greatest key is at index 0."""
    place = size
    while place and keys[(place - 1) >> 1] < key:
        parent = (place - 1) >> 1
        keys[place], items[place] = keys[parent], items[parent]
        place = parent
    keys[place], items[place] = key, item


@njit(nogil=True)
def replace_top(keys: np.ndarray, items: np.ndarray, size: Index, key: float, item: Index) -> None:
    """Replace the greatest entry. To pop it, lower `size` by one and pass the entry at that index."""
    place, child = 0, 1
    while child < size:
        child += bool(child + 1 < size and keys[child + 1] > keys[child])
        if keys[child] <= key:
            break
        keys[place], items[place] = keys[child], items[child]
        place, child = child, 2 * child + 1
    keys[place], items[place] = key, item
