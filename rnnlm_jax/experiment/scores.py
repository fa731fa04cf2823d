"""Every system's figures on the test text, with confidence intervals, and significance for BLEU."""

import numpy as np

from rnnlm_jax.experiment.stages import Facts
from rnnlm_jax.experiment.systems import BEST_FILE, System
from rnnlm_jax.metrics.measures import NAMES, Measures
from rnnlm_jax.metrics.significance import interval, p_value, resampled_scores
from rnnlm_jax.text.reading import read_lines

WITH_INTERVALS = ("bleu", "nist", "meteor")


def translations(system: System) -> list[str]:
    return list(read_lines(system.tested.folder / BEST_FILE))


def scores_on_test(
    systems: dict[str, System], baselines: dict[str, str], measures: Measures, seed: int
) -> Facts:
    """Each system's metrics by name, with its gain and p-value against its entry in `baselines`."""
    # Systems mostly agree, so each translation is measured once.
    distinct: dict[tuple[int, str], int] = {}
    rows = {
        name: [distinct.setdefault(pair, len(distinct)) for pair in enumerate(translations(system))]
        for name, system in systems.items()
    }
    sentences, texts = np.array([sentence for sentence, _ in distinct]), [text for _, text in distinct]
    scores: Facts = {name: {} for name in systems}
    resampled = {}
    for metric in NAMES:
        measure = measures[metric]
        statistics = measure.statistics(sentences, texts)
        for name, system_rows in rows.items():
            scores[name][f"test_{metric}"] = float(measure.score(statistics[system_rows].sum(axis=0)))
        if metric in WITH_INTERVALS:
            by_system = resampled_scores(measure, [statistics[own] for own in rows.values()], seed)
            for name, own_scores in zip(rows, by_system, strict=True):
                resampled[metric, name] = own_scores
                scores[name][f"test_{metric}_interval"] = interval(own_scores)
    for name, figures in scores.items():
        figures |= {"gain": None, "p_value": None}
        if baseline := baselines.get(name):
            gain = figures["test_bleu"] - scores[baseline]["test_bleu"]
            figures |= {
                "gain": gain,
                "p_value": p_value(gain, resampled["bleu", name] - resampled["bleu", baseline]),
            }
    return {"systems": scores, "signature": measures["bleu"].signature}
