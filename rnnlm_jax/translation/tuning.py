"""Tuning the decoder's weights, by decoding the tuning text again in each round."""

import logging

import numpy as np

from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.options import UNKNOWN_PENALTY
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.pool import Pool
from rnnlm_jax.tuning.rounds import Round, tune_in_rounds

log = logging.getLogger(__name__)

_LIST_SIZE = 100
# Tuning ends when so many rounds in a row have not lowered the best cost by `_LEAST_GAIN`.
_PATIENCE, _LEAST_GAIN = 2, 2e-4


def tune_decoder(
    decoder: Decoder, objective: Objective, config: TuneConfig
) -> tuple[FeatureWeights, list[float]]:
    """The weights of the round whose 1-best translations were best, and each round's BLEU."""
    rounds = _DecodingRounds(decoder, objective)
    first = rounds.decode(decoder.start_weights)
    pool = Pool(objective, first.new, first.statistics)
    names = [name for name in first.new.features if name != UNKNOWN_PENALTY]
    for _ in tune_in_rounds(pool, first.weights, lambda: names, config, lambda w: rounds.decode(rescaled(w))):
        pass
    return min(reversed(rounds.tried), key=lambda pair: pair[0])[1], rounds.bleus


class _DecodingRounds:
    """Decodes the tuning text, and records the cost and the BLEU of each round's 1-best translations."""

    def __init__(self, decoder: Decoder, objective: Objective) -> None:
        self._decoder, self._objective = decoder, objective
        self.tried: list[tuple[float, FeatureWeights]] = []
        self.bleus: list[float] = []
        self._seen: set[int] = set()
        self._stalls = 0

    def decode(self, weights: FeatureWeights) -> Round:
        objective = self._objective
        number = len(self.tried)
        lists = self._decoder.decode(weights, _LIST_SIZE)
        statistics = objective.statistics(lists.sentences, list(lists.hypotheses))
        sums = statistics[lists.best_rows(weights)].sum(axis=0)
        improved = objective.cost(sums) < min((cost for cost, _ in self.tried), default=np.inf) - _LEAST_GAIN
        # The first lists are too sparse to tune well on, so their rounds do not count as stalls.
        self._stalls = 0 if improved or number < 3 else self._stalls + 1
        self.tried.append((objective.cost(sums), weights))
        self.bleus.append(objective.bleu(sums))
        new = _unseen(lists, statistics, self._seen)
        log.info(f"  round {number}: dev BLEU {self.bleus[-1]:.2f}, {new.sum():,} new hypotheses")
        return Round(weights, lists.numbers_of(new), statistics[new], self._stalls >= _PATIENCE)


def rescaled(weights: FeatureWeights) -> FeatureWeights:
    """The tuned weights, scaled to an L1 norm of 1.

    Only their ratios count, so their size would drift until it rivalled the fixed penalty for copying a word.
    """
    tuned = {name: np.array(values) for name, values in weights.features.items() if name != UNKNOWN_PENALTY}
    size = sum(np.abs(values).sum() for values in tuned.values()) or 1
    return FeatureWeights(
        0.0, weights.features | {name: (values / size).tolist() for name, values in tuned.items()}
    )


def _unseen(lists: NBest, statistics: np.ndarray, seen: set[int]) -> np.ndarray:
    """Which hypotheses are new by sentence, features and statistics. They are added to `seen`."""
    rows = np.column_stack([lists.sentences, lists.matrix().round(3) + 0.0, statistics])
    keys = [hash(row.tobytes()) for row in rows]
    new = np.array([key not in seen for key in keys])
    seen.update(keys)
    return new
