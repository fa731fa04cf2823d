"""Packing whole pairs of sentences into streams of one length, so that batches have one shape."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

# In a sentence that is scored, with `</s>`.
MAX_SUBWORDS = 4096


def require_few_subwords(name: PathLike, text: Sentences) -> None:
    if (longest := text.lengths.max(initial=0)) >= MAX_SUBWORDS:
        raise UserError(
            f"{name}: the longest sentence has {longest:,} subwords, and an attention model takes fewer than "
            f"{MAX_SUBWORDS:,}. Put one sentence on each line."
        )


def pair_sizes(bitext: Bitext) -> np.ndarray:
    """[pairs, 2]: each side's tokens, with `</s>`."""
    return np.column_stack([side.lengths + 1 for side in bitext])


class Packing(NamedTuple):
    order: np.ndarray  # the pairs, stream by stream
    counts: np.ndarray  # [streams]: how many pairs each has

    def streams(self, first: int, count: int) -> "Packing":
        """So many streams. Any beyond the last are empty."""
        counts = self.counts[first : first + count]
        order = self.order[self.counts[:first].sum() :][: counts.sum()]
        return Packing(order, np.pad(counts, (0, count - len(counts))))

    def laid_out(self, side: Sentences, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The ids [streams, length], with -1 for padding, and each sentence's flat index in them.

        Every sentence ends with `</s>`, and the indices follow the `order`.
        """
        chosen = side.select(self.order)
        before = bounds_of(chosen.lengths + 1)
        shifts = np.arange(len(self.counts)) * length - before[bounds_of(self.counts)[:-1]]
        firsts = before[:-1] + np.repeat(shifts, self.counts)
        ids = np.full((len(self.counts), length), OOV_ID, np.int32)
        ids.ravel()[ranges(firsts, chosen.lengths)] = chosen.ids
        ids.ravel()[firsts + chosen.lengths] = END_ID
        return ids, firsts


def pack(sizes: np.ndarray, lengths: Sequence[int], generator: np.random.Generator | None = None) -> Packing:
    """Fill each stream with the largest pairs that fit on all sides.

    `sizes` is [pairs, sides], and none is over its side's length. A `generator` shuffles the pairs of each
    size and the streams, and leaves their number as it is.
    """
    # The largest first.
    keys = -np.ravel_multi_index((sizes.sum(axis=1), *sizes.T), (sum(lengths) + 1,) * (sizes.shape[1] + 1))
    shuffled = generator.permutation(len(sizes)) if generator else np.arange(len(sizes))
    by_size = shuffled[np.argsort(keys[shuffled], kind="stable")]
    _, firsts, left = np.unique(keys[by_size], return_index=True, return_counts=True)
    kinds = sizes[by_size[firsts]].T.copy()
    stream_of = np.empty(len(sizes), np.int64)
    streams = 0
    # Each round finds one stream's sizes, and makes as many such streams as there are pairs for.
    while left.any():
        room, wanted = np.array(lengths)[:, None], np.zeros_like(left)
        while (fits := (kinds <= room).all(axis=0) & (wanted < left)).any():
            wanted[kind := fits.argmax()] += 1
            room -= kinds[:, kind, None]
        chosen = np.flatnonzero(wanted)
        repeats = (left[chosen] // wanted[chosen]).min()
        left -= wanted * repeats
        for kind in chosen:
            taken = by_size[firsts[kind] + left[kind] :][: wanted[kind] * repeats]
            stream_of[taken] = streams + np.arange(len(taken)) // wanted[kind]
        streams += repeats
    if generator:
        stream_of = generator.permutation(streams)[stream_of]
    return Packing(np.argsort(stream_of, kind="stable"), np.bincount(stream_of))
