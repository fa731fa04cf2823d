"""What the user gave, on the command line or in files of their own, as opposed to what presets set."""

import re
from collections.abc import Iterator, Mapping

from rnnlm_jax.cli.command_line import CommandLine
from rnnlm_jax.cli.composition import Composed, compose, first_option, split_options
from rnnlm_jax.cli.config_files import CONF, ConfigFiles
from rnnlm_jax.cli.schema import is_single
from rnnlm_jax.core.keys import Key
from rnnlm_jax.core.typed_values import as_typed, is_several_lists
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.cells.registry import is_import_path

_SWEPT = "hydra.sweeper.params."


def is_sweep(line: CommandLine, given: Mapping[str, str]) -> bool:
    return line.multirun or given.get("hydra.mode", "").upper() == "MULTIRUN"


def given_keys(line: CommandLine) -> dict[str, str]:
    """The keys and choices that the user gave, as they would be typed without any file or search path.

    A sweep stores these, and gives them to its jobs.
    """
    if not line.names_files:
        return line.typed
    groups = ConfigFiles(line).groups
    first_job = {
        key: first_option(value) if key in groups else value
        for key, value in line.typed.items()
        if not key.startswith("hydra.") and (key not in line.keys or _is_one(line.keys[key], value))
    }
    composed = compose(line, first_job)
    if line.folders and all(path.is_relative_to(CONF) for path in composed.files):
        warn(f"No file in {line.folders[0]} is in use. Name one, as with --config-name.")
    given = _from_files(line, composed)
    chosen = {group: given.pop(group) for group in groups if group in given}
    chosen = composed.choices | chosen | {group: line.typed[group] for group in groups if group in line.typed}
    if any(split_options(options)[1:] for options in chosen.values()):
        # Which file wins differs from job to job, so each job reads its own task, model and recipe.
        for key, (_, file) in composed.set_by.items():
            if file.group in groups:
                given.pop(key, None)
        chosen = {group: ",".join(_paths(line, first_job, group, one)) for group, one in chosen.items()}
    else:
        # The user's own options are among the keys now.
        named = [group for group in groups if group in (*chosen, *composed.chosen_by_presets)]
        own = {group: "custom" for group in named if group != "recipe"}
        chosen = own | {group: option for group, option in composed.built_in.items() if group in named}
    if is_import_path(cell := line.typed.get("model", "")) and not re.search(r"\.ya?ml|,", cell):
        given["model.name"] = cell
    return (
        chosen | given | {key: value for key, value in line.typed.items() if key in line.keys or "." in key}
    )


def _from_files(line: CommandLine, composed: Composed) -> dict[str, str]:
    given = {}
    for key, (value, file) in composed.set_by.items():
        # A plain reference to another number is kept, so that it follows that key through a sweep.
        is_resolved = "${" in str(value) and key in line.keys
        if is_resolved and not (line.keys[key].type in (int, float) and re.fullmatch(r"\$\{[\w.]+\}", value)):
            value = composed.values[key]
        if not file.is_built_in:
            given[key] = as_typed(value)
    if is_sweep(line, given):
        for key in [key for key in given if key.startswith(_SWEPT)]:
            given[key.removeprefix(_SWEPT).lstrip("+")] = given.pop(key)
        for group, option in composed.built_in.items():
            if group.startswith(("hydra/launcher", "hydra/sweeper")) and option != "basic":
                given[group] = option
    return given


def _is_one(key: Key, typed: str) -> bool:
    if key.is_list:
        return not is_several_lists(typed)
    return (key.type is str and not key.rules.choices) or is_single(typed)


def _paths(line: CommandLine, first_job: Mapping[str, str], group: str, options: str) -> Iterator[str]:
    """The `options`, checked, with the user's own by their paths."""
    files = ConfigFiles(line)
    for option in split_options(options):
        compose(line, {**first_job, group: option})
        path = files.find(f"{group}/{files.option(group, option)}")
        yield option if path is None or path.is_relative_to(CONF) else str(path)
