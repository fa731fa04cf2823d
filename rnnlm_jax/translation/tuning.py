"""Tuning the decoder's weights: decode, merge the lists, search them, and again (Och, 2003)."""

import logging

import numpy as np

from rnnlm_jax.rescoring.config import TuneConfig
from rnnlm_jax.rescoring.list_tuning import tuned_weights
from rnnlm_jax.rescoring.lists import Lists
from rnnlm_jax.rescoring.ranking import best_of_each
from rnnlm_jax.rescoring.surface import Objective
from rnnlm_jax.rescoring.weights import Weights
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.options import UNKNOWN_PENALTY

log = logging.getLogger(__name__)

_LIST_SIZE = 100
# Tuning ends when so many rounds in a row have not lowered the best cost by `_LEAST_GAIN`.
_PATIENCE, _LEAST_GAIN = 2, 2e-4


def tune_decoder(decoder: Decoder, objective: Objective, config: TuneConfig) -> tuple[Weights, list[float]]:
    """The weights whose own translations were best, and the BLEU of each round's."""
    weights, bleus, stalls = decoder.start_weights, [], 0
    tried: list[tuple[float, Weights]] = []
    sentences, features, statistics = np.zeros(0, np.int64), np.zeros((0, len(decoder.names)), np.float32), []
    seen: set[int] = set()
    for number in range(config.max_rounds + 1):
        lists = decoder.decode(weights, _LIST_SIZE)
        own = objective.statistics(lists.sentences, list(lists.hypotheses.texts()))
        sums = own[best_of_each(lists.sentences, lists.scores(weights))].sum(axis=0)
        improved = objective.cost(sums) < min((cost for cost, _ in tried), default=np.inf) - _LEAST_GAIN
        # The first lists cover too little for their weights to be a fair mark.
        stalls = 0 if improved or number < 3 else stalls + 1
        tried.append((objective.cost(sums), weights))
        bleus.append(objective.bleu(sums))
        new = _unseen(lists, own, seen)
        log.info(f"  round {number}: dev BLEU {bleus[-1]:.2f}, {new.sum():,} new hypotheses")
        if not new.any() or stalls >= _PATIENCE or number == config.max_rounds:
            break
        sentences, features = (
            np.append(sentences, lists.sentences[new]),
            np.vstack([features, lists.features[new]]),
        )
        statistics.append(own[new])
        pool = (sentences, decoder.names, features, np.concatenate(statistics))
        weights = rescaled(tuned_weights(*pool, objective, weights, [UNKNOWN_PENALTY], config, number))
    return min(reversed(tried), key=lambda pair: pair[0])[1], bleus


def rescaled(weights: Weights) -> Weights:
    """Only ratios count, so their size would drift until it rivalled the penalty for copying a word."""
    tuned = {name: np.array(values) for name, values in weights.features.items() if name != UNKNOWN_PENALTY}
    size = sum(np.abs(values).sum() for values in tuned.values()) or 1
    return Weights(0.0, weights.features | {name: (values / size).tolist() for name, values in tuned.items()})


def _unseen(lists: Lists, statistics: np.ndarray, seen: set[int]) -> np.ndarray:
    """To the search, hypotheses are the same if their sentence, features and statistics are."""
    rows = np.column_stack([lists.sentences, lists.features.round(3) + 0.0, statistics])
    keys = [hash(row.tobytes()) for row in rows]
    new = np.array([key not in seen for key in keys])
    seen.update(keys)
    return new
