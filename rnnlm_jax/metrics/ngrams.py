"""BLEU's and NIST's statistics for many hypotheses at once, and their scores from sums of those."""

import math
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

_BLEU_ORDER, _NIST_ORDER = 4, 5
_NIST_BETA = math.log(2) / math.log(1.5) ** 2

Words = Sequence[str]


class _Order(NamedTuple):
    """The n-grams of one order, each once for every sentence whose references have it."""

    keys: np.ndarray  # sorted: the index of its start in the order below, or its sentence; and its last word
    most: np.ndarray  # its largest count in any one reference
    information: np.ndarray


class ReferenceNgrams:
    """`references` holds the words of each sentence's references."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        flat = list(chain.from_iterable(references))
        self._ids = {word: index for index, word in enumerate(dict.fromkeys(chain.from_iterable(flat)))}
        self._base = len(self._ids) + 1
        self._lengths = np.array([[len(words) for words in each] for each in references])
        words, owners, left = self._encoded(flat)
        starts = np.arange(len(words))
        local, pooled = owners // self._lengths.shape[1], np.zeros(len(words), np.int64)
        pooled_counts = np.array([len(words)])
        self._orders = []
        for n in range(_NIST_ORDER):
            fits = left[starts] > n
            starts, local, pooled = starts[fits], local[fits], pooled[fits]
            keys, local = np.unique(local * self._base + words[starts + n], return_inverse=True)
            pairs, counts = np.unique(local * len(flat) + owners[starts], return_counts=True)
            most, information = np.zeros(len(keys), np.int64), np.zeros(len(keys))
            np.maximum.at(most, pairs // len(flat), counts)
            before = pooled_counts[pooled]
            if n == 1:
                # Perl takes the word 0 for false, and so mteval takes such a bigram for a unigram.
                before[words[starts] == self._ids.get("0", -1)] = len(words)
            _, pooled, pooled_counts = np.unique(
                pooled * self._base + words[starts + n], return_inverse=True, return_counts=True
            )
            information[local] = np.log2(before / pooled_counts[pooled])
            self._orders.append(_Order(np.append(keys, -1), most, information))

    def bleu_statistics(self, sentences: np.ndarray, hypotheses: Sequence[Words]) -> np.ndarray:
        """As sacreBLEU's: the two lengths, the matches of each order, and its n-grams."""
        lengths, matches, totals = self._matches(sentences, hypotheses, _BLEU_ORDER, weighted=False)
        options = np.sort(self._lengths[sentences], axis=1)
        closest = options[np.arange(len(lengths)), np.abs(options - lengths[:, None]).argmin(axis=1)]
        return np.column_stack([lengths, closest, matches, totals])

    def nist_statistics(self, sentences: np.ndarray, hypotheses: Sequence[Words]) -> np.ndarray:
        """The length, the references' mean length, the matched information of each order, and its n-grams."""
        lengths, matches, totals = self._matches(sentences, hypotheses, _NIST_ORDER, weighted=True)
        return np.column_stack([lengths, self._lengths[sentences].mean(axis=1), matches, totals])

    def _encoded(self, texts: Sequence[Words]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each token: its id, its text, and how many tokens that has from it on."""
        lengths = np.fromiter(map(len, texts), np.int64)
        words = np.fromiter(map(self._ids.get, chain.from_iterable(texts), repeat(self._base - 1)), np.int64)
        owners = np.repeat(np.arange(len(texts)), lengths)
        return words, owners, lengths.cumsum()[owners] - np.arange(len(words))

    def _matches(
        self, sentences: np.ndarray, hypotheses: Sequence[Words], orders: int, weighted: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        words, owners, left = self._encoded(hypotheses)
        starts, nodes = np.arange(len(words)), sentences[owners].astype(np.int64)
        matches = np.zeros((len(hypotheses), orders))
        for n, (keys, most, information) in enumerate(self._orders[:orders]):
            fits = left[starts] > n
            wanted = nodes[fits] * self._base + words[starts[fits] + n]
            nodes = np.searchsorted(keys[:-1], wanted)
            found = keys[nodes] == wanted
            starts, nodes = starts[fits][found], nodes[found]
            pairs, counts = np.unique(owners[starts] << 32 | nodes, return_counts=True)
            ngrams = pairs & 0xFFFFFFFF
            clipped = np.minimum(counts, most[ngrams]) * (information[ngrams] if weighted else 1)
            matches[:, n] = np.bincount(pairs >> 32, clipped, len(hypotheses))
        lengths = np.bincount(owners, minlength=len(hypotheses))
        return lengths, matches, np.maximum(lengths[:, None] - np.arange(orders), 0)


def bleu(sums: np.ndarray) -> np.ndarray:
    """From 0 to 100, with sacreBLEU's default smoothing, over the last axis."""
    length, wanted, matches, totals = sums[..., 0], sums[..., 1], sums[..., 2:6], sums[..., 6:]
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(axis=-1))
    log_precision = np.log(smoothed / np.maximum(totals, 1)).sum(axis=-1) / _BLEU_ORDER
    brevity = np.minimum(1 - wanted / np.maximum(length, 1), 0)
    return 100 * np.exp(log_precision + brevity) * (totals[..., -1] > 0) * (matches[..., 0] > 0)


def nist(sums: np.ndarray) -> np.ndarray:
    """As mteval-v13a.pl gives it, over the last axis."""
    ratio = np.clip(sums[..., 0] / np.maximum(sums[..., 1], 1e-9), 1e-9, 1)
    information = (sums[..., 2:7] / np.maximum(sums[..., 7:], 1)).sum(axis=-1)
    return information * np.exp(-_NIST_BETA * np.log(ratio) ** 2)
