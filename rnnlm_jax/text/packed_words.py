"""A list of words as an array of bytes, which NumPy stores without pickling."""

from collections.abc import Sequence

import numpy as np


def packed(words: Sequence[str]) -> np.ndarray:
    """An array of strings would give each the longest one's room."""
    return np.frombuffer("\n".join(words).encode(), np.uint8)


def unpacked(array: np.ndarray) -> list[str]:
    return array.tobytes().decode().split("\n")
