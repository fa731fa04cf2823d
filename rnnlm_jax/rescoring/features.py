"""Adding models' scores, and the length, to N-best lists."""

import logging
import re
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import absolute_path
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureModel, FeatureWeights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.protocols import SentenceScorer
from rnnlm_jax.lm.sentence_scores import ModelScorer
from rnnlm_jax.models.loading import ModelSource, as_model, name_of, path_of

log = logging.getLogger(__name__)

ScorerSource = ModelSource | SentenceScorer


def as_scorer(lm: ScorerSource, encoding: str = "utf-8") -> SentenceScorer | ModelScorer:
    return lm if isinstance(lm, SentenceScorer) else ModelScorer(as_model(lm, encoding))


class FeatureAdder:
    def __init__(
        self,
        lms: Sequence[ScorerSource],
        encoding: str = "utf-8",
        subwords: str = "none",
        earlier: dict[str, FeatureModel] | None = None,
    ) -> None:
        """`encoding` is that of any ARPA files. `earlier` has the models of features that the lists have."""
        if isinstance(lms, str):
            raise TypeError("lms takes a list of models or their paths: pass [path] for just one.")
        self._lms, self._scorers = lms, [as_scorer(lm, encoding) for lm in lms]
        self.names: list[str] = []
        self._subwords, self.feature_models = subwords, dict(earlier or {})
        self._matched: tuple[FeatureWeights, FeatureWeights] | None = None

    @property
    def models(self) -> list[IncrementalModel]:
        """For a search, which needs every model word by word."""
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            if not isinstance(scorer, ModelScorer):
                raise UserError(f"{name_of(lm)} scores only whole sentences. Leave out whole_graph=true.")
        return [scorer.model for scorer in self._scorers if isinstance(scorer, ModelScorer)]

    def settle_names(self, present: Iterable[str]) -> None:
        """Give each model's feature the first name that is not `present`. Only the first call counts."""
        if self.names:
            return
        taken = set(present)
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            # Moses takes a name with an underscore for a sparse feature's.
            stem = re.sub(r"[^A-Za-z0-9.-]+", "-", scorer.name)
            self.names.append(next(n for number in count() if (n := f"{stem}{number}") not in taken))
            taken.add(self.names[-1])
            fingerprint = scorer.model.fingerprint() if isinstance(scorer, ModelScorer) else scorer.name
            path = absolute_path(path_of(lm))
            self.feature_models[self.names[-1]] = FeatureModel(
                path or name_of(lm), fingerprint, self._subwords
            )
        if LENGTH not in taken:
            self.names.append(LENGTH)

    def matched(self, weights: FeatureWeights) -> FeatureWeights:
        """Once the names are settled: the `weights`, each under the name of its own model's feature."""
        if self._matched is None or self._matched[0] is not weights:
            self._matched = weights, weights.matched_to(self.feature_models)
        return self._matched[1]

    def added_to(self, lists: NBest) -> NBest:
        self.settle_names(lists.features)
        distinct: dict[str, int] = {}
        places = np.array([distinct.setdefault(text, len(distinct)) for text in lists.hypotheses])
        for name, scorer in zip(self.names, self._scorers, strict=False):
            scores = np.fromiter(scorer.score(list(distinct)), float)
            if len(scores) != len(distinct) or not np.isfinite(scores).all():
                raise UserError(
                    f"{scorer.name} gave {np.isfinite(scores).sum():,} finite scores for {len(distinct):,} "
                    "sentences. It must give one for each."
                )
            # Rounded as they are written, so that the written list ranks as this one does.
            lists = lists.with_feature(name, scores.round(4)[places])
        if LENGTH not in lists.features or lists.features[LENGTH].rows is not None:
            lengths = np.array([text.count(" ") + bool(text) for text in distinct], float)
            lists = lists.with_feature(LENGTH, lengths[places])
        return lists

    def warn_of_unknown_words(self) -> None:
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            if isinstance(scorer, ModelScorer) and scorer.unknown > 0.2 * scorer.tokens:
                log.warning(
                    f"{name_of(lm)} does not know {scorer.unknown / scorer.tokens:.0%} of the hypotheses' "
                    "tokens. Check that it was trained on their language, case and tokenisation, and see "
                    "subwords=."
                )
