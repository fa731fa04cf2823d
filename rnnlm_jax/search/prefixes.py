"""Scoring hypotheses with a language model, and each prefix that they share only once."""

from collections.abc import Iterable

import numpy as np

from rnnlm_jax.language_model import SavedModel, direction_of
from rnnlm_jax.text.vocabulary import OOV_ID, reversal

# No word scores less, and an unknown one scores exactly this. So it never beats a known word.
LEAST_LOG10_PROB = -10.0
_BLOCK_SENTENCES = 4096


def known_ids(model: SavedModel, words: Iterable[str]) -> np.ndarray:
    """A literal `<unk>` is unknown too."""
    ids = model.vocabulary.encode(words)
    ids[ids == model.vocabulary.unknown_id] = OOV_ID
    return ids


def floored(log10_probs: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.where(ids == OOV_ID, LEAST_LOG10_PROB, np.maximum(log10_probs, LEAST_LOG10_PROB))


def sentence_log10_probs(model: SavedModel, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Of sentences whose `ids` lie end to end, scoring what they share once where the model allows."""
    if direction_of(model) == "both":
        blocks = np.split(ids, lengths.cumsum()[_BLOCK_SENTENCES::_BLOCK_SENTENCES])
        scores = np.concatenate(list(model.log10_probs(blocks)))
    else:
        ids = ids[reversal(ids)] if direction_of(model) == "backward" else ids
        words, parents, nodes = prefix_tree(ids, lengths)
        scores = model.log10_probs_in_tree(words, parents)[nodes]
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), floored(scores, ids), len(lengths))


def prefix_tree(
    ids: np.ndarray, lengths: np.ndarray, roots: np.ndarray | int = -1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct prefix's last word and parent, shortest first; and the prefix that each token ends.

    Sentences share prefixes only if they have the same one of the negative `roots`.
    """
    nodes, levels, size = np.empty(len(ids), np.int64), [], 0
    ends = lengths.cumsum()
    places, parents = ends - lengths, np.full(len(lengths), roots, np.int64)
    while len(places):
        keys = parents << 32 | ids[places] + 1
        # Sentences stay in their parents' order, and the stable sort is fast on nearly sorted keys.
        order = keys.argsort(kind="stable")
        keys, places, ends = keys[order], places[order], ends[order]
        is_new = np.append(True, keys[1:] != keys[:-1])
        levels.append(keys[is_new])
        nodes[places] = parents = is_new.cumsum() + (size - 1)
        size += len(levels[-1])
        longer = places + 1 < ends
        parents, places, ends = parents[longer], places[longer] + 1, ends[longer]
    keys = np.concatenate(levels)
    return ((keys & 0xFFFFFFFF) - 1).astype(np.int32), (keys >> 32).astype(np.int32), nodes
