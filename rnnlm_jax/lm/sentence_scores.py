"""A model's score for whole hypotheses, as a feature for ranking them."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.vocabulary import OOV_ID, reversal

# No word scores less, and an unknown one scores exactly this. So it never beats a known word.
LEAST_LOG10_PROB = -10.0
_BLOCK_SENTENCES = 4096
_BLOCK_HYPOTHESES = 200_000


class ModelScorer:
    """A word-by-word model as a `SentenceScorer`. It counts the `words` that it meets, and the `unknown`."""

    def __init__(self, model: IncrementalModel) -> None:
        self.model = model
        self.name = model.feature_name
        self.words = self.unknown = 0

    def score(self, sentences: Iterable[str]) -> np.ndarray:
        """Each sentence's floored log10 probability, with `</s>`. `Sentences` are normalised already."""
        if not isinstance(sentences, Sentences):
            return self._scored(*self._encoded(sentences))
        sentences = in_units_of(self.model, sentences)
        ids = known_ids(self.model, sentences.types)
        firsts = range(0, len(sentences), _BLOCK_HYPOTHESES)
        blocks = (sentences.select(slice(first, first + _BLOCK_HYPOTHESES)) for first in firsts)
        return np.concatenate([self._scored(ids[block.with_ends()], block.lengths + 1) for block in blocks])

    def _scored(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        self.words += len(ids) - len(lengths)
        self.unknown += int((ids == OOV_ID).sum())
        return sentence_log10_probs(self.model, ids, lengths)

    def _encoded(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all `texts` end to end, and each one's length, with `</s>`."""
        lengths = []

        # One sentence at a time, so that its words are looked up while the processor's cache holds them.
        def sentences() -> Iterator[list[str]]:
            for words in self.model.normalizer.sentences(texts, "The hypotheses"):
                words.append(END)
                lengths.append(len(words))
                yield words

        return known_ids(self.model, chain.from_iterable(sentences())), np.array(lengths)


def in_units_of(model: IncrementalModel, sentences: Sentences) -> Sentences:
    """Normalised sentences, cut into the model's subwords if it has any."""
    if model.normalizer.subwords is None:
        return sentences
    return sentences.expanded([model.normalizer.pieces([word]) for word in sentences.types])


def known_ids(model: IncrementalModel, words: Iterable[str]) -> np.ndarray:
    """The words' ids, with -1 for a literal `<unk>` as well as for words outside the vocabulary."""
    ids = model.vocabulary.encode(words)
    ids[ids == model.vocabulary.unknown_id] = OOV_ID
    return ids


def floored(log10_probs: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.where(ids == OOV_ID, LEAST_LOG10_PROB, np.maximum(log10_probs, LEAST_LOG10_PROB))


def sentence_log10_probs(model: IncrementalModel, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The floored log10 probability [sentences] of the sentences that lie end to end in `ids` [tokens].

    Shared prefixes are scored once, unless the model is bidirectional.
    """
    if direction_of(model) == "both":
        blocks = np.split(ids, lengths.cumsum()[_BLOCK_SENTENCES::_BLOCK_SENTENCES])
        scores = np.concatenate(list(model.log10_probs(blocks)))
    else:
        ids = ids[reversal(ids)] if direction_of(model) == "backward" else ids
        words, parents, nodes = prefix_tree(ids, lengths)
        scores = model.log10_probs_in_tree(words, parents)[nodes]
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), floored(scores, ids), len(lengths))
