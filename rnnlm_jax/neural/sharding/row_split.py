"""Which device holds each word's rows of the two vocabulary tables."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnlm_jax.text.classes import WordClasses

# Costs are counted in logits. Reading a row from memory and writing it back costs about this many.
_ROW_COST = 4
# So does moving a token's hidden state, its embedding and their gradients.
_TOKEN_COST = 4
# To even out the work, a device may hold this much more than its share of the rows.
_ROW_ALLOWANCE = 1.1


@dataclass(frozen=True, eq=False)
class RowSplit:
    """The sharding of the input and output embeddings by word, which is the same for both.

    A device keeps its words in order, in a table of `rows` rows. Laid end to end, those tables give
    each word a *slot*. With one device, a word's slot is its id.
    """

    owner: np.ndarray  # [vocabulary]
    devices: int
    multiple: int = 1  # to which `rows` is rounded up

    @cached_property
    def words(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.owner == device) for device in range(self.devices)]

    @cached_property
    def rows(self) -> int:
        return -(-max(map(len, self.words)) // self.multiple) * self.multiple

    @cached_property
    def slots(self) -> np.ndarray:
        slots = np.empty(len(self.owner), np.int32)
        for device, words in enumerate(self.words):
            slots[words] = device * self.rows + np.arange(len(words))
        return slots

    def class_bounds(self, classes: WordClasses) -> np.ndarray:
        """[devices, classes + 1]: where each class begins in each device's table. Remote ones are empty."""
        return np.array([np.searchsorted(words, classes.bounds) for words in self.words], np.int32)


def even_split(rows: int, devices: int) -> RowSplit:
    return RowSplit(np.arange(rows) // max(math.ceil(rows / devices), 1), devices)


def split_rows(classes: WordClasses, counts: np.ndarray, tokens: int, devices: int) -> RowSplit:
    """Deal out whole classes, for steps of `tokens` tokens drawn by the words' `counts`.

    The costliest goes first, each to the device with the least work among those with room for it. The
    single class of a full softmax is cut into equal parts.
    """
    if len(classes) == 1 or devices == 1:
        return even_split(len(counts), devices)
    sizes = np.diff(classes.bounds)
    expected = classes.totals(counts) * (tokens / counts.sum())
    costs = expected * (sizes + _TOKEN_COST) - np.expm1(-expected) * sizes * _ROW_COST
    owner = np.empty(len(classes), np.int64)
    work = np.zeros(devices)
    rows = np.zeros(devices)
    for number in np.argsort(-costs, kind="stable"):
        room = rows + sizes[number] <= _ROW_ALLOWANCE * len(counts) / devices
        device = np.where(room, work, np.inf).argmin() if room.any() else rows.argmin()
        owner[number] = device
        work[device] += costs[number]
        rows[device] += sizes[number]
    return RowSplit(owner[classes.of_word], devices)
