"""Adding language models' scores, and the length, to hypotheses."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count

import numpy as np

from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.language_model import SavedModel
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.weights import LENGTH, FeatureModel, Weights
from rnnlm_jax.search.prefixes import known_ids, sentence_log10_probs
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.vocabulary import OOV_ID

log = logging.getLogger(__name__)


class FeatureAdder:
    def __init__(
        self,
        lms: Sequence[PathLike],
        encoding: str = "utf-8",
        subwords: str = "none",
        earlier: dict[str, FeatureModel] | None = None,
    ) -> None:
        """`encoding` is that of any ARPA files. `earlier` has the models of features that the lists have."""
        if isinstance(lms, str):
            raise TypeError("lms takes a list of paths: pass [path] for just one.")
        self._paths, self.models = lms, [open_model(user_path(lm), encoding=encoding) for lm in lms]
        self.names: list[str] = []
        self._subwords, self.feature_models = subwords, dict(earlier or {})
        self._matched: tuple[Weights, Weights] | None = None
        self._tokens, self._unknown = np.zeros((2, len(lms)), int)

    def settle_names(self, present: Iterable[str]) -> None:
        """The first call does, as the first names that are not `present`."""
        if not self.names:
            taken = set(present)
            for model in self.models:
                free = (f"{model.feature_name}{number}" for number in count())
                self.names.append(next(name for name in free if name not in taken and name not in self.names))
            self.names += [LENGTH] * (LENGTH not in taken)
            for name, path, model in zip(self.names, self._paths, self.models, strict=False):
                self.feature_models[name] = FeatureModel(
                    str(user_path(path).absolute()), model.fingerprint(), self._subwords
                )

    def matched(self, weights: Weights) -> Weights:
        """Once the names are settled: the `weights`, each under the name of its own model's feature."""
        if self._matched is None or self._matched[0] is not weights:
            self._matched = weights, weights.matched_to(self.feature_models)
        return self._matched[1]

    def add_to(self, hypotheses: Sequence[Hypothesis]) -> None:
        self.settle_names(chain.from_iterable(hypothesis.features for hypothesis in hypotheses))
        texts = list(dict.fromkeys(hypothesis.text for hypothesis in hypotheses))
        for index, (name, model) in enumerate(zip(self.names, self.models, strict=False)):
            ids, lengths = _encoded(model, texts)
            self._tokens[index] += len(ids)
            self._unknown[index] += (ids == OOV_ID).sum()
            scores = sentence_log10_probs(model, ids, lengths)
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


def _encoded(model: SavedModel, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """The ids of all `texts` end to end, and each one's length, with `</s>`."""
    lengths = []

    # One sentence at a time, so that its words are looked up while the processor's cache holds them.
    def sentences() -> Iterator[list[str]]:
        for words in model.normalizer.sentences(texts, "The hypotheses"):
            words.append(END)
            lengths.append(len(words))
            yield words

    return known_ids(model, chain.from_iterable(sentences())), np.array(lengths)
