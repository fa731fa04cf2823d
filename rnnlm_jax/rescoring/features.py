"""Adding models' scores, and the length, to N-best lists."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from itertools import count
from typing import TypeVar

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import absolute_path, user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.formats.entries import ANY_MARKS, DETOKENIZED, plain_text
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureModel, FeatureWeights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.protocols import PairScorer, ScorerSource, SentenceScorer
from rnnlm_jax.lm.sentence_scores import ModelScorer
from rnnlm_jax.lm.suitability import require_same_case
from rnnlm_jax.models.loading import as_model, name_of, open_scorer, path_of
from rnnlm_jax.models.pretrained import Pretrained, names_pretrained, open_pretrained
from rnnlm_jax.text.coverage import TextOptions, in_case_of, require_known
from rnnlm_jax.text.marked_pieces import marks_in, marks_of, recut

Item = TypeVar("Item")
Scorer = SentenceScorer | ModelScorer | PairScorer


def as_scorer(lm: ScorerSource, encoding: str = "utf-8") -> Scorer:
    if names_pretrained(lm):
        return open_pretrained(lm)
    if isinstance(lm, str | os.PathLike):
        model = open_scorer(user_path(lm), encoding=encoding)
        return model if isinstance(model, PairModel) else ModelScorer(model)
    # A model's own `score` takes one string, even if a user's subclass has a `name` too.
    if isinstance(lm, IncrementalModel) and type(lm).score is IncrementalModel.score:
        return ModelScorer(lm)
    return lm if isinstance(lm, SentenceScorer | PairScorer) else ModelScorer(as_model(lm, encoding))


def _cuts_words(scorer: Scorer) -> bool:
    """Whether it cuts words itself, and so must get plain text."""
    if isinstance(scorer, ModelScorer):
        return scorer.model.normalizer.cuts_words
    return isinstance(scorer, Pretrained | PairModel)


def _marks_needed(scorer: Scorer) -> str:
    """The subword marks of a model that was trained on text which was cut beforehand, or else `none`."""
    if isinstance(scorer, ModelScorer) and not _cuts_words(scorer):
        return marks_of(scorer.model.vocabulary)
    return "none"


def _in_own_case(scorer: Scorer) -> Scorer:
    if isinstance(scorer, PairModel):
        return scorer.in_own_case()
    if not isinstance(scorer, ModelScorer):
        return scorer
    model = copy(scorer.model)
    model.normalizer = in_case_of(model.vocabulary, model.normalizer)
    return ModelScorer(model)


class FeatureAdder:
    """Adds to N-best lists a feature for each model, and one for the length in words."""

    def __init__(
        self,
        lms: Sequence[ScorerSource],
        encoding: str,
        reader: HypothesisReader,
        options: TextOptions,
        on_misfit: Callable[[str], None],
    ) -> None:
        """`encoding` is that of any ARPA files. The `reader` of the lists must not have been read yet.

        `on_misfit` gets a message if weights were tuned with another model.
        """
        options.check()
        self._lms = lms
        self._options = options
        self._on_misfit = on_misfit
        self._as_given = [as_scorer(lm, encoding) for lm in lms]
        self._scorers = list(map(_in_own_case, self._as_given)) if options.match_case else self._as_given
        self._marks = list(map(_marks_needed, self._scorers))
        if any(map(_cuts_words, self._scorers)):
            reader.join_any_marks()
        elif self._word_models():
            reader.join_unless_tuned()
        self._subwords = reader.joining
        self._sources = _sources_for(lms, self._scorers, reader)
        self._has_begun = False
        self.names: list[str] = []  # of the added features: the models' in order, and then any length
        self.feature_models = reader.earlier_models()
        # The last argument and result of `matched`, so that its warnings are given only once.
        self._matched: tuple[FeatureWeights, FeatureWeights] | None = None

    @property
    def models(self) -> list[IncrementalModel]:
        """The language models, for a search that scores word by word. Sentence scorers are refused."""
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            if not isinstance(scorer, ModelScorer):
                raise UserError(f"{name_of(lm)} scores only whole sentences. Leave out whole_graph=true.")
        return [scorer.model for scorer in self._scorers if isinstance(scorer, ModelScorer)]

    def _word_models(self) -> list[tuple[ScorerSource, IncrementalModel]]:
        """The language models that were not trained on text which was cut beforehand."""
        listed = zip(self._lms, self._scorers, self._marks, strict=True)
        return [
            (lm, one.model) for lm, one, marks in listed if isinstance(one, ModelScorer) and marks == "none"
        ]

    def settle_names(self, present: Iterable[str]) -> None:
        """Give each model's feature the first name that is not `present`. Only the first call counts."""
        if self.names:
            return
        taken = set(present)
        for lm, scorer in zip(self._lms, self._as_given, strict=True):
            # Moses takes a name with an underscore for a sparse feature's.
            stem = re.sub(r"[^A-Za-z0-9.-]+", "-", scorer.name)
            name = next(f"{stem}{number}" for number in count() if f"{stem}{number}" not in taken)
            self.names.append(name)
            taken.add(name)
            model = scorer.model if isinstance(scorer, ModelScorer) else scorer
            fingerprint = (
                model.fingerprint()
                if isinstance(model, IncrementalModel | PairModel | Pretrained)
                else scorer.name
            )
            path = absolute_path(path_of(lm)) or name_of(lm)
            self.feature_models[name] = FeatureModel(path, fingerprint, self._subwords)
        if LENGTH not in taken:
            self.names.append(LENGTH)

    def matched(self, weights: FeatureWeights) -> FeatureWeights:
        """Rename each model's weight to that model's feature in these lists. Call `settle_names` first."""
        if self._matched is None or self._matched[0] is not weights:
            self._matched = weights, weights.matched_to(self.feature_models, self._on_misfit)
        return self._matched[1]

    def added_to(self, lists: NBest) -> NBest:
        """The `lists` with the features added. Each distinct string is scored once."""
        entries = lists.entries or ()
        is_detokenized = any(entry.tokens for entry in entries)
        if not self._has_begun:
            self._has_begun = True
            choices = lists.texts(lists.best_rows(FeatureWeights()))
            for lm, model in self._word_models():
                require_same_case(
                    model.vocabulary,
                    model.normalizer,
                    f"The hypotheses under {name_of(lm)}",
                    choices,
                    self._options,
                )
            for lm, scorer in zip(self._lms, self._scorers, strict=True):
                if isinstance(scorer, PairModel):
                    sources, under = self._sources.values(), f"under {name_of(lm)}"
                    scorer.require_suited(f"The sources {under}", sources, True, self._options)
                    scorer.require_suited(f"The hypotheses {under}", choices, False, self._options)
            if is_detokenized:
                self._subwords = DETOKENIZED
            elif self._subwords == ANY_MARKS:
                self._subwords = marks_in(" ".join(entry.pieces for entry in entries))
        self.settle_names(lists.features)
        plain = _distinct(lists.hypotheses)
        for name, scorer, marks in zip(self.names, self._scorers, self._marks, strict=False):
            if isinstance(scorer, PairScorer):
                texts = _tokens_for(scorer, lists, is_detokenized) or lists.hypotheses
                pairs, inverse = _distinct(zip(lists.sentences.tolist(), texts, strict=True))
                distinct = [text for _, text in pairs]
                values = scorer.score_pairs([self._sources[sentence] for sentence, _ in pairs], distinct)
            else:
                distinct, inverse = _as_trained_on(scorer, marks, lists, is_detokenized) or plain
                values = scorer.score(list(distinct))
            scores = np.fromiter(values, float)
            if len(scores) != len(distinct) or not np.isfinite(scores).all():
                raise UserError(
                    f"{scorer.name} gave {np.isfinite(scores).sum():,} finite scores for {len(distinct):,} "
                    "sentences. It must give one for each."
                )
            # Rounded as they are written, so that the written list ranks as this one does.
            lists = lists.with_feature(name, scores.round(4)[inverse])
        if LENGTH not in lists.features or lists.features[LENGTH].rows is not None:
            distinct, inverse = plain
            lengths = np.array([text.count(" ") + bool(text) for text in distinct], float)
            lists = lists.with_feature(LENGTH, lengths[inverse])
        return lists

    def require_known_words(self) -> None:
        for lm, scorer in zip(self._lms, self._scorers, strict=True):
            if isinstance(scorer, ModelScorer):
                require_known(
                    f"The hypotheses under {name_of(lm)}", scorer.unknown, scorer.words, self._options.max_oov
                )


def _sources_for(
    lms: Sequence[ScorerSource], scorers: Sequence[Scorer], reader: HypothesisReader
) -> dict[int, str]:
    """By sentence id, and without any subword marks, if a model needs them."""
    readers = [lm for lm, scorer in zip(lms, scorers, strict=True) if isinstance(scorer, PairScorer)]
    if not readers:
        if reader.source_text:
            warn("No model reads source=.")
        return {}
    if reader.source_text is None:
        raise UserError(f"{name_of(readers[0])} needs the sentences that were translated. Add source=FILE.")
    return {sentence: plain_text(line, ANY_MARKS) for sentence, line in reader.source_sentences().items()}


def _as_trained_on(
    scorer: Scorer, marks: str, lists: NBest, is_detokenized: bool
) -> tuple[list[str], np.ndarray] | None:
    """As `_distinct`, if the model needs another form of the hypotheses than their plain text."""
    entries = lists.entries or ()
    if not isinstance(scorer, ModelScorer):
        return None
    if marks != "none":
        lines = (entry.pieces for entry in entries) if entries else lists.hypotheses
        distinct, inverse = _distinct(map(scorer.model.normalizer.respelled, lines))
        return [recut(line, scorer.model.vocabulary, marks) for line in distinct], inverse
    tokens = _tokens_for(scorer.model, lists, is_detokenized)
    return None if tokens is None else _distinct(tokens)


def _tokens_for(model: object, lists: NBest, is_detokenized: bool) -> list[str] | None:
    """The decoder's own tokens, for a model that does not tokenise and so was trained on text like them."""
    if (
        is_detokenized
        and isinstance(model, IncrementalModel | PairModel)
        and model.normalizer.tokenize == "none"
    ):
        return [plain_text(entry.pieces, ANY_MARKS) for entry in lists.entries or ()]
    return None


def _distinct(texts: Iterable[Item]) -> tuple[list[Item], np.ndarray]:
    """The distinct texts, and the index of each text among them."""
    numbers: dict[Item, int] = {}
    inverse = np.array([numbers.setdefault(text, len(numbers)) for text in texts])
    return list(numbers), inverse
