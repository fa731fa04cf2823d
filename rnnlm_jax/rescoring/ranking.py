"""Choosing among each sentence's hypotheses, by their scores or by the references."""

import logging

import numpy as np

from rnnlm_jax.hypotheses.nbest import NBest, best_of_each
from rnnlm_jax.hypotheses.weights import FeatureWeights, is_added
from rnnlm_jax.metrics.ngrams import bleu

log = logging.getLogger(__name__)


class Choices:
    """Each sentence's best hypothesis so far. The first listed wins a tie."""

    def __init__(self) -> None:
        self._best: dict[int, tuple[float, str, float]] = {}

    def offer(self, lists: NBest, scores: np.ndarray) -> None:
        rows = best_of_each(lists.sentences, scores)
        columns = (
            lists.sentences[rows].tolist(),
            scores[rows].tolist(),
            lists.texts(rows),
            lists.totals[rows],
        )
        for sentence, score, text, total in zip(*columns, strict=True):
            if sentence not in self._best or score > self._best[sentence][0]:
                self._best[sentence] = score, text, total

    def texts(self) -> list[str]:
        return [text for _, (_, text, _) in sorted(self._best.items())]

    def totals(self) -> np.ndarray:
        return np.array([total for _, (_, _, total) in sorted(self._best.items())])


def oracle_bleu(sentences: np.ndarray, statistics: np.ndarray, chosen: np.ndarray) -> float:
    """From the `chosen` ones' statistics, change a sentence at a time while the corpus's BLEU rises."""
    order = np.argsort(sentences, kind="stable")
    options = np.split(order, np.flatnonzero(np.diff(sentences[order])) + 1)
    chosen, sums = chosen.copy(), chosen.sum(axis=0)
    best, changed = float(bleu(sums)), True
    while changed:
        changed = False
        for index, own in enumerate(options):
            candidates = sums - chosen[index] + statistics[own]
            scores = bleu(candidates)
            if scores[top := scores.argmax()] > best + 1e-9:
                best, sums, changed = float(scores[top]), candidates[top], True
                chosen[index] = statistics[own[top]]
    return best


def warn_of_other_ranking(weights: FeatureWeights, first: np.ndarray, chosen: np.ndarray) -> None:
    """From each sentence's highest total, and the total of the hypothesis that the weights choose."""
    if not weights.of_decoder or any(map(is_added, weights.features)):
        return
    # Lists give six significant digits.
    others = int((first - chosen > 2e-5 * np.abs(first) + 2e-4).sum())
    if others:
        log.warning(
            f"weights= does not reproduce the decoder's ranking: it prefers another hypothesis in "
            f"{others:,} of {len(first):,} sentences. These may be another round's weights, or the totals "
            "may hold features that are not listed. To keep the decoder's ranking, leave weights= out."
        )
