"""How a translation goes on: the decoder's expansions for the beam search.

Stack k holds the hypotheses that cover k source words. To fill it, every hypothesis below is paired with
each span that takes it there. Those pairs' options are tried from the best estimate down, up to a limit.
"""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.beam import LABEL, NOTES, SOURCE, Candidates, SearchGraph
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.text.sentences import bounds_of
from rnnlm_jax.translation.extraction import APART, MONOTONE, SWAP
from rnnlm_jax.translation.reordering import OFFSET_BITS, Steps

# A node: its first uncovered word, the covered ones past that as bits, the last span's end, its start if a
# swap could follow, and the row of its scores for the next orientation.
GAP, COVERED, END, START, ONWARD = range(5)
JUMP, ORIENTATION = NOTES, NOTES + 1


class Choices(NamedTuple):
    """The weighted scores of a text's options. Each span's are neighbours, from the best estimate down."""

    spans: np.ndarray  # [tokens, length - 1, 2]: the bounds of each one's options. Every word has one
    scores: np.ndarray  # [options]: of the features that need no context
    estimates: np.ndarray  # [options]: with the language models' scores in no context
    backward: np.ndarray  # [options, 3]: for the orientation towards the phrase before
    onward_rows: np.ndarray  # [options]
    onward: np.ndarray  # [rows, 3]: for that of the phrase after. The last row serves the start
    distortion_weight: float


class _Queue(NamedTuple):
    pairs: np.ndarray  # [pairs]: node, start, end, next option, end of the options, gap, covered, orientation
    values: np.ndarray  # [pairs]: the arc's score so far, and the estimate for the words that it leaves
    keys: np.ndarray
    items: np.ndarray


class DecoderExpansions:
    """For the sentences that begin at the tokens `firsts`. The labels are the options.

    No jump is longer than `limit`, and words leave their order only by the `steps`, if those are given.
    """

    def __init__(
        self, firsts: np.ndarray, lengths: np.ndarray, choices: Choices, steps: Steps, limit: int, most: int
    ) -> None:
        self._firsts, self._lengths = firsts, lengths
        self._choices, self._steps, self._most = choices, steps, most
        self.stack_bounds, self.first = bounds_of(lengths + 1), [0, 0, 0, -1, len(choices.onward) - 1]
        self.steps, self.reach = int(lengths.max()), choices.spans.shape[1]
        self._future = np.zeros((self.stack_bounds[-1], limit + 2))
        for first, length, stack in zip(firsts, lengths, self.stack_bounds, strict=False):
            _estimate_future(choices.spans[first : first + length], choices.estimates, self._future[stack:])

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        going = np.flatnonzero(self._lengths >= step)
        candidates = graph.blank_candidates(self.stack_bounds[going] + step, len(going) * self._most)
        below = graph.stacks[candidates.stacks[:, None] - np.arange(1, min(step, self.reach) + 1)]
        room = np.diff(below).sum(axis=1).max() * self._future.shape[1]
        queue = _Queue(
            np.empty((room, 8), np.int64), np.empty((room, 2)), np.empty(room), np.empty(room, np.int64)
        )
        own = self._firsts[going], self._lengths[going], self._choices, self._steps, self._future, self._most
        _propose(step, *own, graph.nodes, graph.totals, graph.stacks, queue, candidates)
        return candidates.cut(candidates.bounds, slice(candidates.bounds[-1]))


@njit(nogil=True)
def _estimate_future(spans: np.ndarray, estimates: np.ndarray, future: np.ndarray) -> None:
    """`future[i, n]` gets the best estimate for n words from word i, and `future[i, -1]` for all of them."""
    words, last = len(spans), future.shape[1] - 1
    for start in range(words - 1, -1, -1):
        for column in range(1, last + 1):
            size = words - start if column == last else min(column, words - start)
            future[start, column] = -np.inf
            for length in range(1, min(size, spans.shape[1]) + 1):
                if spans[start, length - 1, 0] < spans[start, length - 1, 1]:
                    rest = future[start + length, last if column == last else column - length]
                    best = estimates[spans[start, length - 1, 0]] + rest
                    future[start, column] = max(future[start, column], best)


@njit(nogil=True)
def _propose(
    size: int,
    firsts: np.ndarray,
    lengths: np.ndarray,
    choices: Choices,
    steps: Steps,
    future: np.ndarray,
    most: int,
    nodes: np.ndarray,
    totals: np.ndarray,
    stacks: np.ndarray,
    queue: _Queue,
    candidates: Candidates,
) -> None:
    (pairs, pair_values, keys, items), (filled, bounds, arcs, states, values, future_costs, ends) = (
        queue,
        candidates,
    )
    _, scores, estimates, backward, onward_rows, _, _ = choices
    for sentence in range(len(filled)):
        place = size, filled[sentence] - size, firsts[sentence], lengths[sentence]
        waiting, own = _pair(*place, choices, steps, future, nodes, totals, stacks, queue), bounds[sentence]
        while waiting and own < bounds[sentence] + most:
            pair = items[0]
            source, start, option, kind = pairs[pair, 0], pairs[pair, 1], pairs[pair, 3], pairs[pair, 7]
            if option + 1 < pairs[pair, 4]:
                pairs[pair, 3] += 1
                fall = estimates[option] - estimates[option + 1]
                key = keys[0] - fall + backward[option + 1, kind] - backward[option, kind]
                replace_top(keys, items, waiting, key, pair)
            else:
                waiting -= 1
                replace_top(keys, items, waiting, keys[waiting], items[waiting])
            gap, covered = pairs[pair, 5], pairs[pair, 6]
            may_swap = start > gap and not covered >> (start - 1 - gap) & 1
            states[own, GAP], states[own, COVERED], states[own, END] = gap, covered, pairs[pair, 2]
            states[own, START], states[own, ONWARD] = start if may_swap else -1, onward_rows[option]
            arcs[own, SOURCE], arcs[own, LABEL] = source, option
            arcs[own, JUMP], arcs[own, ORIENTATION] = abs(start - nodes[source, END]), kind
            values[own, 0] = pair_values[pair, 0] + scores[option] + backward[option, kind]
            future_costs[own], ends[own], own = pair_values[pair, 1], size == lengths[sentence], own + 1
        bounds[sentence + 1] = own


@njit(nogil=True)
def _pair(
    size: int,
    base: int,
    token: int,
    words: int,
    choices: Choices,
    steps: Steps,
    future: np.ndarray,
    nodes: np.ndarray,
    totals: np.ndarray,
    stacks: np.ndarray,
    queue: _Queue,
) -> int:
    """Queue and count the ways into the stack `size` of a sentence with this first stack and first token."""
    spans, _, estimates, backward, _, onward, distortion_weight = choices
    (pairs, values, keys, items), (step_bounds, allowed) = queue, steps
    limit, count = future.shape[1] - 2, np.int64(0)
    for length in range(1, min(size, spans.shape[1]) + 1):
        for node in range(stacks[base + size - length, 0], stacks[base + size - length, 1]):
            first = nodes[node, GAP]
            # A span past the gap must end near enough to jump back.
            for start in range(first, min(max(first + limit - length, first), words - length) + 1):
                option, last = spans[token + start, length - 1, 0], spans[token + start, length - 1, 1]
                bits, jump = ((1 << length) - 1) << (start - first), abs(start - nodes[node, END])
                if option == last or nodes[node, COVERED] & bits or jump > limit:
                    continue
                gap, covered, end, is_allowed = first, nodes[node, COVERED], start + length, True
                for word in range(start, end):
                    if len(step_bounds) and is_allowed and (covered or word > gap):
                        step, is_allowed = covered << OFFSET_BITS | word - gap, False
                        for index in range(step_bounds[token + gap], step_bounds[token + gap + 1]):
                            is_allowed |= allowed[index] == step
                    covered |= 1 << (word - gap)
                    while covered & 1:
                        gap, covered = gap + 1, covered >> 1
                if not is_allowed:
                    continue
                rest = -distortion_weight * abs(end - gap) if gap < words else 0.0
                hole, place, left = gap, gap, covered
                while left:
                    if left & 1:
                        rest, hole = rest + future[base + hole, place - hole], place + 1
                    place, left = place + 1, left >> 1
                rest += future[base + hole, limit + 1]
                kind = MONOTONE if not jump else SWAP if end == nodes[node, START] else APART
                score = onward[nodes[node, ONWARD], kind] - distortion_weight * jump
                for column, value in enumerate((node, start, end, option, last, gap, covered, kind)):
                    pairs[count, column] = value
                values[count, 0], values[count, 1] = score, rest
                push(
                    keys,
                    items,
                    count,
                    totals[node] + score + rest + estimates[option] + backward[option, kind],
                    count,
                )
                count += 1
    return int(count)
