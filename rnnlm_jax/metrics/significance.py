"""Bootstrap resampling of sentences (Koehn, 2004): confidence intervals, and a paired test."""

from collections.abc import Sequence

import numpy as np

from rnnlm_jax.metrics.measures import Measure

RESAMPLES = 1000


def resampled_scores(measure: Measure, systems: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """[systems, resamples]: corpus scores from the systems' statistics. A seed draws the same sentences."""
    generator = np.random.default_rng(seed)
    size = len(systems[0])
    draws = (np.bincount(generator.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
    return np.array(
        [[measure.score(times @ statistics) for statistics in systems] for times in draws], float
    ).T


def interval(scores: np.ndarray) -> list[float]:
    """The 95% confidence interval of resampled scores."""
    return np.percentile(scores, [2.5, 97.5]).tolist()


def p_value(difference: float, resampled_differences: np.ndarray) -> float:
    """Two-sided: how often chance alone moves the difference by as much as the one that was seen."""
    by_chance = np.abs(resampled_differences - resampled_differences.mean())
    return float(((by_chance >= abs(difference) - 1e-12).sum() + 1) / (len(by_chance) + 1))


def paired_test(measure: Measure, before: Sequence[str], after: Sequence[str], seed: int) -> float:
    """The p-value of the difference between two systems, which each have a line for every reference."""
    statistics = [measure.statistics(np.arange(len(lines)), lines) for lines in (after, before)]
    new, old = (float(measure.score(rows.sum(axis=0))) for rows in statistics)
    return p_value(new - old, np.subtract(*resampled_scores(measure, statistics, seed)))
