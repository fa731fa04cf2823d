"""The trie of one side's phrases, as `Phrases.of` makes it, for a text whose trie need not fit in memory."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import replacing
from rnnlm_jax.core.out_of_core import group_by
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.core.threads import map_in_order, threads_for
from rnnlm_jax.text.sentences import Sentences, block_cuts

MAX_PHRASES = 2**31 - 1
_PIECE_TOKENS = 1 << 19
_BYTES_PER_TOKEN = 64


@dataclass
class _Piece:
    """The phrases that begin with some range of words. Those of each length are neighbours in the trie."""

    starts: np.ndarray  # the tokens at which they begin
    numbers: np.ndarray  # of the longest phrase so far from each


def number_phrases(
    side: Sentences, longest: np.ndarray, keys_file: Path, numbers_file: Path, progress: ProgressBar
) -> None:
    """Write `Phrases.keys`, and then the number of the phrase [length - 1, token], flattened.

    `longest` is the length of the longest phrase that begins at each token. `progress` advances by its sum.
    """
    order, bounds = group_by(side.ids, len(side.types))
    pieces = [
        _Piece(starts := order[bounds[words.start] : bounds[words.stop]], np.zeros(len(starts), np.int32))
        for words in block_cuts(np.diff(bounds), _PIECE_TOKENS)
    ]
    del order
    threads = threads_for(_BYTES_PER_TOKEN * _PIECE_TOKENS)
    all_keys = DiskArray.empty(numbers_file.parent, np.int64)
    with replacing(numbers_file) as scratch:
        stored = DiskArray.create_npy(scratch, np.int32, (int(longest.max()) * len(side.ids),))
        numbers = np.zeros(len(side.ids), np.int32)
        for length in range(1, int(longest.max()) + 1):
            extended = map_in_order(partial(_extend, side, longest, length), pieces, threads)
            for piece, keys in zip(pieces, extended, strict=True):
                if len(all_keys) + len(keys) >= MAX_PHRASES:
                    raise UserError(
                        f"A side of the text has over {MAX_PHRASES:,} phrases. Lower phrases.max_length."
                    )
                piece.numbers += len(all_keys) + 1
                numbers[piece.starts] = piece.numbers
                all_keys.append(keys)
                progress.advance(len(piece.starts))
            stored.write((length - 1) * len(numbers), numbers)
        all_keys.move_to_npy(keys_file)


def _extend(side: Sentences, longest: np.ndarray, length: int, piece: _Piece) -> np.ndarray:
    """The keys of the piece's phrases of that `length`. Its numbers become their places among these."""
    goes_on = longest[piece.starts] >= length
    piece.starts = piece.starts[goes_on]
    prefixes = piece.numbers[goes_on].astype(np.int64)
    keys, ranks = np.unique(
        prefixes * len(side.types) + side.ids[piece.starts + (length - 1)], return_inverse=True
    )
    piece.numbers = ranks.astype(np.int32)
    return keys
