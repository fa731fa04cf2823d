"""Laying out a prefix tree in batches of one size, so that its hidden states can stay on the devices."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnlm_jax.neural.network import Network
from rnnlm_jax.text.vocabulary import END_ID


class TreeOrder(NamedTuple):
    """The steps of the recurrence, in batches that hold no step with the one before it. Siblings share one.

    Hidden states go round a ring buffer. The step at position p has row p modulo `buffer_rows`, and the
    roots have the last rows.
    """

    inputs: np.ndarray  # [batches, batch]: the parent's word
    parent_rows: np.ndarray  # [batches, batch]
    positions: np.ndarray  # [nodes]: that of the step which predicts each
    histories: np.ndarray  # [nodes, history_length]: for maximum-entropy features
    calls: list[slice]  # the nodes of each call, which are those of whole batches
    buffer_rows: int


def order_tree(
    network: Network,
    inputs: np.ndarray,
    parents: np.ndarray,
    root_histories: np.ndarray,
    batch: int,
    call_tokens: int,
    node_roots: np.ndarray | None = None,
    group: int = 1,
) -> TreeOrder:
    """Order nodes whose input ids are `inputs`. The `parents` are sorted, and negative ones index the roots.

    A call has up to `call_tokens` nodes and positions, a multiple of `batch`. With `node_roots`, each `group`
    of positions holds the steps of one root only.
    """
    roots, nodes = np.arange(-len(root_histories), 0), np.arange(len(parents))
    levels = [0]
    while levels[-1] < len(parents):
        levels.append(int(np.searchsorted(parents, np.int32(levels[-1]))))
    eldest = np.maximum.accumulate(np.where(np.diff(parents, prepend=parents[0]), nodes, 0))
    # So few siblings share a step that any batch's nodes fit into a call.
    has_step = (nodes - eldest) % (call_tokens // batch) == 0
    steps = has_step.cumsum() - 1
    room = np.ones(steps[-1] + 1, np.int64)  # each step's position, and any padding after it
    if node_roots is not None:
        run_ends = steps[np.union1d(np.flatnonzero(np.diff(node_roots)) + 1, levels[1:]) - 1]
        room[run_ends] += -np.diff(run_ends, prepend=-1) % group
    positions = _in_batches(np.append(steps, roots)[parents[has_step]], room, batch, group)[steps]
    parent_positions = np.append(positions, roots)[parents]
    reach = max(int((positions - parent_positions).max()), len(roots))
    # Rounded up by doubling, since each buffer size costs a compilation.
    buffer_rows = call_tokens << max(((reach - 1) // call_tokens).bit_length(), 1)
    batches = positions // batch

    def spread(values: np.ndarray, fill: int) -> np.ndarray:
        spread_out = np.full((batches[-1] + 1) * batch, fill, np.int32)
        spread_out[positions] = values
        return spread_out.reshape(-1, batch)

    parent_words = np.append(inputs, np.full(len(roots), END_ID))[parents]
    return TreeOrder(
        spread(parent_words, END_ID),
        spread(parent_positions % buffer_rows, 0),
        positions,
        _histories(network, parent_words, parents, root_histories, levels),
        list(_calls(batches, call_tokens // batch, call_tokens)),
        buffer_rows,
    )


def _in_batches(parents: np.ndarray, room: np.ndarray, batch: int, group: int) -> np.ndarray:
    """Each step's position. A batch runs on into the next level, up to a step whose parent it holds."""
    unpadded, padded = np.append(0, room.cumsum()), room.copy()
    first = 0
    while first < len(room):
        ready, full = unpadded[parents.searchsorted(first)] // group * group, unpadded[first] + batch
        first = int(unpadded.searchsorted(min(ready, full)))
        padded[first - 1] += full - unpadded[first]
    return padded.cumsum() - padded


def _calls(batches: np.ndarray, most_batches: int, most_nodes: int) -> Iterator[slice]:
    """Runs of nodes that make up whole batches, from each node's batch."""
    first = 0
    while first < len(batches):
        end_batch = batches[first] + most_batches
        if first + most_nodes < len(batches):
            end_batch = min(end_batch, batches[first + most_nodes])
        yield slice(first, first := int(batches.searchsorted(end_batch)))


def _histories(
    network: Network, parent_words: np.ndarray, parents: np.ndarray, of_roots: np.ndarray, levels: list[int]
) -> np.ndarray:
    histories = np.concatenate([np.zeros((len(parents), network.history_length), np.int32), of_roots])
    for first, end in pairwise(levels if network.maxent else ()):
        earlier = histories[parents[first:end]].T[::-1]
        histories[first:end] = network.histories(np.concatenate([earlier, parent_words[None, first:end]]))[1]
    return histories[: len(parents)]
