"""The objective as a function of the weights: an argmax in each sentence, and a sum of statistics."""

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.core.simplex import minimize
from rnnlm_jax.tuning.objective import Objective


class Surface:
    """The error surface of fixed N-best lists, laid out for fast evaluation.

    `scores` [hypotheses] are those under the starting weights, `columns` [hypotheses, weights] the features
    whose weights are tuned, and `statistics` [hypotheses, statistics] the objective's.
    """

    def __init__(
        self, sentences: np.ndarray, scores: np.ndarray, columns: np.ndarray, statistics: np.ndarray
    ) -> None:
        order = np.argsort(sentences, kind="stable")
        self._bounds = np.searchsorted(sentences[order], np.arange(sentences.max() + 2))
        firsts = self._bounds[:-1]
        sizes = np.diff(self._bounds)
        table = np.column_stack([scores, columns])[order]
        # Only differences within a sentence count, and those survive the rounding to float32.
        table -= np.repeat(table[firsts], sizes, axis=0)
        centred = table - np.repeat(np.add.reduceat(table, firsts) / sizes[:, None], sizes, axis=0)
        covariance = centred.T @ centred / len(table)
        self.spread = float(np.sqrt(covariance[0, 0]))  # the scores' standard deviation within sentences
        self._covariance = covariance[1:, 1:]
        self._table = np.concatenate(
            [block.T.ravel() for block in np.split(table, firsts[1:])], dtype=np.float32
        )
        self._statistics = statistics[order]
        self._longest = sizes.max()

    def directions(self) -> np.ndarray:
        """Changes of the weights, [directions, weights], that move the scores independently and by 1.

        Features differ in scale and go together, which would leave the simplex a narrow, slanting valley.
        A weight that can change no ranking stays as it is.
        """
        scales = np.sqrt(np.diag(self._covariance))
        scales = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 1e-9)
        variances, axes = np.linalg.eigh(self._covariance * scales * scales[:, None])
        useful = variances > 1e-7
        return (axes[:, useful] / np.sqrt(variances[useful])).T * scales

    def search(
        self,
        objective: Objective,
        initial: np.ndarray,
        lower_bounds: np.ndarray,
        restarts: int,
        seed: int,
        costs: list[float],
    ) -> np.ndarray:
        """The best weights that the simplex finds from `initial`. Each point's cost is added to `costs`."""
        directions = self.directions() * (self.spread or 1)

        def weights_at(point: np.ndarray) -> np.ndarray:
            return np.maximum(initial + point @ directions, lower_bounds)

        def cost(point: np.ndarray) -> float:
            value = objective.cost(self.sums_after(weights_at(point) - initial))
            costs.append(value)
            return value

        point = np.zeros(len(directions))
        if len(directions):
            point = minimize(cost, point, restarts=restarts, seed=seed, flat=True)
        return weights_at(point)

    def sums_after(self, change: np.ndarray) -> np.ndarray:
        """The summed statistics of each sentence's best hypothesis, after this `change` of the weights."""
        sums = np.zeros(self._statistics.shape[1])
        scores = np.empty(self._longest, np.float32)
        _add_best(
            self._table, self._bounds, self._statistics, np.append(1, change).astype("f4"), scores, sums
        )
        return sums


# The caller allocates `scores` and `sums`, because allocation is slow for Numba to compile.
@njit(nogil=True)
def _add_best(
    table: np.ndarray,
    bounds: np.ndarray,
    statistics: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the statistics of each sentence's best hypothesis to `sums`. `scores` is scratch space.

    `table` has a block [weights, hypotheses] for each sentence. Unsigned indices let the loops vectorise.
    """
    for sentence in range(len(bounds) - 1):
        size = np.uint64(bounds[sentence + 1] - bounds[sentence])
        offset = np.uint64(bounds[sentence] * len(weights))
        for index in range(size):
            scores[index] = table[offset + np.uint64(index)]
        for column in range(1, len(weights)):
            offset += size
            weight = weights[column]
            for index in range(size):
                scores[index] += weight * table[offset + np.uint64(index)]
        best, highest = 0, scores[0]
        for index in range(size):
            if scores[index] > highest:
                best, highest = int(np.int64(index)), scores[index]
        for column in range(len(sums)):
            sums[column] += statistics[bounds[sentence] + best, column]
