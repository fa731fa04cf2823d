"""Measure training speed on random, Zipf-distributed words. No corpus is needed. Keep the machine idle.

usage: rnnlm-bench [key=value ...]

  rnnlm-bench model.hidden=400 model.classes=400 vocabulary_size=100000
  rnnlm-bench model.hidden=100,200,400 devices=1,2
  rnnlm-bench model=elman,lstm train.streams=1024,4096 train.precision=float32,bfloat16

model, model.hidden, model.classes, train.streams, train.precision, vocabulary_size and devices take one value
or a list, and every combination is measured."""

from rnnlm_jax.benchmarking.config import BenchArguments
from rnnlm_jax.benchmarking.throughput import bench
from rnnlm_jax.cli.command_line import CommandLine
from rnnlm_jax.cli.composition import Composed, compose, show, split_options
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.presets import settings_of
from rnnlm_jax.core.keys import from_keys
from rnnlm_jax.neural.config import ModelConfig

Keys = BenchArguments
# By the key that may list them, the lists of a `BenchConfig`.
_LISTS = {
    "model.hidden": "hidden",
    "model.classes": "classes",
    "train.streams": "streams",
    "train.precision": "precision",
}


def run_lists(line: CommandLine, given: dict[str, str]) -> None:
    lists = {key: split_options(given[key]) for key in ("model", *_LISTS) if key in given}
    fixed = {key: value for key, value in given.items() if key not in lists and not key.startswith("hydra")}

    def composed_with(further: dict[str, str]) -> Composed:
        return settings_of(CommandLine(line.command, line.keys, fixed | further), fixed | further)

    if line.shown and any(options[1:] for options in lists.values()):
        return show(line, compose(line, {key: options[0] for key, options in lists.items()}), given)
    if line.shown:
        return show(line, composed := settings_of(line, given), composed.values)
    keys = from_keys(Keys, composed_with({}).values)
    for key, options in lists.items():
        variants = [composed_with({key: option}).values for option in options]
        if key == "model":
            keys.config.models = [from_keys(ModelConfig, values) for values in variants]
        else:
            setattr(keys.config, _LISTS[key], [values[key] for values in variants])
    with destination(keys.out, "bench") as out:
        # Several processes must be given one folder, and `bench` says so.
        result = bench(
            keys.config, None if keys.config.distributed.wanted and keys.out is None else out.folder
        )
        if result.table:
            print(result.table)
            out.show("Figures:", result.folder)
