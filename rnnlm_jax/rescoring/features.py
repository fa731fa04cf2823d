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
    """Adds to N-best lists a feature for each language model, and one for the length in words."""

    def __init__(
        self,
        lms: Sequence[ScorerSource],
        encoding: str = "utf-8",
        subwords: str = "none",
        earlier: dict[str, FeatureModel] | None = None,
    ) -> None:
        """`encoding` is that of any ARPA files. `earlier` records the models that scored the lists before."""
        self._lms = lms
        self._scorers = [as_scorer(lm, encoding) for lm in lms]
        self._subwords = subwords
        self.names: list[str] = []  # of the added features: the models' in order, and then any length
        self.feature_models = dict(earlier or {})
        # The last argument and result of `matched`, so that its warnings are given only once.
        self._matched: tuple[FeatureWeights, FeatureWeights] | None = None

    @property
    def models(self) -> list[IncrementalModel]:
        """The language models, for a search that scores word by word. Sentence scorers are refused."""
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
            name = next(f"{stem}{number}" for number in count() if f"{stem}{number}" not in taken)
            self.names.append(name)
            taken.add(name)
            fingerprint = scorer.model.fingerprint() if isinstance(scorer, ModelScorer) else scorer.name
            path = absolute_path(path_of(lm)) or name_of(lm)
            self.feature_models[name] = FeatureModel(path, fingerprint, self._subwords)
        if LENGTH not in taken:
            self.names.append(LENGTH)

    def matched(self, weights: FeatureWeights) -> FeatureWeights:
        """Rename each model's weight to that model's feature in these lists. Call `settle_names` first."""
        if self._matched is None or self._matched[0] is not weights:
            self._matched = weights, weights.matched_to(self.feature_models)
        return self._matched[1]

    def added_to(self, lists: NBest) -> NBest:
        """The `lists` with the features added. Each distinct string is scored once."""
        self.settle_names(lists.features)
        distinct: dict[str, int] = {}
        inverse = np.array([distinct.setdefault(text, len(distinct)) for text in lists.hypotheses])
        for name, scorer in zip(self.names, self._scorers, strict=False):
            scores = np.fromiter(scorer.score(list(distinct)), float)
            if len(scores) != len(distinct) or not np.isfinite(scores).all():
                raise UserError(
                    f"{scorer.name} gave {np.isfinite(scores).sum():,} finite scores for {len(distinct):,} "
                    "sentences. It must give one for each."
                )
            # Rounded as they are written, so that the written list ranks as this one does.
            lists = lists.with_feature(name, scores.round(4)[inverse])
        if LENGTH not in lists.features or lists.features[LENGTH].rows is not None:
            lengths = np.array([text.count(" ") + bool(text) for text in distinct], float)
            lists = lists.with_feature(LENGTH, lengths[inverse])
        return lists

    def warn_of_unknown_words(self) -> None:
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            if isinstance(scorer, ModelScorer) and scorer.unknown > 0.2 * scorer.tokens:
                log.warning(
                    f"{name_of(lm)} does not know {scorer.unknown / scorer.tokens:.0%} of the hypotheses' "
                    "tokens. Check that it was trained on their language, case and tokenisation, and see "
                    "subwords=."
                )
