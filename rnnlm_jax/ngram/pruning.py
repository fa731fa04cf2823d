"""Entropy pruning of a back-off model (Stolcke, 1998), to a threshold or to a size."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rnnlm_jax.core.errors import require
from rnnlm_jax.ngram.arpa.listing import entries_to_write
from rnnlm_jax.ngram.linked import LEAST_MASS, Linked, as_trie, probabilities, renormalised, subset
from rnnlm_jax.ngram.trie import Trie
from rnnlm_jax.text.vocabulary import END_ID

# So many n-grams' temporary arrays stay in the processor's cache.
_BLOCK_NGRAMS = 1 << 14


def importances(levels: Sequence[Linked]) -> list[np.ndarray]:
    """For each n-gram, the highest threshold at which it stays. Unigrams always do.

    As in SRILM, the context of an n-gram that stays is kept too, and so are that context's suffixes.
    """
    values = [np.full(len(levels[0].words), np.inf)]
    log10_histories = levels[0].log10_probs.copy()
    # <s> is never predicted, and occurs as often as </s>.
    log10_histories[-1] = log10_histories[END_ID]
    for below, level in pairwise(levels):
        values.append(_perplexity_increases(below, level, log10_histories))
        if level is not levels[-1]:
            log10_histories = log10_histories[level.parents] + level.log10_probs
    as_context = None
    for index in range(len(levels) - 1, 1, -1):
        level = levels[index]
        below_as_context = np.full(len(values[index - 1]), -np.inf)
        np.maximum.at(below_as_context, level.parents, values[index])
        if as_context is not None:
            np.maximum.at(below_as_context, level.suffixes, as_context)
        as_context = below_as_context
        np.maximum(values[index - 1], as_context, out=values[index - 1])
    return values


def _perplexity_increases(below: Linked, level: Linked, log10_histories: np.ndarray) -> np.ndarray:
    """By what share the model's perplexity on its own distribution rises if each n-gram alone is dropped."""
    increases = np.empty(len(level.words))
    # Blocks begin with a context's first n-gram.
    starts = np.unique(np.searchsorted(level.parents, level.parents[::_BLOCK_NGRAMS]))
    for first, end in pairwise([*starts, len(increases)]):
        block = slice(first, end)
        parents, is_listed = level.parents[block], level.is_listed[block]
        contexts = (parents - parents[0]).astype(np.intp)
        log10_probs, log10_lower = level.log10_probs[block], below.log10_probs[level.suffixes[block]]
        probs, lower = probabilities(log10_probs) * is_listed, probabilities(log10_lower) * is_listed
        left = np.maximum(1 - np.bincount(contexts, probs), LEAST_MASS)[contexts]
        left_below = np.maximum(1 - np.bincount(contexts, lower), LEAST_MASS)[contexts]
        backoffs = np.log10((left + probs) / (left_below + lower))
        # The word itself now backs off, and all that did so before do it with another weight.
        gains = probs * (backoffs + log10_lower - log10_probs) + left * (backoffs - below.backoffs[parents])
        entropies = -probabilities(log10_histories[parents]) * gains
        # Only rounding makes a relative entropy negative, and only an improper model makes it huge.
        increases[block] = np.where(is_listed, np.expm1(math.log(10) * entropies.clip(0, 99)), -np.inf)
    return increases


def pruned(levels: Sequence[Linked], values: Sequence[np.ndarray], threshold: float, unknown_id: int) -> Trie:
    """The model without the n-grams whose `importances` are below `threshold`, and with new back-offs."""
    kept = _kept(levels, values, threshold)
    written = entries_to_write(levels, kept, unknown_id)
    levels = [level._replace(is_listed=mask) for level, mask in zip(levels, kept, strict=True)]
    levels, indices = subset(levels, written)
    return as_trie(renormalised(levels), [mask[rows] for mask, rows in zip(written, indices, strict=True)])


def threshold_for(
    levels: Sequence[Linked], values: Sequence[np.ndarray], max_ngrams: int, unknown_id: int
) -> float:
    """The lowest threshold that leaves a file with at most `max_ngrams` entries; 0 if all of them fit."""

    def size_at(threshold: float) -> int:
        written = entries_to_write(levels, _kept(levels, values, threshold), unknown_id)
        return sum(map(np.count_nonzero, written))

    least = size_at(math.inf)
    require(max_ngrams >= least, "max_ngrams", max_ngrams, f"at least {least:,}, since every word stays")
    if size_at(0) <= max_ngrams:
        return 0.0
    candidates = np.concatenate(values)
    if len(candidates) > max_ngrams:
        candidates.partition(len(candidates) - max_ngrams - 1)
        candidates = candidates[-max_ngrams - 1 :]
    thresholds = np.nextafter(np.unique(candidates[np.isfinite(candidates)]), np.inf).tolist()
    # The first fits unless the file needs entries beyond the model's own.
    if size_at(thresholds[0]) <= max_ngrams:
        return float(thresholds[0])
    return float(thresholds[bisect_left(thresholds, True, key=lambda value: size_at(value) <= max_ngrams)])


def _kept(levels: Sequence[Linked], values: Sequence[np.ndarray], threshold: float) -> list[np.ndarray]:
    return [level.is_listed & (value >= threshold) for level, value in zip(levels, values, strict=True)]
