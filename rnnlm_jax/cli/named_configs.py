"""Tasks, models, recipes and YAML files by name, for Python: the configuration that a command would use."""

import os
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.given_keys import given_keys, is_sweep
from rnnlm_jax.cli.presets import settings_of
from rnnlm_jax.core.errors import UserError, require_type
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.keys import flattened, from_keys, keys_of
from rnnlm_jax.core.settings import Kind
from rnnlm_jax.core.typed_values import as_typed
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
    return _named("train", RunConfig, file, overrides, task=task, model=model, recipe=recipe)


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
    return _named("ngram", DataConfig, file, overrides, task=task)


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
    return _named("experiment", ExperimentConfig, file, overrides, task=task, model=model, recipe=recipe)


def _named(command: str, kind: type[Kind], file: Any, overrides: Any, **choices: Any) -> Kind:
    for key, name in (choices | {"file": file}).items():
        require_type(key, name or "", str)
    require_type("overrides", overrides or {}, Mapping)
    values = {key: name for key, name in choices.items() if name is not None} | dict(
        flattened(overrides or {})
    )
    keys = COMMANDS[command].keys()
    for key, value in values.items():
        if key.startswith("-") or (key in keys and key not in keys_of(kind)):
            raise UserError(f"{key} is no part of this configuration. Give it to the function that runs it.")
        if not isinstance(value, str | os.PathLike | Real | Sequence | None):
            raise UserError(f"{key} is a {type(value).__name__}. Give a number, a string, a path or a list.")
    flags = [] if file is None else [f"--config-name={os.fspath(file)}"]
    # With resume, the keys would come from the folder in out.
    flags += ["resume=false"] if "resume" in keys else []
    line = read_command_line(
        command, [*flags, *(f"{key}={as_typed(value)}" for key, value in values.items())]
    )
    if is_sweep(line, given := given_keys(line)):
        raise UserError(f"{file} describes a sweep, and this gives one configuration. Take out hydra.mode.")
    return from_keys(kind, settings_of(line, given).values)
