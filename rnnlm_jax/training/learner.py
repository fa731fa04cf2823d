"""Dynamic evaluation: a copy of a network that learns from each sentence once it has scored it."""

import math
from collections.abc import Iterable, Iterator

import jax
import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.scorer import Context
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, reversal
from rnnlm_jax.training.config import OptimizerConfig, TrainConfig
from rnnlm_jax.training.step.batches import Piece
from rnnlm_jax.training.step.stepper import Stepper

# A longer sentence is learned in several steps.
_WINDOW = 48
# Learning rates as fractions of the output embeddings' rate, chosen on the Penn Treebank's validation text.
_INPUT_SHARE = 0.5
_BODY_SHARE = 0.05


class Learner(IncrementalModel):
    """A copy of `model` that takes plain SGD steps, at `rate` on the summed loss, as it scores."""

    def __init__(self, model: NeuralModel, rate: float) -> None:
        self.vocabulary = model.vocabulary
        self.normalizer = model.normalizer
        self.direction = model.direction
        mean_loss_rate = rate * _WINDOW
        optimizer = OptimizerConfig(
            "sgd",
            _BODY_SHARE * mean_loss_rate,
            _INPUT_SHARE * mean_loss_rate,
            mean_loss_rate,
            clip=1.0,
            maxent_rate=rate,
        )
        train = TrainConfig(window=_WINDOW, streams=1, dropout=0.0, input_dropout=0.0)
        self._rate = rate
        self._stepper = Stepper(model.network, train, optimizer, list(model.placement.mesh.devices))
        # A step donates its arrays, so the model's weights are copied.
        self._state = self._stepper.start(jax.tree.map(np.array, model.placement.fetch(model.weights)))
        self._model = model.for_short_texts(self._state.weights, self._stepper.placement, _WINDOW)
        self.feature_name = model.feature_name

    # A search sees what has been learned so far, and teaches nothing.
    def start(self, batch: int) -> np.ndarray:
        return self._model.start(batch)

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        return self._model.extend(state, words)

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        return self._model.log10_probs_after(state, rows, words)

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        context = self._model.initial_context(1)
        for ids in blocks:
            scores = [np.zeros(0, np.float32)]
            for sentence in np.split(ids, np.flatnonzero(ids == END_ID) + 1)[:-1]:
                after, log10_probs = self._model.score_block(context, sentence)
                if not np.isfinite(log10_probs).all():
                    raise UserError(f"Dynamic evaluation diverged at the rate {self._rate}. Lower it.")
                self._learn(context, sentence)
                context = after
                scores.append(log10_probs)
            yield np.concatenate(scores)

    def _learn(self, context: Context, sentence: np.ndarray) -> None:
        stepper = self._stepper
        ids = np.where(sentence == OOV_ID, self._model.unknown_input, sentence)
        if self.direction == "backward":
            ids = ids[reversal(ids)]
        steps = math.ceil(len(ids) / _WINDOW)
        before, after = stepper.batcher.margins
        history = np.append(END_ID, context.histories[0, :-1])[::-1]
        words = np.concatenate([history, ids, np.full(steps * _WINDOW - len(ids) + after, END_ID)])[:, None]
        state = stepper.with_streams(self._state, np.array(context.activations))
        for first in range(0, len(ids), _WINDOW):
            piece = Piece(
                words[first : first + before + _WINDOW + after].astype(np.int32),
                np.array([len(ids) - first], np.int32),
                np.zeros((1, 2), np.uint32),
                fresh=False,
            )
            state, _ = stepper.run(state, stepper.send(piece), 1, 1.0)
        self._state = jax.block_until_ready(state)
        self._model.weights = state.weights
