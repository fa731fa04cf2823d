"""Tuning all of a system's weights on lists that are arrays."""

import numpy as np

from rnnlm_jax.rescoring.config import TuneConfig
from rnnlm_jax.rescoring.lines import gathered
from rnnlm_jax.rescoring.surface import Objective, Surface
from rnnlm_jax.rescoring.weights import Weights, column_weights


def tuned_weights(
    sentences: np.ndarray,
    names: list[str],
    features: np.ndarray,
    statistics: np.ndarray,
    objective: Objective,
    start: Weights,
    fixed: list[str],
    config: TuneConfig,
    round_number: int = 0,
) -> Weights:
    """From those at the `start`, with the `fixed` features' left as they are."""
    vector, free = np.array(column_weights(start, names)), ~np.isin(names, fixed)
    surface = Surface(sentences, features @ vector, features[:, free], statistics)
    lowest = np.where(np.isin(names, config.nonnegative), 0, -np.inf)[free]
    vector[free] = surface.search(
        objective, vector[free], lowest, config.restarts, config.seed + round_number, []
    )
    return Weights(0.0, gathered(zip(names, vector.tolist(), strict=True)))
