"""The hypotheses that tuning chooses among, one search over them, and its cross-validation."""

from dataclasses import replace

import numpy as np

from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.search import search_surface
from rnnlm_jax.tuning.surface import Surface

_FOLDS = 5
_LEAST_SENTENCES = 2 * _FOLDS


class Pool:
    """Hypotheses' features and the objective's statistics, merged over rounds of tuning."""

    def __init__(self, objective: Objective, lists: NBest, statistics: np.ndarray | None = None) -> None:
        self.objective = objective
        self.first_id = int(lists.sentences.min())
        self.lists = replace(lists, hypotheses=[], entries=None, tuples=None)
        self._statistics = self.statistics_of(lists) if statistics is None else statistics

    def statistics_of(self, lists: NBest) -> np.ndarray:
        return self.objective.statistics(lists.sentences - self.first_id, list(lists.hypotheses))

    def extend(self, lists: NBest, statistics: np.ndarray | None = None) -> None:
        statistics = self.statistics_of(lists) if statistics is None else statistics
        self.lists = self.lists.followed_by(lists)
        self._statistics = np.vstack([self._statistics, statistics])

    def sums(self, weights: FeatureWeights) -> np.ndarray:
        """The statistics of the hypotheses that these weights choose, summed over sentences."""
        return self._statistics[self.lists.best_rows(weights)].sum(axis=0)

    def cost(self, weights: FeatureWeights) -> float:
        return self.objective.cost(self.sums(weights))

    def search(
        self, start: FeatureWeights, names: list[str], config: TuneConfig, costs: list[float] | None = None
    ) -> FeatureWeights:
        """The best weights found for the features `names`, never worse than `start`.

        The cost of every point that the search tries is appended to `costs`.
        """
        lists = self.lists
        column_names = lists.column_names(names)
        initial = np.array(column_weights(start, column_names))
        surface = Surface(lists.sentences, lists.scores(start), lists.matrix(names), self._statistics)
        nonnegative = np.isin(column_names, config.nonnegative)
        searched = search_surface(
            surface, self.objective.cost, initial, nonnegative, config, [] if costs is None else costs
        )
        # The search ran in float32, so check its result as rescoring will compute it.
        vectors = (
            gathered(zip(column_names, vector.tolist(), strict=True)) for vector in (initial, searched)
        )
        candidates = (replace(start, features=start.features | tuned, of_decoder=False) for tuned in vectors)
        return min(candidates, key=self.cost)

    def cross_validated_gain(
        self, start: FeatureWeights, names: list[str], config: TuneConfig
    ) -> float | None:
        """How much better than `start` the objective is, with each fold ranked by a search on the others.

        A fold is a run of sentences, since neighbours share a document. None if the sentences are too few.
        """
        lists, objective = self.lists, self.objective
        ids, places = np.unique(lists.sentences, return_inverse=True)
        if len(ids) < _LEAST_SENTENCES:
            return None
        folds = places * _FOLDS // len(ids)
        column_names = lists.column_names(names)
        initial = np.array(column_weights(start, column_names))
        nonnegative = np.isin(column_names, config.nonnegative)
        arrays = (lists.sentences, lists.scores(start), lists.matrix(names), self._statistics)
        # With its restarts, the simplex would take five times as long.
        config = replace(config, restarts=0)
        before, after = np.zeros((2, self._statistics.shape[1]))
        for fold in range(_FOLDS):
            others, own = (
                Surface(*(array[rows] for array in arrays)) for rows in (folds != fold, folds == fold)
            )
            searched = search_surface(others, objective.cost, initial, nonnegative, config, [])
            before += own.sums_after(np.zeros(len(initial)))
            after += own.sums_after(searched - initial)
        return 100 * (objective.cost(before) - objective.cost(after))
