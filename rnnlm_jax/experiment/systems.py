"""A rescored system: other models in the place of the language-model feature, tuned on dev."""

from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import LISTS_FILE, FirstPass, dev_objective
from rnnlm_jax.experiment.stages import STAGES_FOLDER, Facts, Stage, Stages
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.rescoring.list_tuning import tuned_weights
from rnnlm_jax.rescoring.lists import UNLISTED, Lists
from rnnlm_jax.rescoring.ranking import best_of_each
from rnnlm_jax.rescoring.weights import FeatureModel, Weights, read_weights
from rnnlm_jax.translation.options import UNKNOWN_PENALTY
from rnnlm_jax.translation.tuple_model import TUPLE_LM

BEST_FILE = "best.txt"
NGRAM, NETWORK, MIXTURE, TUPLE_NETWORK = "NgramLM0", "RNNLM0", "MixLM0", "TupleNetwork0"


class System(NamedTuple):
    models: dict[str, Stage]  # by their features' names
    first_pass: FirstPass
    tuned: Stage  # its folder has the weights and the dev translations, and its facts their `bleu`
    tested: Stage


class Rescorer:
    def __init__(self, config: ExperimentConfig, texts: Texts, stages: Stages) -> None:
        self._config, self._texts, self._stages = config, texts, stages
        self._objective = dev_objective(config, texts)
        # Systems share lists and models, and those of one first pass come together.
        self._lists = lru_cache(2)(lambda folder: Lists.load(folder / LISTS_FILE))
        self._log10_probs = lru_cache(8)(
            lambda lists, model, of_tuples: self._lists(lists).log10_probs(open_model(model), of_tuples)
        )
        self._fingerprint = cache(lambda folder: open_model(folder).fingerprint())
        self._statistics = lru_cache(1)(self._dev_statistics)

    def system(self, name: str, first_pass: FirstPass, models: dict[str, Stage]) -> System:
        replaced, config = first_pass.tuned.facts["lm_feature"], self._config.tuning()

        def rescored(lists: Stage) -> Lists:
            added = {
                feature: self._log10_probs(lists.folder, model.folder, feature == TUPLE_NETWORK)
                for feature, model in models.items()
            }
            return self._lists(lists.folder).with_features(replaced, added)

        def tune(out: Path) -> Facts:
            lists, statistics = rescored(first_pass.dev), self._statistics(first_pass.dev.folder)
            before = read_weights(first_pass.tuned.folder, "utf-8")
            start = _starting_weights(
                self._lists(first_pass.dev.folder), before, replaced, lists, list(models)
            )
            pool = (lists.sentences, lists.names, lists.features, statistics)
            weights = tuned_weights(*pool, self._objective, start, [UNKNOWN_PENALTY, UNLISTED], config)
            # Their paths are those within the experiment, which may move.
            tuned_with = {
                feature: FeatureModel(
                    f"{STAGES_FOLDER}/{model.folder.name}", self._fingerprint(model.folder), "none"
                )
                for feature, model in models.items()
            }
            replace(weights, models=tuned_with).save(out)
            lists.best(weights).write(out / BEST_FILE)
            sums = statistics[best_of_each(lists.sentences, lists.scores(weights))].sum(axis=0)
            return {"bleu": self._objective.bleu(sums)}

        def test(out: Path) -> None:
            rescored(first_pass.test).best(read_weights(tuned.folder, "utf-8")).write(out / BEST_FILE)

        needs = [first_pass.dev, *models.values(), *self._texts.scoring("dev"), config]
        tuned = self._stages.run(f"system-{name}", needs, tune)
        return System(
            models, first_pass, tuned, self._stages.run(f"system-{name}-test", [tuned, first_pass.test], test)
        )

    def _dev_statistics(self, folder: Path) -> np.ndarray:
        lists = self._lists(folder)
        return self._objective.statistics(lists.sentences, list(lists.hypotheses.texts()))


def _starting_weights(old: Lists, weights: Weights, replaced: str, new: Lists, added: list[str]) -> Weights:
    """The features that take one's place begin with equal shares of its sway within a list."""

    def spread(scores: np.ndarray) -> float:
        means = np.bincount(old.sentences, scores) / np.bincount(old.sentences)
        return float(np.std(scores - means[old.sentences]))

    heirs = {replaced: [name for name in added if name != TUPLE_NETWORK]}
    heirs |= {TUPLE_LM: [TUPLE_LM, TUPLE_NETWORK]} if TUPLE_NETWORK in added else {}
    start = {name: values for name, values in weights.features.items() if name != replaced}
    for giver, names in heirs.items():
        sway = spread(old.scores(Weights(0.0, {giver: weights.features.get(giver, [])}))) / len(names)
        spreads = {name: spread(new.features[:, new.names.index(name)]) for name in names}
        start |= {name: [sway / own if own else 0.0] for name, own in spreads.items()}
    return Weights(0.0, start)
