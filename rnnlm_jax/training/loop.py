"""The training loop: steps, validation, checkpoints and recovery."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.perplexity import Perplexity, corpus_perplexity
from rnnlm_jax.neural.attention.model import AttentionModel
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.network import Params
from rnnlm_jax.neural.storage.run_folder import mark_diverged
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.dataset import Dataset
from rnnlm_jax.text.pair_dataset import PairCorpus
from rnnlm_jax.text.vocabulary import OOV_ID
from rnnlm_jax.training import hosts
from rnnlm_jax.training.averaging import share_of_latest, steps_until_averaging
from rnnlm_jax.training.callbacks import Validation
from rnnlm_jax.training.device_corpus import put_corpus
from rnnlm_jax.training.devices import describe_setup
from rnnlm_jax.training.epochs import Epoch, PairEpoch
from rnnlm_jax.training.feeding import Feeder, Taken, steps_for_next_call
from rnnlm_jax.training.monitoring.reporter import Reporter
from rnnlm_jax.training.origin import Origin
from rnnlm_jax.training.saving import BufferedCheckpoints
from rnnlm_jax.training.schedule import (
    Progress,
    RateSchedule,
    end_epoch,
    follow_validation,
    has_converged,
    judged_epochs,
    rate_scales,
    steps_until_validation,
)
from rnnlm_jax.training.signals import Interrupted, deferred_signals
from rnnlm_jax.training.step.stepper import Stepper
from rnnlm_jax.training.step.updates import TrainState

MAX_ROLLBACKS = 3
_ROLLBACK_RATE_SCALE = 0.25
_DIVERGED_FACTOR = 3
# A checkpoint's `weights` are always the model. If they are an average, this tree has those being trained.
_UNAVERAGED = "unaveraged"

Trained = NeuralModel | AttentionModel


class _NonFinite(Exception):
    """Its message names what stopped being a number."""


def _worst_perplexity(dataset: Dataset, is_adapted: bool) -> float:
    """The validation perplexity above which a run has diverged. A new network starts as the unigram model."""
    vocabulary, valid = dataset.vocabulary, dataset.valid
    ids = vocabulary.encode(valid.types)
    counts = np.maximum(vocabulary.counts, 1)
    log_probs = np.log(counts / counts.sum())[ids]
    unigram = math.exp(-np.average(log_probs, weights=valid.counts() * (ids != OOV_ID)))
    # A model of another domain may start out worse than that.
    return max(_DIVERGED_FACTOR * unigram, 2 * len(vocabulary) * is_adapted)


def perplexity_of(model: Trained, corpus: Corpus) -> Perplexity:
    if isinstance(model, NeuralModel):
        return corpus_perplexity(model, corpus)
    assert isinstance(corpus, PairCorpus)
    return model.perplexity_on(corpus.bitext)


class Trainer:
    """Trains from the folder's latest checkpoint, or from the beginning if it has none."""

    progress: Progress
    _state: TrainState
    _average: Params | None
    _saved: float  # when the last checkpoint was made

    def __init__(
        self,
        origin: Origin,
        stepper: Stepper,
        folder: Path,
        reporter: Reporter,
        began: float,
        callbacks: Sequence[Callable[[Validation], object]] = (),
        rate_scale: float = 1.0,
        schedule: RateSchedule | None = None,
    ) -> None:
        """`began` is the `time.monotonic()` from which seconds are counted."""
        self._config, self._dataset, _, self._first_weights = origin
        self._stepper = stepper
        self._folder = folder
        self._callbacks = callbacks
        self._is_stopped = False
        self._reporter = reporter
        self._setup = describe_setup(stepper.devices)
        self._checkpoints = BufferedCheckpoints(folder, self._config.train.checkpoint_seconds)
        self._first_rate_scale = rate_scale
        self._schedule = schedule
        self._load_latest()
        self._began = began - self.progress.seconds
        self._model = self._unweighted_model()
        self._device_corpus = put_corpus(self._dataset.train, stepper)
        self._epochs: dict[tuple[int, int], Epoch | PairEpoch] = {}  # the current one
        self._steps_per_call = 1
        self._has_stepped = False
        self._worst_perplexity = _worst_perplexity(self._dataset, bool(self._config.init))

    def _unweighted_model(self) -> Trained:
        stepper, normalizer, word_layer = (
            self._stepper,
            self._dataset.normalizer,
            self._config.train.word_layer,
        )
        if stepper.network.config.attends:
            return AttentionModel(
                stepper.network, normalizer, self._config.data.source.language, None, word_layer
            )
        return NeuralModel(
            stepper.network, normalizer, stepper.state_shapes.weights, stepper.placement, word_layer
        )

    def _model_with(self, weights: Params) -> Trained:
        if isinstance(self._model, AttentionModel):
            return self._model.with_weights(self._stepper.placement.fetch(weights))
        return self._model.with_weights(weights)

    def train(self) -> Trained:
        """Train until the schedule or a limit says to stop, and return the best model."""
        first_step = self.progress.steps
        with deferred_signals() as signals:
            try:
                while not self._finished():
                    self._train_a_while(signals)
                    if number := max(hosts.share(max(signals, default=0))):
                        raise Interrupted(
                            f"Stopped and saved at step {self.progress.steps:,}. To go on, run "
                            f"rnnlm-train resume=true with out= set to {self._folder}",
                            number,
                        )
            finally:
                self._reporter.close()
                self._checkpoints.flush()
        self._reporter.plot(self.progress)
        if self._mark_if_diverged():
            raise UserError(
                f"Training diverged: the best validation perplexity is {self.progress.best_perplexity:.3g}, "
                "far worse than the words' counts alone give. Train again with a lower optimizer.rate, and "
                "overwrite=true."
            )
        best, latest = hosts.on_leader(lambda: (self._checkpoints.best(), self._checkpoints.latest()))
        assert best is not None
        # A run that was resumed without averaging, and took no step, does not hold the saved average.
        if best == latest and self.progress.steps > first_step:
            return self._current_model()
        self._drop_state()
        with hosts.together():
            weights = self._checkpoints.restore(best, "weights", self._state.weights)
        return self._model_with(self._stepper.placement.put(weights))

    def _mark_if_diverged(self) -> bool:
        if has_diverged := self._has_diverged():
            hosts.on_leader(lambda: mark_diverged(self._folder))
        return has_diverged

    def _has_diverged(self) -> bool:
        return (self.progress.best_perplexity or math.inf) > self._worst_perplexity

    def _current_model(self) -> Trained:
        return self._model_with(self._state.weights if self._average is None else self._average)

    def _steps_allowed(self) -> float:
        return (self._config.train.max_steps or math.inf) - self.progress.steps

    def _finished(self) -> bool:
        progress = self.progress
        at_limit = (
            self._is_stopped
            or has_converged(progress, self._config.train)
            or progress.epoch >= (self._config.train.max_epochs or 0)
            or self._steps_allowed() <= 0
        )
        return at_limit and bool(progress.validations) and progress.validations[-1]["step"] == progress.steps

    def _train_a_while(self, signals: list[int]) -> None:
        """Train until the next validation or a signal, and then save."""
        progress, epoch = self.progress, self._epoch()
        last = int(min(epoch.steps, progress.epoch_steps + self._steps_allowed()))
        end = int(min(last, progress.epoch_steps + steps_until_validation(progress, self._config.train)))
        try:
            self._take_steps(epoch, end, last, signals)
            if progress.epoch_steps < end:
                self._save()
            else:
                self._validate(epoch.steps)
        except _NonFinite as error:
            self._roll_back(str(error))

    def _epoch(self) -> Epoch | PairEpoch:
        seed = (self._config.seed, self.progress.epoch)
        if seed not in self._epochs:
            self._epochs.clear()
            corpus, batcher = self._dataset.train, self._stepper.batcher
            self._epochs[seed] = (
                PairEpoch(corpus, batcher, seed)
                if isinstance(corpus, PairCorpus)
                else Epoch(corpus, batcher, seed, self._device_corpus)
            )
        return self._epochs[seed]

    def _take_steps(self, epoch: Epoch | PairEpoch, end: int, last: int, signals: list[int]) -> None:
        """Up to the epoch's step `end`. The progress bar runs to its step `last`."""
        progress = self.progress
        averaging = self._config.train.averaging
        feeder = Feeder(self._stepper, epoch, progress.epoch_steps)
        while progress.epoch_steps < end:
            steps = min(self._steps_per_call, end - progress.epoch_steps)
            if averaging:
                steps = min(steps, max(steps_until_averaging(progress, averaging), 1))
            scales = rate_scales(progress, steps, epoch.steps, self._config.train, self._schedule)
            # The first call mostly compiles.
            worth_profiling = self._has_stepped or progress.epoch_steps + steps == end
            with self._reporter.profiling(feeder.restart_clock) if worth_profiling else nullcontext():
                self._state, taken = feeder.take(self._state, steps, scales)
            self._has_stepped = True
            self._count(taken)
            progress.last_rate_scale = scales[-1]
            if averaging and (progress.epoch_steps == end or steps_until_averaging(progress, averaging) <= 0):
                share = share_of_latest(progress, averaging)
                self._average = self._stepper.averaged(self._average, self._state.weights, share)
                progress.averaged_step = progress.steps
            tokens_left = (last - progress.epoch_steps) * self._stepper.tokens
            self._reporter.stepped(progress, tokens_left, taken.gradient_norms)
            # Clocks and signals differ between processes, and what they decide must not.
            seen = hosts.share((taken.seconds, time.monotonic() - self._saved, len(signals)))
            seconds, unsaved_seconds, signalled = map(max, zip(*seen, strict=True))
            if signalled:
                return
            self._steps_per_call = steps_for_next_call(self._stepper, steps, seconds)
            if progress.epoch_steps < end and unsaved_seconds >= self._config.train.checkpoint_seconds:
                self._save()
                feeder.restart_clock()

    def _count(self, taken: Taken) -> None:
        progress = self.progress
        for loss in taken.losses:
            progress.steps += 1
            progress.epoch_steps += 1
            progress.epoch_loss += loss
            if not math.isfinite(loss):
                raise _NonFinite("The loss")
        if progress.setup != self._setup:
            # A speed holds for one set of devices.
            progress.setup = self._setup
            progress.tokens = 0
            progress.earlier_step_seconds += progress.step_seconds
            progress.step_seconds = 0.0
        progress.gradient_norm_sum += sum(taken.gradient_norms)
        progress.gradient_norm_steps += len(taken.gradient_norms)
        progress.epoch_tokens += taken.tokens
        progress.tokens += taken.tokens
        progress.step_seconds += taken.seconds
        progress.seconds = time.monotonic() - self._began

    def _validate(self, epoch_steps: int) -> None:
        progress = self.progress
        model = self._current_model()
        totals = perplexity_of(model, self._dataset.valid)
        # Hosts of different make may round differently.
        perplexity = hosts.share(totals.perplexity)[0]
        del model
        if not math.isfinite(perplexity):
            raise _NonFinite("The validation perplexity")
        progress.seconds = time.monotonic() - self._began
        record = self._reporter.measurements(progress) | {f"valid_{totals.measure}": perplexity}
        progress.gradient_norm_sum, progress.gradient_norm_steps = 0.0, 0
        ends_epoch = progress.epoch_steps == epoch_steps
        if self._config.train.valid_steps:
            record["ends_epoch"] = ends_epoch
        progress.validations.append(record)
        is_best = perplexity < (progress.best_perplexity or math.inf)
        if is_best:
            progress.best_perplexity = perplexity
        # A stop at train.max_steps leaves the schedule alone, so that the run can be extended.
        rate_scale = progress.rate_scale
        epochs = judged_epochs(progress, epoch_steps, self._config.train)
        if ends_epoch:
            end_epoch(progress)
        if epochs and follow_validation(progress, perplexity, epochs, self._config.train):
            self._load_state(hosts.on_leader(self._checkpoints.best))
        if self._schedule:
            progress.rate_scale = rate_scale
        self._save(is_best)
        self._reporter.validated(progress, is_best)
        validation = Validation(record, totals, is_best and not self._has_diverged(), self._copy_model)
        self._is_stopped = any(hosts.share(validation.ends_training(self._callbacks)))

    def _copy_model(self) -> Trained:
        """The next step takes the memory of the weights themselves."""
        weights = self._state.weights if self._average is None else self._average
        return self._model_with(jax.tree.map(jnp.copy, weights))

    def _save(self, is_best: bool = False) -> None:
        trees = self._state._asdict()
        if self._average is not None:
            trees |= {"weights": self._average, _UNAVERAGED: self._state.weights}
        trees = self._stepper.placement.fetch(trees)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trees)):
            raise _NonFinite("A weight")
        self.progress.seconds = time.monotonic() - self._began
        hosts.on_leader(lambda: self._checkpoints.save(trees, asdict(self.progress), is_best))
        self._saved = time.monotonic()

    def _roll_back(self, what: str) -> None:
        failed = self.progress
        self._reporter.close_bar()
        if failed.rollbacks >= MAX_ROLLBACKS:
            self._mark_if_diverged()
            raise UserError(
                f"{what} is not finite at step {failed.steps:,}, after {MAX_ROLLBACKS} rollbacks. Train "
                "again with a lower optimizer.rate, optimizer.input_rate and optimizer.output_rate, and "
                "with optimizer.clip set. The last checkpoint is kept."
            )
        self._load_latest()
        self.progress.rollbacks = failed.rollbacks + 1
        self.progress.rate_scale *= _ROLLBACK_RATE_SCALE
        warn(
            f"{what} is not finite at step {failed.steps:,}: rolling back to step {self.progress.steps:,} "
            f"and lowering the rates to {self.progress.rate_scale:.3g} of their start."
        )
        self._save()

    def _load_latest(self) -> None:
        latest = hosts.on_leader(self._checkpoints.latest)
        with hosts.together():
            first: dict[str, Any] = {"rate_scale": self._first_rate_scale}
            saved = first if latest is None else self._checkpoints.progress(latest)
            self.progress = Progress(**saved)
        self._load_state(latest)
        self._reporter.rewind(self.progress)
        self._saved = time.monotonic()

    def _load_state(self, number: int | None) -> None:
        self._drop_state()
        if number is None:
            self._state = self._stepper.start(self._first_weights())
            return
        average = None
        with hosts.together():
            trees = {k: self._checkpoints.restore(number, k, v) for k, v in self._state._asdict().items()}
            if self._checkpoints.progress(number).get("averaged_step"):
                average = trees["weights"]
                trees["weights"] = self._checkpoints.restore(number, _UNAVERAGED, self._state.weights)
        self._state = self._stepper.placement.put(TrainState(**trees))
        if self._stepper.averages and average is not None:
            self._average = self._stepper.placement.put(average)
        else:
            self.progress.averaged_step = 0

    def _drop_state(self) -> None:
        """Free the arrays before others of their size are loaded."""
        self._state, self._average = self._stepper.state_shapes, None
