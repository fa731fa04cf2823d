"""Settings of a training run."""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import Any

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.core.files import PathLike, reading
from rnnlm_jax.core.keys import from_stored
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import read_manifest
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.sources import with_absolute_paths
from rnnlm_jax.text.word_list import require_no_cutoffs

MAX_WINDOW = 4096
# The `optimizer.name` of a run that was given an Optax transformation.
CUSTOM_OPTIMIZER = "custom"
# The `data.*` keys that shape a new vocabulary, and so do not apply with `init=`.
VOCABULARY_KEYS = ("min_count", "max_vocabulary", "truecaser", "subwords")
MAX_STREAMS = 65_536


class OptimizerConfig(Settings, prefix="optimizer."):
    """How gradients become updates: the `optimizer.*` keys.

    docs/configuration.md gives the rules for the automatic settings.

    Example:
        >>> adam = rnnlm_jax.OptimizerConfig("adam", rate=0.002, options={"b1": 0.8})
        >>> adam.row_wise, rnnlm_jax.OptimizerConfig().row_wise  # whether a step can skip unused words
        (False, True)
    """

    name: str = setting("row_adagrad", "`row_adagrad`, `sgd`, or the name of an Optax optimiser.")
    rate: float | None = setting(
        None, "The learning rate, on a step's mean loss. Automatic by default.", above=0
    )
    input_rate: float | None = setting(
        None, "The input embeddings' rate: automatic for `row_adagrad`, and the main one for `sgd`.", above=0
    )
    output_rate: float | None = setting(None, "The same for the output layer's word vectors.", above=0)
    clip: float | None = setting(
        1.0, "The largest norm of the mean gradient below the word layer, or none not to clip.", above=0
    )
    weight_decay: float | None = setting(
        None,
        "Each step shrinks matrices by rate * decay; under `row_adagrad` and `sgd`, only the table rows in "
        "use. Automatic by default.",
        low=0,
    )
    options: dict[str, Any] = setting(
        {}, "Further arguments of the Optax optimiser, as `optimizer.options.b1=0.8`."
    )
    maxent_rate: float | None = setting(
        None,
        "Under `row_adagrad` and `sgd`, the rate of plain SGD on the maximum-entropy weights, on the summed "
        "loss. Automatic by default.",
        above=0,
    )
    table_decay: float | None = setting(
        None, "The weight decay of the vocabulary tables. By default the other, if that is given.", low=0
    )

    def check(self) -> None:
        super().check()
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


class TrainConfig(Settings, prefix="train."):
    """The batches, regularisation and schedule of training: the `train.*` keys.

    docs/configuration.md gives the rules for the automatic settings.

    Example:
        >>> config = rnnlm_jax.TrainConfig(streams=32, bptt=4, max_epochs=10)
        >>> config.streams * config.window  # tokens in one update
        512
    """

    bptt: int | None = setting(
        None,
        "How many tokens a gradient flows back. By default, the whole window.",
        low=0,
        high=MAX_WINDOW - 1,
    )
    window: int = setting(16, "Tokens of each stream in one update.", low=1, high=MAX_WINDOW)
    streams: int | None = setting(
        None,
        "The batch size: pieces of text read side by side, over all devices. Automatic by default.",
        low=1,
        high=MAX_STREAMS,
    )
    dropout: float | None = setting(None, "On each layer's output. Automatic by default.", low=0, below=1)
    input_dropout: float | None = setting(
        None, "On the input embeddings. Automatic by default.", low=0, below=1
    )
    schedule: str = setting(
        "auto",
        "Lower the rates when validation stalls or, with `cosine`, at every step, to reach 0 at the end. "
        "`auto` is `plateau`, or `cosine` for `attention`.",
        choices=("auto", "plateau", "rnnlm", "cosine"),
    )
    min_improvement: float = setting(
        0.003, "The relative gain in validation entropy below which an epoch stalls.", low=0, high=1
    )
    patience: int = setting(4, "How many stalls end training under `plateau`.", low=1)
    max_epochs: int | None = setting(
        None, "A limit on epochs: by default 100, or automatic for `attention`.", low=1
    )
    max_steps: int | None = setting(None, "A limit on updates. The model is validated there.", low=1)
    checkpoint_seconds: float = setting(300.0, "The time between checkpoints within an epoch.", low=0)
    fast: bool = setting(True, "False trains with the slow, dense reference implementation.")
    word_layer: str = setting(
        "auto",
        "On a CPU, use the compiled kernels, or the batched matmuls that an accelerator always takes.",
        choices=("auto", "batched"),
    )
    precision: str = setting(
        "auto",
        "Of the inputs of training's matmuls. `auto` takes `bfloat16` on an accelerator and on some CPUs. "
        "Weights, sums, scoring and the CPU's word-layer kernel stay float32.",
        choices=("auto", "float32", "bfloat16"),
    )
    warmup_steps: int | None = setting(
        None, "Updates over which all rates rise linearly to their full size. Automatic by default.", low=0
    )
    variational_dropout: bool = setting(
        False, "Hold the masks of both dropouts across a window's time steps."
    )
    word_dropout: float = setting(
        0.0, "The share of the vocabulary whose embeddings are zeroed in an update.", low=0, below=1
    )
    weight_dropout: float = setting(
        0.0, "The same for the recurrent weights of `elman`, `lstm` and `gru`.", low=0, below=1
    )
    activation_penalty: float = setting(
        0.0, "The loss's weight on the mean square of the top layer's output, after dropout.", low=0
    )
    temporal_penalty: float = setting(
        0.0,
        "Its weight on the mean square of that output's change from token to token, before dropout.",
        low=0,
    )
    averaging: float = setting(
        0.0,
        "Validate and keep an average of the weights, over about this share of the steps so far.",
        low=0,
        high=1,
    )
    max_length: int | None = setting(
        None,
        "For `attention`, the window. It is packed with whole pairs, and those with more subwords on a side "
        "are left out. Automatic by default.",
        low=2,
        high=MAX_WINDOW,
    )
    max_source_length: int | None = setting(
        None,
        "The same for the encoder. By default, in proportion to the two sides' tokens.",
        low=2,
        high=MAX_WINDOW,
    )
    valid_steps: int | None = setting(
        None, "Also validate after every so many updates. The schedule then follows those validations.", low=1
    )


class DistributedConfig(Settings, prefix="distributed."):
    """How the processes of one run find each other: the `distributed.*` keys.

    Give `cluster`, or else all of `coordinator`, `processes` and `process_id`. The default is one process.

    Example:
        >>> config = rnnlm_jax.DistributedConfig(coordinator="node0:1234", processes=2, process_id=0)
        >>> config.wanted, rnnlm_jax.DistributedConfig().wanted
        (True, False)
    """

    cluster: str | None = setting(
        None,
        "Find the others through a cluster. `auto` is any that JAX knows, TPU pods included.",
        choices=("auto", "slurm", "ompi"),
    )
    coordinator: str | None = setting(
        None, "The `HOST:PORT` at which process 0 listens. Open MPI 5 needs it beside the cluster."
    )
    processes: int | None = setting(None, "How many there are.", low=1, high=MAX_STREAMS)
    process_id: int | None = setting(None, "This one's number, from 0.")
    join_seconds: int = setting(300, "How long to wait for all to start.", low=2, high=10**6)
    heartbeat_seconds: int = setting(
        30, "How long a process may stay silent before the run is given up.", low=2, high=10**6
    )

    @property
    def wanted(self) -> bool:
        return (self.cluster, self.coordinator, self.processes, self.process_id) != (None,) * 4

    def check(self) -> None:
        super().check()
        for key in ("coordinator", "processes", "process_id"):
            known = not self.wanted or self.cluster is not None or getattr(self, key) is not None
            require(known, f"distributed.{key}", None, "given, unless distributed.cluster is")
        if self.coordinator is not None:
            host, _, port = self.coordinator.rpartition(":")
            is_address = bool(host) and port.isdecimal() and 0 < int(port) < 2**16
            require(is_address, "distributed.coordinator", self.coordinator, "HOST:PORT")
        require_range("distributed.process_id", self.process_id, 0, (self.processes or MAX_STREAMS) - 1)


def distributed_section() -> Any:
    return section(DistributedConfig, "How several processes find each other. Each makes the same call.")


def accelerator_setting() -> Any:
    return setting(False, "Stop at once if there is no GPU or TPU.")


class RunConfig(Settings):
    """Everything that decides which network `train` gives.

    Example:
        >>> config = rnnlm_jax.RunConfig(rnnlm_jax.DataConfig("train.txt"), rnnlm_jax.ModelConfig("lstm"))
        >>> config.train.max_epochs = 10
        >>> config.check()
        >>> config.model.hidden, config.optimizer.name
        (200, 'row_adagrad')
    """

    data: DataConfig = section(DataConfig, "The texts, and how to read them.")
    model: ModelConfig = section(ModelConfig, "The architecture.")
    train: TrainConfig = section(TrainConfig, "The batches, regularisation and schedule.")
    optimizer: OptimizerConfig = section(OptimizerConfig, "The optimiser and its rates.")
    seed: int = setting(
        1, "For the first weights, the order of sentences and dropout.", low=0, high=2**32 - 1
    )
    init: str | None = setting(
        None, "A run folder, sweep or rnnlm model to go on from, in place of random weights.", is_input=True
    )
    vocabulary: str | None = setting(
        None,
        "A list of the words to know, or a network's or an n-gram model's folder. By default, the text's "
        "words.",
        is_input=True,
    )

    def check(self) -> None:
        super().check()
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
        init = self.init
        # A run records where it began, so a model must be saved.
        if not isinstance(init, str | os.PathLike | None):
            init = getattr(self.init, "path", None)
            require(init is not None, "init", type(self.init).__name__, "a saved network, or its path")
        return with_absolute_paths(replace(self, init=init), self.data.encoding)


def stored_config(run_folder: Path) -> RunConfig:
    with reading(run_folder / RUN.file):
        return from_stored(RunConfig, read_manifest(run_folder, RUN)["config"])


class TrainArguments(Arguments):
    config: RunConfig = section(RunConfig, "The texts, the network and how to train it.")
    out: PathLike | None = out_setting("the run. Its path may not contain a backslash")
    _: KW_ONLY
    resume: bool = setting(False, "Go on with the run in `out`, from its latest checkpoint.")
    devices: int | None = setting(
        None, "How many to train on, over all processes. By default, all that help."
    )
    distributed: DistributedConfig = distributed_section()
    profile: bool = setting(False, "Record a JAX profile of up to 64 steps.")
    require_accelerator: bool = accelerator_setting()
    began: float | None = setting(
        None, "The `time.monotonic()` from which the logged seconds count. By default, this call's.", key=None
    )
    optimizer: Any = setting(
        None,
        "An Optax transformation for all parameters, in place of all of `config.optimizer` but `clip`. It "
        "runs on one device. It is not stored, so pass it again to resume.",
        key=None,
    )
    schedule: Callable[[Any], Any] | None = setting(
        None,
        "An Optax schedule that gives `config.optimizer.rate` at each step; the tables' rates follow in "
        "proportion. With `optimizer`, it multiplies that one's updates. It is not stored either.",
        key=None,
    )
    callbacks: Sequence[Callable[[Any], object]] = setting(
        (),
        "Functions that get a `Validation` after each one, once the run is saved. One that raises "
        "`StopIteration` ends training.",
        key=None,
    )

    def check(self) -> None:
        super().check()
        is_transformation = self.optimizer is None or hasattr(self.optimizer, "update")
        require(
            is_transformation, "optimizer", self.optimizer, "an Optax transformation, as optax.adam(0.001)"
        )
        if self.resume and self.out is None:
            raise UserError("resume=true needs the run's folder. Add out=FOLDER.")
        require(not (self.resume and self.overwrite), "overwrite", "true", "left out with resume=true")
