"""Reordering patterns (Crego and Mariño, 2006): a run of source tags, and the order that it was met in."""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.translation.config import TupleConfig
from rnnlm_jax.translation.phrase_table import NO_PHRASE, Phrases, PhraseTable

OFFSET_BITS = 5
_BLOCK_SENTENCES = 50_000


class Steps(NamedTuple):
    """What patterns add to a text's monotone graph. Without `bounds`, every step is allowed.

    A step belongs to the first uncovered token. It holds the covered ones past that as bits, and in its
    lowest bits how far past that the next word lies.
    """

    bounds: np.ndarray  # [tokens + 1]
    allowed: np.ndarray


ANY_STEPS = Steps(np.zeros(0, np.int64), np.zeros(0, np.int64))


def learn_patterns(tags: Sentences, order: np.ndarray, config: TupleConfig) -> PhraseTable:
    """`order` has the source tokens in the target's order. Each shortest run that it shuffles is a pattern.

    A pattern's target side spells its places, and its score is the share of its tags' runs that follow it.
    """
    ends = np.flatnonzero(np.maximum.accumulate(order) == np.arange(len(order))) + 1
    lengths = np.diff(ends, prepend=0)
    places = (order - np.repeat(ends - lengths, lengths) + END_ID + 1).astype(np.int32)
    usable = (lengths > 1) & (lengths <= config.max_pattern)
    runs = (ends - lengths)[usable], lengths[usable]
    source, sources = Phrases.of(tags.ids, tags.types, *runs)
    names = Sentences.of([list(map(str, range(runs[1].max(initial=0))))]).types
    target, targets = Phrases.of(places, names, *runs)
    (sources, targets), counts = np.unique([sources, targets], axis=1, return_counts=True)
    met = np.zeros(len(source.keys) + 1)
    for first in range(0, len(tags), _BLOCK_SENTENCES):
        found = source.find_spans(tags.select(slice(first, first + _BLOCK_SENTENCES)))
        met += np.bincount(found[found != NO_PHRASE], minlength=len(met))
    shares = counts / met[sources]
    kept = shares >= config.min_share
    return PhraseTable(
        source, target, sources[kept], targets[kept], shares[kept, None], np.zeros((kept.sum(), 0))
    )


def steps_for(tags: Sentences, patterns: PhraseTable) -> Steps:
    found = patterns.source.find_spans(tags)
    firsts, ends = (np.searchsorted(patterns.sources, found.ravel(), side) for side in ("left", "right"))
    orders = patterns.target.spelled(patterns.targets[ranges(firsts, ends - firsts)])
    starts = np.repeat(np.arange(found.size) // found.shape[1], ends - firsts)[orders.owners()]
    places = orders.ids.astype(np.int64) - END_ID - 1
    before = bounds_of(1 << places)
    covered = before[:-1] - before[orders.bounds[orders.owners()]]
    gaps = np.bitwise_count(covered & ~(covered + 1)).astype(np.int64)
    keys = np.unique((starts + gaps) << 32 | covered >> gaps << OFFSET_BITS | places - gaps)
    return Steps(np.searchsorted(keys >> 32, np.arange(len(tags.ids) + 1)), keys & 0xFFFFFFFF)
