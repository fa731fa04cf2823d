"""The rules that choose an attention model's settings from its pairs, where they are left open."""

import math
from dataclasses import replace

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS
from rnnlm_jax.text.packing import pair_sizes
from rnnlm_jax.text.pair_dataset import PairCorpus
from rnnlm_jax.training.automatic import ADAPTING_SHARE, completed
from rnnlm_jax.training.config import MAX_WINDOW, OptimizerConfig, RunConfig, TrainConfig

# Attention takes time by the window's length, so the few longest pairs are not worth a longer one.
_KEPT_PERCENT = 99
_LENGTH_MULTIPLE, _LONGEST_WINDOW = 16, 256
# A step's tokens grow with the square root of the text's and the epochs shrink with it, which keeps to about
# 3,000 updates. A CPU is no faster with a larger step than this.
_STEP_FACTOR, _EPOCH_FACTOR = 3.2, 10_000
_MOST_CPU_STEP_TOKENS, _MOST_EPOCHS = 5000, 40
_WARMUP_STEPS = 200
_LENGTH_KEYS = "train.max_length, or an experiment's attention.max_length"
# As multiples of `_overfitting`.
_DROPOUT, _INPUT_DROPOUT, _DECAY, _TABLE_DECAY = 0.1, 0.2, 0.1, 0.006
_INPUT_RATE, _OUTPUT_RATE = 0.25, 0.15


def fit_to_pairs(config: RunConfig, pairs: PairCorpus, platform: str) -> tuple[RunConfig, PairCorpus]:
    """The settings in which an attention model differs from a language model, and the pairs that fit."""
    sizes, train = pair_sizes(pairs.bitext), config.train
    # The windows are in proportion to the sides, so that both fill at once.
    ratio = sizes[:, 0].sum() / sizes[:, 1].sum()
    covering = np.percentile((sizes / [ratio, 1]).max(axis=1), _KEPT_PERCENT)
    window = train.max_length or min(
        _LENGTH_MULTIPLE * math.ceil(covering / _LENGTH_MULTIPLE), _LONGEST_WINDOW
    )
    source_window = train.max_source_length or min(math.ceil(window * ratio), MAX_WINDOW)
    if len(kept := np.flatnonzero((sizes <= [source_window, window]).all(axis=1))) < len(sizes):
        count = len(sizes) - len(kept)
        problem = (
            f"{count:,} of {len(sizes):,} training pairs are longer than {source_window} or {window} tokens"
        )
        if not len(kept) or (config.train.max_length is None and count > len(kept)):
            raise UserError(f"{problem}. Put one sentence on each line, or raise {_LENGTH_KEYS}.")
        warn(f"{problem}, and are left out. To keep them, raise {_LENGTH_KEYS}.")
        pairs = pairs.select(kept)
    train = replace(train, max_source_length=source_window)
    train = _train(train, config.model.hidden, pairs.tokens, window, platform)
    optimizer = _optimizer(config, pairs.tokens)
    return replace(config, model=replace(config.model, tied=True), train=train, optimizer=optimizer), pairs


def _train(train: TrainConfig, hidden: int, tokens: int, window: int, platform: str) -> TrainConfig:
    step_tokens = min(
        _STEP_FACTOR * math.sqrt(tokens), _MOST_CPU_STEP_TOKENS if platform == "cpu" else math.inf
    )
    # Two devices then fill the tiles of the CPU's matmuls.
    multiple = 2 * TILE_ROWS if step_tokens >= TILE_ROWS * window else 1
    streams = train.streams or multiple * max(round(step_tokens / window / multiple), 1)
    epochs = train.max_epochs or min(max(round(_EPOCH_FACTOR / math.sqrt(tokens)), 1), _MOST_EPOCHS)
    overfitting = _overfitting(hidden, tokens)
    train = completed(
        train,
        warmup_steps=min(_WARMUP_STEPS, epochs * tokens // (10 * streams * window)),
        dropout=round(_DROPOUT * overfitting, 2),
        input_dropout=round(_INPUT_DROPOUT * overfitting, 2),
    )
    schedule = "cosine" if train.schedule == "auto" else train.schedule
    return replace(
        train, window=window, max_length=window, streams=streams, max_epochs=epochs, schedule=schedule
    )


def _optimizer(config: RunConfig, tokens: int) -> OptimizerConfig:
    """Other optimisers than the default get a language model's settings."""
    optimizer, hidden = config.optimizer, config.model.hidden
    if optimizer.name != "row_adagrad":
        return optimizer
    share = ADAPTING_SHARE if config.init else 1
    if optimizer.weight_decay is None and not config.init:
        overfitting = _overfitting(hidden, tokens)
        decays = {"weight_decay": _DECAY * overfitting, "table_decay": _TABLE_DECAY * overfitting}
        optimizer = completed(optimizer, **{key: round(decay, 4) for key, decay in decays.items()})
    rate = round(min(0.008 * math.sqrt(200 / hidden), 0.016), 4)
    return completed(
        optimizer, rate=share * rate, input_rate=share * _INPUT_RATE, output_rate=share * _OUTPUT_RATE
    )


def _overfitting(hidden: int, tokens: int) -> float:
    """1 for 200 hidden units on 20,000 pairs, and 0 on 30 times as many."""
    return min(max(0.2 * math.log2(100_000 * hidden / tokens), 0.0), 1.0)
