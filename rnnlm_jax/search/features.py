"""What scores the search's candidates. Each is given the `phrases` that the labels stand for."""

from dataclasses import replace
from itertools import chain

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.lm.sentence_scores import LEAST_LOG10_PROB, floored, known_ids
from rnnlm_jax.ngram.lookup import back_off, register_with_numba
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import unknown_id
from rnnlm_jax.search.beam import LABEL, SOURCE, Candidates, Feature
from rnnlm_jax.search.paths import MIXER
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID


class History(Feature):
    """It keeps hypotheses apart unless their last `length` words, or else all of them, are the same."""

    def __init__(self, phrases: Sentences, length: int | None) -> None:
        self._phrases, self._hashed, self.first = phrases, length is None, [END_ID] * (length or 1)

    def score(self, candidates: Candidates, nodes: np.ndarray, column: int) -> np.ndarray:
        words = self._phrases.bounds, self._phrases.ids
        _remember(
            candidates.arcs, nodes, candidates.states, column, column + len(self.first), self._hashed, *words
        )
        return np.zeros(len(candidates.ends))


class NgramFeature(Feature):
    """Its columns are the model's contexts, so hypotheses merge as soon as it cannot tell them apart.

    `phrases` has the model's ids.
    """

    def __init__(self, model: NgramModel, phrases: Sentences, weight: float, guide: float = 0.0) -> None:
        self._model, self._phrases, self.weight, self.guide = model, phrases, weight, guide
        self.first = model.trie.sentence_start()[0].tolist()
        register_with_numba()

    def score(self, candidates: Candidates, nodes: np.ndarray, column: int) -> np.ndarray:
        phrases, trie, unknown = self._phrases, self._model.trie[:-1], unknown_id(self._model.vocabulary)
        end = column + len(self.first)
        return _score_ngrams(candidates, nodes, column, end, phrases.bounds, phrases.ids, trie, unknown)


def as_read_by(model: IncrementalModel, phrases: Sentences) -> Sentences:
    """In its ids, after its own way of reading text, and turned round if it reads backward."""
    words = list(model.normalizer.sentences(phrases.types, "The hypotheses"))
    ids, sizes = known_ids(model, chain.from_iterable(words)), np.array(list(map(len, words)))
    ids = ids[ranges(bounds_of(sizes)[phrases.ids], sizes[phrases.ids])]
    read = replace(phrases, ids=ids, bounds=bounds_of(sizes[phrases.ids])[phrases.bounds])
    return read.mirrored() if direction_of(model) == "backward" else read


class ModelFeature(Feature):
    """A model of any kind, with `phrases` as it reads them. A node goes on from its best candidate's words."""

    is_costly = True

    def __init__(self, model: IncrementalModel, phrases: Sentences, weight: float, sentences: int) -> None:
        self._model, self._phrases, self.weight = model, phrases, weight
        # The model's prefixes at the nodes from `_first` up to `_end`.
        self._prefixes, self._first, self._end = model.sentence_start().repeat(sentences, 0), 0, sentences

    def score(self, candidates: Candidates, nodes: np.ndarray, column: int) -> np.ndarray:
        phrases = self._phrases.select(candidates.arcs[:, LABEL])
        ids, lengths = (
            np.insert(phrases.ids, phrases.bounds[1:][candidates.ends], END_ID),
            phrases.lengths + candidates.ends,
        )
        sources, roots = np.unique(candidates.arcs[:, SOURCE], return_inverse=True)
        # What `keep` needs: each candidate's prefix before its last word, and that word if it goes on with one.
        self._table, self._before = self._prefixes.take(sources - self._first, 0), roots
        self._last, self._grows = np.zeros(len(roots), np.int32), (lengths > 0) & ~candidates.ends
        if not len(ids):
            return np.zeros(len(roots))
        filled = lengths > 0
        words, parents, of_token = prefix_tree(ids, lengths[filled], roots[filled] - len(sources))
        rows, lasts = self._read_tree(words, parents), of_token[lengths.cumsum()[filled] - 1]
        self._before[filled], self._last[filled] = rows[lasts], words[lasts]
        scores = floored(self._model.log10_probs_after(self._table, rows, words), words)
        return np.bincount(np.repeat(np.arange(len(roots)), lengths), scores[of_token], len(roots))

    def _read_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Add each prefix that has children to the table of roots. Returns the rows of the `parents`."""
        roots, parts = len(self._table), [self._table]
        distinct, rows = np.unique(np.append(np.arange(-roots, 0), parents), return_inverse=True)
        inner, rows, first, done = distinct[roots:], rows[roots:], 0, 0
        while done < len(inner):
            level = inner[done : np.searchsorted(rows[inner], roots + done)]
            parts.append(self._model.extend(parts[-1].take(rows[level] - first, 0), words[level]))
            first, done = roots + done, done + len(level)
        self._table = np.concatenate(parts)
        return rows

    def keep(self, best: np.ndarray, first_needed: int) -> None:
        new, grows = self._table.take(self._before[best], 0), self._grows[best]
        if grows.any():
            new[grows] = self._model.extend(new[grows], self._last[best][grows])
        if self._end + len(new) - self._first > len(self._prefixes):
            needed = self._prefixes[first_needed - self._first : self._end - self._first]
            self._prefixes = np.empty((2 * (len(needed) + len(new)), *new.shape[1:]), new.dtype)
            self._prefixes[: len(needed)], self._first = needed, first_needed
        self._prefixes[self._end - self._first :][: len(new)] = new
        self._end += len(new)


@njit(nogil=True)
def _remember(
    arcs: np.ndarray,
    nodes: np.ndarray,
    states: np.ndarray,
    first: int,
    end: int,
    hashed: bool,
    word_bounds: np.ndarray,
    words: np.ndarray,
) -> None:
    for own in range(len(arcs)):
        source, start, stop = (
            arcs[own, SOURCE],
            word_bounds[arcs[own, LABEL]],
            word_bounds[arcs[own, LABEL] + 1],
        )
        for back in range(end - first):
            is_new = back < stop - start and not hashed
            earlier = first if hashed else first + back - (stop - start)
            states[own, first + back] = words[stop - 1 - back] if is_new else nodes[source, earlier]
        for index in range(start, stop if hashed else start):
            mixed = (states[own, first] + words[index] + 1) * MIXER
            states[own, first] = mixed ^ (mixed >> 32) & 0xFFFFFFFF


@njit(nogil=True)
def _score_ngrams(
    candidates: Candidates,
    nodes: np.ndarray,
    first_column: int,
    end_column: int,
    word_bounds: np.ndarray,
    words: np.ndarray,
    trie: tuple[np.ndarray, ...],
    unknown: int,
) -> np.ndarray:
    arcs, states, ends = candidates.arcs, candidates.states, candidates.ends
    log10_probs, columns = np.zeros(len(arcs)), range(first_column, end_column)
    for row in range(len(arcs)):
        label = arcs[row, LABEL]
        for column in columns:
            states[row, column] = nodes[arcs[row, SOURCE], column]
        for index in range(word_bounds[label], word_bounds[label + 1] + ends[row]):
            word = words[index] if index < word_bounds[label + 1] else END_ID
            log10_prob = back_off(trie, states, row, row, columns, word)
            log10_probs[row] += LEAST_LOG10_PROB if word == unknown else max(log10_prob, LEAST_LOG10_PROB)
    return log10_probs
