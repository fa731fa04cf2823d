"""Fitting Jelinek-Mercer's weights, one for each order, to validation text by downhill simplex."""

from itertools import pairwise

import numpy as np
from scipy.special import expit

from rnnlm_jax.core.simplex import minimize
from rnnlm_jax.ngram.disk_counts import Counted, by_context
from rnnlm_jax.ngram.lookup import ABSENT
from rnnlm_jax.ngram.trie import previous_tokens, unknown_id
from rnnlm_jax.ngram.workspace import Workspace
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

# Weights stay this far from 1, or a word that the validation text lacks could become impossible.
_MARGIN = 1e-4


def fit_weights(counted: Counted, vocabulary: Vocabulary, valid: Corpus, space: Workspace) -> list[float]:
    ids = vocabulary.encode(valid.types)[np.concatenate(list(valid.blocks()))]
    known = ids != OOV_ID
    frequencies, context_seen = _relative_frequencies(
        counted, np.where(known, ids, unknown_id(vocabulary)), space
    )
    frequencies, context_seen = frequencies[:, known], context_seen[:, known]

    def weights_at(point: np.ndarray) -> np.ndarray:
        return (1 - _MARGIN) * expit(point)

    def cross_entropy(point: np.ndarray) -> float:
        probs = np.full(frequencies.shape[1], 1 / len(vocabulary))
        for weight, frequency, seen in zip(weights_at(point), frequencies, context_seen, strict=True):
            probs += weight * seen * (frequency - probs)
        return float(-np.log(probs).mean())

    return weights_at(minimize(cross_entropy, np.zeros(len(counted.levels)), restarts=2)).tolist()


def _relative_frequencies(
    counted: Counted, ids: np.ndarray, space: Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """Each token's relative frequency in each order, and whether its context was seen: [order, tokens]."""
    unigrams = counted.levels[0].counts[:]
    frequencies = np.zeros((len(counted.levels), len(ids)), np.float32)
    context_seen = np.zeros(frequencies.shape, bool)
    frequencies[0], context_seen[0] = unigrams[ids] / unigrams.sum(), True
    previous, start = previous_tokens(ids), len(unigrams) - 1
    nodes = ids  # of the n-gram that ends at each token
    for n, (below, level) in enumerate(pairwise(counted.levels), 1):
        contexts = np.append(nodes, start if n == 1 else ABSENT)[previous].astype(np.int64)
        order = np.argsort(contexts)
        in_order = contexts[order]
        nodes = np.full(len(ids), ABSENT)
        child_counts = space.tally(level.parents.blocks(space.piece), len(below.words))
        for span, rows, parents in by_context(child_counts, space.piece):
            tokens = order[slice(*np.searchsorted(in_order, [span.start, span.stop]))]
            if not len(parents):
                continue
            counts, keys = level.counts[rows], parents * len(unigrams) + level.words[rows]
            own = contexts[tokens] - span.start
            totals = np.bincount(parents, counts, span.stop - span.start)[own]
            wanted = own * len(unigrams) + ids[tokens]
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            found = keys[places] == wanted
            context_seen[n, tokens] = totals > 0
            nodes[tokens[found]] = rows.start + places[found]
            frequencies[n, tokens[found]] = counts[places[found]] / totals[found]
        child_counts.delete()
    return frequencies, context_seen
