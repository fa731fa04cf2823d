"""Downhill simplex (Nelder and Mead), from several starts."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import optimize

# Restarts that share a best point. It is fixed, so that results do not depend on the number of cores.
_PARALLEL_SEARCHES = 2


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
    near the best point so far. `flat` says that the cost is piecewise constant, which loosens the tolerances.
    """
    generator = np.random.default_rng(seed)
    size = len(start)
    if flat:
        tolerances = {"xatol": 0.02, "fatol": np.inf, "maxfev": 50 * size}
    else:
        tolerances = {"xatol": 1e-3, "fatol": 1e-8}

    def search(simplex: np.ndarray) -> Any:
        return optimize.minimize(
            cost, simplex[0], method="Nelder-Mead", options={"initial_simplex": simplex, **tolerances}
        )

    def simplex_near(point: np.ndarray) -> np.ndarray:
        edges = np.linalg.qr(generator.normal(size=(size, size))).Q * 2 ** generator.uniform(-2, 1)
        return point + generator.normal(size=size) @ edges / size + np.vstack([np.zeros(size), edges])

    best = search(start + np.vstack([np.zeros(size), np.eye(size)]))
    with ThreadPoolExecutor(_PARALLEL_SEARCHES) as pool:
        for done in range(0, restarts, _PARALLEL_SEARCHES):
            simplexes = [simplex_near(best.x) for _ in range(min(_PARALLEL_SEARCHES, restarts - done))]
            best = min(best, *pool.map(search, simplexes), key=lambda result: result.fun)
    return np.asarray(best.x)
