"""Cutting aligned pairs into bilingual tuples (Mariño et al., 2006), and scoring those by IBM model 1."""

import re
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.translation.alignment_models import Aligner
from rnnlm_jax.translation.config import MAX_PHRASE_LENGTH
from rnnlm_jax.translation.links import LinkRanges, Links, link_ranges
from rnnlm_jax.translation.phrase_table import Phrases, PhraseTable, SpanPairs

_LEAST_PROB = 1e-7
# The columns of a tuple in the making: its first target token, and its lowest and highest source token.
_TARGET, _LOW, _HIGH = range(3)


class Tuples(NamedTuple):
    """The tuples of a whole parallel text, in the target's order."""

    spans: SpanPairs
    bounds: np.ndarray  # [sentences + 1]

    def order(self) -> np.ndarray:
        """The source tokens, in the order of the tuples."""
        return ranges(self.spans.source_firsts, self.spans.source_lengths)


def cut_tuples(bitext: Bitext, links: Links, unfolds: bool) -> Tuples:
    """The smallest tuples that no link leaves. With `unfolds`, the source is reordered where links cross.

    A target word without a link joins the next word that has one, or else the last. A source word without
    one, outside every tuple, is a tuple with no target.
    """
    source, target = bitext
    target_ranges = link_ranges(target, links.target, links.source)
    blocks = np.empty((target.lengths.max() + 1, 3), np.int64)
    spans = SpanPairs(*np.empty((4, len(source.ids)), np.int64))
    count = _cut(source.bounds, target_ranges, unfolds, blocks, spans)
    spans = _with_unlinked_words(SpanPairs(*(field[:count] for field in spans)), len(source.ids))
    return Tuples(spans, bounds_of(np.bincount(source.owners()[spans.source_firsts], minlength=len(source))))


def _with_unlinked_words(spans: SpanPairs, source_tokens: int) -> SpanPairs:
    """Insert a tuple without a target for each source token that is in none."""
    count = len(spans.source_firsts)
    tuple_of = np.full(source_tokens + 1, count)
    tuple_of[ranges(spans.source_firsts, spans.source_lengths)] = np.repeat(
        np.arange(count), spans.source_lengths
    )
    is_unlinked = tuple_of[:-1] == count
    unlinked = np.flatnonzero(is_unlinked)
    # Such a word keeps its place if no tuple passes over it, and otherwise moves with the next word.
    least_after = np.minimum.accumulate(tuple_of[::-1])[::-1][unlinked]
    is_passed = np.maximum.accumulate(np.where(is_unlinked, -1, tuple_of[:-1]))[unlinked] > least_after
    starts = np.append(np.sort(spans.source_firsts), source_tokens)
    following = tuple_of[starts[np.searchsorted(starts, unlinked)]]
    zeros = np.zeros_like(unlinked)
    inserted = SpanPairs(unlinked, np.ones_like(unlinked), zeros, zeros)
    return SpanPairs(*np.insert(spans, np.where(is_passed, following, least_after), inserted, axis=1))


def tuple_names(pairs: Bitext) -> list[str]:
    """Each tuple as one word, such as `una_habitación|a_room`. Backslashes escape `_` and `|` in words."""
    sides = (
        Sentences([re.sub(r"[\\_|]", r"\\\g<0>", word) for word in side.types], side.ids, side.bounds)
        for side in (pairs.source.compacted(), pairs.target.compacted())
    )
    return [
        f"{left}|{right}".replace(" ", "_") for left, right in zip(*map(Sentences.texts, sides), strict=True)
    ]


def tuple_table(bitext: Bitext, links: Links, tuples: Tuples, rounds: int) -> tuple[PhraseTable, Sentences]:
    """The distinct tuples, and the text as their names.

    The scores are IBM 1's log P(target | source) and log P(source | target), and the tuple's count. A word
    that occurs only within longer tuples is paired with each word that it is linked to, with a count of 0.
    """
    alone = bitext.source.ids[tuples.spans.source_firsts[tuples.spans.source_lengths == 1]]
    within = ~np.isin(bitext.source.ids[links.source], alone)
    ones = np.ones(within.sum(), np.int64)
    spans = SpanPairs(
        *np.hstack([tuples.spans, SpanPairs(links.source[within], ones, links.target[within], ones)])
    )
    source, sources = Phrases.of(
        bitext.source.ids, bitext.source.types, spans.source_firsts, spans.source_lengths
    )
    target, targets = Phrases.of(
        bitext.target.ids, bitext.target.types, spans.target_firsts, spans.target_lengths
    )
    keys, numbers = np.unique(sources * (len(target.keys) + 1) + targets, return_inverse=True)
    sources, targets = np.divmod(keys, len(target.keys) + 1)
    pairs = Bitext(source.spelled(sources), target.spelled(targets))
    numbers = numbers[: tuples.bounds[-1]]
    scores = np.column_stack(
        [*_lexicon_scores(bitext, pairs, rounds), np.bincount(numbers, minlength=len(keys))]
    )
    kept = pairs.source.lengths <= MAX_PHRASE_LENGTH
    table = PhraseTable(
        source,
        target,
        sources[kept],
        targets[kept],
        scores[kept].astype(np.float32),
        np.zeros((kept.sum(), 0)),
    )
    return table, Sentences([END, *tuple_names(pairs)], (numbers + 1).astype(np.int32), tuples.bounds)


def _lexicon_scores(bitext: Bitext, pairs: Bitext, rounds: int) -> list[np.ndarray]:
    """Each pair's natural log probability under IBM model 1: of its target, and then of its source."""
    aligner = Aligner(bitext)
    for _ in range(rounds):
        aligner.maximize("ibm1", aligner.expect("ibm1"))
    block = aligner.emissions(pairs)
    scores = []
    for direction, observed in enumerate(pairs[::-1]):
        lengths = block.row_lengths(direction)
        sums = np.add.reduceat(block.probs[direction], bounds_of(lengths)[:-1], dtype=float)
        means = np.maximum(sums / lengths, _LEAST_PROB)
        scores.append(np.bincount(observed.owners(), np.log(means), len(observed)))
    return scores


@njit(nogil=True)
def _cut(
    source_bounds: np.ndarray, target: LinkRanges, unfolds: bool, blocks: np.ndarray, spans: SpanPairs
) -> int:
    """Write the tuples that have a target into `spans`, and return their number.

    `blocks` is a stack of one sentence's tuples so far. A new word merges with those that it overlaps.
    """
    target_bounds, lowest, highest = target
    source_firsts, source_lengths, target_firsts, target_lengths = spans
    count = 0
    for pair in range(len(source_bounds) - 1):
        size = 0
        first_target = target_bounds[pair]
        for word in range(target_bounds[pair], target_bounds[pair + 1]):
            if highest[word] < 0:
                continue
            low, high = lowest[word], highest[word]
            other = size - 1
            while other >= 0:
                if blocks[other, _HIGH] >= low and (blocks[other, _LOW] <= high or not unfolds):
                    for joined in range(other, size):
                        low, high = min(low, blocks[joined, _LOW]), max(high, blocks[joined, _HIGH])
                    first_target = blocks[other, _TARGET]
                    size = other
                other -= 1
            blocks[size, _TARGET] = first_target
            blocks[size, _LOW], blocks[size, _HIGH] = low, high
            size += 1
            first_target = word + 1
        if not size:
            # A pair without links is one tuple.
            blocks[0, _TARGET] = first_target
            blocks[0, _LOW], blocks[0, _HIGH] = source_bounds[pair], source_bounds[pair + 1] - 1
            size = 1
        blocks[size, _TARGET] = target_bounds[pair + 1]
        for block in range(size):
            source_firsts[count] = blocks[block, _LOW]
            source_lengths[count] = blocks[block, _HIGH] + 1 - blocks[block, _LOW]
            target_firsts[count] = blocks[block, _TARGET]
            target_lengths[count] = blocks[block + 1, _TARGET] - blocks[block, _TARGET]
            count += 1
    return count
