"""Word classes. A class is a run of neighbouring word ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnlm_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class WordClasses:
    """`of_word[i]` is the class of word i: it starts at 0 and rises by at most 1 a word."""

    of_word: np.ndarray

    def __len__(self) -> int:
        return int(self.of_word[-1]) + 1

    @cached_property
    def bounds(self) -> np.ndarray:
        """Class c holds the words from `bounds[c]` up to, but without, `bounds[c + 1]`."""
        return np.searchsorted(self.of_word, np.arange(len(self) + 1)).astype(np.int32)

    @cached_property
    def alone(self) -> np.ndarray:
        """Whether each word has its class to itself, and so needs no row in the word layer."""
        return (np.diff(self.bounds) == 1)[self.of_word]

    def totals(self, per_word: np.ndarray) -> np.ndarray:
        """Sum a value for each word over each class."""
        return np.add.reduceat(per_word, self.bounds[:-1])


def frequency_classes(counts: np.ndarray, classes: int, square_root: bool = True) -> WordClasses:
    """Cut the words into classes of equal mass by rnnlm's rule, leaving out any that stay empty.

    The word that crosses a boundary stays in the old class, and no class is skipped.
    """
    mass = counts / counts.sum()
    if square_root:
        # cumsum adds in rnnlm's order, so that rounding puts the boundaries in the same places.
        mass = np.sqrt(mass) / np.cumsum(np.sqrt(mass))[-1]
    of_word = np.empty(len(counts), np.int32)
    current = 0
    for word, covered in enumerate(np.cumsum(mass).tolist()):
        of_word[word] = current
        if covered > (current + 1) / classes and current < classes - 1:
            current += 1
    return WordClasses(of_word)


def grouped(vocabulary: Vocabulary, labels: np.ndarray) -> tuple[Vocabulary, WordClasses]:
    """Renumber the words so that each label's are contiguous. Classes keep their first words' order."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    of_word = firsts.argsort().argsort()[inverse]
    order = np.argsort(of_word, kind="stable")
    renumbered = Vocabulary([vocabulary.words[word] for word in order], vocabulary.counts[order])
    return renumbered, WordClasses(of_word[order].astype(np.int32))
