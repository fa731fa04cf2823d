"""Learning word classes by the exchange algorithm of Kneser and Ney (1993), which mkcls also uses.

Each word in turn moves to the class that makes the text likeliest under a class bigram model. With
f(n) = n log n, that is the largest sum of f(pairs of classes) less twice the sum of f(classes).
"""

import numpy as np
from scipy import sparse

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

MAX_CLASSES = 5000
_MAX_PASSES = 20
_TABLED_COUNTS = 1 << 16


def count_bigrams(corpus: Corpus, vocabulary: Vocabulary) -> sparse.csr_array:
    """[previous word, word]."""
    ids_of = vocabulary.encode_as_known(corpus.types)
    total = sparse.csr_array((len(vocabulary),) * 2, dtype=np.int64)
    for block in corpus.blocks():
        ids = ids_of[block]
        total += sparse.csr_array((np.ones(len(ids), np.int64), (np.roll(ids, 1), ids)), total.shape)
    return total


def learn_class_labels(bigrams: sparse.csr_array, classes: int) -> np.ndarray:
    """A number below `classes` for each word. Words go by falling count, and `</s>` stays alone."""
    words = bigrams.shape[0]
    labels = np.arange(words)
    labels[1:] = np.minimum(1 + (labels[1:] - 1) % max(classes - 1, 1), classes - 1)
    member = sparse.csr_array((np.ones(words, np.int64), (np.arange(words), labels)), (words, classes))
    pairs = (member.T @ bigrams @ member).toarray(order="C")
    table = np.arange(_TABLED_COUNTS) * np.log(np.arange(_TABLED_COUNTS).clip(1))
    after, before = ((m.indptr, m.indices, m.data) for m in (bigrams, bigrams.T.tocsr()))
    for _ in range(_MAX_PASSES if classes > 2 else 0):
        if not _exchange(labels, pairs, after, before, table):
            break
    return labels


@njit(inline="always")
def _n_log_n(count: int, table: np.ndarray) -> float:
    return table[count] if count < len(table) else count * np.log(count)


@njit()
def _neighbours(word: int, rows: tuple[np.ndarray, ...], labels: np.ndarray, found: np.ndarray) -> int:
    """Count the other words beside `word` into `found`, by class. Returns how often it is beside itself."""
    starts, others, counts = rows
    found[:], itself = 0, 0
    for entry in range(starts[word], starts[word + 1]):
        if others[entry] == word:
            itself = counts[entry]
        else:
            found[labels[others[entry]]] += counts[entry]
    return itself


@njit()
def _exchange(
    labels: np.ndarray,
    pairs: np.ndarray,
    after: tuple[np.ndarray, ...],
    before: tuple[np.ndarray, ...],
    table: np.ndarray,
) -> int:
    """One pass, which changes `labels` and the classes' `pairs`. Returns how many words moved."""
    classes, moved = len(pairs), 0
    sizes, turned = pairs.sum(axis=1), pairs.T.copy()
    right, left, gains = np.zeros(classes, np.int64), np.zeros(classes, np.int64), np.zeros(classes)

    def shift(label: int, sign: int, itself: int) -> None:
        for other in range(classes):
            if right[other] or left[other]:
                pairs[label, other] += sign * right[other]
                turned[other, label] += sign * right[other]
                pairs[other, label] += sign * left[other]
                turned[label, other] += sign * left[other]
        pairs[label, label] += sign * itself
        turned[label, label] += sign * itself
        sizes[label] += sign * (right.sum() + itself)

    for word in range(END_ID + 1, len(labels)):
        itself = _neighbours(word, after, labels, right)
        _neighbours(word, before, labels, left)
        count, best = right.sum() + itself, labels[word]
        if sizes[best] == count:
            continue
        shift(best, -1, itself)
        for label in range(classes):
            own = pairs[label, label] + right[label] + left[label] + itself
            gains[label] = (
                _n_log_n(own, table)
                - _n_log_n(pairs[label, label], table)
                - 2 * (_n_log_n(sizes[label] + count, table) - _n_log_n(sizes[label], table))
            )
        for other in range(classes):
            for added, row in ((right[other], turned[other]), (left[other], pairs[other])):
                for label in range(classes if added else 0):
                    if label != other:
                        gains[label] += _n_log_n(row[label] + added, table) - _n_log_n(row[label], table)
        # The margin keeps rounding from sending a word back and forth.
        if gains[1:].max() > gains[best] + 1e-6:
            best, moved = 1 + gains[1:].argmax(), moved + 1
        labels[word] = best
        shift(best, 1, itself)
    return moved
