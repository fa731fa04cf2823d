"""A back-off model whose n-grams are linked to their prefixes and suffixes, to be edited as whole arrays."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnlm_jax.ngram.lookup import ABSENT
from rnnlm_jax.ngram.smoothing import NEGLIGIBLE
from rnnlm_jax.ngram.trie import LOG10_ZERO, Level, Trie, join_levels

# What the rounding of stored probabilities can hide. A context leaves its unseen words at least this much.
LEAST_MASS = 1e-7


class Linked(NamedTuple):
    """The sorted n-grams of one order. Every prefix and suffix of each is in the orders below."""

    words: np.ndarray
    parents: np.ndarray  # into the order below: the n-gram without its last word
    suffixes: np.ndarray  # into the order below: the n-gram without its first word
    is_listed: np.ndarray  # False for one that is only a prefix or a suffix, and backs off
    log10_probs: np.ndarray  # be it listed or not
    backoffs: np.ndarray  # as log10


class Shape(NamedTuple):
    """Which n-grams of one order there are, as in a `Level`."""

    words: np.ndarray
    parents: np.ndarray


def link(trie: Trie) -> list[Linked]:
    """The same model, with a place for each prefix and suffix that an earlier pruning has dropped."""
    levels = _levels_of(trie)
    suffixes = _suffixes(trie, levels)
    if any((indices < 0).any() for indices in suffixes):
        return link(join_levels(_with_suffixes(levels)))
    linked: list[Linked] = []
    for level, indices in zip(levels, suffixes, strict=True):
        is_listed = ~np.isnan(level.log10_probs)
        log10_probs = level.log10_probs
        if not is_listed.all():
            backed_off = linked[-1].backoffs[level.parents] + linked[-1].log10_probs[indices]
            log10_probs = np.where(is_listed, log10_probs, backed_off)
        linked.append(Linked(level.words, level.parents, indices, is_listed, log10_probs, level.backoffs))
    return linked


def _levels_of(trie: Trie) -> list[Level]:
    """The inverse of `join_levels`."""
    levels: list[Level] = []
    parents = np.zeros(trie.sizes[0], np.int32)
    for first, end in pairwise(np.cumsum([0, *trie.sizes])):
        is_top = len(levels) == len(trie.sizes) - 1
        backoffs = np.zeros(end - first, np.float32) if is_top else trie.backoffs[first:end]
        levels.append(Level(trie.words[first:end], parents, trie.log10_probs[first:end], backoffs))
        if not is_top:
            child_counts = np.diff(trie.children[first : end + 1])
            parents = np.repeat(np.arange(end - first, dtype=np.int32), child_counts)
    return levels


def _suffixes(trie: Trie, levels: Sequence[Level]) -> list[np.ndarray]:
    """For each order, where its n-grams' suffixes are in the order below. Negative for a missing one."""
    suffixes = [levels[0].parents, *(level.words for level in levels[1:2])]
    nodes = suffixes[-1]
    for order, level in enumerate(levels[2:], 3):
        # An n-gram's suffix is its parent's suffix and its last word.
        nodes = trie.find(nodes[level.parents], level.words)
        suffixes.append(np.where(nodes == ABSENT, ABSENT, nodes - sum(trie.sizes[: order - 2])))
    return suffixes


def _with_suffixes(levels: Sequence[Level]) -> list[Level]:
    """Add all missing suffixes, with no probability."""
    shapes = [Shape(level.words, level.parents) for level in levels]
    # The orders from k + 1 up, read as if they began at 1, are the n-grams without their first k words.
    united, (places, *_) = unite([shapes[dropped:] for dropped in range(len(shapes))], len(shapes[0].words))
    completed = []
    for shape, level, place in zip(united, levels, places, strict=True):
        log10_probs = np.full(len(shape.words), np.nan, np.float32)
        backoffs = np.zeros(len(shape.words), np.float32)
        log10_probs[place] = level.log10_probs
        backoffs[place] = level.backoffs
        completed.append(Level(shape.words, shape.parents, log10_probs, backoffs))
    return completed


def unite(models: Sequence[Sequence[Shape]], ids: int) -> tuple[list[Shape], list[list[np.ndarray]]]:
    """The sorted union of the `models`' n-grams, and for each model and order its n-grams' places in it.

    The models number their words alike, below `ids`. Their n-grams may come in any order, and repeat.
    """
    united = [Shape(np.arange(ids, dtype=np.int32), np.zeros(ids, np.int32))]
    places = [[model[0].words] for model in models]
    for index in range(1, max(map(len, models))):
        present = [(model[index], at) for model, at in zip(models, places, strict=True) if index < len(model)]
        keys = [at[-1][shape.parents].astype(np.int64) * ids + shape.words for shape, at in present]
        distinct, inverse = np.unique(np.concatenate(keys), return_inverse=True)
        parents, words = np.divmod(distinct, ids)
        united.append(Shape(words.astype(np.int32), parents.astype(np.int32)))
        parts = np.split(inverse.astype(np.int32), np.cumsum(list(map(len, keys)))[:-1])
        for (_, at), part in zip(present, parts, strict=True):
            at.append(part)
    return united, places


def subset(levels: Sequence[Linked], wanted: Sequence[np.ndarray]) -> tuple[list[Linked], list[np.ndarray]]:
    """The `wanted` n-grams with their prefixes and suffixes, and for each order the indices that they had."""
    needed = [mask.copy() for mask in wanted]
    for index in range(len(levels) - 1, 0, -1):
        needed[index - 1][levels[index].parents[needed[index]]] = True
        needed[index - 1][levels[index].suffixes[needed[index]]] = True
    indices = [np.flatnonzero(mask) for mask in needed]
    chosen = [levels[0]]
    for level, rows, below in zip(levels[1:], indices[1:], needed, strict=False):
        level = Linked(*(array[rows] for array in level))
        renumbered = below.cumsum(dtype=np.int32) - 1
        chosen.append(level._replace(parents=renumbered[level.parents], suffixes=renumbered[level.suffixes]))
    return chosen, indices


def probabilities(log10_probs: np.ndarray) -> np.ndarray:
    """In double precision, since they are summed and taken from 1."""
    return np.exp(np.multiply(log10_probs, math.log(10), dtype=np.float64))


def renormalised(levels: Sequence[Linked]) -> list[Linked]:
    """With the back-offs that make each context's probabilities sum to 1, given those of its listed words."""
    done = [levels[0]]
    for level in levels[1:]:
        contexts = len(done[-1].words)
        lower = done[-1].log10_probs[level.suffixes]
        left, left_below = (
            1 - np.bincount(level.parents, probabilities(log10_probs) * level.is_listed, contexts)
            for log10_probs in (level.log10_probs, lower)
        )
        # Where next to no word is left to back off to, the listed ones share what was set aside.
        is_full = left_below < NEGLIGIBLE
        backoffs = np.log10(np.maximum(left, LEAST_MASS) / np.maximum(left_below, NEGLIGIBLE))
        backoffs = np.where(is_full, 0, backoffs).astype(np.float32)
        log10_probs = level.log10_probs
        if is_full.any():
            scales = np.divide(1 - left_below, 1 - left, out=np.ones(contexts), where=is_full & (left < 1))
            log10_probs = log10_probs + np.log10(scales).astype(np.float32)[level.parents]
        log10_probs = np.where(level.is_listed, log10_probs, backoffs[level.parents] + lower)
        done[-1] = done[-1]._replace(backoffs=backoffs)
        done.append(level._replace(log10_probs=log10_probs, backoffs=np.zeros(len(lower), np.float32)))
    return done


def as_trie(levels: Sequence[Linked], wanted: Sequence[np.ndarray]) -> Trie:
    """A trie of the `wanted` n-grams, which include all unigrams and the prefixes of all others."""
    joined = []
    for index, (level, mask) in enumerate(zip(levels, wanted, strict=True)):
        rows = slice(None) if mask.all() else mask
        parents = level.parents[rows]
        if index and not wanted[index - 1].all():
            parents = wanted[index - 1].cumsum(dtype=np.int32)[parents] - 1
        log10_probs = level.log10_probs[rows].clip(LOG10_ZERO, 0)
        joined.append(Level(level.words[rows], parents, log10_probs, level.backoffs[rows]))
    return join_levels(joined)
