"""From counts to a back-off model, an order at a time from the lowest."""

from collections.abc import Sequence

import numpy as np

from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.counting import Counts, continuation_counts, last_in_lmplz_order
from rnnlm_jax.ngram.smoothing import BY_NAME, NEGLIGIBLE, Order, Smoothing
from rnnlm_jax.ngram.trie import LOG10_ZERO, Level, Trie, join_levels


def estimate(
    text: np.ndarray, counted: list[Counts], config: NgramConfig, words: int, weights: Sequence[float] = ()
) -> Trie:
    """Smooth the `counted` n-grams of a `marked_text` into a back-off model.

    `words` is the vocabulary's size, and `weights` are Jelinek-Mercer's for each order.
    """
    smoothing = BY_NAME[config.smoothing]
    start = len(counted[0].words) - 1
    predicted = start if smoothing.follows_lmplz or counted[0].counts[start - 1] else words
    lmplz_last = last_in_lmplz_order(text, counted[:-1]) if smoothing.follows_lmplz and counted[1:] else []
    levels: list[Level] = []
    kept: list[np.ndarray] = []
    probs = np.ones(1)
    for n, level in enumerate(counted, 1):
        continues = smoothing.kneser_ney_counts and n < config.order
        start = start if n == 1 else int(np.searchsorted(level.parents, np.int32(start)))
        order = Order(
            n,
            config,
            level,
            counts=continuation_counts(level, counted[n]) if continues else level.counts,
            contexts=len(probs),
            vocabulary_size=predicted,
            first_with_start=start,
            last_in_lmplz=lmplz_last[n - 1] if n <= len(lmplz_last) else None,
            weight=weights[n - 1] if weights else 1.0,
        )
        if n == 1:
            probs = _unigram_probs(smoothing, order)
            kept.append(np.ones(len(probs), bool))
        else:
            kept.append((order.counts if smoothing.follows_srilm else level.counts) >= config.min_count(n))
            probs, backoffs = _probs_and_backoffs(smoothing, order, kept[-1], probs[level.suffixes])
            levels[-1] = levels[-1]._replace(backoffs=_log10(backoffs))
        levels.append(Level(level.words, level.parents, _log10(probs), np.zeros(len(probs), np.float32)))
    return join_levels(levels if all(map(np.all, kept)) else _pruned(levels, counted, kept))


def _unigram_probs(smoothing: Smoothing, order: Order) -> np.ndarray:
    words = order.vocabulary_size
    shares = smoothing.shares(order)[:words]
    unseen = order.counts[:words] == 0
    if smoothing.interpolates or not unseen.any():
        shares += max(1 - shares.sum(), 0) / words
    else:
        if 1 - shares.sum() < NEGLIGIBLE:
            shares *= order.totals[0] / (order.totals[0] + 1)
        shares[unseen] = (1 - shares.sum()) / unseen.sum()
    probs = np.zeros(len(order.counts))
    # An ARPA file needs a probability for unknown words even if the smoothing gives them none.
    probs[words:-1] = 10**OOV_LOG10_PROB
    probs[:words] = shares * (1 - probs.sum())
    return probs


def _probs_and_backoffs(
    smoothing: Smoothing, order: Order, kept: np.ndarray, lower: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability, be it `kept` or cut off, and each context's back-off weight.

    `lower` is each n-gram's probability in the order below.
    """
    parents = order.level.parents
    shares = smoothing.shares(order)
    if not smoothing.follows_srilm:
        shares *= kept
        backoffs = np.maximum(1 - order.sum_by_context(shares), 0)
        return shares + backoffs[parents] * lower, backoffs

    def left_by(probs: np.ndarray) -> np.ndarray:
        return 1 - order.sum_by_context(probs * kept)

    # Where a context would leave its unseen words nothing, SRILM stops interpolating there, and if that
    # is not enough counts one more word.
    has_unseen = np.bincount(parents, minlength=order.contexts) < order.vocabulary_size
    probs = shares
    if smoothing.interpolates:
        probs = shares + (1 - order.sum_by_context(shares))[parents] * lower
        probs = np.where((has_unseen & (left_by(probs) < NEGLIGIBLE))[parents], shares, probs)
    probs *= order.totals / (order.totals + (has_unseen & (left_by(probs) < NEGLIGIBLE))[parents])
    left, left_below = np.maximum(left_by(probs), 0), left_by(lower)
    # Where next to no word is left to back off to, the seen ones share what was set aside.
    full = left_below < NEGLIGIBLE
    backoffs = np.divide(left, left_below, out=np.ones(order.contexts), where=~full)
    probs *= np.divide(1 - left_below, 1 - left, out=np.ones(order.contexts), where=full)[parents]
    return np.where(kept, probs, backoffs[parents] * lower), backoffs


def _pruned(levels: list[Level], counted: list[Counts], kept: list[np.ndarray]) -> list[Level]:
    """Drop the n-grams that are not `kept`, except prefixes and suffixes of kept ones, which KenLM needs."""
    for n in range(len(levels) - 1, 0, -1):
        kept[n - 1][counted[n].parents[kept[n]]] = True
        kept[n - 1][counted[n].suffixes[kept[n]]] = True
    pruned = levels[:1]
    for level, stays, below in zip(levels[1:], kept[1:], kept, strict=False):
        level = Level(*(array[stays] for array in level))
        pruned.append(level._replace(parents=below.cumsum(dtype=np.int32)[level.parents] - 1))
    return pruned


def _log10(values: np.ndarray) -> np.ndarray:
    return np.log10(np.maximum(values, 10**LOG10_ZERO)).astype(np.float32)
