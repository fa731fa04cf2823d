"""Settings of `bench`."""

from collections.abc import Sequence

from rnnlm_jax.benchmarking.targets import TARGETS
from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.training.config import (
    MAX_STREAMS,
    DistributedConfig,
    RunConfig,
    accelerator_setting,
    distributed_section,
)


class BenchConfig(Settings):
    """Settings of `bench`, which measures every combination of the lists' values.

    Example:
        >>> models = [rnnlm_jax.ModelConfig("elman"), rnnlm_jax.ModelConfig("lstm")]
        >>> config = rnnlm_jax.BenchConfig(models=models, hidden=[100, 200, 400])
        >>> len(config.models) * len(config.hidden), config.seconds  # measurements, and the time for each
        (6, 10.0)
    """

    hidden: Sequence[int | None] = setting(
        (), "Sizes of the hidden layer. By default, the model's.", key=None
    )
    classes: Sequence[int | None] = setting((), "Numbers of word classes. By default, the model's.", key=None)
    vocabulary_size: Sequence[int] = setting((10_000,), "Numbers of words.", low=2, high=20_000_000)
    devices: Sequence[int | None] = setting(
        (),
        "Numbers of devices, over all processes. By default, all that help. In a single process on Linux, "
        "N CPU devices are kept to N cores.",
        low=1,
        high=MAX_STREAMS,
    )
    tokens: int = setting(
        10_000_000,
        "The random text's length, which the automatic settings follow.",
        low=10_000,
        high=500_000_000,
    )
    seconds: float = setting(10.0, "How long to time each combination.", low=0.1, high=86_400)
    run: RunConfig = section(RunConfig, "The settings that the lists do not give.")
    models: Sequence[ModelConfig] = setting(
        (), "The networks to compare. By default, that of `run`.", key=None
    )
    streams: Sequence[int | None] = setting((), "Batch sizes. By default, that of `run`.", key=None)
    precision: Sequence[str] = setting((), "Precisions of the matmuls. By default, that of `run`.", key=None)
    distributed: DistributedConfig = distributed_section()
    require_accelerator: bool = accelerator_setting()
    target: str | None = setting(
        None,
        "Only compile, for GPUs that need not be there, and give counts in place of speeds.",
        choices=tuple(TARGETS),
    )

    def check(self) -> None:
        super().check()
        require(len(self.vocabulary_size) > 0, "vocabulary_size", "[]", "one value or more")
        if self.target and (self.distributed.wanted or self.require_accelerator):
            raise UserError("target= needs no hardware. Leave out distributed.* and require_accelerator.")
        if any(model.attends for model in self.models or [self.run.model]):
            raise UserError(
                "Random words make no pairs. Time model=attention on your own: rnnlm-train "
                "train.max_steps=200"
            )
        if any(
            model.class_file is not None or model.learn_classes for model in self.models or [self.run.model]
        ):
            raise UserError(
                "Random words have classes from counts only. Leave out model.class_file and "
                "model.learn_classes."
            )


class BenchArguments(Arguments):
    config: BenchConfig = section(BenchConfig, "What to measure. Of several processes, process 0 writes.")
    out: PathLike | None = out_setting(
        "result.json, throughput.csv, throughput.tex and scaling.png. Several processes need it given"
    )
