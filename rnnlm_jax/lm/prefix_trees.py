"""Merging sentences into a tree, so that each prefix that they share is scored once."""

import numpy as np


def prefix_tree(
    ids: np.ndarray, lengths: np.ndarray, roots: np.ndarray | int = -1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the sentences that lie end to end in `ids` [tokens], and have these `lengths` [sentences].

    A node is a distinct prefix, and shorter ones come first. Returns each node's last word [nodes] and parent
    [nodes], and the node that ends at each token [tokens]. `roots` has the negative parent of each sentence's
    first word, and only sentences with the same root share nodes.
    """
    nodes = np.empty(len(ids), np.int64)
    levels = []
    size = 0
    ends = lengths.cumsum()
    positions = ends - lengths
    parents = np.full(len(lengths), roots, np.int64)
    while len(positions):
        keys = parents << 32 | ids[positions] + 1
        # Sentences stay in their parents' order, and the stable sort is fast on nearly sorted keys.
        order = keys.argsort(kind="stable")
        keys, positions, ends = keys[order], positions[order], ends[order]
        is_new = np.append(True, keys[1:] != keys[:-1])
        levels.append(keys[is_new])
        nodes[positions] = parents = is_new.cumsum() + (size - 1)
        size += len(levels[-1])
        longer = positions + 1 < ends
        parents, positions, ends = parents[longer], positions[longer] + 1, ends[longer]
    keys = np.concatenate(levels or [np.zeros(0, np.int64)])
    return ((keys & 0xFFFFFFFF) - 1).astype(np.int32), (keys >> 32).astype(np.int32), nodes
