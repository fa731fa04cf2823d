"""Numbered sentences as arrays. Unlike a `Corpus`, they keep the empty ones and have no `</s>`."""

import hashlib
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice, pairwise
from pathlib import Path

import numpy as np

from rnnlm_jax.core.files import naming, open_output
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.vocabulary import END_ID

_BLOCK = 10_000
# Few enough for their words to stay in cache.
_BLOCK_LINES = 256
# The ids of a longer text go into a temporary file.
_TOKENS_IN_MEMORY = 1 << 22


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of `arange(first, first + length)` for each of `firsts` and `lengths`."""
    return np.repeat(firsts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    """The offsets [len(lengths) + 1] at which consecutive runs of these lengths begin and end."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def block_cuts(sizes: np.ndarray, block_size: int) -> list[slice]:
    """Runs of consecutive items, whose `sizes` sum to about `block_size`."""
    cuts = np.flatnonzero(np.diff(bounds_of(sizes)[:-1] // block_size, prepend=-1))
    return list(map(slice, cuts.tolist(), [*cuts[1:].tolist(), len(sizes)]))


def _joined_ids(blocks: Iterator[np.ndarray]) -> np.ndarray:
    """The blocks end to end: in memory if they are short, and else mapped from a temporary file."""
    opening, tokens = [np.zeros(0, np.int32)], 0
    while tokens <= _TOKENS_IN_MEMORY:
        if (block := next(blocks, None)) is None:
            return np.concatenate(opening)
        opening.append(block)
        tokens += len(block)
    with naming(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as file:
        file.writelines(block.data for block in chain(opening, blocks))
        file.flush()
        return np.asarray(np.memmap(file, np.int32, "c"))


@dataclass(frozen=True, eq=False)
class Sentences:
    """A ragged array of word ids, with the word `types` that they index."""

    types: list[str]  # beginning with `</s>`
    ids: np.ndarray  # [tokens], into `types`
    bounds: np.ndarray  # [sentences + 1], into `ids`

    @staticmethod
    def of(sentences: Iterable[Sequence[str]]) -> "Sentences":
        numbers: defaultdict[str, int] = defaultdict(count(END_ID + 1).__next__, {END: END_ID})
        ids, bounds = array("i"), array("q", [0])
        for words in sentences:
            ids.extend(map(numbers.__getitem__, words))
            bounds.append(len(ids))
        return Sentences(list(numbers), np.array(ids, np.int32), np.array(bounds, np.int64))

    @staticmethod
    def of_corpus(sentences: Iterable[Sequence[str]]) -> "Sentences":
        """As `of`, for a text that may be too long to keep in memory."""
        numbers: defaultdict[str, int] = defaultdict(count(END_ID + 1).__next__, {END: END_ID})
        lengths, unread = array("q"), iter(sentences)

        def blocks() -> Iterator[np.ndarray]:
            while block := list(islice(unread, _BLOCK_LINES)):
                lengths.extend(map(len, block))
                yield np.fromiter(map(numbers.__getitem__, chain.from_iterable(block)), np.int32)

        ids = _joined_ids(blocks())
        return Sentences(list(numbers), ids, bounds_of(np.array(lengths, np.int64)))

    @staticmethod
    def joined(texts: Sequence["Sentences"]) -> "Sentences":
        """The sentences of all `texts` in order, over one list of types."""
        types = Sentences.of(text.types for text in texts)
        ids = [types.ids[first + text.ids] for first, text in zip(types.bounds, texts, strict=False)]
        return Sentences(
            types.types, np.concatenate(ids), bounds_of(np.concatenate([text.lengths for text in texts]))
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[str]:
        return self.texts()

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def owners(self) -> np.ndarray:
        """[tokens]: the index of each token's sentence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def select(self, sentences: np.ndarray | slice) -> "Sentences":
        if isinstance(sentences, slice) and sentences.step is None:
            first, end, _ = sentences.indices(len(self))
            bounds = self.bounds[first : max(first, end) + 1]
            return Sentences(self.types, self.ids[bounds[0] : bounds[-1]], bounds - bounds[0])
        lengths = self.lengths[sentences]
        return Sentences(
            self.types, self.ids[ranges(self.bounds[:-1][sentences], lengths)], bounds_of(lengths)
        )

    def select_corpus(self, sentences: np.ndarray) -> "Sentences":
        """As `select`, for a text that may be too long to keep in memory."""
        parts = (sentences[first : first + _BLOCK] for first in range(0, len(sentences), _BLOCK))
        ids = _joined_ids(self.select(part).ids for part in parts)
        return Sentences(self.types, ids, bounds_of(self.lengths[sentences]))

    def counts(self) -> np.ndarray:
        """How often each of `types` occurs."""
        totals = np.zeros(len(self.types), np.int64)
        for first in range(0, len(self.ids), _TOKENS_IN_MEMORY):
            np.add.at(totals, self.ids[first : first + _TOKENS_IN_MEMORY], 1)
        return totals

    def character_counts(self) -> np.ndarray:
        """The length of each sentence, without its spaces."""
        totals = bounds_of(np.fromiter(map(len, self.types), np.int32)[self.ids])
        return np.diff(totals[self.bounds])

    def renumbered(self, ids_of_types: np.ndarray) -> "Sentences":
        """The same sentences with a vocabulary's ids, and so without `types`."""
        return Sentences([], ids_of_types[self.ids], self.bounds)

    def compacted(self) -> "Sentences":
        """The same sentences, without the types that they do not use."""
        used, ids = np.unique(np.append(END_ID, self.ids), return_inverse=True)
        return Sentences([self.types[word] for word in used.tolist()], ids[1:].astype(np.int32), self.bounds)

    def expanded(self, tokens_of_types: Sequence[Sequence[str]]) -> "Sentences":
        """The same sentences, with these tokens in the place of each of `types`."""
        tokens = Sentences.of(tokens_of_types).select(self.ids)
        return Sentences(tokens.types, tokens.ids, tokens.bounds[self.bounds])

    def mirrored(self) -> "Sentences":
        """The same sentences, each with its words reversed."""
        mirrors = (self.bounds[:-1] + self.bounds[1:] - 1)[self.owners()] - np.arange(len(self.ids))
        return Sentences(self.types, self.ids[mirrors], self.bounds)

    def with_ends(self) -> np.ndarray:
        """The running text's ids, with `</s>` after each sentence."""
        return np.insert(self.ids, self.bounds[1:], END_ID)

    def texts(self) -> Iterator[str]:
        types = np.array(self.types, object)
        for first in range(0, len(self), _BLOCK):
            bounds = self.bounds[first : first + _BLOCK + 1]
            words = types[self.ids[bounds[0] : bounds[-1]]].tolist()
            yield from (" ".join(words[start:end]) for start, end in pairwise((bounds - bounds[0]).tolist()))

    def write(self, path: Path) -> None:
        with open_output(path) as file:
            file.writelines(f"{text}\n" for text in self.texts())

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for text in self.texts():
            digest.update(f"{text}\n".encode())
        return digest.hexdigest()
