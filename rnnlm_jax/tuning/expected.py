"""Minimum risk training: the objective of the statistics that a softmax over each list expects."""

from collections.abc import Callable

import numpy as np
from scipy import optimize

Cost = Callable[[np.ndarray], float]

# L2 penalties on the scale of the starting scores and on each change, chosen on held-out sentences. The loss
# is a sum over sentences, so they count for less as the sentences grow in number.
_SCALE_PENALTY, _CHANGE_PENALTY = 0.03, 2.0
# The weights are divided by the scale, so that the total's stays as it was.
_FIRST_SCALE, _LEAST_SCALE = 2.0, 0.05
_MAX_STEPS = 100
# For finite differences of the statistics, which are counts.
_STEP = 1e-3


class ExpectedCost:
    """The cost of the expected statistics, when a hypothesis's logit is its row of `table` times a point.

    The rows of `table` and `statistics` are grouped by sentence, and `sizes` counts each sentence's.
    """

    def __init__(self, sizes: np.ndarray, table: np.ndarray, statistics: np.ndarray, cost: Cost) -> None:
        self._sizes, self._table, self._statistics, self._cost = sizes, table, statistics, cost
        self._firsts = sizes.cumsum() - sizes

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost and its gradient."""
        logits = self._table @ point
        shares = np.exp(logits - self._within_sentences(np.maximum, logits))
        shares /= self._within_sentences(np.add, shares)
        sums = shares @ self._statistics
        return self._cost(sums), (shares * self._losses(shares, sums)) @ self._table

    def deviation(self) -> float:
        """The standard deviation, within sentences, of what a hypothesis adds to the cost."""
        shares = np.repeat(1 / self._sizes, self._sizes)
        return float(self._losses(shares, shares @ self._statistics).std())

    def _losses(self, shares: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """What each hypothesis adds to the cost, beyond its sentence's expectation and to first order."""
        slopes = [self._cost(sums + step) - self._cost(sums - step) for step in _STEP * np.eye(len(sums))]
        losses = self._statistics @ slopes / (2 * _STEP)
        return losses - self._within_sentences(np.add, shares * losses)

    def _within_sentences(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(function.reduceat(values, self._firsts), self._sizes)


def minimize_expected(
    expected: ExpectedCost, size: int, limits: np.ndarray, visit: Callable[[np.ndarray], object]
) -> np.ndarray:
    """The `size` weights of the table's further columns, when that of the first, the starting scores, is 1.

    The softmax's scale is searched too. No row of `limits` has a negative product with all the weights.
    `visit` is given the weights after each step.
    """
    # In this unit the same penalties suit every metric.
    unit = expected.deviation()
    if unit < 1e-12:
        return np.zeros(size)
    penalties = np.append(_SCALE_PENALTY, np.full(size, _CHANGE_PENALTY))

    def penalised(point: np.ndarray) -> tuple[float, np.ndarray]:
        cost, gradient = expected(point)
        return cost / unit + penalties @ point**2 / 2, gradient / unit + penalties * point

    point = optimize.minimize(
        penalised,
        np.append(_FIRST_SCALE, np.zeros(size)),
        jac=True,
        method="SLSQP",
        bounds=[(_LEAST_SCALE, None)] + [(None, None)] * size,
        constraints=[optimize.LinearConstraint(limits, lb=0)] if len(limits) else [],
        callback=lambda point: visit(point[1:] / point[0]),
        options={"maxiter": _MAX_STEPS, "ftol": 1e-4},
    ).x
    return np.asarray(point[1:] / point[0])
