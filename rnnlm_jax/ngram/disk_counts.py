"""The n-grams of a text of any length, on disk. Chunks are counted in memory, and merged order by order."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.out_of_core import firsts_of_equal, merge_pieces, read_piece
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.core.threads import map_in_order, threads_for
from rnnlm_jax.ngram.counting import BYTES_PER_TOKEN, Counts, count_in_memory
from rnnlm_jax.ngram.workspace import Workspace
from rnnlm_jax.text.sentences import block_cuts, bounds_of
from rnnlm_jax.text.vocabulary import END_ID

# Longer chunks take more time for each token, because of cache misses.
_CHUNK_TOKENS = 1 << 22
_MERGING_BYTES_PER_NGRAM = 160
_NEVER = 2**62


class StoredCounts(NamedTuple):
    """As `Counts`."""

    words: DiskArray
    counts: DiskArray
    parents: DiskArray
    suffixes: DiskArray


class Counted(NamedTuple):
    levels: list[StoredCounts]  # by order
    first_places: np.ndarray  # [ids]: where each first occurs in the text


class Contexts(NamedTuple):
    """Consecutive n-grams of one order as contexts, and all those of the next order that extend them."""

    contexts: slice
    rows: slice
    parents: np.ndarray  # [rows]: counted from the first of the `contexts`


def count_ngrams(
    blocks: Iterable[np.ndarray], tokens: int, ids: int, order: int, space: Workspace
) -> Counted:
    """`blocks` are a `marked` text, of about so many `tokens`. `<s>` is the last of the `ids`."""
    first_places = np.full(ids, _NEVER)
    # A quarter is kept for the chunks that wait, and for what the allocator holds back.
    room = space.memory * 3 // 4
    # Each chunk has arrays the size of the vocabulary, so a shorter one would save nothing.
    chunk_tokens = max(min(_CHUNK_TOKENS, room // BYTES_PER_TOKEN), ids)

    def counted(text: np.ndarray) -> list[StoredCounts]:
        return [
            StoredCounts(*(DiskArray.of(space.folder, array) for array in level))
            for level in count_in_memory(text, order)
        ]

    chunks = []
    texts = _chunks(blocks, chunk_tokens, first_places)
    with ProgressBar("counting n-grams", tokens) as progress:
        for chunk in map_in_order(counted, texts, threads_for(BYTES_PER_TOKEN * chunk_tokens, room)):
            chunks.append(chunk)
            progress.advance(int(chunk[0].counts[:].sum()))
    return Counted(_merged(chunks, space) if chunks[1:] else chunks[0], first_places)


def _chunks(blocks: Iterable[np.ndarray], tokens: int, first_places: np.ndarray) -> Iterator[np.ndarray]:
    """Whole sentences, about so many `tokens` at a time. It fills in `first_places` on the way."""
    waiting: list[np.ndarray] = []
    place = chunk_start = 0
    for block in blocks:
        np.minimum.at(first_places, block, np.arange(place, place + len(block)))
        while (missing := chunk_start + tokens - place) <= len(block):
            size = missing + int((block[missing - 1 :] == END_ID).argmax())
            yield np.concatenate([*waiting, block[:size]])
            chunk_start = place = place + size
            waiting, block = [], block[size:]
        waiting.append(block)
        place += len(block)
    if place > chunk_start:
        yield np.concatenate(waiting)


def _merged(chunks: list[list[StoredCounts]], space: Workspace) -> list[StoredCounts]:
    unigrams, *by_order = zip(*chunks, strict=True)
    totals = np.zeros(len(unigrams[0].words), np.int32)
    for level in unigrams:
        totals += level.counts[:]
    levels = [unigrams[0]._replace(counts=DiskArray.of(space.folder, totals))]
    # For each chunk, the places of its n-grams in the merged order below.
    places = [DiskArray.of(space.folder, level.words[:]) for level in unigrams]
    with ProgressBar("merging", sum(len(level.words) for parts in by_order for level in parts)) as progress:
        for parts in by_order:
            merged, places = _merge_order(parts, places, len(totals), space, progress)
            levels.append(merged)
    for array in places:
        array.delete()
    return levels


def _merge_order(
    parts: Iterable[StoredCounts],
    lower_places: list[DiskArray],
    ids: int,
    space: Workspace,
    progress: ProgressBar,
) -> tuple[StoredCounts, list[DiskArray]]:
    """Merge each chunk's n-grams of one order, whose files are deleted. Also returns their new places."""

    def renumbered(item: tuple[StoredCounts, DiskArray]) -> tuple[DiskArray, DiskArray, DiskArray]:
        part, lower = item[0], item[1][:]
        pairs = zip(part.parents.blocks(space.piece), part.words.blocks(space.piece), strict=True)
        keys = space.stored(
            (lower[parents].astype(np.int64) * ids + words for parents, words in pairs), np.int64
        )
        suffixes = space.stored(map(lower.take, part.suffixes.blocks(space.piece)), np.int32)
        for array in (part.words, part.parents, part.suffixes, item[1]):
            array.delete()
        return keys, part.counts, suffixes

    def merge(piece: list[slice]) -> tuple[Counts, np.ndarray]:
        keys = read_piece(key_runs, piece)
        order = np.argsort(keys, kind="stable")
        firsts = firsts_of_equal(keys.take(order))
        examples = order[firsts]
        ranks = np.empty(len(keys), np.int32)
        ranks[order] = np.repeat(np.arange(len(firsts), dtype=np.int32), np.diff(firsts, append=len(keys)))
        counts = np.bincount(ranks, read_piece(count_runs, piece))
        parents, words = np.divmod(keys[examples], ids)
        return Counts(words, counts, parents, read_piece(suffix_runs, piece)[examples]), ranks

    threads = threads_for(2 * _MERGING_BYTES_PER_NGRAM * space.piece, space.memory // 2)
    runs = map_in_order(renumbered, zip(parts, lower_places, strict=True), threads)
    key_runs, count_runs, suffix_runs = zip(*runs, strict=True)
    merged = StoredCounts(*(DiskArray.empty(space.folder, np.int32) for _ in StoredCounts._fields))
    places = [DiskArray.empty(space.folder, np.int32) for _ in key_runs]
    pieces = merge_pieces(key_runs, 2 * space.piece)
    for piece, (level, ranks) in zip(pieces, map_in_order(merge, pieces, threads), strict=True):
        bounds = bounds_of(np.array([rows.stop - rows.start for rows in piece]))
        for array, (first, end) in zip(places, pairwise(bounds), strict=True):
            array.append(ranks[first:end] + len(merged.words))
        for array, values in zip(merged, level, strict=True):
            array.append(values)
        progress.advance(len(ranks))
    for array in (*key_runs, *count_runs, *suffix_runs):
        array.delete()
    return merged, places


def by_context(child_counts: DiskArray, size: int) -> Iterator[Contexts]:
    """All contexts, about `size` children at a time. `child_counts` has how many each has."""
    context = row = 0
    for block in child_counts.blocks(size):
        for counts in (block[cut] for cut in block_cuts(block, size)):
            parents = np.repeat(np.arange(len(counts)), counts)
            yield Contexts(slice(context, context + len(counts)), slice(row, row + len(parents)), parents)
            context, row = context + len(counts), row + len(parents)


def continuation_counts(level: StoredCounts, above: StoredCounts, space: Workspace) -> DiskArray:
    """Kneser-Ney's counts: how many different words come before each n-gram.

    None comes before `<s>`, so n-grams that begin with it keep their own count.
    """
    counts = space.tally(above.suffixes.blocks(space.piece), len(level.counts))
    for first in range(0, len(counts), space.piece):
        rows = slice(first, first + space.piece)
        if not (distinct := counts[rows]).all():
            counts.write(first, np.where(distinct > 0, distinct, level.counts[rows]))
    return counts


def last_in_lmplz_order(counted: Counted, space: Workspace) -> list[int]:
    """For each order from 1 to the last but one, as far as there is one, the n-gram that lmplz comes to last.

    It numbers words as they first appear, and sorts n-grams from their last word backwards.
    """
    appears = np.where(counted.first_places == _NEVER, 0, counted.first_places)
    appears[END_ID] = 0
    last = [int(appears.argmax())]
    for n, level in enumerate(counted.levels[1:-1], 2):
        found = (np.flatnonzero(block == last[-1]) for block in level.suffixes.blocks(space.piece))
        candidates = [index for number, rows in enumerate(found) for index in rows + number * space.piece]
        if not candidates:
            break
        first_words = np.array(candidates)
        for lower in counted.levels[n - 1 : 0 : -1]:
            first_words = lower.parents.mapped()[first_words]
        last.append(int(candidates[appears[first_words].argmax()]))
    return last
