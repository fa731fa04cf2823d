"""Word alignment by EM: IBM models 1 and 2 (Brown et al., 1993), and the HMM of Vogel et al. (1996).

In each direction, every *observed* word comes from one *hidden* word of the other side, or from NULL.
Direction 0 observes the target, and direction 1 the source. They are trained in the same pass over the text,
and the two HMMs by agreement (after Liang et al., 2006).
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.checkpoints import Arrays
from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import block_cuts, bounds_of, ranges
from rnnlm_jax.translation.hmm import expect_hmm
from rnnlm_jax.translation.lexicon import EMPTY, Lexicon, find_slots, make_lexicon

_LEAST = 1e-12
# A block has about so many pairs of a source and a target word.
_BLOCK_CELLS = 1 << 20


class Tables(NamedTuple):
    """One direction's parameters besides the lexicon, or their expected counts."""

    null_lexicon: np.ndarray  # [observed types]: P(observed | NULL)
    positions: np.ndarray  # IBM 2's matrices for each pair of lengths, end to end
    jumps: np.ndarray  # the HMM's, by distance, with 0 in the middle


class Counts(NamedTuple):
    lexicon: np.ndarray  # [slots, directions]
    tables: list[Tables]


class Block(NamedTuple):
    """Some sentence pairs. Lists have an entry for each direction."""

    bitext: Bitext
    slots: np.ndarray  # for each pair, the lexicon's [source words, target words]
    probs: list[np.ndarray]  # for each pair [observed words, 1 + hidden words], with NULL first
    jump_counts: list[np.ndarray]

    def row_lengths(self, direction: int) -> np.ndarray:
        """[observed tokens]: how many of `probs` each has."""
        return np.repeat(self.bitext[direction].lengths + 1, self.bitext[1 - direction].lengths)


class Aligner:
    """EM for both directions. The result does not depend on the number of cores."""

    def __init__(self, bitext: Bitext, with_ibm2: bool = False) -> None:
        self.bitext = bitext
        self.blocks = block_cuts(bitext.source.lengths * bitext.target.lengths, _BLOCK_CELLS)
        self.lexicon = make_lexicon(bitext)
        self.tables = []
        self._position_starts = []  # for each direction [observed length, hidden length]
        for hidden, observed in (bitext, bitext[::-1]):
            sizes = np.zeros((observed.lengths.max() + 1, hidden.lengths.max() + 1), np.int64)
            if with_ibm2:
                sizes[observed.lengths, hidden.lengths] = observed.lengths * (hidden.lengths + 1)
            self._position_starts.append(bounds_of(sizes.ravel())[:-1].reshape(sizes.shape))
            self.tables.append(
                Tables(*map(np.ones, (len(observed.types), sizes.sum(), 2 * len(sizes.T) - 1)))
            )

    def parameters(self) -> dict[str, np.ndarray]:
        """The arrays themselves, by name."""
        return {"lexicon": self.lexicon.slots["probs"]} | {
            f"{name}_{direction}": table
            for direction, tables in enumerate(self.tables)
            for name, table in tables._asdict().items()
        }

    def restore(self, parameters: Arrays) -> None:
        for name, table in self.parameters().items():
            table[:] = parameters[name]

    def emissions(self, bitext: Bitext) -> Block:
        """The lexicon's probabilities for these pairs, whose words must have occurred together."""
        source, target = bitext
        cells = source.lengths * target.lengths
        slots = np.empty(cells.sum(), np.int64)
        ranks = self.lexicon.ranks[target.ids]
        scratch = np.empty(cells.max(), np.int32)
        find_slots(source.ids, source.bounds, ranks, target.bounds, self.lexicon, slots, scratch)
        nulls = [
            tables.null_lexicon[side.ids] for tables, side in zip(self.tables, (target, source), strict=True)
        ]
        probs = [np.empty(len(slots) + len(null), np.float32) for null in nulls]
        _read_lexicon(source.lengths, target.lengths, slots, self.lexicon, *nulls, *probs)
        return Block(bitext, slots, probs, [])

    def posteriors(self, model: str, pairs: slice, counts_jumps: bool = True) -> Block:
        """Those pairs' probabilities of each link, under `ibm1`, `ibm2` or `hmm`."""
        block = self.emissions(self.bitext.select(pairs))
        for direction, (probs, tables) in enumerate(zip(block.probs, self.tables, strict=True)):
            observed, hidden = block.bitext[1 - direction].lengths, block.bitext[direction].lengths
            if model == "hmm":
                block.jump_counts.append(expect_hmm(probs, observed, hidden, tables.jumps, counts_jumps))
                continue
            if model == "ibm2":
                probs *= tables.positions[self._position_indices(block, direction)]
            _normalize(probs, block.row_lengths(direction))
        return block

    def expect(self, model: str, advance: Callable[[int], None] = lambda _: None) -> Counts:
        """Counts for `maximize`. `advance` is told how many more blocks are done."""
        counts = Counts(
            np.zeros((len(self.lexicon.slots), 2)),
            [Tables(*map(np.zeros_like, tables)) for tables in self.tables],
        )
        threads = min(usable_cores(), len(self.blocks))
        with ThreadPoolExecutor(threads) as pool:
            for wave in _groups_of(self.blocks, 2 * threads):
                blocks = list(pool.map(partial(self._link_counts, model), wave))
                # Each thread adds to the counts of its own words, so every sum is in the text's order.
                list(pool.map(partial(_add_word_counts, counts, blocks, threads), range(threads)))
                for block in blocks:
                    self._add_other_counts(model, counts, block)
                advance(len(wave))
        return counts

    def maximize(self, model: str, counts: Counts) -> None:
        _normalize_lexicon(counts.lexicon, self.lexicon, np.zeros(len(self.lexicon.ranks)))
        for tables, (null_lexicon, positions, jumps) in zip(self.tables, counts.tables, strict=True):
            tables.null_lexicon[:] = np.maximum(null_lexicon / (null_lexicon.sum() + _LEAST), _LEAST)
            # Neither needs normalising: the rows of `positions` have equal sums, and the HMM normalises.
            if model == "ibm2":
                tables.positions[:] = positions + _LEAST
            if model == "hmm":
                tables.jumps[:] = jumps + _LEAST

    def best_links(self, model: str, pairs: slice) -> list[np.ndarray]:
        """For each direction, each observed word's likeliest position in the hidden sentence, or -1."""
        block = self.posteriors(model, pairs, counts_jumps=False)
        links = [np.empty(len(side.ids), np.int64) for side in block.bitext[::-1]]
        for direction in (0, 1):
            _find_best(block.probs[direction], block.row_lengths(direction), links[direction])
        return links

    def _link_counts(self, model: str, pairs: slice) -> Block:
        block = self.posteriors(model, pairs)
        if model == "hmm":
            _agree(block.bitext.source.lengths, block.bitext.target.lengths, *block.probs)
        return block

    def _add_other_counts(self, model: str, counts: Counts, block: Block) -> None:
        for direction, tables in enumerate(counts.tables):
            if model == "hmm":
                tables.jumps[:] += block.jump_counts[direction]
            if model == "ibm2":
                indices = self._position_indices(block, direction)
                np.add.at(tables.positions, indices, block.probs[direction].astype(float))

    def _position_indices(self, block: Block, direction: int) -> np.ndarray:
        observed, hidden = block.bitext[1 - direction].lengths, block.bitext[direction].lengths
        return ranges(self._position_starts[direction][observed, hidden], observed * (hidden + 1))


def _groups_of(blocks: list[slice], size: int) -> Iterator[list[slice]]:
    return (blocks[first : first + size] for first in range(0, len(blocks), size))


def _add_word_counts(counts: Counts, blocks: list[Block], threads: int, thread: int) -> None:
    nulls = [tables.null_lexicon for tables in counts.tables]
    for (source, target), slots, probs, _ in blocks:
        text = (source.ids, source.lengths, target.ids, target.lengths)
        _add_counts(*text, slots, *probs, threads, thread, counts.lexicon, *nulls)


@njit(nogil=True, _nrt=False)
def _read_lexicon(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    found: np.ndarray,
    lexicon: Lexicon,
    target_nulls: np.ndarray,
    source_nulls: np.ndarray,
    target_probs: np.ndarray,
    source_probs: np.ndarray,
) -> None:
    slots = lexicon.slots
    cell = source = target = 0
    for pair in range(len(source_lengths)):
        rows, columns = source_lengths[pair], target_lengths[pair]
        for j in range(columns):
            target_probs[cell + target + j * (rows + 1)] = target_nulls[target + j]
        for i in range(rows):
            row = found[cell + i * columns :]
            by_target = target_probs[cell + target + i + 1 :]
            by_source = source_probs[cell + source + i * (columns + 1) :]
            by_source[0] = source_nulls[source + i]
            for j in range(columns):
                probs = slots[np.uint64(row[j])]["probs"]
                by_target[np.uint64(j * (rows + 1))], by_source[np.uint64(j + 1)] = probs[0], probs[1]
        cell, source, target = cell + rows * columns, source + rows, target + columns


@njit(nogil=True, _nrt=False)
def _agree(
    source_lengths: np.ndarray, target_lengths: np.ndarray, target_probs: np.ndarray, source_probs: np.ndarray
) -> None:
    """Give each link the geometric mean of its two posteriors. Their product would leave too few links."""
    cell = source = target = 0
    for pair in range(len(source_lengths)):
        rows, columns = source_lengths[pair], target_lengths[pair]
        for i in range(rows):
            by_target = target_probs[cell + target + i + 1 :]
            by_source = source_probs[cell + source + i * (columns + 1) + 1 :]
            for j in range(columns):
                there = np.uint64(j * (rows + 1))
                # In float32 the product could be denormal.
                by_target[there] = by_source[j] = np.sqrt(np.float64(by_target[there]) * by_source[j])
        cell, source, target = cell + rows * columns, source + rows, target + columns


@njit(nogil=True, _nrt=False)
def _add_counts(
    source_ids: np.ndarray,
    source_lengths: np.ndarray,
    target_ids: np.ndarray,
    target_lengths: np.ndarray,
    found: np.ndarray,
    target_probs: np.ndarray,
    source_probs: np.ndarray,
    threads: int,
    thread: int,
    counts: np.ndarray,
    target_nulls: np.ndarray,
    source_nulls: np.ndarray,
) -> None:
    cell = source = target = 0
    for pair in range(len(source_lengths)):
        rows, columns = source_lengths[pair], target_lengths[pair]
        for j in range(columns if thread == 0 else 0):
            target_nulls[target_ids[target + j]] += target_probs[cell + target + j * (rows + 1)]
        for i in range(rows):
            by_source = source_probs[cell + source + i * (columns + 1) :]
            if thread == threads - 1:
                source_nulls[source_ids[source + i]] += by_source[0]
            if source_ids[source + i] % threads == thread:
                row, by_target = found[cell + i * columns :], target_probs[cell + target + i + 1 :]
                for j in range(columns):
                    slot = np.uint64(row[j])
                    counts[slot, 0] += by_target[np.uint64(j * (rows + 1))]
                    counts[slot, 1] += by_source[np.uint64(j + 1)]
        cell, source, target = cell + rows * columns, source + rows, target + columns


@njit(nogil=True, fastmath=True, error_model="numpy", _nrt=False)
def _normalize(probs: np.ndarray, lengths: np.ndarray) -> None:
    first = 0
    for length in lengths:
        row, total = probs[first:], np.float32(0)
        for index in range(length):
            total += row[index]
        scale = np.float32(1) / total
        for index in range(length):
            row[index] *= scale
        first += length


@njit(nogil=True, _nrt=False)
def _find_best(probs: np.ndarray, lengths: np.ndarray, links: np.ndarray) -> None:
    first = 0
    for token, length in enumerate(lengths):
        row, best, highest = probs[first:], 0, probs[first]
        for index in range(length):
            if row[index] > highest:
                best, highest = index, row[index]
        links[token] = best - 1
        first += length


@njit(nogil=True, _nrt=False)
def _normalize_lexicon(counts: np.ndarray, lexicon: Lexicon, target_totals: np.ndarray) -> None:
    _, starts, _, slots = lexicon
    for slot in range(len(slots)):
        if slots[slot]["rank"] != EMPTY:
            target_totals[slots[slot]["rank"]] += counts[slot, 1]
    for row in range(len(starts) - 1):
        total = _LEAST
        for slot in range(starts[row], starts[row + 1]):
            total += counts[slot, 0]
        for slot in range(starts[row], starts[row + 1]):
            probs = slots[slot]["probs"]
            probs[0] = max(counts[slot, 0] / total, _LEAST)
            probs[1] = max(counts[slot, 1] / (target_totals[slots[slot]["rank"]] + _LEAST), _LEAST)
