"""What tuning optimises: BLEU, or another metric, from statistics that add up over sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rnnlm_jax.metrics.measures import Measure, Measures
from rnnlm_jax.metrics.ngrams import bleu, nist

_BLEU_COLUMNS = 10


class Objective:
    """Its statistics start with BLEU's, so that BLEU can be given whatever is tuned."""

    def __init__(self, name: str, measures: Measures) -> None:
        self.name, self.bleu_measure = name, measures.fast_bleu()
        self._other: Measure | None = None if name == "bleu" else measures[name.removeprefix("bleu_")]

    def statistics(self, sentences: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        return np.hstack([m.statistics(sentences, texts) for m in (self.bleu_measure, self._other) if m])

    def bleu(self, sums: np.ndarray) -> float:
        return float(bleu(sums[:_BLEU_COLUMNS]))

    def value(self, sums: np.ndarray) -> float:
        if self._other is None:
            return self.bleu(sums)
        if self.name == "bleu_nist":
            return self.bleu(sums) + 4 * float(nist(sums[_BLEU_COLUMNS:]))
        return float(self._other.score(sums[_BLEU_COLUMNS:]))

    def cost(self, sums: np.ndarray) -> float:
        """1 - BLEU, or the like: lower is better."""
        return 1 - self.value(sums) / 100 if self.name.startswith("bleu") else self.value(sums) / 100

    def value_at(self, cost: Any) -> Any:
        return 100 * (1 - cost) if self.name.startswith("bleu") else 100 * cost
