"""Choosing among each sentence's hypotheses, by their scores or by the references."""

from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.nbest import NBest, best_of_each
from rnnlm_jax.hypotheses.weights import FeatureWeights, is_added
from rnnlm_jax.metrics.ngrams import bleu


class _Choice(NamedTuple):
    score: float
    text: str
    total: float  # the decoder's score


class Choices:
    """Each sentence's best hypothesis so far. The first listed wins a tie."""

    def __init__(self) -> None:
        self._best: dict[int, _Choice] = {}

    def offer(self, lists: NBest, scores: np.ndarray) -> None:
        rows = best_of_each(lists.sentences, scores)
        columns = (
            lists.sentences[rows].tolist(),
            scores[rows].tolist(),
            lists.texts(rows),
            lists.totals[rows],
        )
        for sentence, score, text, total in zip(*columns, strict=True):
            if sentence not in self._best or score > self._best[sentence].score:
                self._best[sentence] = _Choice(score, text, total)

    def by_sentence(self) -> dict[int, str]:
        return {sentence: choice.text for sentence, choice in self._best.items()}

    def texts(self) -> list[str]:
        return [choice.text for _, choice in sorted(self._best.items())]

    def totals(self) -> np.ndarray:
        """The decoder's total scores of the chosen hypotheses, by rising sentence id."""
        return np.array([choice.total for _, choice in sorted(self._best.items())])


def oracle_bleu(sentences: np.ndarray, statistics: np.ndarray, chosen: np.ndarray) -> float:
    """Greedy oracle: change one sentence's hypothesis at a time, while the corpus's BLEU rises.

    `sentences` and `statistics` have a row for each hypothesis. `chosen` has a row of statistics for each
    sentence, and is where the search starts.
    """
    order = np.argsort(sentences, kind="stable")
    rows_by_sentence = np.split(order, np.flatnonzero(np.diff(sentences[order])) + 1)
    chosen = chosen.copy()
    sums = chosen.sum(axis=0)
    best = float(bleu(sums))
    changed = True
    while changed:
        changed = False
        for index, rows in enumerate(rows_by_sentence):
            candidates = sums - chosen[index] + statistics[rows]
            scores = bleu(candidates)
            top = scores.argmax()
            if scores[top] > best + 1e-9:
                best = float(scores[top])
                sums = candidates[top]
                changed = True
                chosen[index] = statistics[rows[top]]
    return best


def warn_of_other_ranking(
    weights: FeatureWeights, highest_totals: np.ndarray, chosen_totals: np.ndarray
) -> None:
    """Warn if a decoder's own weights choose hypotheses other than those with its highest totals."""
    if not weights.of_decoder or any(map(is_added, weights.features)):
        return
    # Lists give six significant digits.
    differing = int((highest_totals - chosen_totals > 2e-5 * np.abs(highest_totals) + 2e-4).sum())
    if differing:
        warn(
            f"weights= does not reproduce the decoder's ranking: it prefers another hypothesis in "
            f"{differing:,} of {len(highest_totals):,} sentences. These may be another round's weights, or "
            "the totals may hold features that are not listed. To keep the decoder's ranking, leave weights= "
            "out."
        )
