"""Word alignment by EM: IBM models 1 and 2 (Brown et al., 1993), and the HMM of Vogel et al. (1996).

In one direction, each *observed* word comes from one *hidden* word of the other side, or from none. A
*cell* is a source and a target word of one sentence pair; a pair's cells are numbered source first.
"""

import itertools
from typing import NamedTuple, cast

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import bounds_of, ranges

# The HMM's chance of coming from no word, and the share of its jumps that is spread evenly.
NULL_PROB, EVEN_JUMPS = 0.2, 0.1
_LEAST = 1e-12
_BLOCK_CELLS = 1 << 22
Tables = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Cells(NamedTuple):
    pairs: np.ndarray  # [cells]: into the two arrays below
    bounds: np.ndarray  # [sentences + 1]
    source: np.ndarray  # [pairs of words that meet in a sentence]
    target: np.ndarray


def find_cells(bitext: Bitext) -> Cells:
    (source, target), base = bitext, len(bitext.target.types)
    bounds = bounds_of(source.lengths * target.lengths)
    if (needed := 16 * int(bounds[-1])) > free_memory():
        raise UserError(
            f"Aligning {len(source):,} pairs needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free_memory() / 1e9:,.1f} GB is free. Lower max_words, or give align.file."
        )
    cuts = np.unique([*np.searchsorted(bounds, np.arange(0, bounds[-1], _BLOCK_CELLS)), len(source)])
    pairs, blocks = np.empty(bounds[-1], np.int32), []
    for first, end in itertools.pairwise(cuts):
        left, right = bitext.select(slice(first, end))
        widths = right.lengths[left.owners()]
        keys = np.repeat(left.ids.astype(np.int64) * base, widths)
        keys += right.ids[ranges(right.bounds[left.owners()], widths)]
        own = pairs[bounds[first] : bounds[end]]
        distinct, own[:] = np.unique(keys, return_inverse=True)
        blocks.append((distinct, own))
    everywhere, numbers = np.unique(np.concatenate([distinct for distinct, _ in blocks]), return_inverse=True)
    for distinct, own in blocks:
        own[:], numbers = numbers[own], numbers[len(distinct) :]
    return Cells(pairs, bounds, *np.divmod(everywhere, base))


class Aligner:
    """One direction's tables. The target is observed, unless `turned`."""

    def __init__(self, bitext: Bitext, cells: Cells, turned: bool) -> None:
        self._hidden, self._observed = bitext[::-1] if turned else bitext
        self._cells, self._turned = cells, turned
        self._given = cells.target if turned else cells.source
        self.lexicon = np.ones(len(self._given))  # P(observed | hidden), for each pair of words
        self.from_none = np.ones(len(self._observed.types))
        # IBM 2 has a table [observed, hidden + 1] for each two lengths.
        lengths = np.column_stack([self._observed.lengths, self._hidden.lengths + 1])
        shapes, which = np.unique(lengths, axis=0, return_inverse=True)
        self._tables = bounds_of(shapes.prod(axis=1))[which.ravel()]
        self.positions = np.ones(shapes.prod(axis=1).sum())
        self.jumps = np.ones(2 * int(self._hidden.lengths.max()) + 1)
        # Each observed word's likeliest place in the hidden sentence, or -1, under the last `expect`.
        self.links = np.empty(len(self._observed.ids), np.int64)

    def expect(self, model: str) -> Tables:
        """Counts for `maximize`, under `ibm1`, `ibm2` or `hmm`."""
        tables = (self.lexicon, self.from_none, self.positions, self.jumps)
        counts = cast(Tables, tuple(map(np.zeros_like, tables)))
        text = self._hidden.bounds, self._observed.bounds, self._observed.ids, *self._cells[:2], self._tables
        work = np.empty(
            (5, max(self._observed.lengths.max(), len(self.jumps) // 2) + 1, len(self.jumps) // 2 + 1)
        )
        _expect(*text, self._turned, model == "hmm", *tables, *counts, self.links, work)
        return counts

    def maximize(self, model: str, counts: Tables) -> None:
        pairs, from_none, positions, jumps = counts
        self.lexicon = np.maximum(pairs / (np.bincount(self._given, pairs)[self._given] + _LEAST), _LEAST)
        self.from_none = np.maximum(from_none / (from_none.sum() + _LEAST), _LEAST)
        # These two need no normalising: the first's rows have equal sums, and the kernel does the second's.
        if model == "ibm2":
            self.positions = positions + _LEAST
        if model == "hmm":
            self.jumps = jumps + _LEAST


@njit(nogil=True)
def _expect(
    hidden_bounds: np.ndarray,
    observed_bounds: np.ndarray,
    observed: np.ndarray,
    pairs: np.ndarray,
    cell_bounds: np.ndarray,
    tables: np.ndarray,
    turned: bool,
    is_hmm: bool,
    lexicon: np.ndarray,
    from_none: np.ndarray,
    positions: np.ndarray,
    jumps: np.ndarray,
    pair_counts: np.ndarray,
    none_counts: np.ndarray,
    position_counts: np.ndarray,
    jump_counts: np.ndarray,
    links: np.ndarray,
    work: np.ndarray,
) -> None:
    """`odds` has a row for each observed word. Its column 0 is for no word."""
    odds = work[0]
    for sentence in range(len(tables)):
        first, cells, table = observed_bounds[sentence], cell_bounds[sentence], tables[sentence]
        rows, size = (
            observed_bounds[sentence + 1] - first,
            hidden_bounds[sentence + 1] - hidden_bounds[sentence],
        )
        by_hidden, by_observed = (1, size) if turned else (rows, 1)
        for j in range(rows):
            odds[j, 0] = from_none[observed[first + j]]
            for i in range(size):
                odds[j, i + 1] = lexicon[pairs[cells + i * by_hidden + j * by_observed]]
            for i in range(0 if is_hmm else size + 1):
                odds[j, i] *= positions[table + j * (size + 1) + i]
        if is_hmm:
            _forward_backward(rows, size + 1, jumps, jump_counts, work)
        for j in range(rows):
            total, best = 0.0, 0
            for i in range(size + 1):
                total += odds[j, i]
                best = i if odds[j, i] > odds[j, best] else best
            links[first + j] = best - 1
            none_counts[observed[first + j]] += odds[j, 0] / total
            for i in range(size + 1):
                position_counts[table + j * (size + 1) + i] += odds[j, i] / total
            for i in range(size):
                pair_counts[pairs[cells + i * by_hidden + j * by_observed]] += odds[j, i + 1] / total


@njit(nogil=True, fastmath=True)
def _forward_backward(
    rows: int, places: int, jumps: np.ndarray, counts: np.ndarray, work: np.ndarray
) -> None:
    """Turn the emissions in `work[0]` into posteriors, and count jumps.

    The state is the last hidden word that was used, or 0 before the first. A word from none keeps it.
    """
    odds, moves, before, arrive, spare = work[0], work[1], work[2], work[3], work[4]
    middle, later, weighted = len(jumps) // 2, spare[0], spare[1]
    for here in range(places):
        total = 0.0
        for there in range(1, places):
            total += jumps[middle + there - here]
        for there in range(1, places):
            learned = (1 - EVEN_JUMPS) * jumps[middle + there - here] / total
            moves[here, there] = (1 - NULL_PROB) * (learned + EVEN_JUMPS / (places - 1))
        moves[here, 0], before[0, here], later[here] = 0.0, here == 0, 1.0
    for j in range(rows):
        for there in range(places):
            arrive[j, there] = 0.0
        for here in range(places):
            for there in range(places):
                arrive[j, there] += before[j, here] * moves[here, there]
        total = 0.0
        for here in range(places):
            before[j + 1, here] = arrive[j, here] * odds[j, here] + before[j, here] * NULL_PROB * odds[j, 0]
            total += before[j + 1, here]
        for here in range(places):
            before[j + 1, here] /= total
            odds[j, here] /= total
    for j in range(rows - 1, -1, -1):
        staying, stayed = NULL_PROB * odds[j, 0], 0.0
        for there in range(places):
            weighted[there] = odds[j, there] * later[there]
            odds[j, there] = arrive[j, there] * weighted[there]
        for here in range(places):
            stayed += before[j, here] * staying * later[here]
            total, own = staying * later[here], counts[middle - here :]
            for there in range(places):
                moved = moves[here, there] * weighted[there]
                total += moved
                own[there] += before[j, here] * moved
            later[here] = total
        odds[j, 0] = stayed
