"""The hypotheses that tuning chooses among, and one search over them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.rescoring.config import TuneConfig
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.lines import gathered
from rnnlm_jax.rescoring.ranking import best_of_each
from rnnlm_jax.rescoring.surface import Objective, Surface
from rnnlm_jax.rescoring.weights import FeatureCensus, Weights, is_added, listed

MAX_WEIGHTS = 200


class Pool:
    """`first` is the lowest sentence id."""

    def __init__(self, objective: Objective, first: int) -> None:
        self._objective, self._first = objective, first
        self.hypotheses: list[Hypothesis] = []
        self.census = FeatureCensus()
        self.sentences = np.zeros(0, np.int64)
        self._statistics: list[np.ndarray] = []
        self._scored: tuple[Weights | None, np.ndarray] = None, np.zeros(0)

    def extend(self, hypotheses: Sequence[Hypothesis]) -> None:
        sentences = np.array([hypothesis.sentence for hypothesis in hypotheses]) - self._first
        self._statistics.append(self._objective.statistics(sentences, [h.text for h in hypotheses]))
        self.hypotheses += hypotheses
        self.sentences = np.append(self.sentences, sentences)
        self.census.count(hypotheses)

    def scores(self, weights: Weights) -> np.ndarray:
        if self._scored[0] is not weights or len(self._scored[1]) < len(self.hypotheses):
            self._scored = weights, np.fromiter(map(weights.score, self.hypotheses), float)
        return self._scored[1]

    def sums(self, scores: np.ndarray) -> np.ndarray:
        return np.concatenate(self._statistics)[best_of_each(self.sentences, scores)].sum(axis=0)

    def tuned_names(self, config: TuneConfig) -> list[str]:
        widths = self.census.widths
        for key in ("fixed", "nonnegative"):
            if others := [name for name in getattr(config, key) if name not in widths and name != "total"]:
                raise UserError(
                    f"{key}= names {listed(others)}, and the features are {listed(widths)}. Correct it."
                )
        added = list(filter(is_added, widths))
        keywords = {"auto": added or widths, "added": added, "all": widths, "listed": widths}
        if unknown := [name for name in config.feature_names if name not in widths and name not in keywords]:
            raise UserError(
                f"features={config.features} names {listed(unknown)}, and the features are {listed(widths)}. "
                "Give some of those, or auto, added, all or listed."
            )
        chosen = {name for entry in config.feature_names for name in keywords.get(entry, [entry])}
        names = [name for name in widths if name in chosen]
        names = [name for name in names if name not in config.fixed]
        if not 0 < (count := sum(widths[name] for name in names)) <= MAX_WEIGHTS:
            raise UserError(
                f"features={config.features} leaves {count:,} weights to tune, and the simplex takes from 1 "
                f"to {MAX_WEIGHTS}. Add a model with lm=MODEL, and tune features=added."
            )
        return names

    def search(self, start: Weights, config: TuneConfig, costs: list[float]) -> tuple[Weights, np.ndarray]:
        """The best weights found, never worse than `start`, and their sums. Extends the list of `costs`."""
        names, widths = self.tuned_names(config), self.census.widths
        zeros = {name: [0.0] * widths[name] for name in names}
        labels = [name for name in names for _ in zeros[name]]
        before = np.array([weight for name in names for weight in start.features.get(name, zeros[name])])
        lowest = np.where(np.isin(labels, config.nonnegative), 0, -np.inf)
        columns = np.hstack([[h.features.get(name, zeros[name]) for h in self.hypotheses] for name in names])
        scores = self.scores(start)
        surface = Surface(self.sentences, scores, columns, np.concatenate(self._statistics))
        found = surface.search(self._objective, before, lowest, config.restarts, config.seed, costs)
        # The search ran in float32, so check its result as rescoring will compute it.
        candidates = [
            replace(
                start,
                features=start.features | gathered(zip(labels, values.tolist(), strict=True)),
                of_decoder=False,
            )
            for values in (before, found)
        ]
        sums = [self.sums(scores), self.sums(self.scores(candidates[1]))]
        return min(zip(candidates, sums, strict=True), key=lambda pair: self._objective.cost(pair[1]))

    def random_weights(self, config: TuneConfig) -> Weights:
        """For the features that are tuned, from 0 to 1."""
        generator = np.random.default_rng(config.seed)
        widths = self.census.widths
        return Weights(
            0.0, {name: generator.random(widths[name]).tolist() for name in self.tuned_names(config)}
        )
