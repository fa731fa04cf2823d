"""A list of words as an array of bytes, which NumPy stores without pickling."""

from collections.abc import Sequence

import numpy as np


def packed(words: Sequence[str]) -> np.ndarray:
    """The words as UTF-8, joined by newlines. A string array would pad each to the longest."""
    return np.frombuffer("\n".join(words).encode(), np.uint8)


def unpacked(array: np.ndarray) -> list[str]:
    return array.tobytes().decode().split("\n")
