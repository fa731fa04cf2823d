"""A slot for each source and target word that occur together in a sentence pair.

Each source word has a row of slots. The row begins with a slot for each of the most frequent target words,
as far as it has most of them, so that frequent pairs share cache lines. The rest of it is a hash table.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import bounds_of

EMPTY = -1
# The fields of a slot. The probabilities are P(target | source) and P(source | target).
SLOT = np.dtype([("rank", np.int32), ("probs", np.float32, 2)])
# The share of a row's slots that are in use.
LOAD = 0.75
_BLOCK_TOKENS = 1 << 22


class Lexicon(NamedTuple):
    ranks: np.ndarray  # [target types]: 0 for the most frequent
    starts: np.ndarray  # [source types + 1]: of the rows
    direct: np.ndarray  # [source types]: a rank below this is its own place in the row
    slots: np.ndarray  # of `SLOT`


def word_pairs(bitext: Bitext, ranks: np.ndarray) -> sparse.csr_array:
    """[source types, target ranks]: whether they occur together."""
    shape = (len(bitext.source.types), len(ranks))
    together = sparse.csr_array(shape, dtype=bool)
    for pairs in bitext.cuts(max(_BLOCK_TOKENS, sum(len(side.ids) for side in bitext) // 32)):
        source, target = bitext.select(pairs)
        left, right = (
            sparse.csr_array((np.ones(len(ids), bool), ids, bounds.astype(np.int32)), (len(source), types))
            for ids, bounds, types in zip(
                (source.ids.copy(), ranks[target.ids]), (source.bounds, target.bounds), shape, strict=True
            )
        )
        together += left.T.tocsr() @ right
    return together


def make_lexicon(bitext: Bitext) -> Lexicon:
    """With every probability 1."""
    ranks = np.argsort(np.argsort(-bitext.target.counts(), kind="stable")).astype(np.int32)
    together = word_pairs(bitext, ranks)
    together.sort_indices()
    bounds = together.indptr.astype(np.int64)
    direct, hashed = np.zeros((2, len(bounds) - 1), np.int64)
    _split_rows(bounds, together.indices, direct, hashed)
    starts = bounds_of(direct + np.ceil(hashed / LOAD).astype(np.int64))
    lexicon = Lexicon(ranks, starts, direct, np.empty(starts[-1], SLOT))
    lexicon.slots["rank"], lexicon.slots["probs"] = EMPTY, 1
    _fill(bounds, together.indices, lexicon)
    return lexicon


@njit(nogil=True)
def _split_rows(bounds: np.ndarray, ranks: np.ndarray, direct: np.ndarray, hashed: np.ndarray) -> None:
    for row in range(len(direct)):
        hashed[row] = size = bounds[row + 1] - bounds[row]
        for index in range(size):
            width = ranks[bounds[row] + index] + 1
            if index + 1 >= LOAD * width:
                direct[row], hashed[row] = width, size - index - 1


@njit(inline="always")
def _first_probe(rank: int, start: int, direct: int, end: int) -> int:
    """Fibonacci hashing, scaled to the table's size."""
    hashed = start + direct + ((((rank * 0x9E3779B9) & 0xFFFFFFFF) * (end - start - direct)) >> 32)
    return start + rank if rank < direct else hashed


@njit(nogil=True)
def _fill(bounds: np.ndarray, ranks: np.ndarray, lexicon: Lexicon) -> None:
    """The frequent words go in first, so most look-ups end at their first probe."""
    _, starts, direct, slots = lexicon
    for row in range(len(direct)):
        for index in range(bounds[row], bounds[row + 1]):
            slot = _first_probe(ranks[index], starts[row], direct[row], starts[row + 1])
            while slots[slot]["rank"] != EMPTY:
                slot = slot + 1 if slot + 1 < starts[row + 1] else starts[row] + direct[row]
            slots[slot]["rank"] = ranks[index]


@njit(nogil=True)
def find_slots(
    source: np.ndarray,
    source_bounds: np.ndarray,
    target: np.ndarray,
    target_bounds: np.ndarray,
    lexicon: Lexicon,
    found: np.ndarray,
    ranks_there: np.ndarray,
) -> None:
    """Write each pair's slots [source words, target words] into `found`. `target` has ranks.

    All those words must have slots. `ranks_there` is scratch space for one pair.
    """
    _, starts, direct, slots = lexicon
    cell = np.uint64(0)
    for pair in range(len(source_bounds) - 1):
        rows = source[source_bounds[pair] : source_bounds[pair + 1]]
        ranks = target[target_bounds[pair] : target_bounds[pair + 1]]
        width = np.uint64(len(ranks))
        for i, row in enumerate(rows):
            start, row_direct, end = starts[row], direct[row], starts[row + 1]
            for j in range(width):
                found[cell + np.uint64(i) * width + j] = _first_probe(ranks[j], start, row_direct, end)
        # A loop without branches, in which the processor waits for many cache misses at once.
        for index in range(np.uint64(len(rows)) * width):
            ranks_there[index] = slots[np.uint64(found[cell + index])]["rank"]
        for i, row in enumerate(rows):
            for j in range(width):
                if ranks_there[np.uint64(i) * width + j] != ranks[j]:
                    slot = found[cell + j]
                    while slots[np.uint64(slot)]["rank"] != ranks[j]:
                        slot = slot + 1 if slot + 1 < starts[row + 1] else starts[row] + direct[row]
                    found[cell + j] = slot
            cell += width
