"""The ways to translate each span of a text, and their features."""

import math
from dataclasses import dataclass

import numpy as np

from rnnlm_jax.ngram.counting import unknown_id
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.rescoring.lm_features import LEAST_LOG10_PROB
from rnnlm_jax.rescoring.weights import Weights, column_weights
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID
from rnnlm_jax.translation.phrase_table import NO_PHRASE, PhraseTable
from rnnlm_jax.translation.search import Choices

LM, UNKNOWN_PENALTY = "LM0", "UnknownWordPenalty0"
# Named, scaled and first weighted as in Moses. The first seven columns need no context.
START_WEIGHTS = Weights(
    0.0,
    {
        "TranslationModel0": [0.2] * 4,
        "WordPenalty0": [-1.0],
        "PhrasePenalty0": [0.2],
        UNKNOWN_PENALTY: [1.0],
        "LexicalReordering0": [0.3] * 6,
        "Distortion0": [0.3],
        LM: [0.5],
    },
)
NAMES = [name for name, weights in START_WEIGHTS.features.items() for _ in weights]
_COPYING = -100.0
# The weights choose among this many times `decoder.options`, which are picked by P(target | source).
_SHORTLIST = 5


@dataclass(frozen=True, eq=False)
class Options:
    """Sorted by source phrase. A word that the table cannot translate alone is copied."""

    spans: np.ndarray  # [tokens, length - 1]: the source phrase that begins there, or `NO_PHRASE`
    sources: np.ndarray  # [options]
    targets: Sentences
    features: np.ndarray  # [options, 7]
    backward: np.ndarray  # [options, 3]
    onward_rows: np.ndarray  # [options]: options that score the next orientation alike can recombine
    onward: np.ndarray  # [rows, 3], ending with zeros
    lm_ids: np.ndarray  # of `targets.types`
    log10_probs: np.ndarray  # [options]: in no context

    def weighted(self, weights: Weights, most: int) -> tuple[np.ndarray, np.ndarray, Choices]:
        """The `most` best options of each phrase; the bounds of each span's among those; and their scores."""
        vector = np.array(column_weights(weights, NAMES))
        scores, lm_weight = self.features @ vector[:7], vector[14] * math.log(10)
        estimates = scores + lm_weight * self.log10_probs
        kept = _best_of_each(self.sources, estimates, most)
        bounds = np.searchsorted(self.sources[kept], np.arange(self.spans.max(initial=0) + 2))
        spans = np.where(self.spans[..., None] == NO_PHRASE, 0, bounds[self.spans[..., None] + np.arange(2)])
        targets = self.targets.select(kept)
        choices = Choices(
            scores[kept],
            estimates[kept],
            targets.bounds,
            self.lm_ids[targets.ids],
            self.backward[kept] * vector[7:10],
            self.onward_rows[kept],
            self.onward * vector[10:13],
            vector[13],
            lm_weight,
        )
        return kept, spans, choices


def find_options(text: Sentences, table: PhraseTable, lm: NgramModel, most: int) -> Options:
    found = table.source.find_spans(text)
    phrases, spans = np.unique(found, return_inverse=True)
    firsts, ends = (np.searchsorted(table.sources, phrases, side) for side in ("left", "right"))
    spans = np.where((ends > firsts)[spans], spans, NO_PHRASE).reshape(found.shape)
    entries, sources = ranges(firsts, ends - firsts), np.repeat(np.arange(len(phrases)), ends - firsts)
    shortlist = _best_of_each(sources, table.scores[entries, 2], _SHORTLIST * most)
    entries, sources = entries[shortlist], sources[shortlist]

    unknown = spans[:, 0] == NO_PHRASE
    copied, own = np.unique(text.ids[unknown], return_inverse=True)
    spans[unknown, 0] = len(phrases) + own
    numbers = {word: number for number, word in enumerate(table.target.types)}
    copies = np.array([numbers.setdefault(text.types[word], len(numbers)) for word in copied], np.int32)
    listed = table.target.spelled(table.targets[entries])
    lengths = np.append(listed.lengths, np.ones(len(copies), np.int64))
    targets = Sentences(list(numbers), np.append(listed.ids, copies), bounds_of(lengths))

    def padded(scores: np.ndarray, rows: int) -> np.ndarray:
        return np.pad(scores[entries].astype(float), ((0, rows), (0, 0)))

    is_copy = np.arange(len(targets)) >= len(entries)
    features = np.column_stack(
        [padded(table.scores, len(copies)), -lengths, np.ones(len(lengths)), _COPYING * is_copy]
    )
    reordering = padded(table.reordering, len(copies))
    onward, onward_rows = np.unique(reordering[:, 3:], axis=0, return_inverse=True)
    lm_ids = lm.vocabulary.encode(targets.types)
    lm_ids[lm_ids == OOV_ID] = unknown_id(lm.vocabulary)
    return Options(
        spans[:, : np.flatnonzero((spans != NO_PHRASE).any(axis=0)).max(initial=0) + 1],
        np.append(sources, len(phrases) + np.arange(len(copies))),
        targets,
        features,
        reordering[:, :3],
        onward_rows.ravel(),
        np.pad(onward, ((0, 1), (0, 0))),
        lm_ids,
        _in_no_context(lm, lm_ids[targets.ids], targets),
    )


def _best_of_each(groups: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """The indices of the `most` best in each of the sorted `groups`, from the best down."""
    return np.lexsort((-scores, groups))[np.arange(len(groups)) - np.searchsorted(groups, groups) < most]


def _in_no_context(lm: NgramModel, ids: np.ndarray, phrases: Sentences) -> np.ndarray:
    """Each phrase follows a `</s>`, which begins no n-gram."""
    previous = np.arange(-1, len(ids), dtype=np.int32)
    previous[phrases.bounds[:-1] + 1] = 0
    scores = np.maximum(lm.trie.score(np.append(END_ID, ids), previous)[1:], LEAST_LOG10_PROB)
    scores[ids == unknown_id(lm.vocabulary)] = LEAST_LOG10_PROB
    return np.bincount(phrases.owners(), scores, len(phrases))
