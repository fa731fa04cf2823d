"""The settings that a command runs with: what was composed, less what a task or recipe set in vain."""

from collections.abc import Iterable
from typing import Any

from rnnlm_jax.cli.command_line import YAML_SUFFIXES, CommandLine
from rnnlm_jax.cli.composition import Composed, compose, split_options
from rnnlm_jax.cli.config_files import is_for_sweep
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import STANDARD_STREAM, output_path
from rnnlm_jax.core.keys import from_keys, key_values
from rnnlm_jax.experiment.config import TRAINING_SECTIONS
from rnnlm_jax.neural.cells.registry import is_import_path
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.store.kinds import EXPERIMENT, RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.training.config import VOCABULARY_KEYS, OptimizerConfig, RunConfig, stored_config

_TABLE_RATES = ("optimizer.input_rate", "optimizer.output_rate", "optimizer.maxent_rate")
_DECAYS = ("optimizer.weight_decay", "optimizer.table_decay")


def settings_of(line: CommandLine, given: dict[str, str]) -> Composed:
    """`given` is what `given_keys` makes of the `line`."""
    for group in {"task", "model", "recipe"} & set(given) - set(line.keys):
        if split_options(given[group])[1:]:
            raise UserError(f"{group}={given[group]} is a list. To sweep over it, add -m.")
    own_text = any(key == "data.train" or key.startswith("parallel.") for key in given)
    implied = {"task": "custom"} if own_text and "data.corpus" in line.keys else {}
    if given.get("translator") == "tuple":
        implied |= {} if {"model", "recipe"} & set(given) else {"model": "feedforward", "model.classes": "1"}
        # The demo sets this key, which tuples would refuse.
        implied["phrases.max_length"] = str(line.keys["phrases.max_length"].default)

    def composed_with(further: dict[str, str]) -> Composed:
        composed = compose(
            line, {key: value for key, value in further.items() if key not in given} | line.typed
        )
        # A file's lists of values are read as if typed, which refuses them unless the key takes a list.
        lists = {
            key: given[key]
            for key, (value, _) in composed.set_by.items()
            if is_for_sweep(key, value, line.keys) and key in line.keys
        }
        return compose(line, further | lists | line.typed) if lists else composed

    composed = composed_with(implied)
    names_text = own_text or bool({"task", "recipe"} & set(given))
    if (stored := _stored_keys(line, composed.values, names_text)) is not None:
        # They take the place of the defaults, so they need not be typed again.
        composed = composed_with(implied | {"task": "custom"})
        changed = {*composed.set_by, *given, *implied}
        composed.values.update(
            {
                key: value
                for key, value in stored.items()
                if not any(f"{one}.".startswith(f"{key}.") for one in changed)
            }
        )
    for cell in (given.get("model.name", given.get("model", "")), given.get("model.cell", "")):
        if is_import_path(cell) and not cell.endswith(YAML_SUFFIXES):
            from rnnlm_jax.neural.cells.base import register_cell  # Flax takes seconds to import.

            # Giving an import path is what allows its import.
            register_cell(cell)
    if "init" in line.keys:
        _drop_unused(line, composed.values, given, names_text)
    return composed


def _stored_keys(line: CommandLine, values: dict[str, Any], names_text: bool) -> dict[str, Any] | None:
    """Those of the run or the experiment that is to be resumed."""
    if not values.get("resume"):
        return None
    if values["out"] in (None, STANDARD_STREAM):
        raise UserError("resume=true needs the folder to go on in. Add out=FOLDER.")
    folder = output_path(values["out"], "out")
    if line.command == "experiment":
        from rnnlm_jax.experiment.description import stored_experiment

        return None if names_text and not holds(folder, EXPERIMENT) else key_values(stored_experiment(folder))
    if holds(folder, RUN):
        return key_values(stored_config(folder))
    if not names_text:
        raise UserError(
            f"{folder} holds no run to resume. Check the path, or add task= or data.train= to start one."
        )
    return None


def _drop_unused(line: CommandLine, values: dict[str, Any], given: dict[str, str], names_text: bool) -> None:
    """Reset the keys that a task or recipe set, and that the model or the optimiser does not use."""

    def reset(keys: Iterable[str]) -> None:
        values.update({key: line.keys[key].default for key in keys if key not in given})

    def refuse(sections: Iterable[str], reason: str) -> None:
        for key in given:
            if key.partition(".")[0] in sections:
                raise UserError(f"{reason}. Leave out {key}=.")

    if values.get("network") is not None:
        refuse(TRAINING_SECTIONS, f"network={values['network']} is trained already")
    if values["init"] is not None and line.command == "train":
        refuse(["model"], f"The network is that of init={values['init']}, and cannot be changed")
        if not (values["resume"] or names_text):
            raise UserError("init= needs the text to go on training with. Add data.train=FILE or task=.")
        reset(f"data.{name}" for name in VOCABULARY_KEYS)
        for key in key_values(ModelConfig()):
            del values[key]
    if "optimizer.name" in given and not from_keys(OptimizerConfig, values).row_wise:
        reset(_TABLE_RATES)
    if {"optimizer.name", "recipe"} <= set(given):
        tuned_for = compose(line, {"recipe": line.typed["recipe"]} if "recipe" in line.typed else {})
        # SGD's rates are a thousand times those of adaptive optimisers, and decay is a multiple of the rate.
        if (tuned_for.values["optimizer.name"] == "sgd") != (values["optimizer.name"] == "sgd"):
            reset(("optimizer.rate", *_TABLE_RATES, *_DECAYS))
    if {"model", "model.name"} & set(given):
        from rnnlm_jax.training.origin import unused_layer_keys  # JAX takes seconds to import.

        (config := from_keys(RunConfig, values)).model.check()
        reset(unused_layer_keys(config))
