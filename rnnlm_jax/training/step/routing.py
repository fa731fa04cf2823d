"""Which tokens go to which device, and how much room they need on the way.

Between each pair of devices goes a buffer of one fixed length, so places in those buffers are numbered
device by device. A place of -1 is none.
"""

import math
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.neural.output.replicated import ReplicatedWords, replicated_words
from rnnlm_jax.neural.output.word_layer import Capacity, WordIndex
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.neural.sharding.row_split import RowSplit
from rnnlm_jax.text.classes import WordClasses

# A token that is routed moves two vectors. A replicated row moves as many bytes as this many tokens: it goes
# out by one all-reduce and its float32 gradient comes back by another, and routing's buffers are padded.
_TOKENS_FOR_A_ROW = 2
# Every token is scored against all replicated rows.
MOST_REPLICATED_ROWS = 1024


def choose_replicated(classes: WordClasses, counts: np.ndarray, tokens: int, most_rows: int) -> np.ndarray:
    """Whether each class's rows are fewer bytes to send than those of a device's `tokens` that need them."""
    sizes = np.diff(classes.bounds)
    for_a_row = np.where(sizes > 1, classes.totals(counts) * (tokens / counts.sum()) / sizes, 0)
    order = np.argsort(-for_a_row, kind="stable")
    chosen = np.zeros(len(classes), bool)
    chosen[order] = (for_a_row[order] > _TOKENS_FOR_A_ROW) & (sizes[order].cumsum() <= most_rows)
    return chosen


@dataclass(frozen=True, eq=False)
class Routing:
    split: RowSplit
    is_routed: np.ndarray  # [classes]: neither replicated nor of one word
    replicated: ReplicatedWords
    usual: tuple[int, int]  # the lengths of a pair's buffers: for targets, and for distinct inputs

    @classmethod
    def of(
        cls,
        classes: WordClasses,
        counts: np.ndarray,
        split: RowSplit,
        is_replicated: np.ndarray,
        targets: int,
        inputs: int,
    ) -> "Routing":
        """For so many `targets` and `inputs` on each device, drawn in proportion to the words' `counts`."""
        is_routed = ~is_replicated & (np.diff(classes.bounds) > 1)
        shares = counts / counts.sum()

        def room(expected: np.ndarray, most: int) -> int:
            fullest = np.bincount(split.owner, expected).max()
            return min(int(1.05 * fullest + 6 * math.sqrt(fullest)) + 1, most)

        usual = (
            room(targets * shares * is_routed[classes.of_word], targets),
            room(-np.expm1(-inputs * shares), min(inputs, split.rows)),
        )
        return cls(split, is_routed, replicated_words(classes.of_word, is_replicated), usual)

    def with_room(self, capacity: Capacity, loads: np.ndarray) -> Capacity:
        """The usual lengths, doubled until they hold the `loads`. The worst case would be mostly padding."""
        targets, inputs = (
            usual << max(math.ceil(math.log2(max(load, 1) / usual)), 0)
            for usual, load in zip(self.usual, loads.tolist(), strict=True)
        )
        return replace(capacity, targets=targets, inputs=inputs)

    def loads(self, index: WordIndex, targets: Array, inputs: Array) -> Array:
        """The most `targets`, and distinct `inputs`, that one device sends to any owner in a step."""
        slots = jnp.sort(index.slots_of(inputs))
        owners = self._owners(index, targets), jnp.where(_is_first(slots), slots // self.split.rows, -1)
        zeros = jnp.zeros(self.split.devices, jnp.int32)
        return jnp.stack(
            [zeros.at[of].add(1, mode="drop", wrap_negative_indices=False).max() for of in owners]
        )

    def tokens_to_send(self, index: WordIndex, targets: Array, room: int) -> Array:
        """[places]: which of the `targets` goes in each place."""
        owners, order = _sorted(self._owners(index, targets))
        starts = self._starts(owners, 1)
        positions = starts[:-1, None] + jnp.arange(room, dtype=jnp.int32)[None]
        return jnp.where(positions < starts[1:, None], take_rows(order, positions), -1).ravel()

    def rows_to_fetch(self, slots: Array, room: int) -> tuple[Array, Array]:
        """[places]: each distinct slot's row in its owner's table, and [inputs]: the place of each slot."""
        rows = self.split.rows
        slots, order = _sorted(slots)
        distinct = jnp.cumsum(_is_first(slots), dtype=jnp.int32)
        owners = slots // rows
        before = take_rows(distinct, self._starts(slots, rows) - 1)
        places = jnp.where(slots < 0, -1, owners * room + distinct - 1 - take_rows(before, owners))
        wanted = jnp.full(self.split.devices * room, -1, jnp.int32)
        wanted = wanted.at[places].set(slots % rows, mode="drop", wrap_negative_indices=False)
        return wanted, jnp.empty_like(places).at[order].set(places, unique_indices=True)

    def _owners(self, index: WordIndex, targets: Array) -> Array:
        is_routed = take_rows(self.is_routed, index.classes_of(targets))
        return jnp.where(is_routed, index.slots_of(targets) // self.split.rows, -1)

    def _starts(self, ordered: Array, stride: int) -> Array:
        """[devices + 1]: where each device's values begin, if it has those from its number times `stride`."""
        firsts = stride * jnp.arange(self.split.devices + 1, dtype=jnp.int32)
        return jnp.searchsorted(ordered, firsts, method="compare_all")


def _sorted(keys: Array) -> tuple[Array, Array]:
    return lax.sort_key_val(keys, jnp.arange(len(keys), dtype=jnp.int32))


def _is_first(ordered_slots: Array) -> Array:
    return jnp.diff(ordered_slots, prepend=jnp.int32(-1)) > 0
