"""The rules that choose settings from the corpus and the hardware when they are left open."""

import math
from dataclasses import replace
from typing import Any

from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.kernels.loading import has_fast_bfloat16
from rnnlm_jax.neural.output.choice import wants_kernels
from rnnlm_jax.training.config import OptimizerConfig, RunConfig, TrainConfig

# The share of the usual learning rates that a run gets if it starts from a trained model.
ADAPTING_SHARE = 0.25
# The largest automatic batches: of a text of a million words, beyond which a CPU is no faster, and with
# which a GPU no longer mostly waits for its launches.
_USUAL_STREAMS, _CPU_STREAMS, ACCELERATOR_STREAMS = 128, 256, 1024
_ACCELERATOR_WARMUP_STEPS = 100
_MAX_EPOCHS = 100
# A narrower layer spends little of a CPU's step in matmuls.
_LEAST_BFLOAT16_HIDDEN = 96
# A shorter text trains in seconds, and learning classes would add much to that.
_LEAST_TOKENS_TO_LEARN_CLASSES = 300_000
_MOST_LEARNED_CLASSES = 1000
# A large text has a large vocabulary, whose learned classes would otherwise slow training by a quarter.
_CLASS_COST, _LEAST_TOKENS_FOR_COST = 0.003, 10_000_000
# The input and output rates of `row_adagrad`. A tied table takes both updates, so each is smaller.
_TABLE_RATES, _TIED_TABLE_RATES = (0.25, 0.15), (0.1, 0.1)
# Weight decay and table decay, as multiples of the automatic dropout rate, which gauges overfitting.
_DECAY_PER_DROPOUT, _TABLE_DECAY_PER_DROPOUT = 0.15, 0.01


def with_precision(train: TrainConfig, model: ModelConfig, platform: str) -> TrainConfig:
    """Resolve `precision=auto`: bfloat16 where it is faster, unless `train.fast` is off."""
    if train.precision != "auto":
        return replace(train)
    is_faster = platform != "cpu"
    if wants_kernels(platform, train.word_layer):
        is_faster = model.hidden >= _LEAST_BFLOAT16_HIDDEN and has_fast_bfloat16()
    return replace(train, precision="bfloat16" if is_faster and train.fast else "float32")


def with_schedule(train: TrainConfig) -> TrainConfig:
    """A language model's schedule and limit on epochs, where they are left open."""
    schedule = "plateau" if train.schedule == "auto" else train.schedule
    return replace(train, schedule=schedule, max_epochs=train.max_epochs or _MAX_EPOCHS)


def completed(section: Any, **values: Any) -> Any:
    """With the `values` of those settings that are left open."""
    return replace(section, **{key: value for key, value in values.items() if getattr(section, key) is None})


def with_stored_choices(config: RunConfig, stored: RunConfig) -> RunConfig:
    """For resuming: take the automatic settings from the `stored` run, since hardware and rules change."""

    def as_begun(section: Any, begun: Any, *keys: str) -> Any:
        return completed(section, **{key: getattr(begun, key) for key in keys})

    train = as_begun(
        config.train,
        stored.train,
        "streams",
        "warmup_steps",
        "dropout",
        "input_dropout",
        "max_epochs",
        "max_length",
        "max_source_length",
    )
    if train.schedule == "auto":
        train.schedule = stored.train.schedule
    if train.precision == "auto":
        train.precision = stored.train.precision
    optimizer = config.optimizer
    if optimizer.weight_decay is None:
        optimizer = as_begun(optimizer, stored.optimizer, "weight_decay", "table_decay")
    if optimizer.name == stored.optimizer.name:
        optimizer = as_begun(optimizer, stored.optimizer, "rate", "maxent_rate")
        if optimizer.name == "row_adagrad":
            optimizer = as_begun(optimizer, stored.optimizer, "input_rate", "output_rate")
    model = as_begun(config.model, stored.model, "learn_classes", "class_cost")
    return replace(config, model=model, train=train, optimizer=optimizer)


def fit_to_corpus(config: RunConfig, tokens: int, words: int, platform: str = "cpu") -> RunConfig:
    """Choose the automatic settings, for a text of `tokens` tokens and a vocabulary of `words`."""
    model, optimizer = replace(config.model), replace(config.optimizer)
    train = with_schedule(with_precision(config.train, model, platform))
    if model.classes is None:
        model.classes = round(math.sqrt(words))
    if model.learn_classes is None:
        is_open = model.class_file is None and model.class_mass == "sqrt" and not config.init
        can_learn = 2 < model.classes <= min(_MOST_LEARNED_CLASSES, words // 2)
        model.learn_classes = is_open and can_learn and tokens >= _LEAST_TOKENS_TO_LEARN_CLASSES
    if model.class_cost is None:
        model.class_cost = _CLASS_COST if model.learn_classes and tokens >= _LEAST_TOKENS_FOR_COST else 0.0
    if train.bptt is not None and train.bptt > train.window:
        train.window = train.bptt + 1
        warn(f"train.bptt={train.bptt} needs a longer window: using train.window={train.window}.")
    # The largest batch that leaves 600 updates an epoch.
    filling = min(2 ** math.floor(math.log2(tokens / 9600)), ACCELERATOR_STREAMS)
    if train.streams is None:
        # A small text needs small steps to get a few hundred updates an epoch.
        small = min(max(2 ** round(math.log2(tokens / 6400)), 4), _USUAL_STREAMS)
        train.streams = max(small, min(filling, _CPU_STREAMS) if platform == "cpu" else filling)
    largeness = _largeness(max(train.streams, filling))
    if train.warmup_steps is None:
        train.warmup_steps = round(_ACCELERATOR_WARMUP_STEPS * largeness)
    if train.dropout is None:
        train.dropout = _dropout(tokens, words, model.hidden)
    if train.input_dropout is None:
        train.input_dropout = round(max(train.dropout - 0.1, 0.0), 2)
    share = ADAPTING_SHARE if config.init else 1
    if optimizer.rate is None:
        # Adam moves every weight by about the rate, and a wider layer sums more of those moves.
        adaptive = round(min(0.004 * math.sqrt(200 / model.hidden), 0.01), 4)
        optimizer.rate = share * (5.0 if optimizer.name == "sgd" else adaptive)
    if optimizer.name == "row_adagrad":
        input_rate, output_rate = _TIED_TABLE_RATES if model.tied else _TABLE_RATES
        # The untied rates were tuned at both ends, and go geometrically between.
        input_rate, output_rate = round(input_rate * 6**largeness, 3), round(output_rate * 0.5**largeness, 3)
        optimizer.input_rate = optimizer.input_rate or share * input_rate
        optimizer.output_rate = optimizer.output_rate or share * output_rate
    if model.maxent_size and optimizer.row_wise and optimizer.maxent_rate is None:
        optimizer.maxent_rate = share * min(128 / (train.streams * train.window), 0.1)
    if optimizer.weight_decay is None:
        decays = gains_from_decay(model, optimizer) and not config.init
        overfitting = _dropout(tokens, words, model.hidden) if decays else 0.0
        optimizer.weight_decay = round(_DECAY_PER_DROPOUT * overfitting, 4)
        if overfitting and optimizer.table_decay is None:
            optimizer.table_decay = round(_TABLE_DECAY_PER_DROPOUT * overfitting, 4)
    return replace(config, model=model, train=train, optimizer=optimizer)


def gains_from_decay(model: ModelConfig, optimizer: OptimizerConfig) -> bool:
    """Whether the automatic weight decay can be above 0. An untied Elman network gains nothing from it."""
    return optimizer.name == "row_adagrad" and (model.tied or model.name in ("lstm", "gru", "mingru"))


def _largeness(streams: int) -> float:
    """A batch's size on a log scale, from 0 at the usual batch to 1 at an accelerator's largest."""
    return min(max(math.log(streams / _USUAL_STREAMS, ACCELERATOR_STREAMS / _USUAL_STREAMS), 0), 1)


def _dropout(tokens: int, words: int, hidden: int) -> float:
    """More dropout the more weights there are for each token. Rare words' rows count for less."""
    weights_per_token = hidden * words**0.75 / tokens
    return round(min(max(0.1 * math.log2(weights_per_token / 0.04), 0.0), 0.5), 2)
