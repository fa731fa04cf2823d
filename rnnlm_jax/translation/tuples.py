"""Cutting aligned pairs into bilingual tuples (Mariño et al., 2006), and scoring those by IBM model 1."""

import re
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.translation.alignment import Links, reach_of
from rnnlm_jax.translation.alignment_models import Aligner, find_cells
from rnnlm_jax.translation.config import MAX_PHRASE_LENGTH
from rnnlm_jax.translation.phrase_table import Phrases, PhraseTable

_LEAST_PROB = 1e-7
_TARGET, _LOW, _HIGH = range(3)


class Tuples(NamedTuple):
    """Of a whole text, in the target's order."""

    spans: np.ndarray  # [4, tuples]: the first token and the length of the source side, and of the target's
    bounds: np.ndarray  # [sentences + 1]

    def order(self) -> np.ndarray:
        """The source tokens, as the tuples have them."""
        return ranges(*self.spans[:2])


def cut_tuples(bitext: Bitext, links: Links, unfolds: bool) -> Tuples:
    """The smallest that no link leaves. Both sides keep their order, unless it `unfolds` crossed links.

    A target word without a link joins the next word that has one, or else the last. A source word without
    one, outside every tuple, is a tuple with no target.
    """
    source, target = bitext
    reach = reach_of(target, links.target, links.source)
    spans, blocks = (
        np.empty((4, len(source.ids)), np.int64),
        np.empty((target.lengths.max() + 1, 3), np.int64),
    )
    spans = spans[:, : _cut(source.bounds, *reach, unfolds, blocks, spans)]

    ranks = np.full(len(source.ids) + 1, spans.shape[1])
    ranks[ranges(*spans[:2])] = np.repeat(np.arange(spans.shape[1]), spans[1])
    is_bare = ranks[:-1] == spans.shape[1]
    bare = np.flatnonzero(is_bare)
    # Such a word keeps its place if no tuple passes over it, and otherwise moves with the next word.
    least_after = np.minimum.accumulate(ranks[::-1])[::-1][bare]
    is_passed = np.maximum.accumulate(np.where(is_bare, -1, ranks[:-1]))[bare] > least_after
    starts = np.append(np.sort(spans[0]), len(source.ids))
    following = ranks[starts[np.searchsorted(starts, bare)]]
    zeros = np.zeros_like(bare)
    spans = np.insert(
        spans, np.where(is_passed, following, least_after), [bare, zeros + 1, zeros, zeros], axis=1
    )
    return Tuples(spans, bounds_of(np.bincount(source.owners()[spans[0]], minlength=len(source))))


def tuple_names(pairs: Bitext) -> list[str]:
    """A word for each, such as `una_habitación|a_room`. Backslashes keep different tuples' apart."""
    sides = (
        Sentences([re.sub(r"[\\_|]", r"\\\g<0>", word) for word in side.types], side.ids, side.bounds)
        for side in (pairs.source.compacted(), pairs.target.compacted())
    )
    return [
        f"{left}|{right}".replace(" ", "_") for left, right in zip(*map(Sentences.texts, sides), strict=True)
    ]


def tuple_table(bitext: Bitext, links: Links, tuples: Tuples, rounds: int) -> tuple[PhraseTable, Sentences]:
    """The distinct tuples, and the text in their names.

    The scores are IBM 1's for the target given the source, those the other way, and the tuple's count. A word
    that is met only within longer tuples is paired with the words that it is linked to, with a count of 0.
    """
    alone = bitext.source.ids[tuples.spans[0, tuples.spans[1] == 1]]
    within = ~np.isin(bitext.source.ids[links.source], alone)
    ones = np.ones(within.sum(), np.int64)
    spans = np.hstack([tuples.spans, [links.source[within], ones, links.target[within], ones]])
    (source, sources), (target, targets) = (
        Phrases.of(side.ids, side.types, *own)
        for side, own in zip(bitext, (spans[:2], spans[2:]), strict=True)
    )
    keys, numbers = np.unique(sources * (len(target.keys) + 1) + targets, return_inverse=True)
    sources, targets = np.divmod(keys, len(target.keys) + 1)
    pairs, numbers = Bitext(source.spelled(sources), target.spelled(targets)), numbers[: tuples.bounds[-1]]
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
    """The natural log of the product of each word's mean probability, given the other side's and none."""
    cells, (source, target), base = find_cells(bitext), pairs, len(bitext.target.types)
    widths = target.lengths[source.owners()]
    left, right = np.repeat(np.arange(len(widths)), widths), ranges(target.bounds[source.owners()], widths)
    met = np.searchsorted(
        cells.source * base + cells.target, source.ids[left].astype(np.int64) * base + target.ids[right]
    )
    found = []
    for turned, observed, tokens, hidden in ((False, target, right, source), (True, source, left, target)):
        aligner = Aligner(bitext, cells, turned)
        for _ in range(rounds):
            aligner.maximize("ibm1", aligner.expect("ibm1"))
        sums = np.bincount(tokens, aligner.lexicon[met], len(observed.ids)) + aligner.from_none[observed.ids]
        means = np.maximum(sums / (hidden.lengths[observed.owners()] + 1), _LEAST_PROB)
        found.append(np.bincount(observed.owners(), np.log(means), len(observed)))
    return found


@njit(nogil=True)
def _cut(
    source_bounds: np.ndarray,
    target_bounds: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    unfolds: bool,
    blocks: np.ndarray,
    spans: np.ndarray,
) -> int:
    """Count the tuples that have a target. A block has one's first target word and its source's range."""
    count = 0
    for pair in range(len(source_bounds) - 1):
        size, opening, left, right = 0, target_bounds[pair], source_bounds[pair], source_bounds[pair + 1]
        for word in range(target_bounds[pair], target_bounds[pair + 1]):
            if highest[word] < 0:
                continue
            low, high, other = lowest[word], highest[word], size - 1
            while other >= 0:
                if blocks[other, _HIGH] >= low and (blocks[other, _LOW] <= high or not unfolds):
                    for joined in range(other, size):
                        low, high = min(low, blocks[joined, _LOW]), max(high, blocks[joined, _HIGH])
                    opening, size = blocks[other, _TARGET], other
                other -= 1
            blocks[size, _TARGET], blocks[size, _LOW], blocks[size, _HIGH] = opening, low, high
            size, opening = size + 1, word + 1
        if not size:
            blocks[0, _TARGET], blocks[0, _LOW], blocks[0, _HIGH], size = opening, left, right - 1, 1
        blocks[size, _TARGET] = target_bounds[pair + 1]
        for block in range(size):
            spans[0, count], spans[1, count] = (
                blocks[block, _LOW],
                blocks[block, _HIGH] + 1 - blocks[block, _LOW],
            )
            spans[2, count], spans[3, count] = (
                blocks[block, _TARGET],
                blocks[block + 1, _TARGET] - blocks[block, _TARGET],
            )
            count += 1
    return count
