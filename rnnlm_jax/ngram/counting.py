"""Counting a text's n-grams, in one counting sort for each order.

An n-gram is a word and then an (n-1)-gram. So if the text's positions are sorted by the (n-1)-grams that
start there, a stable sort by the word before each sorts the n-grams.
"""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.ngram.trie import require_room, start_id, unknown_id
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary

_ADVICE = "Lower ngram.order, or use less text."
_SORTING_BYTES_PER_TOKEN = 32
_SMOOTHING_BYTES_PER_NGRAM = 56


class Counts(NamedTuple):
    """The sorted n-grams of one order. The unigrams are all ids, seen or not; `<s>` has a count of 0."""

    words: np.ndarray  # each n-gram's last word
    counts: np.ndarray
    parents: np.ndarray  # into the order below: the n-gram without its last word
    suffixes: np.ndarray  # into the order below: the n-gram without its first word


def marked_text(corpus: Corpus, vocabulary: Vocabulary) -> np.ndarray:
    """The text's ids, with `<s>` before each sentence."""
    length = corpus.tokens + corpus.sentences
    require_room(length, _SORTING_BYTES_PER_TOKEN * length, f"A text of {length:,} tokens", "Use less text.")
    ids = vocabulary.encode(corpus.types)
    ids[ids == OOV_ID] = unknown_id(vocabulary)
    return np.concatenate(
        [
            np.insert(ids[block], np.flatnonzero(np.roll(block, 1) == END_ID), start_id(vocabulary))
            for block in corpus.blocks()
        ]
    )


def count_ngrams(text: np.ndarray, order: int) -> list[Counts]:
    """The n-grams of each order in a `marked_text`."""
    ids = int(text[0]) + 1
    positions = np.arange(1, len(text) + 1, dtype=np.int32)
    positions = _prepend_word(text, positions, np.array([len(text)], np.int32), ids, OOV_ID)[0]
    nothing = np.zeros(ids, np.int32)
    seen = np.bincount(text, minlength=ids).astype(np.int32)
    levels = [Counts(np.arange(ids, dtype=np.int32), seen, nothing, nothing)]
    while len(levels) < order:
        lower = levels[-1]
        before = text[positions - 1]
        positions, counts, suffixes, firsts = _prepend_word(before, positions, lower.counts, ids, END_ID)
        # Two neighbours share their parent if they share their first word and their suffixes' parent.
        is_first_child = np.diff(lower.parents[suffixes], prepend=np.int32(-1)) != 0
        is_first_child[firsts[firsts < len(counts)]] = True
        with_children = np.flatnonzero((lower.words != END_ID) & (lower.counts > 0)).astype(np.int32)
        parents = with_children[is_first_child.cumsum(dtype=np.int32) - 1]
        levels.append(Counts(lower.words[suffixes], counts, parents, suffixes))
        total = sum(len(level.words) for level in levels)
        require_room(total, _SMOOTHING_BYTES_PER_NGRAM * total, f"A model of {total:,} n-grams", _ADVICE)
    seen[-1] = 0
    return levels


@njit()
def _prepend_word(
    before: np.ndarray, positions: np.ndarray, counts: np.ndarray, ids: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """From sorted n-grams to sorted (n+1)-grams, by a counting sort on the word before each occurrence.

    `positions` lists the `counts[g]` starts in the text of each n-gram g, and `before` the word before each.
    Occurrences after the word `stop` are dropped. Returns the longer n-grams' positions, counts and suffixes,
    and for each of the `ids` words the first of them that begins with it.
    """
    next_place, next_ngram = np.zeros(ids + 1, np.int64), np.zeros(ids + 1, np.int64)
    latest = np.full(ids, -1, np.int32)
    index = 0
    for suffix, count in enumerate(counts):
        for _ in range(count):
            word = before[index]
            if word != stop:
                next_place[word + 1] += 1
                next_ngram[word + 1] += latest[word] != suffix
                latest[word] = suffix
            index += 1
    next_place, next_ngram = next_place.cumsum(), next_ngram.cumsum()
    firsts = next_ngram.copy()

    longer_positions = np.empty(next_place[-1], np.int32)
    longer_counts = np.zeros(next_ngram[-1], np.int32)
    suffixes = np.empty(next_ngram[-1], np.int32)
    latest[:] = -1
    index = 0
    for suffix, count in enumerate(counts):
        for _ in range(count):
            word = before[index]
            if word != stop:
                longer_positions[next_place[word]] = positions[index] - 1
                next_place[word] += 1
                if latest[word] != suffix:
                    latest[word] = suffixes[next_ngram[word]] = suffix
                    next_ngram[word] += 1
                longer_counts[next_ngram[word] - 1] += 1
            index += 1
    return longer_positions, longer_counts, suffixes, firsts


def continuation_counts(level: Counts, above: Counts) -> np.ndarray:
    """Kneser-Ney's counts: how many different words come before each n-gram.

    None comes before `<s>`, so n-grams that begin with it keep their own count.
    """
    distinct = np.bincount(above.suffixes, minlength=len(level.counts)).astype(np.int32)
    return np.where(distinct > 0, distinct, level.counts)


def last_in_lmplz_order(text: np.ndarray, levels: list[Counts]) -> list[int]:
    """For each order from 1, as far as there is one, the index of the n-gram that lmplz comes to last.

    It numbers words as they first appear, and sorts n-grams from their last word backwards.
    """
    appears = np.full(len(levels[0].words), len(text))
    np.minimum.at(appears, text, np.arange(len(text)))
    appears[(appears == len(text)) | (levels[0].words == END_ID)] = 0
    last = [int(appears.argmax())]
    ends = np.flatnonzero(text == text[appears[last[0]]])
    for back, level in enumerate(levels[1:], 1):
        candidates = np.flatnonzero(level.suffixes == last[-1])
        if not len(candidates):
            break
        # The candidates differ in their first word alone, and are sorted by it.
        first_words = np.unique(text[ends - back])
        newest = appears[first_words].argmax()
        last.append(int(candidates[newest]))
        ends = ends[text[ends - back] == first_words[newest]]
    return last
