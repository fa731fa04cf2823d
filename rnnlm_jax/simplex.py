"""Downhill simplex (Nelder and Mead), from several starts."""

from collections.abc import Callable

import numpy as np
from scipy import optimize


def minimize(
    cost: Callable[[np.ndarray], float], start: np.ndarray, *, restarts: int = 0, seed: int = 1
) -> np.ndarray:
    """The best point found, which is never worse than `start`. Steps begin at a size of 1.

    A simplex can collapse before it reaches a minimum, so each restart opens a new one, turned at
    random, around the best point so far.
    """
    generator = np.random.default_rng(seed)
    best, edges = np.asarray(start, np.float64), np.eye(len(start))
    for _ in range(restarts + 1):
        options = {"initial_simplex": np.vstack([best, best + edges]), "xatol": 1e-3, "fatol": 1e-8}
        best = optimize.minimize(cost, best, method="Nelder-Mead", options=options).x
        edges = np.linalg.qr(generator.normal(size=edges.shape)).Q
    return best
