"""The decoder's search space: how a partial translation is extended by a phrase.

Step k fills stack k, which holds the hypotheses that cover k source words. Each hypothesis of an earlier
stack is paired with every uncovered span that brings it to k words. A heap then yields the translation
options of all those pairs from the best estimate down, as in cube pruning, until the stack has enough
candidates.
"""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.search.beam import EXTRA, LABEL, SCORE, SOURCE, Candidates, SearchGraph
from rnnlm_jax.search.heap import push, replace_top
from rnnlm_jax.text.sentences import bounds_of
from rnnlm_jax.translation.extraction import DISCONTINUOUS, MONOTONE, SWAP
from rnnlm_jax.translation.reordering import OFFSET_BITS, PatternArcs

# The decoder's columns of a hypothesis's state:
GAP = 0  # the first uncovered source word
COVERED = 1  # the coverage from the gap on: bit i is for word GAP + i
LAST_END = 2  # the end of the last span
LAST_START = 3  # the start of the last span if a swap could follow, or else -1, so that more recombine
FORWARD_ROW = 4  # the last option's row of `WeightedOptions.forward`
# Its columns of an arc, from which the distortion and reordering features are recovered.
JUMP, ORIENTATION = EXTRA, EXTRA + 1
# The last axis of `WeightedOptions.spans` and of `SearchGraph.stacks`.
_FIRST, _END = range(2)

# A hypothesis, paired with a span that it may translate next.
_PAIR = np.dtype(
    [
        ("node", np.int64),
        ("start", np.int64),
        ("end", np.int64),
        ("next_option", np.int64),  # the best that has not been proposed yet
        ("end_option", np.int64),
        ("gap", np.int64),  # this and `covered` include the span
        ("covered", np.int64),
        ("orientation", np.int64),
        ("score", np.float64),  # the part of the arc's score that is the same for all options
        ("future_cost", np.float64),
    ],
    align=True,
)


class WeightedOptions(NamedTuple):
    """A text's translation options under one set of weights. Each span's are adjacent, the best first."""

    spans: np.ndarray  # [tokens, length - 1, 2]: the bounds of each span's options. Every word has an option
    scores: np.ndarray  # [options]: of the features that need no context
    estimates: np.ndarray  # [options]: `scores`, plus the language models' scores without context
    backward: np.ndarray  # [options, 3]: the score of each orientation towards the previous phrase
    forward_rows: np.ndarray  # [options]: into `forward`
    forward: np.ndarray  # [rows, 3]: the same towards the next phrase. The last row is for a sentence's start
    distortion_weight: float


class _Space(NamedTuple):
    """What stays the same throughout a search."""

    options: WeightedOptions
    pattern_arcs: PatternArcs
    future_costs: np.ndarray  # [stacks, distortion_limit + 2]: each sentence's `_estimate_future_costs`
    distortion_limit: int
    max_candidates: int  # for each stack


class _Nodes(NamedTuple):
    """The arrays of a `SearchGraph` that the expansions read."""

    states: np.ndarray
    totals: np.ndarray
    stacks: np.ndarray


class _Sentence(NamedTuple):
    first_token: int
    length: int
    first_stack: int


class _Queue(NamedTuple):
    """One stack's pairs, and a heap of their indices by the estimate for each pair's next option."""

    pairs: np.ndarray  # of `_PAIR`
    heap_keys: np.ndarray
    heap_items: np.ndarray


class DecoderExpansions:
    """For the sentences that begin at `first_tokens` of the options' text. An arc's label is its option.

    No jump is longer than `distortion_limit`, and words are reordered only as `pattern_arcs` allow.
    """

    def __init__(
        self,
        first_tokens: np.ndarray,
        lengths: np.ndarray,
        options: WeightedOptions,
        pattern_arcs: PatternArcs,
        distortion_limit: int,
        max_candidates: int,
    ) -> None:
        self._first_tokens = first_tokens
        self._lengths = lengths
        self.stack_bounds = bounds_of(lengths + 1)
        state = {GAP: 0, COVERED: 0, LAST_END: 0, LAST_START: -1, FORWARD_ROW: len(options.forward) - 1}
        self.initial_state = [state[column] for column in range(len(state))]
        self.step_count = int(lengths.max())
        self.max_arc_steps = options.spans.shape[1]
        future_costs = np.zeros((self.stack_bounds[-1], distortion_limit + 2))
        for token, length, stack in zip(first_tokens, lengths, self.stack_bounds[:-1], strict=True):
            _estimate_future_costs(
                options.spans[token : token + length], options.estimates, future_costs[stack:]
            )
        self._space = _Space(options, pattern_arcs, future_costs, distortion_limit, max_candidates)

    def candidates(self, step: int, graph: SearchGraph) -> Candidates:
        space = self._space
        unfinished = np.flatnonzero(self._lengths >= step)
        stacks = self.stack_bounds[unfinished] + step
        candidates = graph.blank_candidates(stacks, len(stacks) * space.max_candidates)
        source_stacks = graph.stacks[stacks[:, None] - np.arange(1, min(step, self.max_arc_steps) + 1)]
        most_pairs = np.diff(source_stacks).sum(axis=1).max() * (space.distortion_limit + 2)
        queue = _Queue(np.empty(most_pairs, _PAIR), np.empty(most_pairs), np.empty(most_pairs, np.int64))
        nodes = _Nodes(graph.states, graph.totals, graph.stacks)
        _propose(
            step, self._first_tokens[unfinished], self._lengths[unfinished], space, nodes, queue, candidates
        )
        return candidates.select(slice(candidates.bounds[-1]), candidates.bounds)


@njit(nogil=True)
def _estimate_future_costs(spans: np.ndarray, estimates: np.ndarray, costs: np.ndarray) -> None:
    """`costs[i, n]` gets the best estimate for the n words from word i, and `costs[i, -1]` for all from i."""
    words = len(spans)
    to_end = costs.shape[1] - 1
    for start in range(words - 1, -1, -1):
        for column in range(1, to_end + 1):
            size = words - start if column == to_end else min(column, words - start)
            costs[start, column] = -np.inf
            for length in range(1, min(size, spans.shape[1]) + 1):
                best_option = spans[start, length - 1, _FIRST]
                if best_option < spans[start, length - 1, _END]:
                    remainder = costs[start + length, to_end if column == to_end else column - length]
                    costs[start, column] = max(costs[start, column], estimates[best_option] + remainder)


@njit(nogil=True)
def _propose(
    step: int,
    first_tokens: np.ndarray,
    lengths: np.ndarray,
    space: _Space,
    nodes: _Nodes,
    queue: _Queue,
    candidates: Candidates,
) -> None:
    """Fill in each sentence's `candidates`, from the best estimate down."""
    _, scores, estimates, backward, forward_rows, _, _ = space.options
    node_states = nodes.states
    pairs, keys, items = queue
    stacks, bounds, arcs, states, values, future_costs, ends = candidates
    for index in range(len(stacks)):
        sentence = _Sentence(first_tokens[index], lengths[index], stacks[index] - step)
        heap_size = _queue_pairs(step, sentence, space, nodes, queue)
        row = bounds[index]
        end_row = row + space.max_candidates
        while heap_size and row < end_row:
            # Take the best pair's next option, and requeue the pair if it has more.
            top = items[0]
            pair = pairs[top]
            option = pair["next_option"]
            orientation = pair["orientation"]
            if option + 1 < pair["end_option"]:
                pair["next_option"] = option + 1
                loss = estimates[option] - estimates[option + 1]
                key = keys[0] - loss + backward[option + 1, orientation] - backward[option, orientation]
                replace_top(keys, items, heap_size, key, top)
            else:
                heap_size -= 1
                replace_top(keys, items, heap_size, keys[heap_size], items[heap_size])

            start, gap, covered = pair["start"], pair["gap"], pair["covered"]
            may_swap = start > gap and not (covered >> (start - 1 - gap)) & 1
            states[row, GAP] = gap
            states[row, COVERED] = covered
            states[row, LAST_END] = pair["end"]
            states[row, LAST_START] = start if may_swap else -1
            states[row, FORWARD_ROW] = forward_rows[option]
            arcs[row, SOURCE] = pair["node"]
            arcs[row, LABEL] = option
            arcs[row, JUMP] = abs(start - node_states[pair["node"], LAST_END])
            arcs[row, ORIENTATION] = orientation
            values[row, SCORE] = pair["score"] + scores[option] + backward[option, orientation]
            future_costs[row] = pair["future_cost"]
            ends[row] = step == sentence.length
            row += 1
        bounds[index + 1] = row


@njit(nogil=True)
def _queue_pairs(step: int, sentence: _Sentence, space: _Space, nodes: _Nodes, queue: _Queue) -> int:
    """Queue every pair that leads into the sentence's stack of this `step`, and return their number.

    The loop's body is not split up, because Numba counts references to a call's arrays.
    """
    first_token, words, first_stack = sentence
    options, pattern_arcs, future_costs, limit, _ = space
    spans, _, estimates, backward, _, forward, distortion_weight = options
    pattern_bounds, pattern_keys = pattern_arcs
    states, totals, stacks = nodes
    pairs, keys, items = queue
    count = np.int64(0)
    for length in range(1, min(step, spans.shape[1]) + 1):
        stack = first_stack + step - length
        for node in range(stacks[stack, _FIRST], stacks[stack, _END]):
            old_gap = states[node, GAP]
            # A span past the gap must end near enough to jump back.
            last_start = min(max(old_gap + limit - length, old_gap), words - length)
            for start in range(old_gap, last_start + 1):
                end = start + length
                option = spans[first_token + start, length - 1, _FIRST]
                end_option = spans[first_token + start, length - 1, _END]
                span_bits = ((1 << length) - 1) << (start - old_gap)
                jump = abs(start - states[node, LAST_END])
                if option == end_option or states[node, COVERED] & span_bits or jump > limit:
                    continue

                # Cover the span word by word. With patterns, each word out of order needs an arc of theirs.
                gap, covered = old_gap, states[node, COVERED]
                is_allowed = True
                for word in range(start, end):
                    if len(pattern_bounds) and is_allowed and (covered or word > gap):
                        wanted = (covered << OFFSET_BITS) | (word - gap)
                        token = first_token + gap
                        is_allowed = False
                        for index in range(pattern_bounds[token], pattern_bounds[token + 1]):
                            is_allowed |= pattern_keys[index] == wanted
                    covered |= 1 << (word - gap)
                    while covered & 1:
                        gap += 1
                        covered >>= 1
                if not is_allowed:
                    continue

                # The future cost: the jump back to the gap, each uncovered run, and the sentence's tail.
                future_cost = -distortion_weight * abs(end - gap) if gap < words else 0.0
                run_start = position = gap
                bits = covered
                while bits:
                    if bits & 1:
                        future_cost += future_costs[first_stack + run_start, position - run_start]
                        run_start = position + 1
                    position += 1
                    bits >>= 1
                future_cost += future_costs[first_stack + run_start, limit + 1]

                if jump == 0:
                    orientation = MONOTONE
                elif end == states[node, LAST_START]:
                    orientation = SWAP
                else:
                    orientation = DISCONTINUOUS
                score = forward[states[node, FORWARD_ROW], orientation] - distortion_weight * jump
                pair = pairs[count]
                pair["node"] = node
                pair["start"], pair["end"] = start, end
                pair["next_option"], pair["end_option"] = option, end_option
                pair["gap"], pair["covered"] = gap, covered
                pair["orientation"] = orientation
                pair["score"] = score
                pair["future_cost"] = future_cost
                key = totals[node] + score + future_cost + estimates[option] + backward[option, orientation]
                push(keys, items, count, key, count)
                count += 1
    return int(count)
