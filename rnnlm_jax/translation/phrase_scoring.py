"""Building a phrase table on disk: the sorted runs are merged and scored a piece at a time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.checkpoints import Arrays, checkpointed, load_checkpoint, save_checkpoint
from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.out_of_core import firsts_of_equal, merge_pieces, read_piece
from rnnlm_jax.core.progress import with_progress
from rnnlm_jax.core.threads import map_in_order, threads_for
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import bounds_of
from rnnlm_jax.translation.config import PhraseConfig
from rnnlm_jax.translation.phrase_runs import Runs, RunWriter

_ORIENTATION_PRIOR = 0.5
_PIECE_OCCURRENCES = 1 << 19
_BYTES_PER_OCCURRENCE = 200
_PIECES_PER_CHECKPOINT = 32
# The table's arrays: each one's type, and the shape of a row.
_COLUMNS = {
    "sources": (np.int32, ()),
    "targets": (np.int32, ()),
    "scores": (np.float32, (4,)),
    "reordering": (np.float32, (6,)),
}


class _Marginals(NamedTuple):
    """What the score of one pair needs to know of the whole table."""

    target_counts: np.ndarray  # [target phrases]: occurrences
    target_pairs: np.ndarray  # [target phrases]: distinct pairs
    piece_pairs: np.ndarray  # [pieces]: distinct pairs
    counts_of_counts: np.ndarray  # how many pairs occur once, and twice


def build_phrase_table(
    bitext: Bitext, links_file: Path, config: PhraseConfig, folder: Path, work: Path
) -> int:
    """Write the files that `PhraseTable.load` opens into `folder`, and return the number of pairs.

    `work` is a folder for intermediate files, from which a later call goes on.
    """
    runs = RunWriter(bitext, links_file, config.max_length, folder, work).write()
    pieces = merge_pieces(runs.keys, _PIECE_OCCURRENCES, unit=runs.base)
    threads = threads_for(_BYTES_PER_OCCURRENCE * _PIECE_OCCURRENCES)
    marginals = _Marginals(**checkpointed(work / "marginals.npz", lambda: _count(runs, pieces, threads)))
    bounds = bounds_of(marginals.piece_pairs)
    once, twice = marginals.counts_of_counts
    discount = once / max(once + 2 * twice, 1) if config.smoothing == "kneser_ney" else 0

    done = int(scored["pieces"]) if (scored := load_checkpoint(work / "scored.npz")) else 0
    paths = [folder / f"{name}.npy" for name in _COLUMNS]
    columns = [
        DiskArray.open_npy(path) if done else DiskArray.create_npy(path, dtype, (bounds[-1], *row))
        for path, (dtype, row) in zip(paths, _COLUMNS.values(), strict=True)
    ]

    def write(number: int) -> int:
        for column, values in zip(columns, _scored(runs, pieces[number], marginals, discount), strict=True):
            column.write(bounds[number], values)
        return number + 1

    written = map_in_order(write, range(done, len(pieces)), threads)
    for count in with_progress("scoring phrase pairs", written, len(pieces), done):
        if count % _PIECES_PER_CHECKPOINT == 0 or count == len(pieces):
            for column in columns:
                column.sync()
            save_checkpoint(work / "scored.npz", {"pieces": count})
    return int(bounds[-1])


def _count(runs: Runs, pieces: list[list[slice]], threads: int) -> Arrays:
    def distinct(piece: list[slice]) -> tuple[np.ndarray, np.ndarray]:
        keys = np.sort(read_piece(runs.keys, piece))
        firsts = firsts_of_equal(keys)
        return keys[firsts] % runs.base, np.diff(firsts, append=len(keys)).astype(np.int32)

    target_counts, target_pairs = np.zeros((2, runs.base), np.int32)
    piece_pairs, counts_of_counts = [], np.zeros(2, np.int64)
    for targets, counts in with_progress("counting", map_in_order(distinct, pieces, threads), len(pieces)):
        np.add.at(target_counts, targets, counts)
        np.add.at(target_pairs, targets, np.int32(1))
        piece_pairs.append(len(counts))
        counts_of_counts += np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return _Marginals(target_counts, target_pairs, np.array(piece_pairs), counts_of_counts)._asdict()


def _scored(runs: Runs, piece: list[slice], marginals: _Marginals, discount: float) -> list[np.ndarray]:
    """The piece's rows of the `_COLUMNS`. It has all the pairs of its source phrases."""
    keys = read_piece(runs.keys, piece)
    order = np.argsort(keys, kind="stable")
    keys, occurrences = keys.take(order), read_piece(runs.occurrences, piece).take(order)
    firsts = firsts_of_equal(keys)
    counts = np.diff(firsts, append=len(keys))
    pair = np.repeat(np.arange(len(counts)), counts)
    sources, targets = np.divmod(keys[firsts], runs.base)

    source_firsts = firsts_of_equal(sources)
    source_pairs = np.diff(source_firsts, append=len(sources))
    source_counts = np.diff(firsts[source_firsts], append=len(keys))
    # Kneser-Ney with one discount (Foster et al., 2006). Both directions have the same numerator.
    shared = (
        np.repeat(source_pairs / marginals.piece_pairs.sum(), source_pairs) * marginals.target_pairs[targets]
    )
    smoothed = counts - discount + discount * shared
    scores = np.empty((len(counts), 4), np.float32)
    scores[:, 0] = np.log(smoothed / marginals.target_counts[targets])
    scores[:, 2] = np.log(smoothed / np.repeat(source_counts, source_pairs))

    reordering = np.empty((len(counts), 2, 3), np.float32)
    for side in (0, 1):
        best = np.full(len(counts), -np.inf, np.float32)
        np.maximum.at(best, pair, np.ascontiguousarray(occurrences["lexical"][:, side]))
        scores[:, 1 + 2 * side] = best
    for direction in (0, 1):
        seen = np.bincount(3 * pair + occurrences["orientations"][:, direction], minlength=3 * len(counts))
        reordering[:, direction] = seen.reshape(-1, 3)
    reordering = reordering.reshape(-1, 6) + np.float32(_ORIENTATION_PRIOR)
    reordering /= (counts + 3 * _ORIENTATION_PRIOR).astype(np.float32)[:, None]
    return [sources, targets, scores, np.log(reordering, out=reordering)]
