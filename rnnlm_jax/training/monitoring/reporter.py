"""What a run shows as it goes: a progress bar, metrics logs, a learning curve and a profile."""

import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import fmean
from threading import Thread
from typing import Any

import jax
from tqdm import tqdm

from rnnlm_jax.core.files import naming, write_text
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.training import hosts
from rnnlm_jax.training.monitoring import tensorboard as events
from rnnlm_jax.training.monitoring.metrics_log import METRICS_FILE, read_metrics
from rnnlm_jax.training.schedule import Progress

log = logging.getLogger(__name__)

CURVE_FILE = "learning_curve.png"
_LOG_SECONDS = 30.0
_PLOT_SECONDS = 60.0


def train_perplexity(progress: Progress) -> float:
    """The perplexity of this epoch so far, with dropout on and the weights changing."""
    return math.exp(min(progress.epoch_loss / progress.epoch_tokens, 700))


def words_per_second(progress: Progress) -> float:
    return progress.tokens / progress.step_seconds


class Reporter:
    """Reports a run's progress. With several processes, only the leader shows or writes anything."""

    def __init__(
        self, folder: Path, epoch_tokens: int, measure: str, settings: dict[str, Any], profile: bool
    ) -> None:
        self.measure = measure
        self._folder = folder
        self._settings = settings
        self._leads = hosts.leads()
        self._wants_profile = profile and self._leads
        self._events: events.EventFile | None = None
        self._epoch_tokens = epoch_tokens
        self._bar: tqdm[Any] | None = None
        self._logged = self._plotted = time.monotonic()

    def measurements(self, progress: Progress) -> dict[str, Any]:
        return {
            "epoch": progress.epoch + progress.epoch_tokens / self._epoch_tokens,
            "step": progress.steps,
            "seconds": progress.seconds,
            "step_seconds": progress.earlier_step_seconds + progress.step_seconds,
            "gradient_norm": progress.gradient_norm_sum / max(progress.gradient_norm_steps, 1),
            f"train_{self.measure}": train_perplexity(progress),
            "words_per_second": words_per_second(progress),
            "rate_scale": progress.rate_scale
            if progress.last_rate_scale is None
            else progress.last_rate_scale,
        }

    def rewind(self, progress: Progress) -> None:
        """Drop what the log holds from after the checkpoint that the run goes on from."""
        if not self._leads:
            return
        self.close()
        records = [
            r for r in read_metrics(self._folder) if r["event"] == "train" and r["step"] <= progress.steps
        ]
        records += [{"event": "validation", **record} for record in progress.validations]
        records.sort(key=lambda record: record["step"])
        write_text(self._folder / METRICS_FILE, "".join(json.dumps(record) + "\n" for record in records))
        with naming(self._folder / events.FOLDER):
            self._events = events.EventFile(self._folder, self._settings, self.measure)
            for record in records:
                self._events.add(record)

    @contextmanager
    def profiling(self, restart_clock: Callable[[], None]) -> Iterator[None]:
        """Record the block, if a profile is wanted and none has been made."""
        if not self._wants_profile:
            yield
            return
        self._wants_profile = False
        with jax.profiler.trace(self._folder / events.FOLDER, create_perfetto_trace=True):
            restart_clock()
            yield
        restart_clock()
        self.close_bar()
        log.info(f"Recorded a profile in {self._folder / events.FOLDER / 'plugins/profile'}")

    def stepped(self, progress: Progress, tokens_left: int, gradient_norms: list[float]) -> None:
        """`tokens_left` counts to the epoch's end, or to `train.max_steps` if that comes first."""
        if self._bar is None:
            self._bar = tqdm(
                desc=f"epoch {progress.epoch + 1}",
                total=progress.epoch_tokens + tokens_left,
                bar_format="{desc} {percentage:3.0f}%|{bar}| {unit}",
                unit="",
                leave=False,
                dynamic_ncols=True,
                disable=not (log.isEnabledFor(logging.INFO) and sys.stderr.isatty()),
            )
        rate = words_per_second(progress)
        status = (
            f"{rate:,.0f} words/s, {tqdm.format_interval(tokens_left / rate)} left, "
            f"train {spoken(self.measure)} {train_perplexity(progress):.5g}"
        )
        self._bar.unit = status
        self._bar.update(progress.epoch_tokens - self._bar.n)
        if time.monotonic() - self._logged >= _LOG_SECONDS:
            self._logged = time.monotonic()
            self._append("train", self.measurements(progress) | {"gradient_norm": fmean(gradient_norms)})
            if self._bar.disable:
                log.info(
                    f"epoch {progress.epoch + 1}: {progress.epoch_tokens / self._epoch_tokens:.0%}, {status}"
                )

    def validated(self, progress: Progress, is_best: bool) -> None:
        self.close_bar()
        record = progress.validations[-1]
        self._append("validation", record)
        self._logged = time.monotonic()
        log.info(
            f"epoch {record['epoch']:5.3g}  train {record[f'train_{self.measure}']:8.5g}  "
            f"valid {record[f'valid_{self.measure}']:8.5g}{'*' if is_best else ' '} "
            f"rate x{record['rate_scale']:<7.3g}"
            f"{record['words_per_second']:9,.0f} words/s {record['seconds']:6.1f} s"
        )
        if self._leads and len(progress.validations) == 1:
            # So that `plot` need not wait for Matplotlib. The steps leave Python idle most of the time.
            Thread(target=import_module, args=["rnnlm_jax.core.plots"]).start()
        if time.monotonic() - self._plotted >= _PLOT_SECONDS:
            self.plot(progress)

    def plot(self, progress: Progress) -> None:
        from rnnlm_jax.core.plots import plot_learning_curve  # Matplotlib takes most of a second to import.

        self._plotted = time.monotonic()
        if progress.validations and self._leads:
            plot_learning_curve(progress.validations, self.measure, self._folder / CURVE_FILE)

    def close(self) -> None:
        self.close_bar()
        if self._events is not None:
            self._events.close()
        self._events = None

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _append(self, event: str, record: dict[str, Any]) -> None:
        if self._events is None:
            return
        with naming(self._folder / events.FOLDER):
            self._events.add(record)
        with naming(self._folder / METRICS_FILE), (self._folder / METRICS_FILE).open("a") as metrics:
            metrics.write(json.dumps({"event": event, **record}) + "\n")
