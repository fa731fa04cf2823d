"""Adding language models' scores, and the length, to hypotheses."""

import logging
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np

from rnnlm_jax.files import PathLike
from rnnlm_jax.language_model import SavedModel, direction_of
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.weights import LENGTH
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.vocabulary import OOV_ID, reversal

log = logging.getLogger(__name__)

# No word scores less, and an unknown one scores exactly this. So it never beats a known word.
LEAST_LOG10_PROB = -10.0
_BLOCK_SENTENCES = 4096


class FeatureAdder:
    def __init__(self, lms: Sequence[PathLike]) -> None:
        if isinstance(lms, str):
            raise TypeError("lms takes a list of paths: pass [path] for just one.")
        self._paths, self._models = lms, [open_model(Path(lm).expanduser()) for lm in lms]
        self.names: list[str] = []
        self._tokens, self._unknown = np.zeros((2, len(lms)), int)

    def add_to(self, hypotheses: Sequence[Hypothesis]) -> None:
        """The first call settles the names, as the first that the hypotheses do not have."""
        if not self.names:
            taken = set(chain.from_iterable(hypothesis.features for hypothesis in hypotheses))
            for model in self._models:
                free = (f"{model.feature_name}{number}" for number in count())
                self.names.append(next(name for name in free if name not in taken and name not in self.names))
            self.names += [LENGTH] * (LENGTH not in taken)
        texts = list(dict.fromkeys(hypothesis.text for hypothesis in hypotheses))
        for index, (name, model) in enumerate(zip(self.names, self._models, strict=False)):
            sentences = [[*words, END] for words in model.normalizer.sentences(texts, "The hypotheses")]
            ids = model.vocabulary.encode(chain.from_iterable(sentences))
            ids[ids == model.vocabulary.unknown_id] = OOV_ID
            self._tokens[index] += len(ids)
            self._unknown[index] += (ids == OOV_ID).sum()
            scores = sentence_log10_probs(model, ids, np.fromiter(map(len, sentences), np.int64))
            by_text = dict(zip(texts, scores.tolist(), strict=True))
            for hypothesis in hypotheses:
                hypothesis.add(name, by_text[hypothesis.text])
        for hypothesis in hypotheses:
            if LENGTH not in hypothesis.features:
                hypothesis.add(LENGTH, hypothesis.text.count(" ") + bool(hypothesis.text))

    def warn_of_unknown_words(self) -> None:
        for path, tokens, unknown in zip(self._paths, self._tokens, self._unknown, strict=True):
            if unknown > 0.2 * tokens:
                log.warning(
                    f"{path} does not know {unknown / tokens:.0%} of the hypotheses' tokens. Check that it "
                    "was trained on their language, case and tokenisation, and see subwords=."
                )


def sentence_log10_probs(model: SavedModel, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Of sentences whose `ids` lie end to end, scoring what they share once where the model allows."""
    if direction_of(model) == "both":
        blocks = np.split(ids, lengths.cumsum()[_BLOCK_SENTENCES::_BLOCK_SENTENCES])
        scores = np.concatenate(list(model.log10_probs(blocks)))
    else:
        ids = ids[reversal(ids)] if direction_of(model) == "backward" else ids
        words, parents, nodes = prefix_tree(ids, lengths)
        scores = model.log10_probs_in_tree(words, parents)[nodes]
    scores = np.where(ids == OOV_ID, LEAST_LOG10_PROB, np.maximum(scores, LEAST_LOG10_PROB))
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), scores, len(lengths))


def prefix_tree(
    ids: np.ndarray, lengths: np.ndarray, roots: np.ndarray | int = -1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct prefix's last word and parent, shortest first; and the prefix that each token ends.

    Sentences share prefixes only if they have the same one of the negative `roots`.
    """
    nodes, levels, size = np.empty(len(ids), np.int64), [], 0
    ends = lengths.cumsum()
    places, parents = ends - lengths, np.full(len(lengths), roots, np.int64)
    while len(places):
        keys, own = np.unique(parents << 32 | ids[places] + 1, return_inverse=True)
        levels.append(keys)
        nodes[places], size = size + own, size + len(keys)
        longer = places + 1 < ends
        parents, places, ends = nodes[places[longer]], places[longer] + 1, ends[longer]
    keys = np.concatenate(levels)
    return ((keys & 0xFFFFFFFF) - 1).astype(np.int32), (keys >> 32).astype(np.int32), nodes
