"""From counts to probabilities and back-off weights, an order at a time from the lowest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.core.threads import map_in_order, threads_for
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.disk_counts import (
    Contexts,
    Counted,
    StoredCounts,
    by_context,
    continuation_counts,
    last_in_lmplz_order,
)
from rnnlm_jax.ngram.smoothing import BY_NAME, NEGLIGIBLE, Order, Piece, Shares, Smoothing, counts_of_counts
from rnnlm_jax.ngram.trie import LOG10_ZERO
from rnnlm_jax.ngram.workspace import Workspace

_BYTES_PER_NGRAM = 128


@dataclass
class Estimated:
    """One order of a model. The top order has no `backoffs` or `child_counts`."""

    counted: StoredCounts
    log10_probs: DiskArray
    kept: DiskArray  # whether each n-gram passes the cut-off
    backoffs: DiskArray
    child_counts: DiskArray


def estimate(
    counted: Counted,
    config: NgramConfig,
    words: int,
    space: Workspace,
    weights: Sequence[float] = (),
    warns: bool = True,
) -> list[Estimated]:
    """Smooth the `counted` n-grams.

    `words` is the vocabulary's size, and `weights` are Jelinek-Mercer's for each order. With `warns`, it
    warns of discounts that cannot be estimated.
    """
    smoothing = BY_NAME[config.smoothing]
    start = len(counted.levels[0].words) - 1
    predicted = start if smoothing.follows_lmplz or counted.levels[0].counts[:][start - 1] else words
    lmplz_last = last_in_lmplz_order(counted, space) if smoothing.follows_lmplz and config.order > 1 else []
    levels: list[Estimated] = []
    with ProgressBar("smoothing", sum(len(level.words) for level in counted.levels)) as progress:
        for n, level in enumerate(counted.levels, 1):
            continues = smoothing.kneser_ney_counts and n < config.order
            counts = continuation_counts(level, counted.levels[n], space) if continues else level.counts
            last = None
            if n <= len(lmplz_last):
                last = int(level.counts.mapped()[lmplz_last[n - 1]]), int(counts.mapped()[lmplz_last[n - 1]])
            histogram = counts_of_counts(counts.blocks(space.piece))
            order = Order(n, config, histogram, predicted, last, weights[n - 1] if weights else 1.0, warns)
            types = (np.float32, bool, np.float32, np.int32)
            levels.append(Estimated(level, *(DiskArray.empty(space.folder, dtype) for dtype in types)))
            if n == 1:
                unigram_probs = _unigram_probs(smoothing, order, Piece(counts[:], level.parents[:], 1, start))
                levels[0].log10_probs.append(_log10(unigram_probs))
                levels[0].kept.append(np.ones(len(counts), bool))
                probs = DiskArray.of(space.folder, unigram_probs)
            else:
                start = int(np.searchsorted(level.parents.mapped(), np.int32(start)))
                lower = space.gather(probs, level.suffixes)
                probs.delete()
                probs = _smooth_order(order, counts, lower, start, levels[-2], levels[-1], space, progress)
                lower.delete()
            for array in (counts, level.counts):
                array.delete()
    return levels


def _smooth_order(
    order: Order,
    counts: DiskArray,
    lower: DiskArray,
    first_with_start: int,
    below: Estimated,
    level: Estimated,
    space: Workspace,
    progress: ProgressBar,
) -> DiskArray:
    """Fill in the `level`, and its contexts `below`. Returns its probabilities, unless it is the top order.

    `lower` is each n-gram's probability in the order below.
    """
    config = order.config
    smoothing = BY_NAME[config.smoothing]
    shares = smoothing.shares(order)

    def smoothed(part: Contexts) -> tuple[np.ndarray, ...]:
        contexts, rows, parents = part
        piece = Piece(
            counts[rows], parents, contexts.stop - contexts.start, max(first_with_start - rows.start, 0)
        )
        kept = (counts if smoothing.follows_srilm else level.counted.counts)[rows] >= config.min_count(
            order.n
        )
        probs, backoffs = _probs_and_backoffs(
            smoothing, shares, piece, order.vocabulary_size, kept, lower[rows]
        )
        return probs, _log10(probs), _log10(backoffs), kept

    below.child_counts = space.tally(level.counted.parents.blocks(space.piece), len(below.log10_probs))
    all_probs = DiskArray.empty(space.folder, np.float64)
    threads = threads_for(2 * _BYTES_PER_NGRAM * space.piece, space.memory // 2)
    for probs, log10_probs, backoffs, kept in map_in_order(
        smoothed, by_context(below.child_counts, space.piece), threads
    ):
        if order.n < config.order:
            all_probs.append(probs)
        level.log10_probs.append(log10_probs)
        level.kept.append(kept)
        below.backoffs.append(backoffs)
        progress.advance(len(kept))
    return all_probs


def _unigram_probs(smoothing: Smoothing, order: Order, piece: Piece) -> np.ndarray:
    words = order.vocabulary_size
    shares = smoothing.shares(order)(piece)[:words]
    unseen = piece.counts[:words] == 0
    if smoothing.interpolates or not unseen.any():
        shares += max(1 - shares.sum(), 0) / words
    else:
        if 1 - shares.sum() < NEGLIGIBLE:
            shares *= piece.totals[0] / (piece.totals[0] + 1)
        shares[unseen] = (1 - shares.sum()) / unseen.sum()
    probs = np.zeros(len(piece.counts))
    # An ARPA file needs a probability for unknown words even if the smoothing gives them none.
    probs[words:-1] = 10**OOV_LOG10_PROB
    probs[:words] = shares * (1 - probs.sum())
    return probs


def _probs_and_backoffs(
    smoothing: Smoothing, shares_of: Shares, piece: Piece, words: int, kept: np.ndarray, lower: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability, be it `kept` or cut off, and each context's back-off weight.

    `lower` is each n-gram's probability in the order below.
    """
    parents = piece.parents
    shares = shares_of(piece)
    if not smoothing.follows_srilm:
        shares *= kept
        backoffs = np.maximum(1 - piece.sum_by_context(shares), 0)
        return shares + backoffs[parents] * lower, backoffs

    def left_by(probs: np.ndarray) -> np.ndarray:
        return 1 - piece.sum_by_context(probs * kept)

    # Where a context would leave its unseen words nothing, SRILM stops interpolating there, and if that
    # is not enough counts one more word.
    has_unseen = np.bincount(parents, minlength=piece.contexts) < words
    probs = shares
    if smoothing.interpolates:
        probs = shares + (1 - piece.sum_by_context(shares))[parents] * lower
        probs = np.where((has_unseen & (left_by(probs) < NEGLIGIBLE))[parents], shares, probs)
    probs *= piece.totals / (piece.totals + (has_unseen & (left_by(probs) < NEGLIGIBLE))[parents])
    left, left_below = np.maximum(left_by(probs), 0), left_by(lower)
    # Where next to no word is left to back off to, the seen ones share what was set aside.
    full = left_below < NEGLIGIBLE
    backoffs = np.divide(left, left_below, out=np.ones(piece.contexts), where=~full)
    probs *= np.divide(1 - left_below, 1 - left, out=np.ones(piece.contexts), where=full)[parents]
    return np.where(kept, probs, backoffs[parents] * lower), backoffs


def _log10(values: np.ndarray) -> np.ndarray:
    return np.log10(np.maximum(values, 10**LOG10_ZERO)).astype(np.float32)
