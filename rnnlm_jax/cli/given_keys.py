"""What the user gave, on the command line or in files of their own, as opposed to what presets set."""

import re
from collections.abc import Iterator, Mapping

from rnnlm_jax.cli.command_line import CommandLine
from rnnlm_jax.cli.composition import Composed, compose, first_option, split_options
from rnnlm_jax.cli.config_files import CONF, ConfigFiles
from rnnlm_jax.cli.schema import is_single
from rnnlm_jax.core.keys import Key
from rnnlm_jax.core.typed_values import as_typed
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.cells.registry import is_import_path

_SWEPT = "hydra.sweeper.params."


def given_keys(line: CommandLine) -> dict[str, str]:
    """The keys and choices that the user gave, as they would be typed without any file or search path.

    A sweep stores these, and gives them to its jobs.
    """
    if not line.names_files:
        return line.typed
    groups = ConfigFiles(line).groups
    singles = {
        key: value
        for key, value in line.typed.items()
        if key not in line.keys or _is_one(line.keys[key], value)
    }
    singles = {key: first_option(value) if key in groups else value for key, value in singles.items()}
    composed = compose(line, {key: value for key, value in singles.items() if not key.startswith("hydra.")})
    if line.folders and all(path.is_relative_to(CONF) for path in composed.files):
        warn(f"No file in {line.folders[0]} is in use. Name one, as with --config-name.")
    given = {}
    for key, (value, file) in composed.set_by.items():
        # A plain reference to another key is kept, so that it follows that key through a sweep.
        is_kept = key not in line.keys or (
            line.keys[key].type in (int, float) and re.fullmatch(r"\$\{[\w.]+\}", str(value))
        )
        if not file.is_built_in:
            given[key] = as_typed(composed.values[key] if "${" in str(value) and not is_kept else value)
    if line.multirun or given.get("hydra.mode", "").upper() == "MULTIRUN":
        given |= {
            key.removeprefix(_SWEPT).lstrip("+"): given.pop(key)
            for key in list(given)
            if key.startswith(_SWEPT)
        }
        given |= {
            group: one
            for group, one in composed.built_in.items()
            if re.match("hydra/(la|sw)", group) and one != "basic"
        }
    choices = composed.choices | {
        group: one for group, one in (given | line.typed).items() if group in groups
    }
    if any(len(split_options(option)) > 1 for option in choices.values()):
        # Which file wins differs from job to job, so each job reads its own task, model and recipe.
        given = {key: value for key, value in given.items() if not _is_from_group(composed, key, line)}
        choices = {group: ",".join(_paths(line, singles, group, option)) for group, option in choices.items()}
    else:
        choices = {
            group: composed.built_in.get(group, "custom")
            for group in choices
            if group != "recipe" or group in composed.built_in
        }
    typed = {key: value for key, value in line.typed.items() if key in line.keys or "." in key}
    if is_import_path(cell := line.typed.get("model", "")) and not re.search(r"\.ya?ml|,", cell):
        typed["model.name"] = cell
    return choices | {key: value for key, value in given.items() if key not in groups} | typed


def _is_one(key: Key, typed: str) -> bool:
    return (
        not re.search(r"\],\s*\[", typed)
        if key.is_list
        else (key.type is str and not key.rules.choices) or is_single(typed)
    )


def _is_from_group(composed: Composed, key: str, line: CommandLine) -> bool:
    return key in composed.set_by and composed.set_by[key][1].group in ConfigFiles(line).groups


def _paths(line: CommandLine, singles: Mapping[str, str], group: str, options: str) -> Iterator[str]:
    """The `options`, checked, with the user's own by their paths."""
    files = ConfigFiles(line)
    for option in split_options(options):
        compose(
            line,
            {key: value for key, value in singles.items() if key not in line.keys and "." not in key}
            | {group: option},
        )
        path = files.find(f"{group}/{files.option(group, option)}")
        yield option if path is None or path.is_relative_to(CONF) else str(path)
