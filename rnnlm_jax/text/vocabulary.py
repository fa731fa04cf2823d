"""The words that a model knows, and their ids."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.text.reading import END, START, UNKNOWN

END_ID = 0
OOV_ID = -1


class Vocabulary:
    """The words that a model knows. A word's id is its index, and any other word has the id -1.

    Attributes:
        words: The words, which must begin with `</s>`.
        counts: How often each occurs in the training text [vocabulary], or zeros if that is not known.

    Example:
        >>> vocabulary = rnnlm_jax.Vocabulary(["</s>", "a", "room"], counts=[2, 3, 1])
        >>> vocabulary.encode(["a", "quiet", "room", "</s>"]).tolist()
        [1, -1, 2, 0]
    """

    def __init__(self, words: Sequence[str], counts: Sequence[int] | np.ndarray) -> None:
        self.words = tuple(words)
        self.counts = np.asarray(counts, np.int64)

    @cached_property
    def _ids(self) -> dict[str, int]:
        # Compiled code, which reads long texts, has a table of its own.
        return dict(zip(self.words, range(len(self.words)), strict=True))

    def __len__(self) -> int:
        return len(self.words)

    def __contains__(self, word: object) -> bool:
        return word in self._ids

    @cached_property
    def unknown_id(self) -> int:
        """The id of `<unk>`, or -1 if the vocabulary has none."""
        return self.words.index(UNKNOWN) if UNKNOWN in self.words else OOV_ID

    def encode(self, words: Iterable[str]) -> np.ndarray:
        """The words' ids, with -1 for a word outside the vocabulary."""
        return np.fromiter(map(self._ids.get, words, repeat(OOV_ID)), np.int32)

    def ids_of(self, words: Iterable[str]) -> list[int]:
        """As `encode`, and quicker for a single sentence."""
        return list(map(self._ids.get, words, repeat(OOV_ID)))

    def checked(self, ids: Any) -> np.ndarray:
        """The `ids`, if each is a word's or -1. Compiled code trusts them, and would leave its arrays."""
        ids = np.asarray(ids)
        if ids.size and not OOV_ID <= ids.min() <= ids.max() < len(self):
            raise UserError(
                f"Word ids must be from -1 to {len(self) - 1:,}, and these are from {ids.min():,} to "
                f"{ids.max():,}. Take them from this model's vocabulary.encode."
            )
        return ids

    def require_distinct(self) -> None:
        """A second `</s>` would leave sentences without their end, which counting relies on."""
        if self.words[:1] != (END,) or START in self or len(self._ids) < len(self):
            raise UserError(f"A vocabulary must begin with {END}, list each word once, and not list {START}.")

    def encode_as_known(self, words: Iterable[str]) -> np.ndarray:
        """As for training: a word outside the vocabulary is `<unk>`, if there is one."""
        ids = self.encode(words)
        return np.where(ids == OOV_ID, self.unknown_id, ids)


def build_vocabulary(
    words: Sequence[str], counts: np.ndarray, min_count: int = 1, max_size: int | None = None
) -> Vocabulary:
    """Keep the commonest words, by falling count, and pool the others in `<unk>`.

    `words` starts with `</s>`, and its order breaks ties. `max_size` counts `</s>` and `<unk>`.
    """
    seen = [(word, count) for word, count in zip(words[1:], counts[1:].tolist(), strict=True) if count]
    seen.sort(key=lambda entry: -entry[1])
    kept = [entry for entry in seen if entry[1] >= min_count]
    if not kept:
        raise UserError(
            f"data.min_count={min_count} leaves no words: the commonest occurs {seen[0][1]} times. Lower it."
        )
    if len(kept) < len(seen) or (max_size is not None and len(kept) >= max_size):
        kept = [entry for entry in kept if entry[0] != UNKNOWN][: None if max_size is None else max_size - 2]
        kept.append((UNKNOWN, sum(count for _, count in seen) - sum(count for _, count in kept)))
        kept.sort(key=lambda entry: -entry[1])
    return Vocabulary([END, *(word for word, _ in kept)], [counts[0], *(count for _, count in kept)])


def reversal(ids: np.ndarray) -> np.ndarray:
    """The permutation that reverses each sentence and leaves its `</s>` last. It is its own inverse."""
    ends = np.flatnonzero(ids == END_ID)
    lengths = np.diff(ends, prepend=-1)
    order = np.repeat(2 * ends - lengths, lengths) - np.arange(len(ids))
    order[ends] = ends
    return order


def following_words(ids: Any) -> Any:
    """The next word of each along the first axis. That of `</s>` is `</s>`, not the next sentence's first."""
    xp = ids.__array_namespace__()
    return xp.where(ids == END_ID, END_ID, xp.roll(ids, -1, axis=0))
