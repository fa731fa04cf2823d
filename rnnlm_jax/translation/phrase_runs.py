"""The first half of building a phrase table: each block of aligned text becomes a sorted run on disk."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnnlm_jax.core.checkpoints import Arrays, checkpointed
from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import replacing
from rnnlm_jax.core.progress import ProgressBar, with_progress
from rnnlm_jax.core.threads import map_in_order, threads_for
from rnnlm_jax.text.packed_words import packed
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.translation.extraction import find_occurrences, find_orientations
from rnnlm_jax.translation.lexical_weights import LexicalWeights, count_links
from rnnlm_jax.translation.links import Links, link_blocks
from rnnlm_jax.translation.phrase_numbers import number_phrases

# What is kept of an occurrence beside its key: both lexical weights, and both orientations.
OCCURRENCE = np.dtype([("lexical", np.float32, 2), ("orientations", np.int8, 2)])
_SIDES = ("source", "target")
# Of both sides, times `phrases.max_length`. A block has about half as many occurrences.
_BLOCK_SPANS = 1 << 22
_BYTES_PER_SPAN = 32


class Runs(NamedTuple):
    keys: list[DiskArray]  # sorted: the source phrase's number times `base`, plus the target phrase's
    occurrences: list[DiskArray]  # of `OCCURRENCE`
    base: int


class RunWriter:
    """Writes both sides' tries into the table's `folder`, and the runs into `work`.

    It skips the files that an earlier one finished.
    """

    def __init__(self, bitext: Bitext, links_file: Path, max_length: int, folder: Path, work: Path) -> None:
        self._bitext, self._links_file, self._max_length = bitext, links_file, max_length
        self._folder, self._work = folder, work
        self._blocks = bitext.cuts(_BLOCK_SPANS // max_length)
        self._threads = threads_for(_BYTES_PER_SPAN * _BLOCK_SPANS)

    def write(self) -> Runs:
        numbers = range(len(self._blocks))
        if missing := [number for number in numbers if not self._run_files(number)[0].exists()]:
            weights = self._write_tries()
            wanted = ((number, links) for number, links in self._links() if number in missing)
            written = map_in_order(lambda item: self._write_run(weights, *item), wanted, self._threads)
            for _ in with_progress(
                "sorting phrase pairs", written, len(numbers), len(numbers) - len(missing)
            ):
                pass
        for side in _SIDES:
            self._numbers_file(side).unlink(missing_ok=True)
        keys, occurrences = zip(*(map(DiskArray.open_npy, self._run_files(n)) for n in numbers), strict=True)
        return Runs(list(keys), list(occurrences), self._base())

    def _links(self) -> Iterator[tuple[int, Links]]:
        return enumerate(link_blocks(self._links_file, self._bitext, self._blocks))

    def _base(self) -> int:
        return len(DiskArray.open_npy(self._folder / "target_keys.npy")) + 1

    def _numbers_file(self, side: str) -> Path:
        return self._work / f"{side}-numbers.npy"

    def _run_files(self, number: int) -> tuple[Path, Path]:
        return self._work / f"{number}-keys.npy", self._work / f"{number}-occurrences.npy"

    def _write_tries(self) -> LexicalWeights:
        survey = checkpointed(self._work / "survey.npz", self._survey)
        if not survey["source"].any():
            raise UserError(
                "The alignment allows no phrase pair. Check the text, or raise phrases.max_length."
            )
        missing = [side for side in _SIDES if not self._numbers_file(side).exists()]
        with ProgressBar("numbering phrases", sum(int(survey[side].sum()) for side in missing)) as progress:
            for side in missing:
                text = getattr(self._bitext, side)
                _save(self._folder / f"{side}_types.npy", packed(text.types))
                keys_file = self._folder / f"{side}_keys.npy"
                number_phrases(text, survey[side], keys_file, self._numbers_file(side), progress)
        shape = [len(side.types) for side in self._bitext]
        return LexicalWeights(sparse.csr_array((survey["counts"], tuple(survey["words"])), tuple(shape)))

    def _survey(self) -> Arrays:
        """For each side, the longest phrase that begins at each token; and how often words are linked."""
        longest = [np.zeros(len(side.ids), np.uint8) for side in self._bitext]

        def surveyed(item: tuple[int, Links]) -> sparse.csr_array:
            pairs, links = self._blocks[item[0]], item[1]
            block = self._bitext.select(pairs)
            spans = find_occurrences(block, links, self._max_length)
            for side, lengths, starts in zip(self._bitext, longest, (0, 2), strict=True):
                np.maximum.at(
                    lengths[side.bounds[pairs.start] :], spans[starts], spans[starts + 1].astype(np.uint8)
                )
            return count_links(block, links)

        blocks = map_in_order(surveyed, self._links(), self._threads)
        counts = sum(with_progress("finding phrases", blocks, len(self._blocks)))
        assert isinstance(counts, sparse.csr_array)
        linked = {"counts": counts.data, "words": np.array(counts.tocoo().coords)}
        return dict(zip(_SIDES, longest, strict=True)) | linked

    def _write_run(self, weights: LexicalWeights, number: int, links: Links) -> None:
        pairs = self._blocks[number]
        block = self._bitext.select(pairs)
        spans = find_occurrences(block, links, self._max_length)
        occurrences = np.empty(len(spans.source_firsts), OCCURRENCE)
        occurrences["orientations"] = find_orientations(block, links, spans)
        keys = np.zeros(len(occurrences), np.int64)
        sides = zip(_SIDES, (spans[:2], spans[2:]), weights.running_sums(block, links), strict=True)
        for column, (side, (firsts, lengths), sums) in enumerate(sides):
            occurrences["lexical"][:, column] = sums[firsts + lengths] - sums[firsts]
            keys = keys * self._base() + self._phrase_numbers(side, pairs)[lengths - 1, firsts]
        order = np.argsort(keys)
        keys_file, occurrences_file = self._run_files(number)
        _save(occurrences_file, occurrences.take(order))
        _save(keys_file, keys.take(order))

    def _phrase_numbers(self, side: str, pairs: slice) -> np.ndarray:
        """[length - 1, the tokens of those pairs]."""
        bounds = getattr(self._bitext, side).bounds
        stored = DiskArray.open_npy(self._numbers_file(side))
        rows = range(0, len(stored), bounds[-1])
        return np.stack([stored[row + bounds[pairs.start] : row + bounds[pairs.stop]] for row in rows])


def _save(path: Path, values: np.ndarray) -> None:
    with replacing(path) as scratch:
        DiskArray.create_npy(scratch, values.dtype, values.shape).write(0, values)
