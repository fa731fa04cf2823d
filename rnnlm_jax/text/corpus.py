"""A text encoded once as integers, cached and memory-mapped."""

import hashlib
import logging
import mmap
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import cast

import numpy as np
from filelock import FileLock

from rnnlm_jax.core.cache import cache_folder, trim_cache
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import SCRATCH, replacing
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.store.kinds import CORPUS
from rnnlm_jax.store.manifests import read_manifest, verify, write_manifest
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import END, empty_text_error
from rnnlm_jax.text.text_files import TextFiles
from rnnlm_jax.text.vocabulary import END_ID

log = logging.getLogger(__name__)

# Part of the cache key: raise it when the layout, or the way that lines become words, changes.
CACHE_VERSION = 5
_TOKENS_FILE = "tokens.int32"
_BLOCK_TOKENS = 1 << 18
_BLOCK_LINES = 4096
_HUGE_PAGE = 1 << 21


class Corpus:
    """A sequence of sentences from one text, each ended by `</s>`.

    Tokens are indices into `types`, the file's own words, so one encoding serves every vocabulary.
    """

    def __init__(self, types: list[str], stored: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.types = types
        self.stored = stored  # [the file's tokens], memory-mapped
        self.starts = starts  # [sentences], into `stored`
        self.lengths = lengths  # [sentences]

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self._ends[-1])

    @property
    def sentences(self) -> int:
        return len(self.starts)

    def select(self, sentences: np.ndarray) -> "Corpus":
        """Those sentences (indices or a mask), in that order, without copying the text."""
        return Corpus(self.types, self.stored, self.starts[sentences], self.lengths[sentences])

    def cut_at(self, position: int) -> "Corpus":
        """A copy of a text of one sentence, as two. The second begins at that `position`."""
        stored = np.insert(self.take(np.arange(self.tokens)), position, END_ID)
        lengths = np.array([position + 1, self.tokens - position])
        return Corpus(self.types, stored, np.array([0, position + 1]), lengths)

    def take(self, positions: np.ndarray, backward: bool = False) -> np.ndarray:
        """The tokens at these positions of the running text, with each sentence reversed if `backward`."""
        sentence = np.searchsorted(self._ends, positions, side="right")
        lengths = self.lengths[sentence]
        remaining = self._ends[sentence] - positions
        return self.stored[
            self.starts[sentence] + ((remaining - 2) % lengths if backward else lengths - remaining)
        ]

    def runs(self, firsts: np.ndarray, length: int, backward: bool = False) -> np.ndarray:
        """[runs, length]: as `take` from each of `firsts` on, with `</s>` outside the text.

        It searches once for each run and not for each token, which an accelerator would have to wait for.
        """
        begins, ends = np.clip(firsts, 0, self.tokens), np.clip(firsts + length, 0, self.tokens)
        first_sentences = np.searchsorted(self._ends, begins, side="right")
        counts = np.where(begins < ends, np.searchsorted(self._ends, ends) + 1 - first_sentences, 0)
        # A piece is the part of one sentence that lies in one run.
        run = np.repeat(np.arange(len(firsts)), counts)
        sentence = np.arange(len(run)) + (first_sentences + counts - counts.cumsum())[run]
        lengths, sentence_ends = self.lengths[sentence], self._ends[sentence]
        piece_begins = np.maximum(sentence_ends - lengths, begins[run])
        sizes = np.minimum(sentence_ends, ends[run]) - piece_begins
        shifts = piece_begins - (sentence_ends - lengths) - (sizes.cumsum() - sizes)
        places = np.repeat(shifts if backward else shifts + self.starts[sentence], sizes)
        places += np.arange(len(places))
        if backward:
            places = (-2 - places) % np.repeat(lengths, sizes) + np.repeat(self.starts[sentence], sizes)
        # Padding is one stretch before a run and one after it.
        stretches = np.stack([begins - firsts, ends - firsts, np.full_like(firsts, length)], axis=1)
        stretches = np.diff(stretches.clip(0, length), prepend=0).ravel()
        tokens = np.full((len(firsts), length), END_ID, self.stored.dtype)
        is_text = np.repeat(np.tile([False, True, False], len(firsts)), stretches)
        tokens.ravel()[is_text] = self.stored.take(places)
        return tokens

    def blocks(self) -> Iterator[np.ndarray]:
        """The running text in pieces of whole sentences."""
        first = 0
        while first < self.sentences:
            begin = self._ends[first] - self.lengths[first]
            last = min(int(np.searchsorted(self._ends, begin + _BLOCK_TOKENS)) + 1, self.sentences)
            block = slice(first, last)
            shifts = self.starts[block] + self.lengths[block] - self._ends[block]
            yield self.stored[np.repeat(shifts, self.lengths[block]) + np.arange(begin, self._ends[last - 1])]
            first = last

    def counts(self) -> np.ndarray:
        """How often each of `types` occurs."""
        totals = np.zeros(len(self.types), np.int64)
        for block in self.blocks():
            np.add.at(totals, block, 1)
        return totals

    def fingerprint(self) -> str:
        """A hash of the words in order, the same however the file was named, spaced or compressed."""
        digest = hashlib.sha256("\n".join(self.types).encode())
        for block in self.blocks():
            digest.update(block.tobytes())
        return digest.hexdigest()


class _WholeFile(Corpus):
    """Its `blocks` take no memory that grows with the text. The sentences are located when first needed."""

    def __init__(self, types: list[str], stored: np.memmap) -> None:
        self.types, self.stored, self._pages = types, np.asarray(stored), cast(mmap.mmap, stored.base)

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return np.concatenate([np.diff(np.flatnonzero(ids == END_ID), prepend=-1) for ids in self.blocks()])

    @cached_property
    def starts(self) -> np.ndarray:  # type: ignore[override]
        return self._ends - self.lengths

    @property
    def tokens(self) -> int:
        return len(self.stored)

    def blocks(self) -> Iterator[np.ndarray]:
        begin = 0
        while begin < self.tokens:
            end = min(begin + _BLOCK_TOKENS, self.tokens)
            while self.stored[end - 1] != END_ID:
                end += 1
            yield self.stored[begin:end].copy()
            # Pages that have been read would count as this process's memory.
            first_byte = max(4 * begin // _HUGE_PAGE - 1, 0) * _HUGE_PAGE
            self._pages.madvise(mmap.MADV_DONTNEED, first_byte, 4 * end - first_byte)
            begin = end


def load_corpus(text: TextFiles, normalizer: Normalizer) -> Corpus:
    """Open the text's encoding from the cache, making it first if need be. Empty lines are left out."""
    text = text.rereadable()
    folder = cache_folder("corpora") / digest([text.identity(), repr((CACHE_VERSION, vars(normalizer)))])
    with FileLock(folder / ".lock"):
        corpus = _open_encoded(folder)
        if corpus is None:
            log.info(f"Encoding {text}")
            for left_by_a_crash in folder.glob(f"{SCRATCH}*"):
                left_by_a_crash.unlink()
            _encode(text, normalizer, folder)
            corpus = _open_encoded(folder)
            trim_cache(has_grown=sum(file.stat().st_size for file in text.files) > 1e7)
    assert corpus is not None
    return corpus


def _encode(text: TextFiles, normalizer: Normalizer, folder: Path) -> None:
    ids: defaultdict[str, int] = defaultdict(count(END_ID + 1).__next__, {END: END_ID})
    sentences = filter(None, normalizer.running_text(text.lines(cut_long=True), text.name))
    tokens = 0
    with replacing(folder / _TOKENS_FILE) as scratch, scratch.open("wb") as sink:
        while True:
            block = array("i")
            for words in islice(sentences, _BLOCK_LINES):
                block.extend(map(ids.__getitem__, words))
                block.append(END_ID)
            if not block:
                break
            block.tofile(sink)
            tokens += len(block)
        if not tokens:
            raise empty_text_error(text.name)
    write_manifest(folder, CORPUS, {"tokens": tokens, "types": list(ids)}, [folder / _TOKENS_FILE])


def _open_encoded(folder: Path) -> Corpus | None:
    """Open a cached corpus, or return None if it is absent or damaged."""
    try:
        verify(folder, manifest := read_manifest(folder, CORPUS))
    except UserError:
        return None
    return _WholeFile(
        manifest["types"], np.memmap(folder / _TOKENS_FILE, np.int32, "r", shape=manifest["tokens"])
    )
