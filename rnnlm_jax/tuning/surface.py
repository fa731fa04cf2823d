"""The objective as a function of the weights: an argmax in each sentence, and a sum of statistics."""

import numpy as np

from rnnlm_jax.core.jit import njit
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.simplex import minimize


class Surface:
    """Hypotheses with their `scores` at the start, and the `columns` [hypotheses, weights] that are tuned."""

    def __init__(
        self, sentences: np.ndarray, scores: np.ndarray, columns: np.ndarray, statistics: np.ndarray
    ) -> None:
        order = np.argsort(sentences, kind="stable")
        self._bounds = np.searchsorted(sentences[order], np.arange(sentences.max() + 2))
        firsts, sizes = self._bounds[:-1], np.diff(self._bounds)
        table = np.column_stack([scores, columns])[order]
        # Only differences within a sentence count, and those survive the rounding to float32.
        table -= np.repeat(table[firsts], sizes, axis=0)
        centred = table - np.repeat(np.add.reduceat(table, firsts) / sizes[:, None], sizes, axis=0)
        covariance = centred.T @ centred / len(table)
        self.spread, self._covariance = float(np.sqrt(covariance[0, 0])), covariance[1:, 1:]
        self._table = np.concatenate(
            [part.T.ravel() for part in np.split(table, firsts[1:])], dtype=np.float32
        )
        self._statistics, self._longest = statistics[order], sizes.max()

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
        before: np.ndarray,
        lowest: np.ndarray,
        restarts: int,
        seed: int,
        costs: list[float],
    ) -> np.ndarray:
        """The best weights found, from those `before` and no lower than `lowest`. Extends `costs`."""
        directions = self.directions() * (self.spread or 1)

        def weights_at(point: np.ndarray) -> np.ndarray:
            return np.maximum(before + point @ directions, lowest)

        def cost(point: np.ndarray) -> float:
            costs.append(found := objective.cost(self.sums_after(weights_at(point) - before)))
            return found

        point = np.zeros(len(directions))
        return weights_at(
            minimize(cost, point, restarts=restarts, seed=seed, flat=True) if len(point) else point
        )

    def sums_after(self, change: np.ndarray) -> np.ndarray:
        sums, scores = np.zeros(self._statistics.shape[1]), np.empty(self._longest, np.float32)
        _add_best(
            self._table, self._bounds, self._statistics, np.append(1, change).astype("f4"), scores, sums
        )
        return sums


# It is given its arrays, because allocating them is slow to compile.
@njit(nogil=True)
def _add_best(
    table: np.ndarray,
    bounds: np.ndarray,
    statistics: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`table` has a block [weights, hypotheses] for each sentence. Unsigned indices let loops vectorise."""
    for sentence in range(len(bounds) - 1):
        size = np.uint64(bounds[sentence + 1] - bounds[sentence])
        at = np.uint64(bounds[sentence] * len(weights))
        for index in range(size):
            scores[index] = table[at + np.uint64(index)]
        for column in range(1, len(weights)):
            at, weight = at + size, weights[column]
            for index in range(size):
                scores[index] += weight * table[at + np.uint64(index)]
        best, highest = 0, scores[0]
        for index in range(size):
            if scores[index] > highest:
                best, highest = int(np.int64(index)), scores[index]
        for column in range(len(sums)):
            sums[column] += statistics[bounds[sentence] + best, column]
