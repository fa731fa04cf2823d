"""Measure training speed on random, Zipf-distributed words. No corpus is needed.

usage: rnnlm-bench [key=value ...]

  rnnlm-bench model.hidden=400 model.classes=400 vocabulary_size=100000
  rnnlm-bench model.hidden=100,200,400 devices=1,2
  rnnlm-bench model=elman,lstm train.streams=1024,4096 train.precision=float32,bfloat16

These take one value or a list, and every combination is measured:
  model=              elman, feedforward, lstm, gru, mingru, backward or bidirectional
  model.hidden=       hidden units (default: 200)
  model.classes=      word classes (default: the vocabulary's square root)
  vocabulary_size=    words (default: 10000)
  devices=            default: all that help. On a CPU, N devices are kept to N cores
  train.streams=      the batch, over all devices
  train.precision=    float32 or bfloat16 (default: bfloat16 on an accelerator)

  target=h100         only compile, for GPUs that need not be there: launches, collectives and memory
  seconds=            how long to time each (default: 10)
  tokens=             the text's length, which sets the default train.streams (default: 10000000)
  out=                where to write result.json, throughput.csv, throughput.tex and scaling.png
  require_accelerator=, distributed.*= and the other model.*, train.* and optimizer.* keys, as in rnnlm-train

Keep the machine idle meanwhile."""

from dataclasses import dataclass, field

from rnnlm_jax.benchmarking.throughput import BenchConfig, bench
from rnnlm_jax.cli.app import run_command
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose, split_options, typed_values
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.training.config import DistributedConfig, OptimizerConfig, RunConfig, TrainConfig

_LIST_KEYS = (
    "model",
    "model.hidden",
    "model.classes",
    "vocabulary_size",
    "devices",
    "train.streams",
    "train.precision",
)


@dataclass
class BenchKeys:
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    vocabulary_size: int = BenchConfig.vocabulary_size[0]
    devices: int | None = None
    tokens: int = BenchConfig.tokens
    seconds: float = BenchConfig.seconds
    seed: int = RunConfig.seed
    out: str | None = None
    overwrite: bool = False
    distributed: DistributedConfig = field(default_factory=DistributedConfig)
    require_accelerator: bool = False
    target: str | None = None


def _run(arguments: list[str]) -> None:
    line = read_command_line("bench", BenchKeys(), arguments)
    typed = typed_values(line.arguments)
    if line.shows and any("," in typed.get(key, "") for key in _LIST_KEYS):
        line.show_if_asked(typed)
    if line.shows:
        line.show_if_asked(compose("bench", BenchKeys(), line.arguments))
    lists = {key: split_options(typed.pop(key).strip("[]")) for key in _LIST_KEYS if key in typed}
    fixed = [f"{key}={value}" for key, value in typed.items()]
    keys = compose("bench", BenchKeys(), fixed)

    def variants(key: str) -> list[BenchKeys]:
        """The keys with each of the values listed for `key`."""
        values = lists.get(key, [])
        return [compose("bench", BenchKeys(), [*fixed, f"{key}={value.strip()}"]) for value in values] or [
            keys
        ]

    config = BenchConfig(
        hidden=[variant.model.hidden for variant in variants("model.hidden")]
        if "model.hidden" in lists
        else [None],
        classes=[variant.model.classes for variant in variants("model.classes")],
        vocabulary_size=[variant.vocabulary_size for variant in variants("vocabulary_size")],
        devices=[variant.devices for variant in variants("devices")],
        tokens=keys.tokens,
        seconds=keys.seconds,
        run=RunConfig(model=keys.model, train=keys.train, optimizer=keys.optimizer, seed=keys.seed),
        models=[variant.model for variant in variants("model")],
        streams=[variant.train.streams for variant in variants("train.streams")],
        precision=[variant.train.precision for variant in variants("train.precision")],
        distributed=keys.distributed,
        require_accelerator=keys.require_accelerator,
        target=keys.target,
    )
    with destination(keys.out, "bench") as out:
        # Several processes must be given one folder, and `bench` says so.
        result = bench(config, None if keys.distributed.wanted and keys.out is None else out.folder)
        if result.table:
            print(result.table)
            out.show("Figures:", result.folder)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
