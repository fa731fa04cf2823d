"""The ways to translate each span of a text, and their features."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.lm.sentence_scores import LEAST_LOG10_PROB
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import unknown_id
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID
from rnnlm_jax.translation.expansions import WeightedOptions
from rnnlm_jax.translation.phrase_table import BACKWARD, FORWARD, NO_PHRASE, PhraseTable
from rnnlm_jax.translation.reordering import ANY_ORDER, PatternArcs

LM, WORD_PENALTY, UNKNOWN_PENALTY = "LM0", "WordPenalty0", "UnknownWordPenalty0"
PHRASE_SCORES, PHRASE_PENALTY = "TranslationModel0", "PhrasePenalty0"
REORDERING, DISTORTION = "LexicalReordering0", "Distortion0"
# Named, scaled and first weighted as in Moses.
START_WEIGHTS = FeatureWeights(
    0.0,
    {
        PHRASE_SCORES: [0.2] * 4,
        WORD_PENALTY: [-1.0],
        PHRASE_PENALTY: [0.2],
        UNKNOWN_PENALTY: [1.0],
        REORDERING: [0.3] * 6,
        DISTORTION: [0.3],
        LM: [0.5],
    },
)
_COPY_PENALTY = -100.0
# The weights choose among this many times `decoder.options` entries. Those are the best by one column of the
# table's scores: P(target | source) for phrases, and the count for tuples.
_SHORTLIST = 5
_SHORTLIST_COLUMN = 2


class Matches(NamedTuple):
    """A text's options: the table's entries by source phrase, and then a copy of each unknown word."""

    spans: np.ndarray  # [tokens, length - 1]: the source phrase that begins there, or `NO_PHRASE`
    sources: np.ndarray  # [options]
    pairs: Bitext  # each option's words
    entries: np.ndarray  # the table's row for each option that is not a copy

    def rows_of(self, scores: np.ndarray) -> np.ndarray:
        """Each option's row of the table's `scores`, with zeros for a copy."""
        return np.pad(
            scores[self.entries].astype(float), ((0, len(self.sources) - len(self.entries)), (0, 0))
        )

    def penalties(self) -> dict[str, np.ndarray]:
        is_copy = np.arange(len(self.sources)) >= len(self.entries)
        return {WORD_PENALTY: -self.pairs.target.lengths, UNKNOWN_PENALTY: _COPY_PENALTY * is_copy}


class Ngrams(NamedTuple):
    """An n-gram model, with the tokens that each option adds to its history."""

    model: NgramModel
    phrases: Sentences  # in the model's ids
    log10_probs: np.ndarray  # [options]: without context

    @staticmethod
    def of(model: NgramModel, phrases: Sentences) -> "Ngrams":
        ids = model.vocabulary.encode(phrases.types)[phrases.ids]
        unknown = unknown_id(model.vocabulary)
        ids[ids == OOV_ID] = unknown
        # Each phrase follows a `</s>`, which begins no n-gram.
        previous = np.arange(-1, len(ids), dtype=np.int32)
        previous[phrases.bounds[:-1][phrases.lengths > 0] + 1] = 0
        scores = np.maximum(model.trie.score(np.append(END_ID, ids), previous)[0][1:], LEAST_LOG10_PROB)
        scores[ids == unknown] = LEAST_LOG10_PROB
        return Ngrams(
            model, Sentences([], ids, phrases.bounds), np.bincount(phrases.owners(), scores, len(phrases))
        )


@dataclass(frozen=True, eq=False)
class Options:
    """A text with its translation options. The features are those that `start_weights` names."""

    text: Sentences
    matches: Matches
    start_weights: FeatureWeights
    features: dict[str, np.ndarray]  # those that need no context, [options] or [options, values]
    ngrams: dict[str, Ngrams]
    reordering: np.ndarray  # [options, 6]: as in `PhraseTable`
    distortion_limit: int  # the longest jump
    pattern_arcs: PatternArcs = ANY_ORDER
    tuples: Sentences | None = None  # each option as one word

    def weighted(self, weights: FeatureWeights, max_options: int) -> tuple[np.ndarray, WeightedOptions]:
        """The indices of each source phrase's `max_options` best options, and their weighted scores."""

        def weights_of(name: str, width: int = 1) -> np.ndarray:
            return np.array(column_weights(weights, [name] * width))

        columns = {name: np.column_stack([values]) for name, values in self.features.items()}
        scores = np.sum(
            [values @ weights_of(name, values.shape[1]) for name, values in columns.items()], axis=0
        )
        estimates = scores + sum(
            math.log(10) * weights_of(name) * lm.log10_probs for name, lm in self.ngrams.items()
        )
        spans, sources = self.matches.spans, self.matches.sources
        kept = _best_of_each(sources, estimates, max_options)
        bounds = np.searchsorted(sources[kept], np.arange(spans.max(initial=0) + 2))
        reordering = self.reordering[kept] * weights_of(REORDERING, 6)
        # Options that score the next orientation alike can recombine.
        _, examples, rows = np.unique(
            self.reordering[kept, FORWARD], return_index=True, return_inverse=True, axis=0
        )
        return kept, WeightedOptions(
            spans=np.where(spans[..., None] == NO_PHRASE, 0, bounds[spans[..., None] + np.arange(2)]),
            scores=scores[kept],
            estimates=estimates[kept],
            backward=reordering[:, BACKWARD].copy(),
            forward_rows=rows.ravel(),
            forward=np.pad(reordering[examples, FORWARD], ((0, 1), (0, 0))),
            distortion_weight=weights_of(DISTORTION)[0],
        )


def phrase_options(
    text: Sentences, table: PhraseTable, lm: NgramModel, max_options: int, distortion_limit: int
) -> Options:
    matches = find_matches(text, table, max_options)
    features = {PHRASE_SCORES: matches.rows_of(table.scores), PHRASE_PENALTY: np.ones(len(matches.sources))}
    ngrams = {LM: Ngrams.of(lm, matches.pairs.target)}
    return Options(
        text,
        matches,
        START_WEIGHTS,
        features | matches.penalties(),
        ngrams,
        matches.rows_of(table.reordering),
        distortion_limit,
    )


def find_matches(text: Sentences, table: PhraseTable, max_options: int) -> Matches:
    span_phrases = table.source.find_spans(text)
    phrases, spans = np.unique(span_phrases, return_inverse=True)
    # With another type, NumPy would convert the whole table.
    phrases = phrases.astype(table.sources.dtype)
    firsts, ends = (np.searchsorted(table.sources, phrases, side) for side in ("left", "right"))
    spans = np.where((ends > firsts)[spans], spans, NO_PHRASE).reshape(span_phrases.shape)
    entries = _contenders(table.scores[:, _SHORTLIST_COLUMN], firsts, ends, _SHORTLIST * max_options)
    sources = np.searchsorted(ends, entries, "right")
    shortlist = _best_of_each(sources, table.scores[entries, _SHORTLIST_COLUMN], _SHORTLIST * max_options)
    entries, sources = entries[shortlist], sources[shortlist]

    unknown = spans[:, 0] == NO_PHRASE
    copied, copy_numbers = np.unique(text.ids[unknown], return_inverse=True)
    spans[unknown, 0] = len(phrases) + copy_numbers
    copies = Sentences(text.types, copied, bounds_of(np.ones(len(copied), np.int64))).compacted()
    sides = table.source.spelled(table.sources[entries]), table.target.spelled(table.targets[entries])
    return Matches(
        spans[:, : np.flatnonzero((spans != NO_PHRASE).any(axis=0)).max(initial=0) + 1],
        np.append(sources, len(phrases) + np.arange(len(copies))),
        Bitext(*(Sentences.joined([side.compacted(), copies]) for side in sides)),
        entries,
    )


def _contenders(scores: np.ndarray, firsts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """The rows of these ranges, without most that are not among their range's `count` best.

    A frequent phrase has thousands of rows, which would be slow to sort.
    """
    is_long = ends - firsts > 2 * count
    rows = [ranges(firsts[~is_long], (ends - firsts)[~is_long])]
    for first, end in zip(firsts[is_long].tolist(), ends[is_long].tolist(), strict=True):
        values = scores[first:end].copy()
        rows.append(first + np.flatnonzero(values >= np.partition(values, -count)[-count]))
    return np.sort(np.concatenate(rows))


def _best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` best in each of the sorted `groups`, from the best down."""
    return np.lexsort((-scores, groups))[np.arange(len(groups)) - np.searchsorted(groups, groups) < count]
