"""One search of a surface for weights, by either method."""

import numpy as np

from rnnlm_jax.core.simplex import minimize
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.expected import Cost, ExpectedCost, minimize_expected
from rnnlm_jax.tuning.surface import Surface

# A weight that is this near its bound, in steps of the search, is at the bound but for rounding.
_ROUNDING = 1e-6


def search_surface(
    surface: Surface,
    cost_of: Cost,
    initial: np.ndarray,
    nonnegative: np.ndarray,
    config: TuneConfig,
    costs: list[float],
) -> np.ndarray:
    """The weights found from `initial`, or those if they are better. Each point's cost is added to `costs`.

    `cost_of` takes summed statistics, and `nonnegative` marks the weights that stay at 0 or above.
    """
    spread = (surface.spread if config.method == "simplex" else surface.median_spread) or 1
    directions = surface.directions() * spread
    if not len(directions):
        return initial
    steps = np.linalg.norm(directions, axis=0)
    bounded = nonnegative & (steps > 0)

    def weights_at(point: np.ndarray) -> np.ndarray:
        weights = initial + point @ directions
        return np.where(bounded & (weights < _ROUNDING * steps), 0.0, weights)

    def cost(point: np.ndarray) -> float:
        value = cost_of(surface.sums_after(weights_at(point) - initial))
        costs.append(value)
        return value

    point = np.zeros(len(directions))
    if config.method == "simplex":
        return weights_at(minimize(cost, point, restarts=config.restarts, seed=config.seed, flat=True))
    expected = ExpectedCost(surface.sizes, surface.along(directions) / spread, surface.statistics, cost_of)
    limits = np.vstack([initial, directions]).T[bounded] / steps[bounded, None]
    found = minimize_expected(expected, len(point), limits, cost)
    return weights_at(min(point, found, key=cost))
