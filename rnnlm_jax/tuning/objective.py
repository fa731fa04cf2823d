"""What tuning optimises: BLEU, or another metric, from statistics that add up over sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnlm_jax.metrics.measures import Measure, Measures
from rnnlm_jax.metrics.ngrams import bleu, nist

_BLEU_COLUMNS = 10


class Objective:
    """The metric to tune. Its statistics start with BLEU's, so that BLEU can always be reported."""

    def __init__(self, name: str, measures: Measures) -> None:
        self.name = name
        self.is_maximised = name in ("bleu", "bleu_nist", "chrf")
        self.bleu_measure = measures.fast_bleu()
        self._other: Measure | None = None if name == "bleu" else measures[name.removeprefix("bleu_")]

    def statistics(self, sentences: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """[hypotheses, statistics], where `texts[i]` translates the sentence `sentences[i]`."""
        measures = [self.bleu_measure] if self._other is None else [self.bleu_measure, self._other]
        return np.hstack([measure.statistics(sentences, texts) for measure in measures])

    def bleu(self, sums: np.ndarray) -> float:
        return float(bleu(sums[:_BLEU_COLUMNS]))

    def value(self, sums: np.ndarray) -> float:
        """The metric as it is reported, in percent, from summed statistics."""
        if self._other is None:
            return self.bleu(sums)
        if self.name == "bleu_nist":
            return self.bleu(sums) + 4 * float(nist(sums[_BLEU_COLUMNS:]))
        return float(self._other.score(sums[_BLEU_COLUMNS:]))

    def cost(self, sums: np.ndarray) -> float:
        """What a search minimises: 1 - BLEU, 1 - chrF or the error rate, as a fraction."""
        return 1 - self.value(sums) / 100 if self.is_maximised else self.value(sums) / 100

    def value_at(self, cost: Any) -> Any:
        """The `value` that corresponds to a `cost`, or to an array of costs."""
        return 100 * (1 - cost) if self.is_maximised else 100 * cost
