"""The occurrences of phrase pairs in aligned text (Koehn et al., 2003), with Moses's orientations."""

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.translation.links import LinkRanges, Links, link_ranges
from rnnlm_jax.translation.phrase_table import SpanPairs

MONOTONE, SWAP, DISCONTINUOUS = range(3)


def find_occurrences(bitext: Bitext, links: Links, max_length: int) -> SpanPairs:
    """Ordered by their first source token."""
    source = link_ranges(bitext.source, links.source, links.target)
    target = link_ranges(bitext.target, links.target, links.source)
    # Most texts have fewer. If this one has more, the first try counts them.
    room = 2 * max_length * len(bitext.source.ids)
    while True:
        spans = SpanPairs(*np.empty((4, room), np.int32))
        if (count := _extract(source, target, max_length, spans)) <= room:
            return SpanPairs(*(field[:count] for field in spans))
        room = count


def find_orientations(bitext: Bitext, links: Links, spans: SpanPairs) -> np.ndarray:
    """[occurrences, 2]: the backward and the forward orientation, from the links at the corners."""
    orientations = np.empty((len(spans.source_firsts), 2), np.int8)
    linked = np.empty([side.lengths.max() + 2 for side in bitext], bool)
    _orient(bitext.source.bounds, bitext.target.bounds, links, spans, linked, orientations)
    return orientations


@njit(nogil=True)
def _orient(
    source_bounds: np.ndarray,
    target_bounds: np.ndarray,
    links: Links,
    spans: SpanPairs,
    linked: np.ndarray,
    orientations: np.ndarray,
) -> None:
    """`linked` is scratch space for one pair, with linked words before and after the sentences."""
    sources, targets = links
    source_firsts, source_lengths, target_firsts, target_lengths = spans
    link = span = 0
    for pair in range(len(source_bounds) - 1):
        top, left = source_bounds[pair] - 1, target_bounds[pair] - 1
        end = source_bounds[pair + 1]
        for row in range(end - top + 1):
            for column in range(target_bounds[pair + 1] - left + 1):
                linked[row, column] = False
        linked[0, 0] = linked[end - top, target_bounds[pair + 1] - left] = True
        while link < len(sources) and sources[link] < end:
            linked[sources[link] - top, targets[link] - left] = True
            link += 1
        while span < len(source_firsts) and source_firsts[span] < end:
            before, column = source_firsts[span] - top - 1, target_firsts[span] - left - 1
            after = before + source_lengths[span] + 1
            for direction in range(2):
                in_order, swapped = linked[before, column], linked[after, column]
                orientation = MONOTONE if in_order else SWAP
                orientations[span, direction] = DISCONTINUOUS if in_order == swapped else orientation
                before, after, column = after, before, column + target_lengths[span] + 1
            span += 1


@njit(nogil=True)
def _extract(source: LinkRanges, target: LinkRanges, max_length: int, spans: SpanPairs) -> int:
    """Count the span pairs that hold a link and that no link leaves. Write as many as fit into `spans`."""
    bounds, lowest, highest = source
    target_bounds, target_lowest, target_highest = target
    source_firsts, source_lengths, target_firsts, target_lengths = spans
    count = 0
    for pair in range(len(bounds) - 1):
        for first in range(bounds[pair], bounds[pair + 1]):
            low, high = lowest[first], highest[first]
            for last in range(first, min(first + max_length, bounds[pair + 1])):
                low, high = min(low, lowest[last]), max(high, highest[last])
                if not 0 <= high - low < max_length:
                    continue
                is_consistent = True
                for token in range(low, high + 1):
                    is_consistent &= target_lowest[token] >= first and target_highest[token] <= last
                if not is_consistent:
                    continue
                # The target span may also take in words without links at either end.
                start = low
                while start >= target_bounds[pair] and (start == low or target_highest[start] < 0):
                    for end in range(high, min(start + max_length, target_bounds[pair + 1])):
                        if end > high and target_highest[end] >= 0:
                            break
                        if count < len(source_firsts):
                            source_firsts[count] = first
                            source_lengths[count] = last + 1 - first
                            target_firsts[count] = start
                            target_lengths[count] = end + 1 - start
                        count += 1
                    start -= 1
    return count
