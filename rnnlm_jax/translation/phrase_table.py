"""Phrase pairs with their scores, as arrays. docs/formats.md gives the saved layout."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.files import reading
from rnnlm_jax.text.packed_words import packed, unpacked
from rnnlm_jax.text.sentences import Sentences, bounds_of

NO_PHRASE = -1
# The columns of `PhraseTable.reordering`: the orientations towards the previous phrase, and the next.
BACKWARD, FORWARD = slice(0, 3), slice(3, 6)


class SpanPairs(NamedTuple):
    """Pairs of a source and a target span, by their first tokens in the running texts and their lengths."""

    source_firsts: np.ndarray
    source_lengths: np.ndarray
    target_firsts: np.ndarray
    target_lengths: np.ndarray


@dataclass(frozen=True, eq=False)
class Phrases:
    """A trie of phrases, of which phrase 0 is empty.

    Phrase p + 1 has `keys[p]`, which is `prefix * len(types) + word`: its last word, and the number of the
    phrase before that word. The keys are sorted.
    """

    types: list[str]
    keys: np.ndarray

    @staticmethod
    def of(
        ids: np.ndarray, types: list[str], firsts: np.ndarray, lengths: np.ndarray
    ) -> tuple["Phrases", np.ndarray]:
        """The trie of these spans of `ids`, and each span's phrase number."""
        longest = np.zeros(len(ids), np.int64)
        np.maximum.at(longest, firsts, lengths)
        prefixes = np.zeros(len(ids), np.int64)  # the longest phrase so far from each token
        numbers = np.zeros(len(firsts), np.int64)
        levels = []
        size = 1
        for length in range(1, longest.max(initial=1) + 1):
            starts = np.flatnonzero(longest >= length)
            keys, ranks = np.unique(
                prefixes[starts] * len(types) + ids[starts + length - 1], return_inverse=True
            )
            prefixes[starts] = size + ranks
            size += len(keys)
            numbers[lengths == length] = prefixes[firsts[lengths == length]]
            levels.append(keys)
        return Phrases(types, np.concatenate(levels)), numbers

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.types)}

    def numbered(self, text: Sentences) -> np.ndarray:
        """Each token's place in `types`, or `NO_PHRASE`."""
        return np.array([self._numbers.get(word, NO_PHRASE) for word in text.types])[text.ids]

    def find_spans(self, text: Sentences) -> np.ndarray:
        """[tokens, length - 1]: the phrase that begins at each token, or `NO_PHRASE`; up to the longest."""
        words = self.numbered(text)
        ends = text.bounds[1:][text.owners()]
        starts, phrases = np.arange(len(words)), np.zeros(len(words), np.int64)
        columns: list[np.ndarray] = []
        while len(starts) or not columns:
            last = words[starts + len(columns)]
            wanted = phrases * len(self.types) + last
            places = np.searchsorted(self.keys, wanted)
            is_known = (places < len(self.keys)) & (last != NO_PHRASE)
            is_known[is_known] = self.keys[places[is_known]] == wanted[is_known]
            columns.append(np.full(len(words), NO_PHRASE))
            columns[-1][starts[is_known]] = places[is_known] + 1
            is_known &= starts + len(columns) < ends[starts]
            starts, phrases = starts[is_known], places[is_known] + 1
        return np.column_stack(columns)

    def spelled(self, phrases: np.ndarray) -> Sentences:
        """The words of these phrase numbers."""
        lengths = np.zeros(len(phrases), np.int64)
        from_the_end = []
        owners, phrases = np.flatnonzero(phrases), phrases[phrases > 0]
        while len(owners):
            phrases, words = np.divmod(self.keys[phrases - 1], len(self.types))
            lengths[owners] += 1
            from_the_end.append((owners, words))
            owners, phrases = owners[phrases > 0], phrases[phrases > 0]
        bounds = bounds_of(lengths)
        ids = np.empty(bounds[-1], np.int32)
        for back, (owners, words) in enumerate(from_the_end, 1):
            ids[bounds[owners + 1] - back] = words
        return Sentences(self.types, ids, bounds)


@dataclass(frozen=True, eq=False)
class PhraseTable:
    """Sorted by source phrase. The scores are natural logs, in Moses's order.

    Tables of tuples and of reordering patterns have other scores: see `tuple_table` and `learn_patterns`.
    """

    source: Phrases
    target: Phrases
    sources: np.ndarray  # [pairs]
    targets: np.ndarray  # [pairs]
    scores: np.ndarray  # [pairs, 4]: P(source | target) and P(target | source), each with its lexical weight
    reordering: np.ndarray  # [pairs, 6]: monotone, swap and discontinuous, `BACKWARD` and `FORWARD`

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        arrays = {name: getattr(self, name) for name in ("sources", "targets", "scores", "reordering")}
        for side, phrases in (("source", self.source), ("target", self.target)):
            arrays |= {f"{side}_types": packed(phrases.types), f"{side}_keys": phrases.keys}
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)

    @staticmethod
    def load(folder: Path) -> "PhraseTable":
        def mapped(name: str) -> np.ndarray:
            with reading(folder / f"{name}.npy"):
                return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))

        source, target = (
            Phrases(unpacked(mapped(f"{side}_types")), mapped(f"{side}_keys"))
            for side in ("source", "target")
        )
        return PhraseTable(source, target, *map(mapped, ("sources", "targets", "scores", "reordering")))
