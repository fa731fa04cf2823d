"""From aligned sentence pairs to a phrase table (Koehn et al., 2003), with Moses's reordering model."""

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment import Links, reach_of
from rnnlm_jax.translation.config import PhraseConfig
from rnnlm_jax.translation.phrase_table import Phrases, PhraseTable

MONOTONE, SWAP, DISCONTINUOUS = range(3)
_ORIENTATION_PRIOR = 0.5
_BYTES_PER_OCCURRENCE = 220


def extract_phrases(bitext: Bitext, links: Links, config: PhraseConfig) -> PhraseTable:
    spans = _occurrences(bitext, links, config.max_length)
    (source, of_source), (target, of_target) = (
        Phrases.of(side.ids, side.types, *own)
        for side, own in zip(bitext, (spans[:2], spans[2:]), strict=True)
    )
    base = len(target.keys) + 1
    keys, pair, counts = np.unique(of_source * base + of_target, return_inverse=True, return_counts=True)
    del of_source, of_target
    sources, targets = np.divmod(keys, base)

    scores = np.empty((len(keys), 4), np.float32)
    for column, given, other in ((0, targets, sources), (2, sources, targets)):
        scores[:, column] = np.log(_conditional(counts, given, other, config.smoothing))
    for column, (firsts, lengths), sums in (
        (1, spans[:2], _lexical_sums(bitext.source, bitext.target, *links)),
        (3, spans[2:], _lexical_sums(bitext.target, bitext.source, *links[::-1])),
    ):
        best = np.full(len(keys), -np.inf)
        np.maximum.at(best, pair, sums[firsts + lengths] - sums[firsts])
        scores[:, column] = best

    reordering = np.empty((len(keys), 6), np.float32)
    for side, orientations in enumerate(_orientations(bitext, links, *spans)):
        for kind in (MONOTONE, SWAP, DISCONTINUOUS):
            seen = np.bincount(pair[orientations == kind], minlength=len(keys))
            reordering[:, 3 * side + kind] = np.log(
                (seen + _ORIENTATION_PRIOR) / (counts + 3 * _ORIENTATION_PRIOR)
            )
    return PhraseTable(source, target, sources, targets, scores, reordering)


def _conditional(counts: np.ndarray, given: np.ndarray, other: np.ndarray, smoothing: str) -> np.ndarray:
    """Relative frequencies, or Kneser-Ney with one discount (Foster et al., 2006)."""
    once, twice = (counts == 1).sum(), (counts == 2).sum()
    discount = once / max(once + 2 * twice, 1) if smoothing == "kneser_ney" else 0
    shared = discount * np.bincount(given)[given] * (np.bincount(other)[other] / len(counts))
    return (counts - discount + shared) / np.bincount(given, counts)[given]


def _lexical_sums(side: Sentences, other: Sentences, own: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Running sums of the log of each token's mean probability given the words that it is linked to, or none.

    A phrase pair holds all of its words' links, so its lexical weight is a difference of two of these.
    """
    alone = np.flatnonzero(np.bincount(own, minlength=len(side.ids)) == 0)
    unlinked = other.ids[np.bincount(others, minlength=len(other.ids)) == 0]
    tokens = np.concatenate([own, alone])
    given = np.concatenate([other.ids[others], np.zeros(len(alone), np.int64)])
    _, pair, counts = np.unique(
        given * len(side.types) + side.ids[tokens], return_inverse=True, return_counts=True
    )
    probs = counts[pair] / np.bincount(np.concatenate([given, unlinked]))[given]
    return np.concatenate([[0], np.log(np.bincount(tokens, probs) / np.bincount(tokens)).cumsum()])


def _orientations(bitext: Bitext, links: Links, *spans: np.ndarray) -> list[np.ndarray]:
    """Towards the target word before and the one after, by the links at each occurrence's corners."""
    source, target = bitext
    pairs, width = source.owners(), len(target.ids) + 2 * len(target)

    def key(pair: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """With room for a word before and after each sentence."""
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

    found = []
    for right, lefts in (
        (target_firsts - 1, (firsts - 1, firsts + lengths)),
        (target_firsts + target_lengths, (firsts + lengths, firsts - 1)),
    ):
        in_order, swapped = (is_linked(left, right) for left in lefts)
        found.append(
            np.where(in_order == swapped, DISCONTINUOUS, np.where(in_order, MONOTONE, SWAP)).astype(np.int8)
        )
    return found


def _occurrences(bitext: Bitext, links: Links, max_length: int) -> np.ndarray:
    """[4, occurrences]: the first token and the length of the source span, and of the target span."""
    reach = *reach_of(bitext.source, *links), *reach_of(bitext.target, links.target, links.source)
    count = _extract(*reach, max_length, np.empty((4, 0), np.int64))
    if not count:
        raise UserError("The alignment allows no phrase pair. Check the text, or raise phrases.max_length.")
    if (needed := count * _BYTES_PER_OCCURRENCE) > free_memory():
        raise UserError(
            f"Scoring {count:,} phrase pairs needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free_memory() / 1e9:,.1f} GB is free. Lower phrases.max_length, or give phrases.table."
        )
    spans = np.empty((4, count), np.int64)
    _extract(*reach, max_length, spans)
    return spans


@njit(nogil=True)
def _extract(
    bounds: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    target_bounds: np.ndarray,
    target_lowest: np.ndarray,
    target_highest: np.ndarray,
    max_length: int,
    spans: np.ndarray,
) -> int:
    """Count the pairs of spans that have a link and none that leaves them, and put in those that fit."""
    count = 0
    for pair in range(len(bounds) - 1):
        for first in range(bounds[pair], bounds[pair + 1]):
            low, high = lowest[first], highest[first]
            for last in range(first, min(first + max_length, bounds[pair + 1])):
                low, high = min(low, lowest[last]), max(high, highest[last])
                is_closed = 0 <= high - low < max_length
                for token in range(low, high + 1 if is_closed else low):
                    is_closed &= target_lowest[token] >= first and target_highest[token] <= last
                start = low
                while (
                    is_closed and start >= target_bounds[pair] and (start == low or target_highest[start] < 0)
                ):
                    for end in range(high, min(start + max_length, target_bounds[pair + 1])):
                        if end > high and target_highest[end] >= 0:
                            break
                        if count < spans.shape[1]:
                            spans[0, count], spans[1, count] = first, last + 1 - first
                            spans[2, count], spans[3, count] = start, end + 1 - start
                        count += 1
                    start -= 1
    return count
