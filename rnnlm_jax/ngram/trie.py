"""A back-off model as four arrays, and finding n-grams in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.ngram import lookup
from rnnlm_jax.ngram.lookup import ABSENT
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary

# ARPA's stand-in for the logarithm of 0.
LOG10_ZERO = -99.0
MAX_NGRAMS = 2**31 - 1


class Trie(NamedTuple):
    """Each n-gram is a *node*. Nodes are numbered by order, and within it by their words' ids.

    So a unigram's node is its word's id, and the n-grams that add a word to a node are neighbours.
    The last unigram is `<s>`.
    """

    words: np.ndarray  # [nodes]: the last word
    log10_probs: np.ndarray  # [nodes]: NaN for an n-gram that is only the start of longer ones
    backoffs: np.ndarray  # [nodes below the top order], as log10
    children: np.ndarray  # [nodes below the top order + 1]: each node's first child
    sizes: tuple[int, ...]  # [order]: how many n-grams

    @property
    def start_id(self) -> int:
        return self.sizes[0] - 1

    def find(self, contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
        """The node that adds each of `words` to its context's node, or `ABSENT`."""
        find = lookup.runner(lookup.find, len(words))
        return find(self.words, self.children, contexts.astype(np.int32), words.astype(np.int32))

    def sentence_start(self) -> np.ndarray:
        """The state [1, order - 1] of the history `<s>`: the nodes of its last word, last two, and so on."""
        return np.array([[self.start_id, *[ABSENT] * len(self.sizes)][: len(self.sizes) - 1]], np.int32)

    def score(
        self, ids: np.ndarray, previous: np.ndarray, roots: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each token's log10 probability after the earlier token at `previous`, and the state after it.

        A negative index counts from the end of the states `roots`, by default `sentence_start`. Other threads
        can run meanwhile.
        """
        roots = self.sentence_start() if roots is None else roots
        states = np.empty((len(ids) + len(roots), roots.shape[1]), np.int32)
        states[len(ids) :] = roots
        score = lookup.runner(lookup.score, len(ids) * len(self.sizes))
        log10_probs = score(self[:-1], states, previous.astype(np.int32), ids.astype(np.int32))
        return log10_probs.astype(np.float32), states[: len(ids)]


def unknown_id(vocabulary: Vocabulary) -> int:
    """Without a word `<unk>`, an id past the vocabulary stands for all other words."""
    return len(vocabulary) if vocabulary.unknown_id == OOV_ID else vocabulary.unknown_id


def start_id(vocabulary: Vocabulary) -> int:
    return len(vocabulary) + (vocabulary.unknown_id == OOV_ID)


def previous_tokens(ids: np.ndarray) -> np.ndarray:
    """In whole sentences, the index of the token before each, or `ABSENT` where one begins."""
    return np.where(np.roll(ids, 1) == END_ID, ABSENT, np.arange(len(ids)) - 1).astype(np.int32)


class Level(NamedTuple):
    """The sorted n-grams of one order, on their way into a trie."""

    words: np.ndarray
    parents: np.ndarray  # into the level below: the n-gram without its last word
    log10_probs: np.ndarray
    backoffs: np.ndarray


def join_levels(levels: Sequence[Level]) -> Trie:
    sizes = tuple(len(level.words) for level in levels)
    child_counts = [
        np.bincount(upper.parents, minlength=size) for upper, size in zip(levels[1:], sizes, strict=False)
    ]
    return Trie(
        np.concatenate([level.words for level in levels], dtype=np.int32),
        np.concatenate([level.log10_probs for level in levels], dtype=np.float32),
        np.concatenate(
            [levels[0].backoffs[:0], *(level.backoffs for level in levels[:-1])], dtype=np.float32
        ),
        np.concatenate([sizes[:1], *child_counts], dtype=np.int32).cumsum(dtype=np.int32),
        sizes,
    )


def require_room(ngrams: int, more_bytes: int, what: str, advice: str) -> None:
    if ngrams > MAX_NGRAMS:
        raise UserError(f"{what} is over the limit of {MAX_NGRAMS:,} n-grams. {advice}")
    if more_bytes > (free := free_memory()):
        raise UserError(
            f"{what} needs about {more_bytes / 1e9:,.1f} GB more memory, and {free / 1e9:,.1f} GB is free. "
            f"{advice}"
        )
