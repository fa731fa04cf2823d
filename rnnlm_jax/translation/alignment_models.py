"""Word alignment by EM: IBM models 1 and 2 (Brown et al., 1993), and the HMM of Vogel et al. (1996).

In one direction, each *observed* word comes from one *hidden* word of the other side, or from NULL. A
*cell* is a source and a target word of one sentence pair; a pair's cells are numbered source first.
"""

import itertools
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import bounds_of, ranges

# The HMM's probability of NULL, and the share of its jumps that is spread evenly.
NULL_PROB, EVEN_JUMPS = 0.2, 0.1
_LEAST = 1e-12
_BLOCK_CELLS = 1 << 22


class Tables(NamedTuple):
    """One direction's parameters, or their expected counts."""

    lexicon: np.ndarray  # [word pairs]: P(observed | hidden)
    null_lexicon: np.ndarray  # [observed types]: P(observed | NULL)
    positions: np.ndarray  # IBM 2's tables [observed, hidden + 1] for each pair of lengths, end to end
    jumps: np.ndarray  # the HMM's, by distance, with 0 in the middle


class Cells(NamedTuple):
    pairs: np.ndarray  # [cells]: each cell's word pair
    bounds: np.ndarray  # [sentences + 1]: of each sentence pair's cells
    source: np.ndarray  # [word pairs]: of all those that occur together in a sentence pair
    target: np.ndarray  # [word pairs]


class _Text(NamedTuple):
    """What the E step reads of the corpus."""

    hidden_bounds: np.ndarray
    observed_bounds: np.ndarray
    observed: np.ndarray
    cell_pairs: np.ndarray
    cell_bounds: np.ndarray
    position_starts: np.ndarray  # [sentences]: where its table begins in `Tables.positions`


def find_cells(bitext: Bitext) -> Cells:
    source, target = bitext
    base = len(target.types)
    bounds = bounds_of(source.lengths * target.lengths)
    if (needed := 16 * int(bounds[-1])) > free_memory():
        raise UserError(
            f"Aligning {len(source):,} pairs needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free_memory() / 1e9:,.1f} GB is free. Lower max_words, or give align.file."
        )
    cuts = np.unique([*np.searchsorted(bounds, np.arange(0, bounds[-1], _BLOCK_CELLS)), len(source)])
    pairs = np.empty(bounds[-1], np.int32)
    # Word pairs are numbered within each block first, which bounds the memory for sorting.
    blocks = []
    for first, end in itertools.pairwise(cuts):
        left, right = bitext.select(slice(first, end))
        widths = right.lengths[left.owners()]
        keys = np.repeat(left.ids.astype(np.int64) * base, widths)
        keys += right.ids[ranges(right.bounds[left.owners()], widths)]
        block_pairs = pairs[bounds[first] : bounds[end]]
        distinct, block_pairs[:] = np.unique(keys, return_inverse=True)
        blocks.append((distinct, block_pairs))
    all_keys, numbers = np.unique(np.concatenate([distinct for distinct, _ in blocks]), return_inverse=True)
    for distinct, block_pairs in blocks:
        block_pairs[:] = numbers[block_pairs]
        numbers = numbers[len(distinct) :]
    return Cells(pairs, bounds, *np.divmod(all_keys, base))


class Aligner:
    """EM for one direction. The target is observed, unless `reverse`. `Tables` describes the parameters."""

    def __init__(self, bitext: Bitext, cells: Cells, reverse: bool) -> None:
        self._hidden, self._observed = bitext[::-1] if reverse else bitext
        self._cells, self._reverse = cells, reverse
        self._hidden_words = cells.target if reverse else cells.source
        self.lexicon = np.ones(len(self._hidden_words))
        self.null_lexicon = np.ones(len(self._observed.types))
        lengths = np.column_stack([self._observed.lengths, self._hidden.lengths + 1])
        shapes, which = np.unique(lengths, axis=0, return_inverse=True)
        self._position_starts = bounds_of(shapes.prod(axis=1))[which.ravel()]
        self.positions = np.ones(shapes.prod(axis=1).sum())
        self.jumps = np.ones(2 * int(self._hidden.lengths.max()) + 1)
        # Each observed word's likeliest position in the hidden sentence, or -1, under the last `expect`.
        self.links = np.empty(len(self._observed.ids), np.int64)

    def expect(self, model: str) -> Tables:
        """Counts for `maximize`, under `ibm1`, `ibm2` or `hmm`."""
        tables = Tables(self.lexicon, self.null_lexicon, self.positions, self.jumps)
        counts = Tables(*map(np.zeros_like, tables))
        text = _Text(
            hidden_bounds=self._hidden.bounds,
            observed_bounds=self._observed.bounds,
            observed=self._observed.ids,
            cell_pairs=self._cells.pairs,
            cell_bounds=self._cells.bounds,
            position_starts=self._position_starts,
        )
        longest_hidden = len(self.jumps) // 2
        work = np.empty((5, max(self._observed.lengths.max(), longest_hidden) + 1, longest_hidden + 1))
        _expect(text, self._reverse, model == "hmm", tables, counts, self.links, work)
        return counts

    def maximize(self, model: str, counts: Tables) -> None:
        pairs, null_lexicon, positions, jumps = counts
        self.lexicon = np.maximum(
            pairs / (np.bincount(self._hidden_words, pairs)[self._hidden_words] + _LEAST), _LEAST
        )
        self.null_lexicon = np.maximum(null_lexicon / (null_lexicon.sum() + _LEAST), _LEAST)
        # Neither needs normalising: the rows of `positions` have equal sums, and the HMM normalises `jumps`.
        if model == "ibm2":
            self.positions = positions + _LEAST
        if model == "hmm":
            self.jumps = jumps + _LEAST


@njit(nogil=True)
def _expect(
    text: _Text,
    reverse: bool,
    is_hmm: bool,
    tables: Tables,
    counts: Tables,
    links: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add to `counts`, and fill in `links`. `work` has five matrices of scratch space."""
    hidden_bounds, observed_bounds, observed, pairs, cell_bounds, position_starts = text
    lexicon, null_lexicon, positions, jumps = tables
    pair_counts, null_counts, position_counts, jump_counts = counts
    probs = work[0]  # [observed, hidden + 1], with NULL in column 0
    for sentence in range(len(position_starts)):
        first = observed_bounds[sentence]
        cells = cell_bounds[sentence]
        table = position_starts[sentence]
        rows = observed_bounds[sentence + 1] - first
        size = hidden_bounds[sentence + 1] - hidden_bounds[sentence]
        hidden_stride, observed_stride = (1, size) if reverse else (rows, 1)
        for j in range(rows):
            probs[j, 0] = null_lexicon[observed[first + j]]
            for i in range(size):
                probs[j, i + 1] = lexicon[pairs[cells + i * hidden_stride + j * observed_stride]]
            if not is_hmm:
                for i in range(size + 1):
                    probs[j, i] *= positions[table + j * (size + 1) + i]
        if is_hmm:
            _forward_backward(rows, size + 1, jumps, jump_counts, work)
        for j in range(rows):
            total = 0.0
            best = 0
            for i in range(size + 1):
                total += probs[j, i]
                best = i if probs[j, i] > probs[j, best] else best
            links[first + j] = best - 1
            null_counts[observed[first + j]] += probs[j, 0] / total
            for i in range(size + 1):
                position_counts[table + j * (size + 1) + i] += probs[j, i] / total
            for i in range(size):
                pair_counts[pairs[cells + i * hidden_stride + j * observed_stride]] += probs[j, i + 1] / total


@njit(nogil=True, fastmath=True)
def _forward_backward(
    rows: int, states: int, jumps: np.ndarray, counts: np.ndarray, work: np.ndarray
) -> None:
    """Turn the emissions in `work[0]` into posteriors, and count jumps.

    The state is the last hidden word that was used, or 0 before the first. A word from NULL keeps it.
    """
    probs, transitions, alpha, arriving, spare = work[0], work[1], work[2], work[3], work[4]
    beta, weighted = spare[0], spare[1]
    middle = len(jumps) // 2
    for here in range(states):
        total = 0.0
        for there in range(1, states):
            total += jumps[middle + there - here]
        for there in range(1, states):
            learned = (1 - EVEN_JUMPS) * jumps[middle + there - here] / total
            transitions[here, there] = (1 - NULL_PROB) * (learned + EVEN_JUMPS / (states - 1))
        transitions[here, 0] = 0.0
        alpha[0, here] = here == 0
        beta[here] = 1.0
    for j in range(rows):
        for there in range(states):
            arriving[j, there] = 0.0
        for here in range(states):
            for there in range(states):
                arriving[j, there] += alpha[j, here] * transitions[here, there]
        total = 0.0
        for here in range(states):
            alpha[j + 1, here] = arriving[j, here] * probs[j, here] + alpha[j, here] * NULL_PROB * probs[j, 0]
            total += alpha[j + 1, here]
        for here in range(states):
            alpha[j + 1, here] /= total
            probs[j, here] /= total
    for j in range(rows - 1, -1, -1):
        null_prob = NULL_PROB * probs[j, 0]
        null_posterior = 0.0
        for there in range(states):
            weighted[there] = probs[j, there] * beta[there]
            probs[j, there] = arriving[j, there] * weighted[there]
        for here in range(states):
            null_posterior += alpha[j, here] * null_prob * beta[here]
            total = null_prob * beta[here]
            counts_from_here = counts[middle - here :]
            for there in range(states):
                moved = transitions[here, there] * weighted[there]
                total += moved
                counts_from_here[there] += alpha[j, here] * moved
            beta[here] = total
        probs[j, 0] = null_posterior
