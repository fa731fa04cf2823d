"""Tuning the decoder's weights, by decoding the tuning text again in each round."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from rnnlm_jax.core.checkpoints import load_checkpoint, save_checkpoint
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.hypotheses.formats.entries import Features
from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import FeatureWeights, column_weights
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.options import LM, UNKNOWN_PENALTY
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.pool import Pool
from rnnlm_jax.tuning.rounds import Round, tune_in_rounds

log = logging.getLogger(__name__)

_LIST_SIZE = 100
# Tuning ends when so many rounds in a row have not lowered the best cost by `_LEAST_GAIN`.
_PATIENCE, _LEAST_GAIN = 2, 2e-4
# The time that is left is shown if it is longer.
_LONG_SECONDS = 60


def tune_decoder(
    decoder: Decoder, objective: Objective, config: TuneConfig, checkpoints: Path
) -> tuple[FeatureWeights, list[float]]:
    """The weights of the round whose 1-best translations were best, and each round's BLEU.

    Each round is saved in the folder `checkpoints`, and a later call goes on from there.
    """
    rounds = _DecodingRounds(decoder, objective, checkpoints)
    last = rounds.restore() or rounds.decode(decoder.start_weights)
    pool = Pool(objective, last.new, last.statistics)
    names = [name for name in last.new.features if name != UNKNOWN_PENALTY]
    while restored := rounds.restore():
        last = restored
        pool.extend(last.new, last.statistics)
    done = len(rounds.tried) - 1
    left = 0 if last.converged or not len(last.new) else config.max_rounds - done
    config = replace(config, seed=config.seed + done, max_rounds=left)
    began = time.monotonic()
    tuned = tune_in_rounds(pool, last.weights, lambda: names, config, lambda w: rounds.decode(rescaled(w)))
    for number, result in enumerate(tuned, 1):
        seconds = (time.monotonic() - began) / number * (left - number)
        if seconds > _LONG_SECONDS and not result.converged:
            log.info(f"  tuning: at most {left - number} rounds left, about {tqdm.format_interval(seconds)}")
    return min(reversed(rounds.tried), key=lambda pair: pair[0])[1], rounds.bleus


class _DecodingRounds:
    """Decodes the tuning text, and records the cost and the BLEU of each round's 1-best translations."""

    def __init__(self, decoder: Decoder, objective: Objective, checkpoints: Path) -> None:
        self._decoder, self._objective, self._checkpoints = decoder, objective, checkpoints
        self.tried: list[tuple[float, FeatureWeights]] = []
        self.bleus: list[float] = []
        self._seen: set[int] = set()
        self._stalls = 0

    def decode(self, weights: FeatureWeights) -> Round:
        with ProgressBar(f"round {len(self.tried)}", len(self._decoder.options.text)) as progress:
            lists = self._decoder.decode(weights, _LIST_SIZE, advance=progress.advance)
        statistics = self._objective.statistics(lists.sentences, list(lists.hypotheses))
        arrays = {"sentences": lists.sentences, "features": lists.matrix(), "statistics": statistics}
        save_checkpoint(self._next_file(), arrays | {"weights": column_weights(weights, self._decoder.names)})
        return self._record(weights, lists, statistics)

    def restore(self) -> Round | None:
        """The next round, if an earlier run saved it."""
        if (stored := load_checkpoint(self._next_file())) is None:
            return None
        names = self._decoder.names
        weights = FeatureWeights(0.0, gathered(zip(names, stored["weights"].tolist(), strict=True)))
        lists = NBest.of_matrix(stored["sentences"], Sentences.of([]), names, stored["features"])
        return self._record(weights, lists, stored["statistics"])

    def _next_file(self) -> Path:
        return self._checkpoints / f"round-{len(self.tried)}.npz"

    def _record(self, weights: FeatureWeights, lists: NBest, statistics: np.ndarray) -> Round:
        objective = self._objective
        number = len(self.tried)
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


def search_weights(
    first: FeatureWeights, tuned: FeatureWeights, ngram_weight: float, model_weight: float, name: str
) -> FeatureWeights:
    """The weights for decoding with a model in the search, whose feature is `name`.

    The two weights are those of log10 probabilities, on the scale of `tuned`. Weights that were `tuned` on
    lists can favour paths that no list had. So they are averaged with those of the `first` pass, whose
    language model's weight is split in the same ratio.
    """
    first_scale = first.features[LM][0] * math.log(10) / (abs(ngram_weight) + abs(model_weight) or 1)

    def adapted(weights: FeatureWeights, scale: float) -> Features:
        shared = {feature: weights.features[feature] for feature in first.features if feature != LM}
        lm_weights = {LM: [scale * ngram_weight / math.log(10)], name: [scale * model_weight]}
        return rescaled(FeatureWeights(0.0, shared | lm_weights)).features

    from_first, from_tuned = adapted(first, first_scale), adapted(tuned, 1)
    means = {
        feature: np.mean([from_first[feature], from_tuned[feature]], axis=0).tolist()
        for feature in from_first
    }
    return FeatureWeights(0.0, means)


def _unseen(lists: NBest, statistics: np.ndarray, seen: set[int]) -> np.ndarray:
    """Which hypotheses are new by sentence, features and statistics. They are added to `seen`."""
    rows = np.column_stack([lists.sentences, lists.matrix().round(3) + 0.0, statistics])
    keys = [hash(row.tobytes()) for row in rows]
    new = np.array([key not in seen for key in keys])
    seen.update(keys)
    return new
