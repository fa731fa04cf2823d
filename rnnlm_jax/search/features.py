"""What scores the search's tries. Each is given the `phrases` that the labels stand for."""

from dataclasses import replace
from itertools import chain

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.language_model import SavedModel, direction_of
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import ABSENT, unknown_id
from rnnlm_jax.search.beam import LABEL, SOURCE, Feature, Tries
from rnnlm_jax.search.paths import MIXER
from rnnlm_jax.search.prefixes import LEAST_LOG10_PROB, floored, known_ids, prefix_tree
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID


class History(Feature):
    """It keeps hypotheses apart unless their last `length` words, or else all of them, are the same."""

    def __init__(self, phrases: Sentences, length: int | None) -> None:
        self._phrases, self._hashed, self.first = phrases, length is None, [END_ID] * (length or 1)

    def score(self, tries: Tries, nodes: np.ndarray, column: int) -> np.ndarray:
        words = self._phrases.bounds, self._phrases.ids
        _remember(tries.arcs, nodes, tries.states, column, column + len(self.first), self._hashed, *words)
        return np.zeros(len(tries.ends))


class NgramFeature(Feature):
    """Its columns are the model's contexts, so hypotheses merge as soon as it cannot tell them apart.

    `phrases` has the model's ids.
    """

    def __init__(self, model: NgramModel, phrases: Sentences, weight: float, guide: float = 0.0) -> None:
        self._model, self._phrases, self.weight, self.guide = model, phrases, weight, guide
        self.first = [model.trie.start_id, *[ABSENT] * (len(model.trie.sizes) - 2)]

    def score(self, tries: Tries, nodes: np.ndarray, column: int) -> np.ndarray:
        found, trie = np.empty(len(tries.ends)), self._model.trie
        own = tries.arcs, tries.ends, nodes, tries.states, column, column + len(self.first)
        model = trie.words, trie.log10_probs, trie.backoffs, trie.children, unknown_id(self._model.vocabulary)
        _score_ngrams(*own, self._phrases.bounds, self._phrases.ids, *model, found)
        return found


def as_read_by(model: SavedModel, phrases: Sentences) -> Sentences:
    """In its ids, after its own way of reading text, and turned round if it reads backward."""
    words = list(model.normalizer.sentences(phrases.types, "The hypotheses"))
    ids, sizes = known_ids(model, chain.from_iterable(words)), np.array(list(map(len, words)))
    ids = ids[ranges(bounds_of(sizes)[phrases.ids], sizes[phrases.ids])]
    read = replace(phrases, ids=ids, bounds=bounds_of(sizes[phrases.ids])[phrases.bounds])
    return read.mirrored() if direction_of(model) == "backward" else read


class ModelFeature(Feature):
    """A model of any kind, with `phrases` as it reads them. A node goes on from its best try's words."""

    is_costly = True

    def __init__(self, model: SavedModel, phrases: Sentences, weight: float, sentences: int) -> None:
        self._model, self._phrases, self.weight = model, phrases, weight
        # The model's prefixes at the nodes from `_first` up to `_end`.
        self._prefixes, self._first, self._end = model.first_prefix().repeat(sentences, 0), 0, sentences

    def score(self, tries: Tries, nodes: np.ndarray, column: int) -> np.ndarray:
        phrases = self._phrases.select(tries.arcs[:, LABEL])
        ids, lengths = (
            np.insert(phrases.ids, phrases.bounds[1:][tries.ends], END_ID),
            phrases.lengths + tries.ends,
        )
        sources, roots = np.unique(tries.arcs[:, SOURCE], return_inverse=True)
        # What `keep` needs: each try's prefix before its last word, and that word if it goes on with one.
        self._table, self._before = self._prefixes.take(sources - self._first, 0), roots
        self._last, self._grows = np.zeros(len(roots), np.int32), (lengths > 0) & ~tries.ends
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
    arcs: np.ndarray,
    ends: np.ndarray,
    nodes: np.ndarray,
    states: np.ndarray,
    first: int,
    end: int,
    word_bounds: np.ndarray,
    words: np.ndarray,
    lm_words: np.ndarray,
    log10_probs: np.ndarray,
    backoffs: np.ndarray,
    children: np.ndarray,
    unknown: int,
    found: np.ndarray,
) -> None:
    """The look-up is written out here, since a call for each word would cost more than the look-up."""
    for own in range(len(arcs)):
        label, found[own] = arcs[own, LABEL], 0.0
        for column in range(first, end):
            states[own, column] = nodes[arcs[own, SOURCE], column]
        for index in range(word_bounds[label], word_bounds[label + 1] + ends[own]):
            word = words[index] if index < word_bounds[label + 1] else END_ID
            score, is_found = 0.0, False
            for column in range(end - 1, first - 1, -1):
                context, child = states[own, column], ABSENT
                if context != ABSENT:
                    place = np.int64(children[context])
                    size = children[context + 1] - place
                    while size > 1:
                        place += (size >> 1) * (lm_words[place + (size >> 1)] <= word)
                        size -= size >> 1
                    child = int(place) if size and lm_words[place] == word else ABSENT
                    if not is_found:
                        is_found = child != ABSENT and not np.isnan(log10_probs[child])
                        score += log10_probs[child] if is_found else backoffs[context]
                if column + 1 < end:
                    states[own, column + 1] = child
            states[own, first] = word
            score += 0.0 if is_found else log10_probs[word]
            found[own] += LEAST_LOG10_PROB if word == unknown else max(score, LEAST_LOG10_PROB)
