"""Fitting Jelinek-Mercer's weights, one for each order, to validation text by downhill simplex."""

import numpy as np
from scipy.special import expit

from rnnlm_jax.core.simplex import minimize
from rnnlm_jax.ngram.counting import Counts
from rnnlm_jax.ngram.lookup import ABSENT
from rnnlm_jax.ngram.trie import Level, join_levels, previous_tokens, unknown_id
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

# Weights stay this far from 1, or a word that the validation text lacks could become impossible.
_MARGIN = 1e-4


def fit_weights(counted: list[Counts], vocabulary: Vocabulary, valid: Corpus) -> list[float]:
    ids = vocabulary.encode(valid.types)[np.concatenate(list(valid.blocks()))]
    known = ids != OOV_ID
    frequencies, context_seen = _relative_frequencies(counted, np.where(known, ids, unknown_id(vocabulary)))
    frequencies, context_seen = frequencies[:, known], context_seen[:, known]

    def weights_at(point: np.ndarray) -> np.ndarray:
        return (1 - _MARGIN) * expit(point)

    def cross_entropy(point: np.ndarray) -> float:
        probs = np.full(frequencies.shape[1], 1 / len(vocabulary))
        for weight, frequency, seen in zip(weights_at(point), frequencies, context_seen, strict=True):
            probs += weight * seen * (frequency - probs)
        return float(-np.log(probs).mean())

    return weights_at(minimize(cross_entropy, np.zeros(len(counted)), restarts=2)).tolist()


def _relative_frequencies(counted: list[Counts], ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token's relative frequency in each order, and whether its context was seen: [order, tokens]."""
    levels = []
    for level in counted:
        frequency = level.counts / np.bincount(level.parents, level.counts)[level.parents]
        levels.append(Level(level.words, level.parents, frequency.astype(np.float32), level.counts))
    # This trie holds frequencies where a model's holds logarithms.
    trie = join_levels(levels)
    previous = previous_tokens(ids)
    contexts = np.vstack([trie.score(ids, previous)[1], trie.sentence_start()])[previous].T
    nodes = np.array([trie.find(of_order, ids) for of_order in contexts], np.int32).reshape(contexts.shape)
    frequencies = np.where(nodes == ABSENT, 0, trie.log10_probs[nodes])
    context_seen = (contexts != ABSENT) & (trie.children[contexts + 1] > trie.children[contexts])
    return np.vstack([trie.log10_probs[ids], frequencies]), np.vstack([np.ones(len(ids), bool), context_seen])
