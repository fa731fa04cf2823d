"""Taking an epoch's steps, with the next input prefetched while the devices work."""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rnnlm_jax.training.epochs import Epoch, PairEpoch
from rnnlm_jax.training.step.stepper import Stepper
from rnnlm_jax.training.step.updates import TrainState

CALL_SECONDS = 2.0


def steps_for_next_call(stepper: Stepper, steps: int, seconds: float, longest: float = CALL_SECONDS) -> int:
    """A call cannot be interrupted, so slow steps go fewer to a call."""
    return min(max(int(longest * steps / seconds), 1), stepper.steps_per_call)


class Taken(NamedTuple):
    """The metrics of the steps in one call."""

    losses: list[float]  # of each step: summed, in nats
    tokens: int
    seconds: float  # on the wall clock, less any compiling
    gradient_norms: list[float]  # of each step, before clipping


class Feeder:
    def __init__(self, stepper: Stepper, epoch: Epoch | PairEpoch, first_step: int) -> None:
        self._stepper = stepper
        self._epoch = epoch
        self._step = first_step
        self.restart_clock()
        self._prefetch()

    def take(self, state: TrainState, steps: int, rate_scale: ArrayLike) -> tuple[TrainState, Taken]:
        """Take `steps` steps, at most the stepper's `steps_per_call`, timed from the last call's end."""
        tokens = int(np.asarray(self._sent.class_counts)[:steps].sum())
        state, pending = self._stepper.run(state, self._sent, steps, rate_scale)
        self._step += steps
        self._prefetch()
        losses, norms = np.asarray(pending)[:, :steps].tolist()
        began = self._clock
        self.restart_clock()
        return state, Taken(losses, tokens, self._clock - began, norms)

    def restart_clock(self) -> None:
        self._clock = time.monotonic() - self._stepper.compile_seconds

    def _prefetch(self) -> None:
        self._sent = self._stepper.send(self._epoch.piece(self._step, self._stepper.steps_per_call))
