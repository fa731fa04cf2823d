"""Reordering patterns (Crego and Mariño, 2006): runs of source tags, each with a permutation."""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.translation.config import TupleConfig
from rnnlm_jax.translation.phrase_table import NO_PHRASE, Phrases, PhraseTable

OFFSET_BITS = 5
_BLOCK_SENTENCES = 50_000


class PatternArcs(NamedTuple):
    """The arcs that patterns add to a text's monotone source graph. Empty `bounds` allow any order.

    An arc is listed under the first uncovered token. The lowest `OFFSET_BITS` of its key hold the next word's
    offset from that token, and the higher bits the coverage from that token on.
    """

    bounds: np.ndarray  # [tokens + 1]
    keys: np.ndarray


ANY_ORDER = PatternArcs(np.zeros(0, np.int64), np.zeros(0, np.int64))


def learn_patterns(tags: Sentences, order: np.ndarray, config: TupleConfig) -> PhraseTable:
    """`order` has the source tokens in the target's order. Each minimal run that it permutes is a pattern.

    In the table, a pattern's source is its tags, its target is the permutation, and its score is the share of
    those tags' occurrences that are permuted so.
    """
    ends = np.flatnonzero(np.maximum.accumulate(order) == np.arange(len(order))) + 1
    lengths = np.diff(ends, prepend=0)
    positions = (order - np.repeat(ends - lengths, lengths) + END_ID + 1).astype(np.int32)
    usable = (lengths > 1) & (lengths <= config.max_pattern)
    firsts, lengths = (ends - lengths)[usable], lengths[usable]
    source, sources = Phrases.of(tags.ids, tags.types, firsts, lengths)
    names = Sentences.of([list(map(str, range(lengths.max(initial=0))))]).types
    target, targets = Phrases.of(positions, names, firsts, lengths)
    (sources, targets), counts = np.unique([sources, targets], axis=1, return_counts=True)
    occurrences = np.zeros(len(source.keys) + 1)
    for first in range(0, len(tags), _BLOCK_SENTENCES):
        matches = source.find_spans(tags.select(slice(first, first + _BLOCK_SENTENCES)))
        occurrences += np.bincount(matches[matches != NO_PHRASE], minlength=len(occurrences))
    shares = counts / occurrences[sources]
    kept = shares >= config.min_share
    return PhraseTable(
        source, target, sources[kept], targets[kept], shares[kept, None], np.zeros((kept.sum(), 0))
    )


def pattern_arcs_for(tags: Sentences, patterns: PhraseTable) -> PatternArcs:
    matches = patterns.source.find_spans(tags)
    firsts, ends = (np.searchsorted(patterns.sources, matches.ravel(), side) for side in ("left", "right"))
    permutations = patterns.target.spelled(patterns.targets[ranges(firsts, ends - firsts)])
    starts = np.repeat(np.arange(matches.size) // matches.shape[1], ends - firsts)[permutations.owners()]
    positions = permutations.ids.astype(np.int64) - END_ID - 1
    bit_sums = bounds_of(1 << positions)
    covered = bit_sums[:-1] - bit_sums[permutations.bounds[permutations.owners()]]
    gaps = np.bitwise_count(covered & ~(covered + 1)).astype(np.int64)
    # The token goes above the key, so that one sort both groups the arcs and drops repeats.
    keys = np.unique(((starts + gaps) << 32) | ((covered >> gaps) << OFFSET_BITS) | (positions - gaps))
    return PatternArcs(np.searchsorted(keys >> 32, np.arange(len(tags.ids) + 1)), keys & 0xFFFFFFFF)
