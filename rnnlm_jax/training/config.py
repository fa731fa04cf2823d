"""Settings of a training run."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Any

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.files import PathLike, absolute_path
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.neural.config import ModelConfig, stored_model
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.sources import TAKES_LINES, as_file
from rnnlm_jax.text.word_list import require_no_cutoffs

MAX_WINDOW = 4096
# The `optimizer.name` of a run that was given an Optax transformation.
CUSTOM_OPTIMIZER = "custom"
# The `data.*` keys that shape a new vocabulary, and so do not apply with `init=`.
VOCABULARY_KEYS = ("min_count", "max_vocabulary", "truecaser", "subwords")
MAX_STREAMS = 65_536


@dataclass
class OptimizerConfig:
    """How gradients become updates: the `optimizer.*` keys.

    A rate or `weight_decay` of None is chosen automatically, by the rules in docs/configuration.md.

    Attributes:
        name: `row_adagrad`, `sgd`, or the name of an Optax optimiser.
        rate: The learning rate, on a step's mean loss per token.
        input_rate: The rate of the input embeddings, for `row_adagrad` and plain `sgd`.
        output_rate: The rate of the output layer's word vectors, for the same two.
        clip: The largest norm of the mean gradient below the word layer. None does not clip.
        weight_decay: Each step shrinks matrices by rate * decay; under those two, only table rows in use.
        options: Further arguments of the Optax optimiser.
        maxent_rate: For those two, the SGD rate of the maximum-entropy weights, on the summed loss.
        table_decay: The weight decay of the vocabulary tables. None is `weight_decay`, or automatic with it.

    Example:
        >>> adam = rnnlm_jax.OptimizerConfig("adam", rate=0.002, options={"b1": 0.8})
        >>> adam.row_wise, rnnlm_jax.OptimizerConfig().row_wise  # whether a step can skip unused words
        (False, True)
    """

    name: str = "row_adagrad"
    rate: float | None = None
    input_rate: float | None = None
    output_rate: float | None = None
    clip: float | None = 1.0
    weight_decay: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    maxent_rate: float | None = None
    table_decay: float | None = None

    def check(self) -> None:
        for key in ("rate", "input_rate", "output_rate", "maxent_rate", "clip"):
            value = getattr(self, key)
            require(value is None or 0 < value < math.inf, f"optimizer.{key}", value, "a number above 0")
        require_range("optimizer.weight_decay", self.weight_decay, 0)
        require_range("optimizer.table_decay", self.table_decay, 0)
        for key in ("input_rate", "output_rate", "maxent_rate"):
            usable = self.row_wise or getattr(self, key) is None
            require(
                usable,
                f"optimizer.{key}",
                getattr(self, key),
                "left out: only row_adagrad and plain sgd use it",
            )

    @property
    def row_wise(self) -> bool:
        """Whether a row with no gradient stays as it is, so that a step can skip it."""
        return self.name == "row_adagrad" or (self.name == "sgd" and not self.options)


@dataclass
class TrainConfig:
    """The batches, regularisation and schedule of training: the `train.*` keys.

    docs/configuration.md gives the rules for the automatic settings.

    Attributes:
        bptt: How many steps a gradient flows back. None is the whole window.
        window: Tokens of each stream in one update.
        streams: The batch size: pieces of text read side by side, over all devices. None is automatic.
        dropout: The dropout rate on each layer's output. None is automatic.
        input_dropout: The dropout rate on the input embeddings. None is automatic.
        schedule: `plateau` and `rnnlm` lower the rates when validation stalls. `cosine` lowers them at
            every step, to reach 0 at `max_epochs` or `max_steps`.
        min_improvement: The relative gain in validation entropy below which an epoch stalls.
        patience: How many stalls end training under `plateau`.
        max_epochs: A limit on epochs.
        max_steps: A limit on updates. The model is validated there.
        checkpoint_seconds: The time between checkpoints within an epoch.
        fast: False trains with the slow, dense reference implementation.
        word_layer: On a CPU, `auto` and `looped` use the compiled kernels, and `batched` batched matmuls.
        precision: `float32` or `bfloat16`, for matmuls' inputs. `auto` takes the second on an accelerator.
        warmup_steps: Updates over which all rates rise linearly to their full size. None is automatic.
        variational_dropout: Hold the masks of `dropout` and `input_dropout` across a window's time steps.
        word_dropout: The share of the vocabulary whose embeddings are zeroed in an update.
        weight_dropout: The share of the recurrent weights that are zeroed in an update.
        activation_penalty: The loss's weight on the mean square of the top layer's output, after dropout.
        temporal_penalty: Its weight on the mean square of that output's change in a step, before dropout.
        averaging: Validate and keep a moving average of the weights, over about this share of the steps
            so far. 0 keeps the weights themselves.

    Example:
        >>> config = rnnlm_jax.TrainConfig(streams=32, bptt=4, max_epochs=10)
        >>> config.streams * config.window  # tokens in one update
        512
    """

    bptt: int | None = None
    window: int = 16
    streams: int | None = None
    dropout: float | None = None
    input_dropout: float | None = None
    schedule: str = "plateau"
    min_improvement: float = 0.003
    patience: int = 4
    max_epochs: int = 100
    max_steps: int | None = None
    checkpoint_seconds: float = 300.0
    fast: bool = True
    word_layer: str = "auto"
    precision: str = "auto"
    warmup_steps: int | None = None
    variational_dropout: bool = False
    word_dropout: float = 0.0
    weight_dropout: float = 0.0
    activation_penalty: float = 0.0
    temporal_penalty: float = 0.0
    averaging: float = 0.0

    def check(self) -> None:
        require_range("train.bptt", self.bptt, 0, MAX_WINDOW - 1)
        require_range("train.warmup_steps", self.warmup_steps, 0)
        require_range("train.window", self.window, 1, MAX_WINDOW)
        require_range("train.streams", self.streams, 1, MAX_STREAMS)
        for key in ("patience", "max_epochs", "max_steps"):
            require_range(f"train.{key}", getattr(self, key), 1)
        for key in ("dropout", "input_dropout", "word_dropout", "weight_dropout"):
            value = getattr(self, key)
            require(value is None or 0 <= value < 1, f"train.{key}", value, "at least 0 and below 1")
        for key in ("activation_penalty", "temporal_penalty"):
            value = getattr(self, key)
            require(0 <= value < math.inf, f"train.{key}", value, "a number of at least 0")
        require_range("train.averaging", self.averaging, 0, 1)
        schedules = ("plateau", "rnnlm", "cosine")
        require(self.schedule in schedules, "train.schedule", self.schedule, "plateau, rnnlm or cosine")
        forms = ("auto", "looped", "batched")
        require(self.word_layer in forms, "train.word_layer", self.word_layer, "auto, looped or batched")
        precisions = ("auto", "float32", "bfloat16")
        require(self.precision in precisions, "train.precision", self.precision, "auto, float32 or bfloat16")
        require_range("train.min_improvement", self.min_improvement, 0, 1)
        require_range("train.checkpoint_seconds", self.checkpoint_seconds, 0)


@dataclass
class DistributedConfig:
    """How the processes of one run find each other: the `distributed.*` keys.

    Give `cluster`, or else all of `coordinator`, `processes` and `process_id`. The default is one process.

    Attributes:
        cluster: `slurm`, `ompi`, or `auto` for any that JAX knows, TPU pods included.
        coordinator: The `HOST:PORT` at which process 0 listens. Open MPI 5 needs it beside `cluster`.
        processes: How many there are.
        process_id: This one's number, from 0.
        join_seconds: How long to wait for all to start.
        heartbeat_seconds: How long a process may stay silent before the run is given up.

    Example:
        >>> config = rnnlm_jax.DistributedConfig(coordinator="node0:1234", processes=2, process_id=0)
        >>> config.wanted, rnnlm_jax.DistributedConfig().wanted
        (True, False)
    """

    cluster: str | None = None
    coordinator: str | None = None
    processes: int | None = None
    process_id: int | None = None
    join_seconds: int = 300
    heartbeat_seconds: int = 30

    @property
    def wanted(self) -> bool:
        return (self.cluster, self.coordinator, self.processes, self.process_id) != (None,) * 4

    def check(self) -> None:
        clusters = (None, "auto", "slurm", "ompi")
        require(self.cluster in clusters, "distributed.cluster", self.cluster, "auto, slurm or ompi")
        for key in ("coordinator", "processes", "process_id"):
            known = not self.wanted or self.cluster is not None or getattr(self, key) is not None
            require(known, f"distributed.{key}", None, "given, unless distributed.cluster is")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            is_address = bool(host) and port.isdecimal() and 0 < int(port) < 2**16
            require(is_address, "distributed.coordinator", self.coordinator, "HOST:PORT")
        require_range("distributed.processes", self.processes, 1, MAX_STREAMS)
        require_range("distributed.process_id", self.process_id, 0, (self.processes or MAX_STREAMS) - 1)
        for key in ("join_seconds", "heartbeat_seconds"):
            require_range(f"distributed.{key}", getattr(self, key), 2, 10**6)


@dataclass
class RunConfig:
    """Everything that decides which network `train` gives.

    Attributes:
        data: The texts, and how to read them.
        model: The architecture.
        train: The batches, regularisation and schedule.
        optimizer: The optimiser and its rates.
        seed: The seed of the initial weights, the order of sentences and dropout.
        init: A run folder or rnnlm model to go on from, in place of random weights.
        vocabulary: A file or a list of the words to know. By default, those of the training text.

    Example:
        >>> config = rnnlm_jax.RunConfig(rnnlm_jax.DataConfig("train.txt"), rnnlm_jax.ModelConfig("lstm"))
        >>> config.train.max_epochs = 10
        >>> config.check()
        >>> config.model.hidden, config.optimizer.name
        (200, 'row_adagrad')
    """

    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    seed: int = 1
    init: str | None = field(default=None, metadata={"type": PathLike | LanguageModel | None})
    vocabulary: str | None = field(default=None, kw_only=True, metadata=TAKES_LINES)

    def check(self) -> None:
        for section in (self.data, self.model, self.train, self.optimizer):
            section.check()
        require_range("seed", self.seed, 0, 2**32 - 1)
        if self.vocabulary is not None:
            require_no_cutoffs(self.data)
            require(
                self.init is None,
                "init",
                self.init,
                "left out with vocabulary=: a saved network keeps its words",
            )

    def absolute(self) -> "RunConfig":
        """A copy with absolute paths."""
        classes = as_file(self.model.class_file, "model.class_file", self.data.encoding)
        model = replace(self.model, class_file=absolute_path(classes))
        init = absolute_path(_saved_path(self.init))
        vocabulary = absolute_path(as_file(self.vocabulary, "vocabulary", self.data.encoding))
        return replace(self, data=self.data.absolute(), model=model, init=init, vocabulary=vocabulary)


def _saved_path(init: Any) -> PathLike | None:
    """The path of `init`, which may be a model. A run records where it began, so that must be saved."""
    if init is None or isinstance(init, (str, os.PathLike)):
        return init
    path = getattr(init, "path", None)
    require(path is not None, "init", type(init).__name__, "a saved network, or its path")
    return path


def config_from(stored: dict[str, Any]) -> RunConfig:
    """Rebuild a `RunConfig` from what `asdict` made of it."""
    return RunConfig(
        DataConfig(**stored["data"]),
        stored_model(stored["model"]),
        # A run that does not record a warm-up had none.
        TrainConfig(**{"warmup_steps": 0} | stored["train"]),
        OptimizerConfig(**stored["optimizer"]),
        stored["seed"],
        stored.get("init"),
        vocabulary=stored.get("vocabulary"),
    )


def flat_settings(config: dict[str, Any]) -> dict[str, Any]:
    """A `RunConfig`, as `asdict` gives it, by its keys on the command line."""
    flat: dict[str, Any] = {}
    for name, section in config.items():
        if isinstance(section, dict):
            flat |= {f"{name}.{key}": value for key, value in section.items()}
        else:
            flat[name] = section
    return flat
