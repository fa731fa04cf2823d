"""The loop of minimum error rate training (Och, 2003): tune, decode, merge the new hypotheses, and again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.pool import Pool


class Round(NamedTuple):
    """What decoding under a round's weights gave."""

    weights: FeatureWeights  # that the decoder used, which may differ from those proposed
    new: NBest  # the hypotheses that the pool lacks
    statistics: np.ndarray | None = None  # the objective's for `new`, if they are known already
    converged: bool = False


def tune_in_rounds(
    pool: Pool,
    start: FeatureWeights,
    tuned_names: Callable[[], list[str]],
    config: TuneConfig,
    decode: Callable[[FeatureWeights], Round],
    costs: list[float] | None = None,
) -> Iterator[Round]:
    """Yield each round, until nothing new comes, `decode` says that it has converged, or `max_rounds`.

    The `pool` holds what `start` decodes to, and grows. New hypotheses may bring new features to tune.
    """
    weights = start
    for number in range(config.max_rounds):
        proposed = pool.search(weights, tuned_names(), replace(config, seed=config.seed + number), costs)
        result = decode(proposed)
        weights = result.weights
        if len(result.new):
            pool.extend(result.new, result.statistics)
        yield result
        if result.converged or not len(result.new):
            return
