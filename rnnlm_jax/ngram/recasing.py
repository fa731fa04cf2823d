"""A back-off model with all its words in one case, as a recogniser's are."""

from collections.abc import Sequence

import numpy as np

from rnnlm_jax.ngram.linked import Linked, Shape, probabilities, renormalised, unite
from rnnlm_jax.ngram.trie import LOG10_ZERO, start_id, unknown_id
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_LEAST_WEIGHT = 1e-300


def recased(words: Sequence[str], case: str) -> list[str]:
    """In `lower` or `upper` case, but for tags such as `<unk>`."""
    return list(map(Normalizer(case == "lower", canonical=False, uppercase=case == "upper").respelled, words))


def in_one_case(levels: list[Linked], vocabulary: Vocabulary, case: str) -> tuple[list[Linked], Vocabulary]:
    words = recased(vocabulary.words, case)
    distinct = list(dict.fromkeys(words))
    merged = Vocabulary(distinct, np.zeros(len(distinct)))
    if len(merged) == len(vocabulary):
        return levels, merged
    ids = np.full(start_id(vocabulary) + 1, unknown_id(merged), np.int32)
    ids[: len(words)], ids[-1] = merged.encode(words), start_id(merged)
    return _with_words_merged(levels, ids, start_id(merged) + 1), merged


def _with_words_merged(levels: Sequence[Linked], ids: np.ndarray, size: int) -> list[Linked]:
    """Words with one of the new `ids` add their probabilities. Contexts that coincide are averaged by theirs.

    A back-off model is a sum: what a context adds to its listed words, and its back-off times the order
    below. Each of the two is averaged, so the result sums to 1.
    """
    shapes, (places,) = unite([[Shape(ids[level.words], level.parents) for level in levels]], size)
    below, merged = probabilities(levels[0].log10_probs), []
    probs, suffixes = np.bincount(ids, below, size), shapes[0].parents
    # <s> is as likely a context as </s> is a word.
    weights = np.append(below[:-1], below[END_ID])
    for index, (level, shape) in enumerate(zip(levels, shapes, strict=True)):
        count = len(shape.words)
        if index:
            weights = np.maximum(weights, _LEAST_WEIGHT)
            shares = weights / np.bincount(places[index - 1], weights)[places[index - 1]]
            backoffs, own = probabilities(levels[index - 1].backoffs), probabilities(level.log10_probs)
            added = shares[level.parents] * (own - backoffs[level.parents] * below[level.suffixes])
            suffixes = np.zeros(count, np.int32)
            suffixes[places[index]] = places[index - 1][level.suffixes]
            backed_off = np.bincount(places[index - 1], shares * backoffs)[shape.parents] * probs[suffixes]
            probs = np.bincount(places[index], added, count) + backed_off
            weights, below = weights[level.parents] * own, own
        is_listed = np.bincount(places[index], level.is_listed, count) > 0
        log10_probs = np.log10(np.maximum(probs, 10**LOG10_ZERO)).astype(np.float32)
        merged.append(Linked(*shape, suffixes, is_listed, log10_probs, np.zeros(count, np.float32)))
    return renormalised(merged)
