"""Learning word classes by the exchange algorithm of Kneser and Ney (1993), which mkcls also uses.

Each word in turn moves to the class that makes the text likeliest under a class bigram model. With
f(n) = n log n, that is the largest sum of f(pairs of classes) less twice the sum of f(classes). A `cost`
in nats for each word of a token's class keeps common words out of large classes, which are slow to train.
"""

from itertools import islice

import numpy as np
from scipy import sparse

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

MAX_CLASSES = 5000
_MAX_PASSES = 20
# With a cost the aim is speed, and later passes move few words.
_MAX_PASSES_WITH_COST = 4
_TABLED_COUNTS = 1 << 16


def count_bigrams(corpus: Corpus, vocabulary: Vocabulary) -> sparse.csr_array:
    """The bigram counts [previous word, word]."""
    ids_of = vocabulary.encode_as_known(corpus.types)
    total = sparse.csr_array((len(vocabulary),) * 2, dtype=np.int64)
    blocks = corpus.blocks()
    # Each sum copies the total, so many blocks go into one.
    while some := list(islice(blocks, 16)):
        ids = ids_of[np.concatenate(some)]
        total += sparse.csr_array((np.ones(len(ids), np.int64), (np.roll(ids, 1), ids)), total.shape)
    return total


def learn_class_labels(bigrams: sparse.csr_array, classes: int, cost: float = 0.0) -> np.ndarray:
    """A class below `classes` for each word. Word ids must be by falling count. `</s>` stays alone."""
    words = bigrams.shape[0]
    labels = np.arange(words)
    labels[1:] = np.minimum(1 + (labels[1:] - 1) % max(classes - 1, 1), classes - 1)
    membership = sparse.csr_array((np.ones(words, np.int64), (np.arange(words), labels)), (words, classes))
    class_bigrams = (membership.T @ bigrams @ membership).toarray(order="C")
    table = np.arange(_TABLED_COUNTS) * np.log(np.arange(_TABLED_COUNTS).clip(1))
    successors, predecessors = (
        (matrix.indptr, matrix.indices, matrix.data) for matrix in (bigrams, bigrams.T.tocsr())
    )
    if classes <= 2:
        return labels
    for _ in range(_MAX_PASSES_WITH_COST if cost else _MAX_PASSES):
        if not _exchange(labels, class_bigrams, successors, predecessors, table, float(cost)):
            break
    return labels


@njit(inline="always")
def _n_log_n(count: int, table: np.ndarray) -> float:
    return table[count] if count < len(table) else count * np.log(count)


@njit()
def _neighbours(word: int, rows: tuple[np.ndarray, ...], labels: np.ndarray, by_class: np.ndarray) -> int:
    """Count `word`'s neighbours in the CSR `rows` into `by_class`. Returns its count beside itself."""
    starts, others, counts = rows
    by_class[:] = 0
    self_loops = 0
    for entry in range(starts[word], starts[word + 1]):
        if others[entry] == word:
            self_loops = counts[entry]
        else:
            by_class[labels[others[entry]]] += counts[entry]
    return self_loops


@njit()
def _exchange(
    labels: np.ndarray,
    pairs: np.ndarray,
    successors: tuple[np.ndarray, ...],
    predecessors: tuple[np.ndarray, ...],
    table: np.ndarray,
    cost: float,
) -> int:
    """One pass, which updates `labels` and the class bigram counts `pairs`. Returns how many words moved."""
    classes = len(pairs)
    moved = 0
    sizes = pairs.sum(axis=1)
    members = np.bincount(labels, minlength=classes)
    transposed = pairs.T.copy()
    right, left = np.zeros(classes, np.int64), np.zeros(classes, np.int64)
    gains = np.zeros(classes)

    def shift(label: int, sign: int, self_loops: int) -> None:
        for other in range(classes):
            if right[other] or left[other]:
                pairs[label, other] += sign * right[other]
                transposed[other, label] += sign * right[other]
                pairs[other, label] += sign * left[other]
                transposed[label, other] += sign * left[other]
        pairs[label, label] += sign * self_loops
        transposed[label, label] += sign * self_loops
        sizes[label] += sign * (right.sum() + self_loops)
        members[label] += sign

    for word in range(END_ID + 1, len(labels)):
        self_loops = _neighbours(word, successors, labels, right)
        _neighbours(word, predecessors, labels, left)
        count = right.sum() + self_loops
        best = labels[word]
        if sizes[best] == count:
            continue
        shift(best, -1, self_loops)
        for label in range(classes):
            diagonal = pairs[label, label] + right[label] + left[label] + self_loops
            gains[label] = (
                _n_log_n(diagonal, table)
                - _n_log_n(pairs[label, label], table)
                - 2 * (_n_log_n(sizes[label] + count, table) - _n_log_n(sizes[label], table))
                - cost * (sizes[label] + count * (members[label] + 1))
            )
        for other in range(classes):
            for added, row in ((right[other], transposed[other]), (left[other], pairs[other])):
                if not added:
                    continue
                for label in range(classes):
                    if label != other:
                        gains[label] += _n_log_n(row[label] + added, table) - _n_log_n(row[label], table)
        # The margin keeps rounding from sending a word back and forth.
        if gains[1:].max() > gains[best] + 1e-6:
            best = 1 + gains[1:].argmax()
            moved += 1
        labels[word] = best
        shift(best, 1, self_loops)
    return moved
