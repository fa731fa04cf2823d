"""Merging sentences into a tree, so that each prefix that they share is scored once."""

import numpy as np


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
    keys = np.concatenate(levels or [np.zeros(0, np.int64)])
    return ((keys & 0xFFFFFFFF) - 1).astype(np.int32), (keys >> 32).astype(np.int32), nodes
