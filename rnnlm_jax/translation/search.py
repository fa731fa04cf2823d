"""The beam search, for one sentence.

Stack k holds the hypotheses that cover k source words. To fill it, every hypothesis below is paired with
each span that takes it there. Those pairs' options are tried from the best estimate down, up to a limit, and
only then meet the language model. Hypotheses that no later step can tell apart become one node.
"""

from typing import NamedTuple

import numba
import numpy as np

from rnnlm_jax.heap import push, replace_top
from rnnlm_jax.ngram.trie import ABSENT
from rnnlm_jax.rescoring.lm_features import LEAST_LOG10_PROB
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.translation.extraction import APART, MONOTONE, SWAP

# A node: its first uncovered word, the covered ones past that as bits, the last span's end, its start if a
# swap could follow, the row of its scores for the next orientation, and then the language model's contexts.
GAP, COVERED, END, START, ONWARD, CONTEXTS = range(6)
SOURCE, OPTION, JUMP, ORIENTATION = range(4)
SCORE, LOG10_PROB = range(2)
TRIES_PER_NODE = 10
_MIXER = -0x61C8864680B583EB


class Choices(NamedTuple):
    """The weighted scores of a text's options. Each span's are neighbours, from the best estimate down."""

    scores: np.ndarray  # [options]: of the features that need no context
    estimates: np.ndarray  # [options]: with the language model's score in no context
    word_bounds: np.ndarray  # [options + 1]
    words: np.ndarray  # the language model's ids
    backward: np.ndarray  # [options, 3]: for the orientation towards the phrase before
    onward_rows: np.ndarray  # [options]
    onward: np.ndarray  # [rows, 3]: for that of the phrase after. The last row serves the start
    distortion_weight: float
    lm_weight: float


class Model(NamedTuple):
    """The arrays of a `Trie`."""

    words: np.ndarray
    log10_probs: np.ndarray
    backoffs: np.ndarray
    children: np.ndarray
    unknown_id: int


class SearchGraph(NamedTuple):
    """Arcs are sorted by the nodes that they enter. The last node is the end."""

    nodes: np.ndarray
    totals: np.ndarray  # [nodes]: the best score from the start
    stacks: np.ndarray  # [words + 2]: the bounds of each one's nodes
    entering: np.ndarray  # [nodes + 1]: the bounds of each one's arcs
    arcs: np.ndarray  # [arcs]: SOURCE to ORIENTATION
    values: np.ndarray  # [arcs]: SCORE and LOG10_PROB


class _Queue(NamedTuple):
    pairs: np.ndarray  # [pairs]: node, start, end, next option, end of the options, gap, covered, orientation
    values: np.ndarray  # [pairs]: the arc's score so far, and the estimate for the words that it leaves
    keys: np.ndarray
    items: np.ndarray


class _Fresh(NamedTuple):
    """A stack before it is pruned."""

    nodes: np.ndarray
    totals: np.ndarray  # [nodes, 2]: the best score, and that with the estimate
    links: np.ndarray  # [tries, 2]: the last arc into each node; and the arc before each one into its node
    arcs: np.ndarray
    values: np.ndarray
    slots: np.ndarray  # a hash table of nodes, counting from 1


def search(
    spans: np.ndarray, choices: Choices, model: Model, first: list[int], beam: int, limit: int
) -> SearchGraph:
    """`spans` [words, length - 1, 2] bound each span's options. Every single word must have one.

    `first` are the contexts at a sentence's start, and `limit` is the longest jump.
    """
    words, tries, width = len(spans), beam * TRIES_PER_NODE, CONTEXTS + len(first)
    graph = SearchGraph(
        np.empty((1 + words * beam, width), np.int64),
        np.zeros(1 + words * beam),
        np.zeros(words + 2, np.int64),
        np.zeros(2 + words * beam, np.int64),
        np.empty((words * tries, 4), np.int32),
        np.empty((words * tries, 2)),
    )
    graph.nodes[0], graph.stacks[1] = [0, 0, 0, -1, len(choices.onward) - 1, *first], 1
    future, room = np.zeros((words + 1, limit + 2)), max(beam * spans.shape[1] * (limit + 1), tries)
    _estimate_future(spans, choices.estimates, future)
    queue = _Queue(
        np.empty((room, 8), np.int64), np.empty((room, 2)), np.empty(room), np.empty(room, np.int64)
    )
    fresh = _Fresh(
        np.empty((tries, width), np.int64),
        np.empty((tries, 2)),
        np.empty((tries, 2), np.int64),
        np.empty((tries, 4), np.int32),
        np.empty((tries, 2)),
        np.empty(2 << tries.bit_length(), np.int64),
    )
    for size in range(1, words + 1):
        waiting = _pair(size, spans, future, choices, graph, queue)
        made = _try_options(waiting, size == words, choices, model, graph, queue, fresh)
        _keep_best(size, made, beam, graph, queue, fresh)
    nodes, arcs = graph.stacks[-1], graph.entering[graph.stacks[-1]]
    return graph._replace(
        entering=graph.entering[: nodes + 1], arcs=graph.arcs[:arcs], values=graph.values[:arcs]
    )


@numba.njit(cache=True, nogil=True)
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
                    future[start, column] = max(
                        future[start, column], estimates[spans[start, length - 1, 0]] + rest
                    )


@numba.njit(cache=True, nogil=True)
def _pair(
    size: int, spans: np.ndarray, future: np.ndarray, choices: Choices, graph: SearchGraph, queue: _Queue
) -> int:
    """Queue the ways into the stack `size`, and count them."""
    nodes, (pairs, values, keys, items) = graph.nodes, queue
    limit, count = future.shape[1] - 2, np.int64(0)
    for length in range(1, min(size, spans.shape[1]) + 1):
        for node in range(graph.stacks[size - length], graph.stacks[size - length + 1]):
            first = nodes[node, GAP]
            # A span past the gap must end near enough to jump back.
            for start in range(first, min(max(first + limit - length, first), len(spans) - length) + 1):
                option, last = spans[start, length - 1, 0], spans[start, length - 1, 1]
                bits, jump = ((1 << length) - 1) << (start - first), abs(start - nodes[node, END])
                if option == last or nodes[node, COVERED] & bits or jump > limit:
                    continue
                gap, covered, end = first, nodes[node, COVERED] | bits, start + length
                while covered & 1:
                    gap, covered = gap + 1, covered >> 1
                rest = -choices.distortion_weight * abs(end - gap) if gap < len(spans) else 0.0
                hole, place, left = gap, gap, covered
                while left:
                    if left & 1:
                        rest, hole = rest + future[hole, place - hole], place + 1
                    place, left = place + 1, left >> 1
                rest += future[hole, limit + 1]
                kind = MONOTONE if not jump else SWAP if end == nodes[node, START] else APART
                score = choices.onward[nodes[node, ONWARD], kind] - choices.distortion_weight * jump
                for column, value in enumerate((node, start, end, option, last, gap, covered, kind)):
                    pairs[count, column] = value
                values[count, 0], values[count, 1] = score, rest
                estimate = choices.estimates[option] + choices.backward[option, kind]
                push(keys, items, count, graph.totals[node] + score + rest + estimate, count)
                count += 1
    return int(count)


@numba.njit(cache=True, nogil=True)
def _try_options(
    waiting: int,
    is_last: bool,
    choices: Choices,
    model: Model,
    graph: SearchGraph,
    queue: _Queue,
    fresh: _Fresh,
) -> int:
    """Fill `fresh` from the `waiting` pairs, and count its nodes."""
    (pairs, pair_values, keys, items), (nodes, totals, links, arcs, values, slots) = queue, fresh
    scores, estimates, word_bounds, words, backward, onward_rows, _, _, lm_weight = choices
    lm_words, log10_probs, backoffs, children, unknown_id = model
    earlier, earlier_totals, width, made = graph.nodes, graph.totals, nodes.shape[1], 0
    for slot in range(len(slots)):
        slots[slot] = 0
    for arc in range(len(arcs)):
        if not waiting:
            break
        pair = items[0]
        source, start, option, kind = pairs[pair, 0], pairs[pair, 1], pairs[pair, 3], pairs[pair, 7]
        if option + 1 < pairs[pair, 4]:
            pairs[pair, 3] += 1
            key = (
                keys[0]
                + estimates[option + 1]
                - estimates[option]
                + backward[option + 1, kind]
                - backward[option, kind]
            )
            replace_top(keys, items, waiting, key, pair)
        else:
            waiting -= 1
            replace_top(keys, items, waiting, keys[waiting], items[waiting])

        for column in range(CONTEXTS, width):
            nodes[made, column] = earlier[source, column]
        log10_prob = 0.0
        for index in range(word_bounds[option], word_bounds[option + 1] + is_last):
            word = words[index] if index < word_bounds[option + 1] else END_ID
            own, is_found = 0.0, False
            for column in range(width - 1, CONTEXTS - 1, -1):
                context, child = nodes[made, column], ABSENT
                if context != ABSENT:
                    place, size = (
                        np.int64(children[context]),
                        np.int64(children[context + 1] - children[context]),
                    )
                    while size > 1:
                        place += (size >> 1) * (lm_words[place + (size >> 1)] <= word)
                        size -= size >> 1
                    child = int(place) if size and lm_words[place] == word else ABSENT
                    if not is_found:
                        is_found = child != ABSENT and not np.isnan(log10_probs[child])
                        own += log10_probs[child] if is_found else backoffs[context]
                if column + 1 < width:
                    nodes[made, column + 1] = child
            nodes[made, CONTEXTS] = word
            own += 0.0 if is_found else log10_probs[word]
            log10_prob += LEAST_LOG10_PROB if word == unknown_id else max(own, LEAST_LOG10_PROB)

        gap, covered = pairs[pair, 5], pairs[pair, 6]
        may_swap = start > gap and not covered >> (start - 1 - gap) & 1
        nodes[made, GAP], nodes[made, COVERED], nodes[made, END] = gap, covered, pairs[pair, 2]
        nodes[made, START], nodes[made, ONWARD] = start if may_swap else -1, onward_rows[option]
        # At the end all are alike.
        compared, slot = 0 if is_last else width, 0
        for column in range(compared):
            slot = (slot + nodes[made, column]) * _MIXER
        slot = (slot >> 32) & (len(slots) - 1)
        while slots[slot]:
            column = 0
            while column < compared and nodes[slots[slot] - 1, column] == nodes[made, column]:
                column += 1
            if column == compared:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            slots[slot], totals[made, 0], links[made, 0], made = made + 1, -np.inf, -1, made + 1
        node = slots[slot] - 1
        score = pair_values[pair, 0] + scores[option] + backward[option, kind] + lm_weight * log10_prob
        totals[node, 0] = max(totals[node, 0], earlier_totals[source] + score)
        totals[node, 1] = totals[node, 0] + pair_values[pair, 1]
        arcs[arc, SOURCE], arcs[arc, OPTION], arcs[arc, ORIENTATION] = source, option, kind
        arcs[arc, JUMP], values[arc, SCORE], values[arc, LOG10_PROB] = (
            abs(start - earlier[source, END]),
            score,
            log10_prob,
        )
        links[arc, 1], links[node, 0] = links[node, 0], arc
    return made


@numba.njit(cache=True, nogil=True)
def _keep_best(size: int, made: int, beam: int, graph: SearchGraph, queue: _Queue, fresh: _Fresh) -> None:
    """Make the best `fresh` nodes, with all arcs into them, the stack `size`."""
    (nodes, totals, stacks, entering, arcs, values), keys, items = graph, queue.keys, queue.items
    for own in range(made):
        push(keys, items, own, fresh.totals[own, 1], own)
    stacks[size + 1] = stacks[size] + min(made, beam)
    for node in range(stacks[size], stacks[size + 1]):
        own, made = items[0], made - 1
        replace_top(keys, items, made, keys[made], items[made])
        for column in range(nodes.shape[1]):
            nodes[node, column] = fresh.nodes[own, column]
        totals[node], place, arc = fresh.totals[own, 0], entering[node], fresh.links[own, 0]
        while arc >= 0:
            for column in range(arcs.shape[1]):
                arcs[place, column] = fresh.arcs[arc, column]
            values[place, SCORE], values[place, LOG10_PROB] = (
                fresh.values[arc, SCORE],
                fresh.values[arc, LOG10_PROB],
            )
            place, arc = place + 1, fresh.links[arc, 1]
        entering[node + 1] = place
