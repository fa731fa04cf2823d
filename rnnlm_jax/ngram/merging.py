"""A mixture of back-off models as one back-off model: static interpolation, as in SRILM."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_jax.ngram.linked import Linked, Shape, link, probabilities, renormalised, unite
from rnnlm_jax.ngram.lookup import ABSENT
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import LOG10_ZERO, require_room, start_id, unknown_id
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

_BYTES_PER_NGRAM = 80


class Part(NamedTuple):
    """A model of a mixture. The arrays are indexed by the mixture's word ids; the last entry serves -1."""

    model: NgramModel
    ids: np.ndarray  # the model's id of each word, or of <unk>, or -1
    weights: np.ndarray  # what each word gets of that id's probability, the model's own weight included


def merge(parts: Sequence[Part], vocabulary: Vocabulary) -> list[Linked]:
    """Each n-gram that a part lists gets the mixture's probability, and all others back off."""
    total = sum(sum(part.model.trie.sizes) for part in parts)
    require_room(total, _BYTES_PER_NGRAM * total, f"Merging {total:,} n-grams", "Prune the models first.")
    levels = _union([part.model for part in parts], vocabulary)
    mixed = [np.zeros(len(level.words)) for level in levels]
    for part in parts:
        _add_part(mixed, levels, part, vocabulary)
    log10_probs = (np.log10(np.maximum(probs, 10**LOG10_ZERO)).astype(np.float32) for probs in mixed)
    return renormalised(
        [level._replace(log10_probs=values) for level, values in zip(levels, log10_probs, strict=True)]
    )


def _union(models: Sequence[NgramModel], vocabulary: Vocabulary) -> list[Linked]:
    """The n-grams of all `models`, with no probabilities yet."""
    linked = [link(model.trie) for model in models]
    shapes = []
    for model, levels in zip(models, linked, strict=True):
        ids = np.full(model.trie.sizes[0], unknown_id(vocabulary), np.int32)
        ids[: len(model.vocabulary)] = vocabulary.encode(model.vocabulary.words)
        ids[-1] = start_id(vocabulary)
        shapes.append([Shape(ids[level.words], level.parents) for level in levels])
    united, places = unite(shapes, start_id(vocabulary) + 1)
    union = []
    for index, (words, parents) in enumerate(united):
        suffixes = np.zeros(len(words), np.int32)
        is_listed = np.full(len(words), index == 0)
        for levels, at in zip(linked, places, strict=True):
            if 0 < index < len(levels):
                suffixes[at[index]] = at[index - 1][levels[index].suffixes]
                is_listed[at[index]] |= levels[index].is_listed
        zeros = np.zeros(len(words), np.float32)
        union.append(Linked(words, parents, suffixes, is_listed, zeros, zeros))
    return union


def _add_part(mixed: list[np.ndarray], levels: Sequence[Linked], part: Part, vocabulary: Vocabulary) -> None:
    """Add to `mixed` the part's weighted probability of each n-gram in `levels`."""
    trie = part.model.trie
    # Where <unk> is not in the vocabulary, it is the unigram after the last word.
    words = start_id(vocabulary)
    ids = np.where(part.ids == OOV_ID, unknown_id(part.model.vocabulary), part.ids)
    ids = np.append(ids[:words], trie.start_id)
    weights = np.append(part.weights[:words], part.weights[-1])
    nodes = ids
    log10_probs = trie.log10_probs[ids]
    mixed[0] += weights * probabilities(log10_probs)
    for order, level in enumerate(levels[1:], 2):
        log10_probs = log10_probs[level.suffixes]
        if order <= len(trie.sizes):
            contexts = nodes[level.parents]
            nodes = trie.find(contexts, ids[level.words])
            log10_probs += np.where(contexts == ABSENT, 0, trie.backoffs[contexts])
            own = trie.log10_probs[nodes]
            log10_probs = np.where((nodes == ABSENT) | np.isnan(own), log10_probs, own)
        mixed[order - 1] += weights[level.words] * probabilities(log10_probs)
