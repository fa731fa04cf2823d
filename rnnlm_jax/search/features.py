"""The features of the beam search. Each takes `phrases`, which holds the words of each arc label."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.lm.sentence_scores import LEAST_LOG10_PROB, floored, known_ids
from rnnlm_jax.ngram.lookup import back_off, register_with_numba
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import unknown_id
from rnnlm_jax.search.beam import LABEL, SOURCE, Candidates, Feature
from rnnlm_jax.search.paths import HASH_MULTIPLIER
from rnnlm_jax.text.scripts import needs_no_spaces
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import END_ID


class _LabelWords(NamedTuple):
    """The arrays of `phrases`, in a form that Numba takes."""

    bounds: np.ndarray  # [labels + 1]
    ids: np.ndarray


class History(Feature):
    """Scores nothing, but lets hypotheses recombine only if their last `length` words are the same.

    Without a `length`, all of their words must be, and the state is a hash of those.
    """

    def __init__(self, phrases: Sentences, length: int | None) -> None:
        self._words = _LabelWords(phrases.bounds, phrases.ids)
        self._length = length
        self.initial_state = [END_ID] * (length or 1)

    def score(self, candidates: Candidates, node_states: np.ndarray, first_column: int) -> np.ndarray:
        if self._length is None:
            _hash_histories(candidates, node_states, first_column, self._words)
        else:
            _shift_histories(candidates, node_states, first_column, len(self.initial_state), self._words)
        return np.zeros(len(candidates.arcs))


class NgramFeature(Feature):
    """Its state is the n-gram's context, so hypotheses recombine as soon as the model cannot tell them apart.

    `phrases` is in the model's ids.
    """

    def __init__(
        self, model: NgramModel, phrases: Sentences, weight: float, proxy_weight: float = 0.0
    ) -> None:
        self._model = model
        self._words = _LabelWords(phrases.bounds, phrases.ids)
        self.weight = weight
        self.proxy_weight = proxy_weight
        self.initial_state = model.trie.sentence_start()[0].tolist()
        register_with_numba()

    def score(self, candidates: Candidates, node_states: np.ndarray, first_column: int) -> np.ndarray:
        trie = self._model.trie[:-1]
        unknown = unknown_id(self._model.vocabulary)
        end_column = first_column + len(self.initial_state)
        return _score_ngrams(candidates, node_states, first_column, end_column, self._words, trie, unknown)


def as_read_by(model: IncrementalModel | PairModel, phrases: Sentences) -> Sentences:
    """The phrases after the model's normalisation, in its ids, and reversed if it reads backward."""
    if isinstance(model, PairModel):
        return model.in_subwords(phrases)
    if model.normalizer.tokenize == "char" and not needs_no_spaces(model.vocabulary.words):
        raise UserError(
            "A model of characters also scores the spaces between words, which a search's arcs do not have. "
            "Let it rescore lists."
        )
    tokens = phrases.expanded(list(model.normalizer.for_tokens().sentences(phrases.types, "The hypotheses")))
    encoded = replace(tokens, ids=known_ids(model, tokens.types)[tokens.ids])
    return encoded.mirrored() if direction_of(model) == "backward" else encoded


class _Pending(NamedTuple):
    """The scored candidates, whose last words are read only if they become nodes."""

    prefixes: np.ndarray  # the model's states
    rows: np.ndarray  # [candidates]: into `prefixes`, for the state before the last word
    last_words: np.ndarray  # [candidates]
    needs_last_word: np.ndarray  # [candidates]: false if it has no words or ends the sentence


class ModelFeature(Feature):
    """Any incremental model, with `phrases` from `as_read_by`.

    The model's state plays no part in recombination: a node takes that of its best candidate.
    """

    is_costly = True
    _pending: _Pending

    def __init__(self, model: IncrementalModel, phrases: Sentences, weight: float, sentences: int) -> None:
        self._model = model
        self._phrases = phrases
        self.weight = weight
        # The model's states at the nodes from `_first_node` up to `_end_node`, and then spare rows.
        starts = model.sentence_start()
        self._node_prefixes = starts.repeat(sentences // len(starts), 0)
        self._first_node, self._end_node = 0, sentences

    def score(self, candidates: Candidates, node_states: np.ndarray, first_column: int) -> np.ndarray:
        count = len(candidates.arcs)
        phrases = self._phrases.select(candidates.arcs[:, LABEL])
        ids = np.insert(phrases.ids, phrases.bounds[1:][candidates.ends], END_ID)
        lengths = phrases.lengths + candidates.ends
        has_words = lengths > 0
        sources, rows = np.unique(candidates.arcs[:, SOURCE], return_inverse=True)
        prefixes = self._node_prefixes.take(sources - self._first_node, 0)
        last_words = np.zeros(count, np.int32)
        log10_probs: np.ndarray = np.zeros(count)
        if len(ids):
            # Phrases from one node often begin alike, and a tree scores each shared prefix once.
            words, parents, tree_nodes = prefix_tree(ids, lengths[has_words], rows[has_words] - len(sources))
            prefixes, parent_rows = self._extend_along_tree(prefixes, words, parents)
            last_nodes = tree_nodes[lengths.cumsum()[has_words] - 1]
            rows[has_words] = parent_rows[last_nodes]
            last_words[has_words] = words[last_nodes]
            word_scores = floored(self._model.log10_probs_after(prefixes, parent_rows, words), words)
            log10_probs = np.bincount(np.repeat(np.arange(count), lengths), word_scores[tree_nodes], count)
        self._pending = _Pending(prefixes, rows, last_words, has_words & ~candidates.ends)
        return log10_probs

    def _extend_along_tree(
        self, roots: np.ndarray, words: np.ndarray, parents: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's states at the `roots` and at the tree's inner nodes, and the row of each parent.

        A negative parent counts from the end of `roots`. The model reads one level of the tree in each call.
        """
        distinct, rows = np.unique(np.append(np.arange(-len(roots), 0), parents), return_inverse=True)
        inner_nodes = distinct[len(roots) :]
        parent_rows = rows[len(roots) :]
        levels = [roots]
        first_row_above = done = 0
        while done < len(inner_nodes):
            first_row = len(roots) + done
            level = inner_nodes[done : np.searchsorted(parent_rows[inner_nodes], first_row)]
            above = levels[-1].take(parent_rows[level] - first_row_above, 0)
            levels.append(self._model.extend(above, words[level]))
            first_row_above = first_row
            done += len(level)
        return np.concatenate(levels), parent_rows

    def keep(self, best: np.ndarray, first_needed: int) -> None:
        pending = self._pending
        prefixes = pending.prefixes.take(pending.rows[best], 0)
        extended = pending.needs_last_word[best]
        if extended.any():
            prefixes[extended] = self._model.extend(prefixes[extended], pending.last_words[best][extended])
        self._make_room(len(prefixes), first_needed)
        first_row = self._end_node - self._first_node
        self._node_prefixes[first_row : first_row + len(prefixes)] = prefixes
        self._end_node += len(prefixes)

    def _make_room(self, rows: int, first_needed: int) -> None:
        used = self._end_node - self._first_node
        if used + rows > len(self._node_prefixes):
            needed = self._node_prefixes[first_needed - self._first_node : used]
            self._node_prefixes = np.empty((2 * (len(needed) + rows), *needed.shape[1:]), needed.dtype)
            self._node_prefixes[: len(needed)] = needed
            self._first_node = first_needed


@njit(nogil=True)
def _shift_histories(
    candidates: Candidates, node_states: np.ndarray, first_column: int, length: int, words: _LabelWords
) -> None:
    """Write each candidate's last `length` words into its state, the latest first."""
    arcs, states = candidates.arcs, candidates.states
    bounds, ids = words
    for row in range(len(arcs)):
        source, label = arcs[row, SOURCE], arcs[row, LABEL]
        end = bounds[label + 1]
        new_words = end - bounds[label]
        for back in range(length):
            if back < new_words:
                states[row, first_column + back] = ids[end - 1 - back]
            else:
                states[row, first_column + back] = node_states[source, first_column + back - new_words]


@njit(nogil=True)
def _hash_histories(candidates: Candidates, node_states: np.ndarray, column: int, words: _LabelWords) -> None:
    arcs, states = candidates.arcs, candidates.states
    bounds, ids = words
    for row in range(len(arcs)):
        label = arcs[row, LABEL]
        hashed = node_states[arcs[row, SOURCE], column]
        for index in range(bounds[label], bounds[label + 1]):
            hashed = (hashed + ids[index] + 1) * HASH_MULTIPLIER
            hashed ^= (hashed >> 32) & 0xFFFFFFFF
        states[row, column] = hashed


@njit(nogil=True)
def _score_ngrams(
    candidates: Candidates,
    node_states: np.ndarray,
    first_column: int,
    end_column: int,
    words: _LabelWords,
    trie: tuple[np.ndarray, ...],
    unknown: int,
) -> np.ndarray:
    arcs, states, ends = candidates.arcs, candidates.states, candidates.ends
    bounds, ids = words
    columns = range(first_column, end_column)
    unigram_log10_probs = trie[1]
    log10_probs = np.zeros(len(arcs))
    for row in range(len(arcs)):
        label = arcs[row, LABEL]
        for column in columns:
            states[row, column] = node_states[arcs[row, SOURCE], column]
        # A candidate that ends the sentence has one more word, `</s>`.
        for index in range(bounds[label], bounds[label + 1] + ends[row]):
            word = ids[index] if index < bounds[label + 1] else END_ID
            node, log10_prob = word, float(unigram_log10_probs[word])
            for column in columns:
                # Each context gives way to the n-gram of its length that ends with this word.
                context = states[row, column]
                states[row, column] = node
                node, log10_prob = back_off(trie, context, word, log10_prob)
            log10_probs[row] += LEAST_LOG10_PROB if word == unknown else max(log10_prob, LEAST_LOG10_PROB)
    return log10_probs
