"""Where a run stands, and what each validation means for the learning rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rnnlm_jax.training.config import TrainConfig

# From the number of steps taken to the factor on all learning rates.
RateSchedule = Callable[[int], float]


@dataclass
class Progress:
    """A run's counters and schedule. Saved with every checkpoint: these names are part of its format."""

    steps: int = 0
    epoch: int = 0  # whole epochs done
    epoch_steps: int = 0
    epoch_tokens: int = 0
    epoch_loss: float = 0.0  # summed, in nats
    rate_scale: float = 1.0
    stalls: int = 0
    rollbacks: int = 0
    best_perplexity: float | None = None
    reference_perplexity: float | None = None  # what the schedule compares the next validation with
    tokens: int = 0
    step_seconds: float = 0.0  # spent on `tokens`: batches and updates, nothing else
    setup: dict[str, Any] = field(default_factory=dict)  # the devices on which `tokens` were counted
    seconds: float = 0.0
    validations: list[dict[str, Any]] = field(default_factory=list)
    last_rate_scale: float | None = None  # the last step's, with warm-up and decay
    averaged_step: int = 0  # when the weights last entered their average; 0 if there is none
    earlier_step_seconds: float = 0.0  # as `step_seconds`, on any other devices before
    # Of the steps since the last validation.
    gradient_norm_sum: float = 0.0
    gradient_norm_steps: int = 0


def rate_scales(
    progress: Progress, steps: int, epoch_steps: int, config: TrainConfig, schedule: RateSchedule | None
) -> list[float]:
    """The factor on the learning rates in each of the next `steps`. A `schedule` replaces the built-in."""
    assert config.max_epochs is not None
    all_steps = min(config.max_epochs * epoch_steps, config.max_steps or math.inf)

    def built_in(step: int) -> float:
        warmup = min((step + 1) / (config.warmup_steps or 1), 1)
        decay = (1 + math.cos(math.pi * min(step / all_steps, 1))) / 2 if config.schedule == "cosine" else 1
        return warmup * decay

    factors = map(schedule or built_in, range(progress.steps, progress.steps + steps))
    return [progress.rate_scale * factor for factor in factors]


def end_epoch(progress: Progress) -> None:
    progress.epoch += 1
    progress.epoch_steps = 0
    progress.epoch_tokens = 0
    progress.epoch_loss = 0.0


def steps_until_validation(progress: Progress, config: TrainConfig) -> float:
    return config.valid_steps - progress.steps % config.valid_steps if config.valid_steps else math.inf


def judged_epochs(progress: Progress, epoch_steps: int, config: TrainConfig) -> float:
    """How many epochs the schedule is to judge by this validation, or 0 if it leaves this one out.

    It takes evenly spaced ones, since an epoch that ends just after a validation would seem to stall.
    """
    if config.valid_steps and config.valid_steps < epoch_steps:
        return config.valid_steps / epoch_steps * (progress.steps % config.valid_steps == 0)
    return progress.epoch_steps == epoch_steps


def follow_validation(progress: Progress, perplexity: float, epochs: float, config: TrainConfig) -> bool:
    """Adjust the rates to a validation after so many more `epochs`. True means go back to the best model."""
    reference = progress.reference_perplexity or math.inf
    gains = math.log(perplexity) * (1 + config.min_improvement * epochs) < math.log(reference)
    stalled = not gains and config.schedule != "cosine"
    if stalled:
        progress.stalls += 1

    if config.schedule == "rnnlm":
        progress.reference_perplexity = perplexity
        if progress.stalls:
            progress.rate_scale /= 2
        return perplexity > reference

    progress.reference_perplexity = min(perplexity, reference)
    if stalled:
        progress.rate_scale /= 2
    return False


def has_converged(progress: Progress, config: TrainConfig) -> bool:
    if config.schedule == "cosine":
        return False  # It may have stalled under another schedule, before it was resumed.
    return progress.stalls >= (2 if config.schedule == "rnnlm" else config.patience)
