"""Downhill simplex (Nelder and Mead), from several starts."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import optimize

# So many searches start from the same best point. It is not the number of cores, so that results do not vary.
_SIDE_BY_SIDE = 2


def minimize(
    cost: Callable[[np.ndarray], float],
    start: np.ndarray,
    *,
    restarts: int = 0,
    seed: int = 1,
    flat: bool = False,
) -> np.ndarray:
    """The best point found, which is never worse than `start`. Steps begin at a size of 1.

    A simplex can collapse before it reaches a minimum, so each restart opens a new one, turned at random,
    near the best point so far. A cost that is `flat` in steps does not repay a fine search.
    """
    generator, size = np.random.default_rng(seed), len(start)
    tolerances = (
        {"xatol": 0.02, "fatol": np.inf, "maxfev": 50 * size} if flat else {"xatol": 1e-3, "fatol": 1e-8}
    )

    def search(simplex: np.ndarray) -> Any:
        return optimize.minimize(
            cost, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, **tolerances}
        )

    def simplex_near(point: np.ndarray) -> np.ndarray:
        edges = np.linalg.qr(generator.normal(size=(size, size))).Q * 2 ** generator.uniform(-2, 1)
        return point + generator.normal(size=size) @ edges / size + np.vstack([np.zeros(size), edges])

    best = search(start + np.vstack([np.zeros(size), np.eye(size)]))
    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        for done in range(0, restarts, _SIDE_BY_SIDE):
            simplexes = [simplex_near(best.x) for _ in range(min(_SIDE_BY_SIDE, restarts - done))]
            best = min(best, *pool.map(search, simplexes), key=lambda found: found.fun)
    return np.asarray(best.x)
