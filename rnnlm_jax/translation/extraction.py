"""From aligned sentence pairs to a phrase table (Koehn et al., 2003), with Moses's reordering model."""

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment import LinkRanges, Links, link_ranges
from rnnlm_jax.translation.config import PhraseConfig
from rnnlm_jax.translation.phrase_table import Phrases, PhraseTable, SpanPairs

MONOTONE, SWAP, DISCONTINUOUS = range(3)
_ORIENTATION_PRIOR = 0.5
_BYTES_PER_OCCURRENCE = 220


def extract_phrases(bitext: Bitext, links: Links, config: PhraseConfig) -> PhraseTable:
    spans = _occurrences(bitext, links, config.max_length)
    source_spans = spans.source_firsts, spans.source_lengths
    target_spans = spans.target_firsts, spans.target_lengths
    source, source_numbers = Phrases.of(bitext.source.ids, bitext.source.types, *source_spans)
    target, target_numbers = Phrases.of(bitext.target.ids, bitext.target.types, *target_spans)
    base = len(target.keys) + 1
    keys, pair, counts = np.unique(
        source_numbers * base + target_numbers, return_inverse=True, return_counts=True
    )
    del source_numbers, target_numbers
    sources, targets = np.divmod(keys, base)

    scores = np.empty((len(keys), 4), np.float32)
    for column, conditions, outcomes in ((0, targets, sources), (2, sources, targets)):
        scores[:, column] = np.log(_conditional(counts, conditions, outcomes, config.smoothing))
    for column, (firsts, lengths), sums in (
        (1, source_spans, _lexical_sums(bitext.source, bitext.target, *links)),
        (3, target_spans, _lexical_sums(bitext.target, bitext.source, *links[::-1])),
    ):
        best = np.full(len(keys), -np.inf)
        np.maximum.at(best, pair, sums[firsts + lengths] - sums[firsts])
        scores[:, column] = best

    reordering = np.empty((len(keys), 6), np.float32)
    for direction, orientations in enumerate(_orientations(bitext, links, spans)):
        for orientation in (MONOTONE, SWAP, DISCONTINUOUS):
            seen = np.bincount(pair[orientations == orientation], minlength=len(keys))
            reordering[:, 3 * direction + orientation] = np.log(
                (seen + _ORIENTATION_PRIOR) / (counts + 3 * _ORIENTATION_PRIOR)
            )
    return PhraseTable(source, target, sources, targets, scores, reordering)


def _conditional(
    counts: np.ndarray, conditions: np.ndarray, outcomes: np.ndarray, smoothing: str
) -> np.ndarray:
    """P(outcome | condition), by relative frequency or Kneser-Ney with one discount (Foster et al., 2006)."""
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    discount = once / max(once + 2 * twice, 1) if smoothing == "kneser_ney" else 0
    shared = discount * np.bincount(conditions)[conditions] * (np.bincount(outcomes)[outcomes] / len(counts))
    return (counts - discount + shared) / np.bincount(conditions, counts)[conditions]


def _lexical_sums(
    side: Sentences, other: Sentences, linked: np.ndarray, other_linked: np.ndarray
) -> np.ndarray:
    """Running sums of the log of each token's mean probability given the words that it is linked to, or NULL.

    A phrase pair holds all of its words' links, so its lexical weight is a difference of two of these.
    """
    unlinked = np.flatnonzero(np.bincount(linked, minlength=len(side.ids)) == 0)
    other_unlinked = other.ids[np.bincount(other_linked, minlength=len(other.ids)) == 0]
    tokens = np.concatenate([linked, unlinked])
    conditions = np.concatenate([other.ids[other_linked], np.zeros(len(unlinked), np.int64)])
    _, pair, counts = np.unique(
        conditions * len(side.types) + side.ids[tokens], return_inverse=True, return_counts=True
    )
    probs = counts[pair] / np.bincount(np.concatenate([conditions, other_unlinked]))[conditions]
    return np.concatenate([[0], np.log(np.bincount(tokens, probs) / np.bincount(tokens)).cumsum()])


def _orientations(bitext: Bitext, links: Links, spans: SpanPairs) -> list[np.ndarray]:
    """Each occurrence's backward and forward orientation, from the links at its corners."""
    source, target = bitext
    pairs = source.owners()
    width = len(target.ids) + 2 * len(target)

    def key(pair: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """A number for a link, with room for a word before and after each sentence."""
        return (left + 2 * pair + 1) * width + right + 2 * pair + 1

    every = np.arange(len(source))
    ends = (
        key(every, source.bounds[:-1] - 1, target.bounds[:-1] - 1),
        key(every, source.bounds[1:], target.bounds[1:]),
    )
    linked = np.sort(np.concatenate([key(pairs[links.source], *links), *ends]))
    firsts, lengths, target_firsts, target_lengths = spans

    def is_linked(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        wanted = key(pairs[firsts], left, right)
        return linked[np.searchsorted(linked, wanted)] == wanted

    orientations = []
    for right, lefts in (
        (target_firsts - 1, (firsts - 1, firsts + lengths)),
        (target_firsts + target_lengths, (firsts + lengths, firsts - 1)),
    ):
        in_order, swapped = (is_linked(left, right) for left in lefts)
        orientations.append(
            np.where(in_order == swapped, DISCONTINUOUS, np.where(in_order, MONOTONE, SWAP)).astype(np.int8)
        )
    return orientations


def _occurrences(bitext: Bitext, links: Links, max_length: int) -> SpanPairs:
    source = link_ranges(bitext.source, links.source, links.target)
    target = link_ranges(bitext.target, links.target, links.source)
    count = _extract(source, target, max_length, SpanPairs(*np.empty((4, 0), np.int64)))
    if not count:
        raise UserError("The alignment allows no phrase pair. Check the text, or raise phrases.max_length.")
    if (needed := count * _BYTES_PER_OCCURRENCE) > free_memory():
        raise UserError(
            f"Scoring {count:,} phrase pairs needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free_memory() / 1e9:,.1f} GB is free. Lower phrases.max_length, or give phrases.table."
        )
    spans = SpanPairs(*np.empty((4, count), np.int64))
    _extract(source, target, max_length, spans)
    return spans


@njit(nogil=True)
def _extract(source: LinkRanges, target: LinkRanges, max_length: int, spans: SpanPairs) -> int:
    """Count the span pairs that hold a link and that no link leaves. Write as many as fit into `spans`."""
    bounds, lowest, highest = source
    target_bounds, target_lowest, target_highest = target
    source_firsts, source_lengths, target_firsts, target_lengths = spans
    count = 0
    for pair in range(len(bounds) - 1):
        for first in range(bounds[pair], bounds[pair + 1]):
            low, high = lowest[first], highest[first]
            for last in range(first, min(first + max_length, bounds[pair + 1])):
                low, high = min(low, lowest[last]), max(high, highest[last])
                if not 0 <= high - low < max_length:
                    continue
                is_consistent = True
                for token in range(low, high + 1):
                    is_consistent &= target_lowest[token] >= first and target_highest[token] <= last
                if not is_consistent:
                    continue
                # The target span may also take in words without links at either end.
                start = low
                while start >= target_bounds[pair] and (start == low or target_highest[start] < 0):
                    for end in range(high, min(start + max_length, target_bounds[pair + 1])):
                        if end > high and target_highest[end] >= 0:
                            break
                        if count < len(source_firsts):
                            source_firsts[count] = first
                            source_lengths[count] = last + 1 - first
                            target_firsts[count] = start
                            target_lengths[count] = end + 1 - start
                        count += 1
                    start -= 1
    return count
