"""Counting the n-grams of a text that fits in memory, in one counting sort for each order.

An n-gram is a word and then an (n-1)-gram. So if the text's positions are sorted by the (n-1)-grams that
start there, a stable sort by the word before each sorts the n-grams.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.out_of_core import counts_of
from rnnlm_jax.ngram.trie import start_id, unknown_id
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary

# The most memory that `count_in_memory` takes for each token.
BYTES_PER_TOKEN = 64


class Counts(NamedTuple):
    """The sorted n-grams of one order. The unigrams are all ids, seen or not; `<s>` has a count of 0."""

    words: np.ndarray  # each n-gram's last word
    counts: np.ndarray
    parents: np.ndarray  # into the order below: the n-gram without its last word
    suffixes: np.ndarray  # into the order below: the n-gram without its first word


def marked(ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Whole sentences, with `<s>` before each."""
    return np.insert(ids, np.flatnonzero(np.roll(ids, 1) == END_ID), start_id(vocabulary))


def marked_blocks(corpus: Corpus, vocabulary: Vocabulary) -> Iterator[np.ndarray]:
    vocabulary.require_distinct()
    ids = vocabulary.encode(corpus.types)
    ids[ids == OOV_ID] = unknown_id(vocabulary)
    return (marked(ids[block], vocabulary) for block in corpus.blocks())


def count_in_memory(text: np.ndarray, order: int) -> Iterator[Counts]:
    """The n-grams of each order in a `marked` text."""
    ids = int(text[0]) + 1
    positions = np.arange(1, len(text) + 1, dtype=np.int32)
    positions = _prepend_word(text, positions, np.array([len(text)], np.int32), ids, OOV_ID)[0]
    nothing = np.zeros(ids, np.int32)
    lower = Counts(np.arange(ids, dtype=np.int32), counts_of([text], ids), nothing, nothing)
    yield lower._replace(counts=np.append(lower.counts[:-1], np.int32(0)))
    for _ in range(1, order):
        before = text[positions - 1]
        positions, counts, suffixes, firsts = _prepend_word(before, positions, lower.counts, ids, END_ID)
        # Two neighbours share their parent if they share their first word and their suffixes' parent.
        is_first_child = np.diff(lower.parents[suffixes], prepend=np.int32(-1)) != 0
        is_first_child[firsts[firsts < len(counts)]] = True
        with_children = np.flatnonzero((lower.words != END_ID) & (lower.counts > 0)).astype(np.int32)
        parents = with_children[is_first_child.cumsum(dtype=np.int32) - 1]
        yield (lower := Counts(lower.words[suffixes], counts, parents, suffixes))


@njit(nogil=True)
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
