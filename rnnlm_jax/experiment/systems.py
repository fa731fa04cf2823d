"""A rescored system: other models in the place of the language-model feature, tuned on dev."""

from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.files import write_lines
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import LISTS_FILE, FirstPass, dev_objective
from rnnlm_jax.experiment.given_lists import UNLISTED
from rnnlm_jax.experiment.stages import STAGES_FOLDER, Facts, Stage, Stages
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureModel, FeatureWeights, read_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.sentence_scores import ModelScorer
from rnnlm_jax.models.loading import open_model
from rnnlm_jax.models.pretrained import PretrainedModel
from rnnlm_jax.translation.options import UNKNOWN_PENALTY
from rnnlm_jax.translation.tuple_model import TUPLE_LM
from rnnlm_jax.tuning.pool import Pool

BEST_FILE = "best.txt"
NGRAM, NETWORK, MIXTURE, TUPLE_NETWORK = "NgramLM0", "RNNLM0", "MixLM0", "TupleNetwork0"
PRETRAINED = "PretrainedLM0"


class System(NamedTuple):
    models: dict[str, Stage]  # by their features' names
    first_pass: FirstPass
    tuned: Stage  # its folder has the weights and the dev translations, and its facts their `bleu`
    tested: Stage


def model_scores(lists: NBest, model: IncrementalModel, of_tuples: bool) -> np.ndarray:
    """Each hypothesis's log10 probability, as `rescore` gives it, so that weights serve there too."""
    text = lists.tuples if of_tuples else lists.hypotheses
    assert text is not None
    return ModelScorer(model).score(text)


def in_place_of(lists: NBest, replaced: str, added: dict[str, np.ndarray]) -> NBest:
    """The lists with the `added` features instead of the `replaced` one."""
    lists = lists.without_feature(replaced)
    for name, values in added.items():
        lists = lists.with_feature(name, values)
    return lists.in_float32()


class Rescorer:
    def __init__(self, config: ExperimentConfig, texts: Texts, stages: Stages) -> None:
        self._config, self._texts, self._stages = config, texts, stages
        self._objective = dev_objective(config, texts)
        # Systems share lists and models, and those of one first pass are built in a row.
        self._lists = lru_cache(2)(lambda folder: load_lists(folder / LISTS_FILE))
        self._log10_probs = lru_cache(8)(self._scores)
        self._fingerprint = cache(lambda folder: open_model(folder).fingerprint())
        self._statistics = lru_cache(1)(self._dev_statistics)
        self._pretrained: dict[Path, PretrainedModel] = {}  # by their stages' folders

    def stage_for(self, model: PretrainedModel, number: int) -> Stage:
        """A stage that stands for a pretrained model, which is too large to copy."""
        stage = self._stages.run(f"pretrained-{number}", [model.fingerprint(), model.source], lambda _: None)
        self._pretrained[stage.folder] = model
        return stage

    def _scores(self, lists: Path, model: Path, of_tuples: bool) -> np.ndarray:
        if model in self._pretrained:
            return self._pretrained[model].score(self._texts.readable(self._lists(lists).hypotheses))
        return model_scores(self._lists(lists), open_model(model), of_tuples)

    def _described(self, stage: Stage) -> FeatureModel:
        if model := self._pretrained.get(stage.folder):
            return FeatureModel(model.source, model.fingerprint(), "none")
        # The path is relative, since the experiment may move.
        return FeatureModel(f"{STAGES_FOLDER}/{stage.folder.name}", self._fingerprint(stage.folder), "none")

    def system(self, name: str, first_pass: FirstPass, models: dict[str, Stage]) -> System:
        """Add the `models`' scores to the first pass's lists, tune on dev, and translate test."""
        replaced = first_pass.tuned.facts["lm_feature"]
        config = self._config.tuning()

        def rescored(lists: Stage) -> NBest:
            added = {
                feature: self._log10_probs(lists.folder, model.folder, feature == TUPLE_NETWORK)
                for feature, model in models.items()
            }
            return in_place_of(self._lists(lists.folder), replaced, added)

        def tune(out: Path) -> Facts:
            lists = rescored(first_pass.dev)
            statistics = self._statistics(first_pass.dev.folder)
            before = read_weights(first_pass.tuned.folder, "utf-8")
            start = _starting_weights(
                self._lists(first_pass.dev.folder), before, replaced, lists, list(models)
            )
            pool = Pool(self._objective, lists, statistics)
            names = [name for name in lists.features if name not in (UNKNOWN_PENALTY, UNLISTED)]
            weights = pool.search(start, names, config)
            tuned_with = {feature: self._described(model) for feature, model in models.items()}
            replace(weights, models=tuned_with).save(out)
            write_lines(out / BEST_FILE, lists.best(weights))
            return {"bleu": self._objective.bleu(pool.sums(weights))}

        def test(out: Path) -> None:
            best = rescored(first_pass.test).best(read_weights(tuned.folder, "utf-8"))
            write_lines(out / BEST_FILE, self._texts.readable(best))

        needs = [first_pass.dev, *models.values(), *self._texts.scoring("dev"), config]
        tuned = self._stages.run(f"system-{name}", needs, tune)
        return System(
            models, first_pass, tuned, self._stages.run(f"system-{name}-test", [tuned, first_pass.test], test)
        )

    def _dev_statistics(self, folder: Path) -> np.ndarray:
        lists = self._lists(folder)
        return self._objective.statistics(lists.sentences, list(lists.hypotheses))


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
