"""Adding language models' scores, and the length, to hypotheses."""

import logging
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

import numpy as np

from rnnlm_jax.files import PathLike
from rnnlm_jax.language_model import SavedModel
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.weights import LENGTH
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.vocabulary import OOV_ID

log = logging.getLogger(__name__)

# No word scores less, and an unknown one scores exactly this. So it never beats a known word.
LEAST_LOG10_PROB = -10.0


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
    """Of sentences whose `ids` lie end to end, scoring each distinct prefix once."""
    words, parents, nodes = prefix_tree(ids, lengths)
    scores = np.maximum(model.log10_probs_in_tree(words, parents), LEAST_LOG10_PROB)
    scores[words == OOV_ID] = LEAST_LOG10_PROB
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), scores[nodes], len(lengths))


def prefix_tree(ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct prefix's last word and parent, shortest first; and the prefix that each token ends."""
    nodes, levels, size = np.empty(len(ids), np.int64), [], 0
    ends = lengths.cumsum()
    places, parents = ends - lengths, np.full(len(lengths), -1)
    while len(places):
        keys, own = np.unique(parents << 32 | ids[places] + 1, return_inverse=True)
        levels.append(keys)
        nodes[places], size = size + own, size + len(keys)
        longer = places + 1 < ends
        parents, places, ends = nodes[places[longer]], places[longer] + 1, ends[longer]
    keys = np.concatenate(levels)
    return ((keys & 0xFFFFFFFF) - 1).astype(np.int32), (keys >> 32).astype(np.int32), nodes
