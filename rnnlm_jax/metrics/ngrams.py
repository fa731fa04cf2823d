"""The statistics of BLEU, NIST and chrF for many hypotheses at once, and their scores from sums of those."""

import math
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

_BLEU_ORDER, _NIST_ORDER = 4, 5
# Of characters, and of words.
_CHRF_ORDERS = 6, 2
_CHRF_BETA = 2
_NIST_BETA = math.log(2) / math.log(1.5) ** 2

Words = Sequence[str]


class _Order(NamedTuple):
    """The n-grams of one order, each once for every sentence whose references have it."""

    # Sorted. A key packs the last word with the prefix's index in the order below, or a unigram's sentence.
    keys: np.ndarray
    max_counts: np.ndarray  # the largest count in any one reference, at which matches are clipped
    information: np.ndarray  # NIST's weight, in bits


class ReferenceNgrams:
    """The references' n-grams, indexed for matching. `references[sentence][reference]` is its words."""

    def __init__(self, references: Sequence[Sequence[Words]], orders: int = _NIST_ORDER) -> None:
        flat = list(chain.from_iterable(references))
        self._ids = {word: index for index, word in enumerate(dict.fromkeys(chain.from_iterable(flat)))}
        self._base = len(self._ids) + 1
        self._lengths = np.array([[len(words) for words in alternatives] for alternatives in references])
        words, owners, remaining = self._encoded(flat)
        starts = np.arange(len(words))
        # The n-gram at each start is numbered twice: within its sentence for clipping, and over the corpus
        # for NIST's information.
        sentence_ngrams = owners // self._lengths.shape[1]
        corpus_ngrams = np.zeros(len(words), np.int64)
        corpus_counts = np.array([len(words)])
        self._orders = []
        for n in range(orders):
            fits = remaining[starts] > n
            starts, sentence_ngrams, corpus_ngrams = starts[fits], sentence_ngrams[fits], corpus_ngrams[fits]
            keys, sentence_ngrams = np.unique(
                sentence_ngrams * self._base + words[starts + n], return_inverse=True
            )
            pairs, counts = np.unique(sentence_ngrams * len(flat) + owners[starts], return_counts=True)
            max_counts = np.zeros(len(keys), np.int64)
            information = np.zeros(len(keys))
            np.maximum.at(max_counts, pairs // len(flat), counts)
            prefix_counts = corpus_counts[corpus_ngrams]
            if n == 1:
                # Perl takes the word 0 for false, and so mteval takes such a bigram for a unigram.
                prefix_counts[words[starts] == self._ids.get("0", -1)] = len(words)
            _, corpus_ngrams, corpus_counts = np.unique(
                corpus_ngrams * self._base + words[starts + n], return_inverse=True, return_counts=True
            )
            information[sentence_ngrams] = np.log2(prefix_counts / corpus_counts[corpus_ngrams])
            self._orders.append(_Order(np.append(keys, -1), max_counts, information))

    def bleu_statistics(self, sentences: np.ndarray, hypotheses: Sequence[Words]) -> np.ndarray:
        """[hypotheses, 10]: the length, the closest reference's, 4 orders' matches and 4 orders' totals."""
        lengths, matches, totals = self._matches(sentences, hypotheses, _BLEU_ORDER, weighted=False)
        reference_lengths = np.sort(self._lengths[sentences], axis=1)
        closest = reference_lengths[
            np.arange(len(lengths)), np.abs(reference_lengths - lengths[:, None]).argmin(axis=1)
        ]
        return np.column_stack([lengths, closest, matches, totals])

    def nist_statistics(self, sentences: np.ndarray, hypotheses: Sequence[Words]) -> np.ndarray:
        """[hypotheses, 12]: the length, the references' mean, 5 orders' matched information and totals."""
        lengths, matches, totals = self._matches(sentences, hypotheses, _NIST_ORDER, weighted=True)
        return np.column_stack([lengths, self._lengths[sentences].mean(axis=1), matches, totals])

    def chrf_statistics(self, sentences: np.ndarray, hypotheses: Sequence[Words]) -> np.ndarray:
        """[hypotheses, 3 * orders]: the n-grams of the hypothesis, of its one reference and of both."""
        orders = len(self._orders)
        _, matches, totals = self._matches(sentences, hypotheses, orders, weighted=False)
        wanted = np.maximum(self._lengths[sentences] - np.arange(orders), 0)
        # sacreBLEU counts no n-grams of an order that the reference lacks.
        return np.stack([totals * (wanted > 0), wanted, matches], axis=-1).reshape(len(hypotheses), -1)

    def _encoded(self, texts: Sequence[Words]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each token: its word id, the index of its text, and the tokens from it to that text's end."""
        lengths = np.fromiter(map(len, texts), np.int64)
        words = np.fromiter(map(self._ids.get, chain.from_iterable(texts), repeat(self._base - 1)), np.int64)
        owners = np.repeat(np.arange(len(texts)), lengths)
        return words, owners, lengths.cumsum()[owners] - np.arange(len(words))

    def _matches(
        self, sentences: np.ndarray, hypotheses: Sequence[Words], orders: int, weighted: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Lengths, clipped matches and n-gram totals. If `weighted`, a match counts by its information."""
        words, owners, remaining = self._encoded(hypotheses)
        starts = np.arange(len(words))
        nodes = sentences[owners].astype(np.int64)
        matches = np.zeros((len(hypotheses), orders))
        for n, (keys, max_counts, information) in enumerate(self._orders[:orders]):
            fits = remaining[starts] > n
            wanted = nodes[fits] * self._base + words[starts[fits] + n]
            nodes = np.searchsorted(keys[:-1], wanted)
            is_match = keys[nodes] == wanted
            starts, nodes = starts[fits][is_match], nodes[is_match]
            pairs, counts = np.unique(owners[starts] << 32 | nodes, return_counts=True)
            ngrams = pairs & 0xFFFFFFFF
            clipped = np.minimum(counts, max_counts[ngrams]) * (information[ngrams] if weighted else 1)
            matches[:, n] = np.bincount(pairs >> 32, clipped, len(hypotheses))
        lengths = np.bincount(owners, minlength=len(hypotheses))
        return lengths, matches, np.maximum(lengths[:, None] - np.arange(orders), 0)


def chrf_statistics(
    references: Sequence[Sequence[Sequence[Words]]],
    sentences: np.ndarray,
    hypotheses: Sequence[Sequence[Words]],
) -> np.ndarray:
    """Each hypothesis's statistics against the reference that gives it the highest chrF.

    `hypotheses[0]` has the characters of each and, for chrF++, `hypotheses[1]` its words. Each of the
    `references` has the same for every sentence.
    """

    def against(reference: Sequence[Sequence[Words]]) -> np.ndarray:
        return np.hstack(
            [
                ReferenceNgrams([[line] for line in lines], orders).chrf_statistics(sentences, units)
                for lines, units, orders in zip(reference, hypotheses, _CHRF_ORDERS, strict=False)
            ]
        )

    each = np.stack(list(map(against, references)))
    return each[chrf(each).argmax(axis=0), np.arange(len(sentences))]


def chrf(sums: np.ndarray) -> np.ndarray:
    """chrF from 0 to 100, as sacreBLEU gives it by default, from summed `chrf_statistics`."""
    totals, wanted, matches = sums[..., 0::3], sums[..., 1::3], sums[..., 2::3]
    orders = np.maximum((totals > 0).sum(axis=-1), 1)
    precision, recall = (
        (matches / np.maximum(counts, 1)).sum(axis=-1) / orders for counts in (totals, wanted)
    )
    factor = _CHRF_BETA**2
    return 100 * ((1 + factor) * precision * recall / np.maximum(factor * precision + recall, 1e-16))


def bleu(sums: np.ndarray) -> np.ndarray:
    """BLEU from 0 to 100, with sacreBLEU's default smoothing, from summed `bleu_statistics` [..., 10]."""
    length, reference_length, matches, totals = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(axis=-1))
    log_precision = np.log(smoothed / np.maximum(totals, 1)).sum(axis=-1) / _BLEU_ORDER
    brevity = np.minimum(1 - reference_length / np.maximum(length, 1), 0)
    is_scored = (totals[..., -1] > 0) & (matches[..., 0] > 0)
    return 100 * np.exp(log_precision + brevity) * is_scored


def nist(sums: np.ndarray) -> np.ndarray:
    """NIST as mteval-v13a.pl gives it, from summed `nist_statistics` [..., 12]."""
    ratio = np.clip(sums[..., 0] / np.maximum(sums[..., 1], 1e-9), 1e-9, 1)
    information = (sums[..., 2:7] / np.maximum(sums[..., 7:], 1)).sum(axis=-1)
    return information * np.exp(-_NIST_BETA * np.log(ratio) ** 2)
