"""A rescored system: other models in the place of the language-model feature, tuned on dev."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.core.files import write_lines
from rnnlm_jax.experiment.first_pass import LISTS_FILE, DecoderWeights, FirstPass
from rnnlm_jax.experiment.given_lists import UNLISTED
from rnnlm_jax.experiment.inputs import References
from rnnlm_jax.experiment.perplexities import Figures
from rnnlm_jax.experiment.stages import Stage, Stages, stage
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureModel, FeatureWeights, read_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.protocols import PairScorer
from rnnlm_jax.lm.sentence_scores import ModelScorer
from rnnlm_jax.models.loading import open_scorer
from rnnlm_jax.models.pretrained import AnyPretrained
from rnnlm_jax.text.reading import read_lines
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.options import UNKNOWN_PENALTY
from rnnlm_jax.translation.tuple_model import TUPLE_LM
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.pool import Pool

BEST_FILE = "best.txt"
NGRAM, NETWORK, MIXTURE, TUPLE_NETWORK = "NgramLM0", "RNNLM0", "MixLM0", "TupleNetwork0"
PRETRAINED = "PretrainedLM0"
# The `Row.lm` of the system with the models that see the source.
TRANSLATION = "translation"


@dataclass(frozen=True)
class Row:
    """The columns of a row of result.json that say which models rescored the lists."""

    lm: str
    order: int
    bptt: int | None = None
    smoothing: str | None = None
    min_count: int | None = None
    units: str = "words"
    beam: int | None = None  # of the search with an attention model

    def name(self, usual_smoothing: str) -> str:
        """It shows any settings that are not the usual."""
        name = f"{self.lm}-{self.order}"
        name += f"-k{self.min_count}-{self.units}" if self.min_count else ""
        name += "" if self.bptt in (None, self.order) else f"-bptt{self.bptt}"
        name += "-search" if self.beam else ""
        is_usual = self.smoothing in (None, usual_smoothing)
        return name if is_usual else f"{name}-{self.smoothing}"


@dataclass(frozen=True)
class Tuned:
    """The weights and the dev translations are in the stage's folder."""

    bleu: float


class SecondPass(NamedTuple):
    """Further lists, from a search whose `weights` follow from those that were `tuned` for rescoring."""

    tuned: Stage[Tuned]
    weights: Stage[DecoderWeights]
    dev: Stage[object]
    test: Stage[object]


class System(NamedTuple):
    name: str
    row: Row
    models: dict[str, Stage[Figures]]  # by their features' names
    first_pass: FirstPass
    tuned: Stage[Tuned]
    tested: Stage[None]
    second_pass: SecondPass | None

    @property
    def reported(self) -> Stage[Figures] | None:
        """The model whose perplexity the row gives: the only one, or with tuples the network."""
        return list(self.models.values())[-1] if len(self.models) == 1 or self.row.min_count else None

    @property
    def figures(self) -> Figures:
        return self.reported.output if self.reported else Figures()

    def translations(self) -> list[str]:
        return list(read_lines(self.tested.folder / BEST_FILE))

    def stage_paths(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "models": {feature: model.relative_path for feature, model in self.models.items()},
            **{role: made.relative_path for role, made in self.first_pass.models.stages.items()},
            "first_weights": self.first_pass.tuned.relative_path,
            "weights": self.tuned.relative_path,
            "search_weights": self.second_pass and self.second_pass.weights.relative_path,
        }


def model_scores(
    lists: NBest, model: IncrementalModel | PairModel, of_tuples: bool, source: Sentences | None = None
) -> np.ndarray:
    """Each hypothesis's log10 probability, as `rescore` gives it, so that weights serve there too."""
    if isinstance(model, PairModel):
        assert source is not None and isinstance(lists.hypotheses, Sentences)
        return model.score_lists(source, lists.sentences, lists.hypotheses)
    text = lists.tuples if of_tuples else lists.hypotheses
    assert text is not None
    return ModelScorer(model).score(text)


def in_place_of(lists: NBest, replaced: str, added: dict[str, np.ndarray]) -> NBest:
    """The lists with the `added` features instead of the `replaced` one."""
    lists = lists.without_feature(replaced)
    for name, values in added.items():
        lists = lists.with_feature(name, values)
    return lists.in_float32()


class ListScorer:
    """Scores stages' lists with stages' models. Systems share both, so the latest results are kept."""

    def __init__(self, stages: Stages, texts: Texts, dev_objective: Objective) -> None:
        self.stages, self.texts, self.objective = stages, texts, dev_objective
        self.pretrained: dict[Path, AnyPretrained] = {}  # by their stages' folders
        self.lists = lru_cache(2)(lambda folder: load_lists(folder / LISTS_FILE))
        self.statistics = lru_cache(2)(self._statistics)
        self._log10_probs = lru_cache(16)(self._scores)
        self._fingerprint = cache(lambda folder: open_scorer(folder).fingerprint())

    def stage_for(self, model: AnyPretrained, number: int) -> Stage[Figures]:
        made = _stand_in(self.stages, model.fingerprint(), model.source, number=number)
        self.pretrained[made.folder] = model
        return made

    def rescored(
        self, lists: Stage[object], part: str, replaced: str, models: dict[str, Stage[Figures]]
    ) -> NBest:
        added = {
            name: self._log10_probs(lists.folder, part, one.folder, name == TUPLE_NETWORK)
            for name, one in models.items()
        }
        return in_place_of(self.lists(lists.folder), replaced, added)

    def described(self, model: Stage[Figures]) -> FeatureModel:
        if pretrained := self.pretrained.get(model.folder):
            return FeatureModel(pretrained.source, pretrained.fingerprint(), "none")
        return FeatureModel(model.relative_path, self._fingerprint(model.folder), "none")

    def _scores(self, lists: Path, part: str, model: Path, of_tuples: bool) -> np.ndarray:
        if pretrained := self.pretrained.get(model):
            hypotheses = self.texts.readable(self.lists(lists).hypotheses)
            if not isinstance(pretrained, PairScorer):
                return pretrained.score(hypotheses)
            sources = self.texts.as_given(part, 0)
            return pretrained.score_pairs([sources[line] for line in self.lists(lists).sentences], hypotheses)
        return model_scores(self.lists(lists), open_scorer(model), of_tuples, self.texts.sides[part][0])

    def _statistics(self, folder: Path) -> np.ndarray:
        lists = self.lists(folder)
        return self.objective.statistics(lists.sentences, list(lists.hypotheses))


@dataclass(frozen=True)
class _Rescoring:
    """The lists of one pass or two, with `models` in the place of the decoder's language model."""

    first_pass: FirstPass
    second_pass: SecondPass | None
    models: dict[str, Stage[Figures]]
    scorer: ListScorer

    @property
    def identity(self) -> list[object]:
        return [*self.lists("dev"), *self.models.values()]

    def lists(self, part: str) -> list[Stage[object]]:
        return [getattr(one, part) for one in (self.first_pass, self.second_pass) if one]

    def of(self, part: str) -> NBest:
        replaced = self.first_pass.tuned.output.lm_feature
        return reduce(
            NBest.joined, (self.scorer.rescored(one, part, replaced, self.models) for one in self.lists(part))
        )


def rescored_system(
    scorer: ListScorer,
    name: str,
    row: Row,
    lists: FirstPass,
    models: dict[str, Stage[Figures]],
    tuning: TuneConfig,
    second_pass: SecondPass | None,
) -> System:
    rescoring = _Rescoring(lists, second_pass, models, scorer)
    tuned = _tune(scorer.stages, rescoring, References(scorer.texts, "dev"), tuning, name=name)
    tested = _rerank(scorer.stages, tuned, *rescoring.lists("test"), rescoring=rescoring)
    return System(name, row, models, lists, tuned, tested, second_pass)


@stage("pretrained-{number}")
def _stand_in(out: Path, fingerprint: str, source: str, *, number: int) -> Figures:
    """A pretrained model is too large to copy."""
    return Figures()


@stage("system-{name}", revision=2)
def _tune(
    out: Path, rescoring: _Rescoring, references: References, config: TuneConfig, *, name: str
) -> Tuned:
    first_pass, scorer = rescoring.first_pass, rescoring.scorer
    lists = rescoring.of("dev")
    if rescoring.second_pass:
        start = read_weights(rescoring.second_pass.tuned.folder, "utf-8")
    else:
        before, replaced = read_weights(first_pass.tuned.folder, "utf-8"), first_pass.tuned.output.lm_feature
        old = scorer.lists(first_pass.dev.folder)
        start = _starting_weights(old, before, replaced, lists, list(rescoring.models))
    statistics = np.vstack([scorer.statistics(one.folder) for one in rescoring.lists("dev")])
    pool = Pool(scorer.objective, lists, statistics)
    weights = pool.search(
        start, [name for name in lists.features if name not in (UNKNOWN_PENALTY, UNLISTED)], config
    )
    replace(weights, models={name: scorer.described(model) for name, model in rescoring.models.items()}).save(
        out
    )
    write_lines(out / BEST_FILE, lists.best(weights))
    return Tuned(scorer.objective.bleu(pool.sums(weights)))


@stage("{tuned.folder.name}-test")
def _rerank(out: Path, tuned: Stage[Tuned], *lists: Stage[object], rescoring: _Rescoring) -> None:
    best = rescoring.of("test").best(read_weights(tuned.folder, "utf-8"))
    write_lines(out / BEST_FILE, rescoring.scorer.texts.readable(best))


def _starting_weights(
    old: NBest, weights: FeatureWeights, replaced: str, new: NBest, added: list[str]
) -> FeatureWeights:
    """New features begin with equal shares of the influence of the one that they replace or join.

    A feature's influence is the standard deviation of its weighted values within a sentence's list.
    """

    def deviation(scores: np.ndarray) -> float:
        means = np.bincount(old.sentences, scores) / np.bincount(old.sentences)
        return float(np.std(scores - means[old.sentences]))

    successors = {replaced: [name for name in added if name != TUPLE_NETWORK]}
    if TUPLE_NETWORK in added:
        successors[TUPLE_LM] = [TUPLE_LM, TUPLE_NETWORK]
    start = {name: values for name, values in weights.features.items() if name != replaced}
    for original, names in successors.items():
        alone = FeatureWeights(0.0, {original: weights.features.get(original, [])})
        share = deviation(old.scores(alone)) / len(names)
        for name in names:
            unweighted = deviation(new.matrix([name])[:, 0])
            start[name] = [share / unweighted if unweighted else 0.0]
    return FeatureWeights(0.0, start)
