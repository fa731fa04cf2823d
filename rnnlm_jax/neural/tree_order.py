"""Laying out a prefix tree in batches of one size, so that its hidden states can stay on the devices."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnlm_jax.neural.network import Network
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID


class TreeOrder(NamedTuple):
    """The nodes level by level, each level padded to whole batches, so no batch holds a node and its parent.

    Hidden states go round a ring buffer that holds any two adjacent levels. The node at position p has
    row p modulo `buffer_rows`, and the roots have the last rows.
    """

    inputs: np.ndarray  # [positions]: the parent's word
    parent_rows: np.ndarray  # [positions]
    targets: np.ndarray  # [positions]: -1 for padding
    histories: np.ndarray  # [positions, history_length]: for maximum-entropy features
    positions: np.ndarray  # [nodes]
    buffer_rows: int


def order_tree(
    network: Network,
    words: np.ndarray,
    inputs: np.ndarray,
    parents: np.ndarray,
    root_histories: np.ndarray,
    batch: int,
    call_tokens: int,
    node_roots: np.ndarray | None = None,
    group: int = 1,
    least_doublings: int = 1,
) -> TreeOrder:
    """Order nodes whose target ids are `words` and input ids `inputs`. Negative `parents` index the roots.

    The positions fill whole calls, and `call_tokens` is a multiple of `batch`. With `node_roots`, each
    `group` of positions holds the nodes of one root only.
    """
    bounds = [0]
    while bounds[-1] < len(words):
        bounds.append(int(np.searchsorted(parents, np.int32(bounds[-1]))))
    room = np.ones(len(words), np.int64)  # each node's position, and any padding after it
    level_ends = np.array(bounds[1:])
    if node_roots is not None:
        run_ends = np.union1d(np.flatnonzero(np.diff(node_roots)) + 1, level_ends)
        room[run_ends - 1] += -np.diff(run_ends, prepend=0) % group
    sizes = np.add.reduceat(room, bounds[:-1])
    room[level_ends - 1] += (padding := -sizes % batch)
    positions = room.cumsum() - room
    roots = len(root_histories)
    padded_sizes = np.append(roots, sizes + padding)
    two_levels = int((padded_sizes[:-1] + padded_sizes[1:]).max())
    # Rounded up by doubling, since each buffer size costs a compilation.
    buffer_rows = call_tokens << max(((two_levels - 1) // call_tokens).bit_length(), least_doublings)

    def spread(values: np.ndarray, fill: int) -> np.ndarray:
        length = positions[-1] // call_tokens * call_tokens + call_tokens
        spread_out = np.full((length, *values.shape[1:]), fill, np.int32)
        spread_out[positions] = values
        return spread_out

    parent_words = np.append(inputs, np.full(roots, END_ID))[parents]
    histories = np.concatenate([np.zeros((len(words), network.history_length), np.int32), root_histories])
    if network.maxent:
        for first, end in pairwise(bounds):
            earlier = histories[parents[first:end]].T[::-1]
            histories[first:end] = network.histories(
                np.concatenate([earlier, parent_words[None, first:end]])
            )[1]
    parent_rows = np.append(positions, np.arange(-roots, 0))[parents] % buffer_rows
    return TreeOrder(
        spread(parent_words, END_ID),
        spread(parent_rows, 0),
        spread(words, OOV_ID),
        spread(histories[: len(words)], END_ID),
        positions,
        buffer_rows,
    )
