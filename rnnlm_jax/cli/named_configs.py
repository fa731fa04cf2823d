"""Tasks, models, recipes and YAML files by name, for Python: the configuration that a command would use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from numbers import Real
from typing import Any

from rnnlm_jax.cli import experiment, ngram, train
from rnnlm_jax.cli.app import part_of
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.file_keys import as_typed
from rnnlm_jax.cli.overrides import flattened, groups_of, typed_values
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.training.config import RunConfig


def run_config(
    task: PathLike | None = None,
    *,
    model: PathLike | None = None,
    recipe: PathLike | None = None,
    file: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> RunConfig:
    """The `RunConfig` that `rnnlm-train` uses for this task, model and recipe.

    It leaves a running Hydra application of yours as it is.

    Args:
        task: A task's name, or a YAML file's path. By default, the demo, unless `data.train` is given.
        model: A model's name, or a YAML file's path.
        recipe: A recipe's name, or a YAML file's path.
        file: A YAML file, as for `--config-name`. Keys in it that are arguments of `train` are passed over.
        overrides: Further values, which win over all those, by dotted key or in nested mappings.

    Example:
        >>> config = rnnlm_jax.run_config(recipe="ptb_lstm", overrides={"train.max_epochs": 2})
        >>> config.data.corpus, config.model.name, config.model.hidden, config.train.max_epochs
        ('ptb', 'lstm', 384, 2)
    """
    names = {"task": task, "model": model, "recipe": recipe}
    arguments = _arguments("train", train.TrainKeys(), asdict(RunConfig()), names, file, overrides)
    keys = train.without_unused_presets(train.read_keys(arguments), typed_values(arguments))
    return part_of(keys, RunConfig)


def data_config(
    task: PathLike | None = None, *, file: PathLike | None = None, overrides: Mapping[str, Any] | None = None
) -> DataConfig:
    """The `DataConfig` that `rnnlm-ngram` uses for this task, for `train_ngram`.

    Args:
        task: A task's name, or a YAML file's path. By default, the demo, unless `data.train` is given.
        file: A YAML file of `rnnlm-ngram`, as for `--config-name`. Only its task and `data` are taken.
        overrides: Further values of the `data.*` keys, as for `run_config`.

    Example:
        >>> data = rnnlm_jax.data_config("demo", overrides={"data.min_count": 2})
        >>> data.corpus, data.min_count
        ('demo', 2)
    """
    arguments = _arguments("ngram", ngram.NgramKeys(), {"data": None}, {"task": task}, file, overrides)
    return ngram.read_keys(arguments).data


def experiment_config(
    task: PathLike | None = None,
    *,
    model: PathLike | None = None,
    recipe: PathLike | None = None,
    file: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> ExperimentConfig:
    """The `ExperimentConfig` that `rnnlm-experiment` uses. The arguments are as for `run_config`.

    Example:
        >>> config = rnnlm_jax.experiment_config("tourist", overrides={"orders": [3, 5]})
        >>> config.data.corpus, config.model.hidden, config.orders
        ('tourist', 50, [3, 5])
    """
    names = {"task": task, "model": model, "recipe": recipe}
    base = experiment.ExperimentKeys()
    arguments = _arguments("experiment", base, asdict(ExperimentConfig()), names, file, overrides)
    keys = train.without_unused_presets(experiment.read_keys(arguments), typed_values(arguments))
    return part_of(keys, ExperimentConfig)


def _arguments(
    command: str,
    base: Any,
    returned: Mapping[str, Any],
    names: dict[str, Any],
    file: Any,
    overrides: Any,
) -> list[str]:
    """The command line for a call. `returned` has the keys that the result can hold."""
    for key, name in (names | {"file": file}).items():
        if not isinstance(name, str | os.PathLike | None):
            raise UserError(f"{key} is a {type(name).__name__}. Give a name, or the path of a YAML file.")
    if not isinstance(overrides, Mapping | None):
        raise UserError(f'overrides is a {type(overrides).__name__}. Give a dict, such as {{"seed": 2}}.')
    values = {key: name for key, name in names.items() if name is not None} | dict(flattened(overrides or {}))
    for key, value in values.items():
        section = key.partition(".")[0]
        if key.startswith("-") or (section in vars(base) and section not in (*returned, *groups_of(command))):
            raise UserError(f"{key} is no part of this configuration. Give it to the function that runs it.")
        if not isinstance(value, str | os.PathLike | Real | Sequence | None):
            raise UserError(f"{key} is a {type(value).__name__}. Give a number, a string, a path or a list.")
    arguments = [f"{key}={as_typed(key, value)}" for key, value in values.items()]
    flags = [] if file is None else [f"--config-name={os.fspath(file)}"]
    line = read_command_line(command, base, [*flags, *arguments])
    if line.multirun:
        raise UserError(f"{file} describes a sweep, and this gives one configuration. Take out hydra.mode.")
    # With resume, the keys would come from the folder in out.
    return [argument for argument in line.arguments if not argument.startswith("resume=")]
