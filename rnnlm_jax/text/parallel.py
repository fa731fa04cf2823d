"""Reading parallel text, and choosing the pairs to train on."""

import zlib
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import COMPRESSION_SUFFIXES, PathLike, user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import empty_text_error, read_lines
from rnnlm_jax.text.sentences import Sentences, block_cuts
from rnnlm_jax.text.shards import listed_paths, matches
from rnnlm_jax.text.text_files import Plain, TextFiles
from rnnlm_jax.text.transcripts import side_by_side, split_ids

# Edit distances take time by the square of the length.
MAX_SENTENCE_WORDS = 10_000
_HELD_OUT_SHARE = 0.05
_MAX_HELD_OUT_PAIRS = 1000
# Translations' lengths mostly have a correlation of over 0.8, and neighbouring lines' of under 0.3.
_LEAST_CORRELATION, _MATCHED_BLOCK = 0.45, 100
# Training bears a few stretches that are badly aligned.
NOISE_IN_TRAINING = 0.1
# With fewer sentences, or with log lengths that deviate less, the correlation says little.
_LEAST_TO_MATCH, _LEAST_SPREAD = 40, 0.25


class Bitext(NamedTuple):
    source: Sentences
    target: Sentences

    def select(self, pairs: np.ndarray | slice) -> "Bitext":
        return Bitext(self.source.select(pairs), self.target.select(pairs))

    def lengths_in_characters(self) -> list[np.ndarray]:
        return [side.character_counts() for side in self]

    def swapped(self) -> "Bitext":
        return Bitext(self.target, self.source)

    def cuts(self, tokens: int) -> list[slice]:
        """Blocks of pairs that have about so many `tokens` on both sides together."""
        return block_cuts(self.source.lengths + self.target.lengths, tokens)


def side_files(prefix: PathLike, language: str) -> list[Path]:
    """The file PREFIX.LANGUAGE, which may be compressed; or for a list or a glob of prefixes, each one's."""
    files = []
    for item in listed_paths(prefix):
        plain = f"{item.removesuffix('.')}.{language.removeprefix('.')}"
        found = (matches(f"{plain}{suffix}") for suffix in ("", *COMPRESSION_SUFFIXES))
        if not (own := next(filter(None, found), None)):
            raise UserError(
                f"The file {user_path(plain).absolute()} does not exist. Give each parallel.* key a path "
                "without the language's suffix, and the suffixes as source= and target=."
            )
        files += own
    return files


def paired_lines(
    paths: list[Path], encoding: str, keyed: bool | None, order: list[str] | None = None
) -> tuple[Sequence[Iterable[str]], list[str] | None]:
    """Each file's lines. If they are keyed, also the utterances, in that `order` or else the first file's."""
    streams = [read_lines(path, encoding) for path in paths]
    openings = [list(islice(stream, 1000)) for stream in streams]
    lines = list(map(chain, openings, streams))
    if order is None and all(
        split_ids(*pair, keyed).ids is None for pair in zip(paths, openings, strict=True)
    ):
        return lines, None
    files = [split_ids(path, list(file_lines), keyed) for path, file_lines in zip(paths, lines, strict=True)]
    if order:
        return [file.of(order, paths[0]) for file in files], order
    return side_by_side(files), files[0].ids


def sides_of(
    paths: Sequence[PathLike], lines: Sequence[Iterable[str]], normalizers: Iterable[Normalizer]
) -> list[Sentences]:
    """Each file's sentences, which must be equally many. Empty lines stay, unless they end every file."""
    sides = [
        Sentences.of_corpus(normalizer.sentences(file_lines, str(path)))
        for path, file_lines, normalizer in zip(paths, lines, normalizers, strict=False)
    ]
    for path, side in zip(paths, sides, strict=True):
        if not len(side.ids):
            raise empty_text_error(path)
    filled = max(np.flatnonzero(side.lengths)[-1] + 1 for side in sides)
    if filled > min(map(len, sides)):
        raise _unequal_lines(paths, sides)
    return [side.select(slice(filled)) for side in sides]


def require_matching(
    source: PathLike, target: PathLike, lengths: Iterable[np.ndarray], allowed_share: float = 0.0
) -> None:
    """Refuse two texts whose sentences' `lengths` are unrelated, as when one has slipped a line.

    They are judged block by block. Up to the `allowed_share` of the blocks give only a warning.
    """
    sides = np.array(list(lengths))
    filled = np.flatnonzero(sides.all(axis=0))
    blocks = np.array_split(filled, max(len(filled) // _MATCHED_BLOCK, 1))
    if unrelated := [block for block in blocks if _are_unrelated(sides[:, block])]:
        problem = (
            f"{source} does not match {target}: the lengths of sentences {unrelated[0][0] + 1:,} to "
            f"{unrelated[0][-1] + 1:,} are unrelated, as in {len(unrelated):,} of {len(blocks):,} such "
            f"blocks. "
            "Check that line n of one belongs to line n of the other."
        )
        if len(unrelated) > allowed_share * len(blocks):
            raise UserError(f"{problem} To go on regardless, add data.verbatim=true")
        warn(problem)


def _are_unrelated(lengths: np.ndarray) -> bool:
    """By Spearman's correlation, which a few runaway or truncated sentences hardly move."""
    if lengths.shape[1] < _LEAST_TO_MATCH or np.log(lengths).std(axis=1).min() < _LEAST_SPREAD:
        return False
    ranks = np.sign(lengths[:, :, None] - lengths[:, None]).sum(axis=2)
    return bool(np.corrcoef(ranks)[0, 1] < _LEAST_CORRELATION)


def require_different(source: TextFiles, target: TextFiles) -> None:
    """Refuse to take one field of a file of pairs for both sides."""
    if source.files == target.files and not isinstance(next(source.shards()), Plain):
        openings = [list(islice(side.lines(), _MATCHED_BLOCK)) for side in (source, target)]
        if openings[0] == openings[1]:
            raise UserError(
                f"Both sides are the same field of {source}. Add data.source.field= and data.field=."
            )


def source_lines(source: TextFiles, target: TextFiles) -> Iterator[str]:
    """The `source` of each line of the `target`, once the two texts have been seen to match."""
    lengths = [np.fromiter(map(characters_in, side.lines()), np.int64) for side in (source, target)]
    lines = min(map(len, lengths))
    if any(side[lines:].any() for side in lengths):
        raise _unequal_lines([source.name, target.name], lengths)
    if not target.verbatim:
        require_different(source, target)
        require_matching(source.name, target.name, (side[:lines] for side in lengths))
    return chain(source.lines(), repeat(""))


def characters_in(line: str) -> int:
    return sum(map(len, line.split()))


def _unequal_lines(paths: Sequence[PathLike], sides: Sequence[Sized]) -> UserError:
    counts = " and ".join(f"{path} has {len(side):,}" for path, side in zip(paths, sides, strict=True))
    return UserError(f"The numbers of lines differ: {counts}. Put each pair on the same line of both.")


def read_tags(path: PathLike, source: Sentences, encoding: str) -> Sentences:
    """Read a tag for each word of the `source`, line by line."""
    tags = Sentences.of(Normalizer().read(path, encoding))
    lines = max(len(tags), len(source))
    tag_counts, word_counts = (np.pad(text.lengths, (0, lines - len(text))) for text in (tags, source))
    if len(mismatched := np.flatnonzero(tag_counts != word_counts)):
        line = mismatched[0]
        raise UserError(
            f"{path}, line {line + 1}: there are {tag_counts[line]:,} tags for {word_counts[line]:,} words. "
            "Give each word one tag, as the words are after any data.tokenize."
        )
    return Sentences(tags.types, tags.ids, source.bounds)


def require_short(sentences: Sentences, path: PathLike) -> None:
    if len(overlong := np.flatnonzero(sentences.lengths > MAX_SENTENCE_WORDS)):
        raise UserError(
            f"{path}, line {overlong[0] + 1}: over the limit of {MAX_SENTENCE_WORDS:,} words. Put one "
            "sentence on each line."
        )


def usable_pairs(
    sides: list[Sentences], max_words: int, max_ratio: float
) -> tuple[np.ndarray, dict[str, int]]:
    """A mask of the pairs to train on, and how many are dropped for each reason, by the first that holds."""
    lengths = np.array([side.lengths for side in sides])
    shorter, longer = lengths.min(axis=0), lengths.max(axis=0)
    reasons = {"empty": shorter == 0, "overlong": longer > max_words, "unequal": longer > max_ratio * shorter}
    kept = np.ones(len(shorter), bool)
    dropped = {}
    for reason, holds in reasons.items():
        dropped[reason] = int((kept & holds).sum())
        kept &= ~holds
    return kept, dropped


def pairs_to_hold_out(
    source: Sentences, usable: np.ndarray, parts: int, keys: str = "parallel.dev= and parallel.test="
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each part, the indices of `usable` pairs from all over the text; and those left to train on.

    Their sources occur once if there are enough such, and otherwise differ from each other. No pair with the
    same source is left, so that training has not seen it.
    """
    size = min(max(round(usable.sum() * _HELD_OUT_SHARE), 1), _MAX_HELD_OUT_PAIRS)
    # Truecasing comes later, and may make two sources the same.
    hashes = np.fromiter((zlib.crc32(text.lower().encode()) for text in source.texts()), np.int64)
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    candidates = np.flatnonzero(usable & (counts[inverse] == 1))
    if len(candidates) <= size * parts:
        candidates = np.sort(np.flatnonzero(usable)[np.unique(inverse[usable], return_index=True)[1]])
        size = min(size, max(round(len(candidates) * _HELD_OUT_SHARE), 1))
    if len(candidates) <= size * parts:
        raise UserError(f"{len(candidates)} distinct pairs are too few to hold any out. Give {keys}.")
    chosen = candidates[np.arange(1, size * parts + 1) * len(candidates) // (size * parts) - 1]
    return [chosen[part::parts] for part in range(parts)], usable & ~np.isin(inverse, inverse[chosen])
