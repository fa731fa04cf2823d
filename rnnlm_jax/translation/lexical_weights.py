"""Word translation probabilities from links, and the lexical weights of phrase pairs (Koehn et al., 2003)."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.translation.links import Links

# No sentence holds `</s>`, so its id is free.
_NULL = END_ID


def count_links(bitext: Bitext, links: Links) -> sparse.csr_array:
    """[source types, target types]: how often they are linked. A word without a link is linked to NULL."""
    source, target = _with_nulls(bitext, links)
    shape = (len(bitext.source.types), len(bitext.target.types))
    return sparse.csr_array((np.ones(len(source.words), np.int64), (source.words, target.words)), shape)


class LexicalWeights:
    def __init__(self, counts: sparse.csr_array) -> None:
        """`counts` is the sum of `count_links` over the text."""
        counts.sort_indices()
        sources, targets = counts.tocoo().coords
        self._base = counts.shape[1]
        self._keys = sources.astype(np.int64) * self._base + targets
        self._probs = counts.data / counts.sum(axis=0)[targets], counts.data / counts.sum(axis=1)[sources]

    def running_sums(self, bitext: Bitext, links: Links) -> list[np.ndarray]:
        """For each side, running sums of the log of each token's mean probability given its linked words.

        A phrase pair holds all of its words' links, so its lexical weight is a difference of two of these.
        """
        sides = _with_nulls(bitext, links)
        keys, inverse = np.unique(
            sides[0].words.astype(np.int64) * self._base + sides[1].words, return_inverse=True
        )
        entries = np.searchsorted(self._keys, keys)[inverse]
        sums = []
        for (tokens, _), probs in zip(sides, self._probs, strict=True):
            is_word = tokens >= 0
            means = np.bincount(tokens[is_word], probs[entries[is_word]]) / np.bincount(tokens[is_word])
            sums.append(np.append(0, np.log(means).cumsum()))
        return sums


class _LinkEnds(NamedTuple):
    tokens: np.ndarray  # -1 for NULL
    words: np.ndarray


def _with_nulls(bitext: Bitext, links: Links) -> list[_LinkEnds]:
    """For each side, its ends of the links, and then of those to NULL."""
    source_alone, target_alone = (
        np.flatnonzero(np.bincount(tokens, minlength=len(side.ids)) == 0)
        for tokens, side in zip(links, bitext, strict=True)
    )
    sources = np.concatenate([links.source, source_alone, np.full(len(target_alone), -1)])
    targets = np.concatenate([links.target, np.full(len(source_alone), -1), target_alone])
    return [
        _LinkEnds(tokens, np.append(side.ids, _NULL)[tokens])
        for tokens, side in zip((sources, targets), bitext, strict=True)
    ]
