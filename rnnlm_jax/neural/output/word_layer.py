"""The interface of the word layer, the softmax over the words in each target's class.

Of the tokens that it is given, a device works on those whose classes it holds.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.sharding.collectives import Collectives
from rnnlm_jax.neural.sharding.row_split import RowSplit
from rnnlm_jax.text.classes import WordClasses


class WordIndex(NamedTuple):
    """Where words are in the tables. Programs take it as an argument, so that they hold no vocabulary."""

    slots: Any  # [vocabulary]
    classes: Any  # [vocabulary]
    bounds: Any  # [devices, classes + 1]
    address: Any = None  # [2]: where devices meet that read each other's tables

    def slots_of(self, words: Array) -> Array:
        return _looked_up(self.slots, words)

    def classes_of(self, words: Array) -> Array:
        return _looked_up(self.classes, words)


def _looked_up(table: Array, words: Array) -> Array:
    """`table[words]`, with -1 for a word id of -1."""
    return jnp.asarray(table).at[words].get(mode="fill", fill_value=-1, wrap_negative_indices=False)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Capacity:
    """The lengths of the padded lists that a program is compiled for."""

    tiles: int = 0
    chunks: int = 0  # of maximum-entropy weights
    targets: int = 0  # that one device routes to another
    inputs: int = 0  # that one device fetches from another


class Targets(NamedTuple):
    """The words to predict, as one device sees them."""

    rows: Array  # [tokens]: in this device's table, and outside it for other devices' words
    classes: Array  # [tokens]: -1 for padding
    bounds: Array  # [classes + 1]: class c has the rows from bounds[c] up to bounds[c + 1]
    capacity: Capacity


class OutputTable(NamedTuple):
    rows: Array  # [rows, hidden]
    bias: Array  # [rows]


class ExtraLogits(NamedTuple):
    """Maximum-entropy logits, to add to those of the words in each token's class."""

    values: Array
    starts: Array  # [tokens]: where each token's logits begin in `values`


class WordLoss(NamedTuple):
    """This device's share of the summed loss in nats, and of its gradient in the layer's inputs."""

    loss: Array
    grad_states: Array  # [tokens, hidden]
    grad_extra: Array | None  # as `ExtraLogits.values`


class WordLayer(ABC):
    """P(word | class, state), for `states` [tokens, hidden]. The layers below share this one's `matmul`."""

    def __init__(self, classes: WordClasses, split: RowSplit, matmul: Matmul) -> None:
        self.classes = classes
        self.split = split
        self.matmul = matmul
        self.collectives = Collectives(split.devices)
        self.index = WordIndex(split.slots, classes.of_word, split.class_bounds(classes))

    def tiles_for(self, class_counts: np.ndarray) -> int:
        """How many tiles fit any of the steps, whose targets `class_counts` [steps, classes] counts."""
        return 0

    def targets(self, index: WordIndex, words: Array, capacity: Capacity) -> Targets:
        device = self.collectives.index()
        rows = index.slots_of(words) - device * self.split.rows
        return Targets(rows, index.classes_of(words), jnp.asarray(index.bounds)[device], capacity)

    @abstractmethod
    def log_probs(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> Array:
        """Each target's log probability in its class, in nats. 0 for padding and other devices' words."""

    @abstractmethod
    def gradients(
        self, table: OutputTable, states: Array, targets: Targets, extra: ExtraLogits | None
    ) -> tuple[WordLoss, OutputTable]:
        """The summed loss, and its dense gradient with respect to this device's table."""

    @abstractmethod
    def working_floats(self, tokens: int, hidden: int) -> int:
        """About how many floats a training step holds on a device, beside the table and the states."""

    def rows_in_use(self, targets: Targets) -> Array:
        """Whether each row of this device's table is in a class with a target and more than one word."""
        is_target = jnp.zeros(len(self.classes), bool)
        is_target = is_target.at[targets.classes].set(True, wrap_negative_indices=False)
        is_target &= np.diff(self.classes.bounds) > 1
        rows = jnp.arange(self.split.rows, dtype=jnp.int32)
        of_row = jnp.searchsorted(targets.bounds[1:], rows, side="right", method="scan_unrolled")
        return is_target.at[of_row].get(mode="fill", fill_value=False)
