"""A sweep's keys: those that its folder remembers, and which of them are lists to sweep over."""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from rnnlm_jax.cli.file_keys import as_typed
from rnnlm_jax.cli.overrides import (
    TEXT_KEYS,
    check_values,
    checked_overrides,
    groups_of,
    is_plain,
    list_items,
    quoted,
    split_options,
)
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import EXPERIMENT_FILE, MODEL_FILES, SWEEP_FILE, read_versioned, reading, user_path

VERSION = 1
_PATH_KEYS = (
    *(f"data.{split}" for split in ("train", "valid", "test")),
    *(f"parallel.{split}" for split in ("train", "dev", "test")),
    *(f"{kind}.{split}" for kind in ("nbest", "graphs") for split in ("dev", "test")),
    "init",
    "network",
    "data.subwords",
    "data.truecaser",
    "model.class_file",
    "vocabulary",
    "align.file",
    "phrases.table",
    "phrases.reordering_table",
)
_PATH_LISTS = ("more_refs.dev", "more_refs.test", "reuse")
# What reads the environment, names code to run or a database to open, or names a file that may do so.
_UNTRUSTED = re.compile(r"\$\{[^}]*:|\$\{[^}]*\$|_target_|^model(\.name)?=.*\.|^-|^(task|recipe)=.*\.ya?ml")
# Others of Hydra's keys hold commands, set the environment, or go into a batch script as they are.
_PLAIN_HYDRA_KEY = re.compile(
    r"hydra(/(launcher|sweeper|sweeper/sampler)"
    r"|\.launcher\.(timeout_min|(cpus|gpus|tasks|mem)_\w+|nodes|name|partition|qos|constraint|exclude|gres|account"
    r"|signal_delay_s|max_num_timeout|array_parallelism|stderr_to_stdout|n_jobs|backend|prefer|verbose|batch_size)"
    r"|\.sweeper\.(n_trials|n_jobs|direction|study_name|max_failure_rate|max_batch_size|sampler\.\w+))=[\w.:,+-]*"
)


def earlier_keys(
    command: str, out: str | None, resume: bool, overwrite: bool, typed: dict[str, str]
) -> dict[str, str]:
    """The keys that the sweep in `out` began with, if it is to be resumed."""
    if out is None:
        if resume:
            raise UserError("resume=true needs the sweep's folder. Add out=FOLDER.")
        return {}
    folder = user_path(out)
    if any((folder / marker).exists() for marker in (*MODEL_FILES, EXPERIMENT_FILE)):
        raise UserError(f"{folder} holds a single run, not a sweep. Leave out -m, or give another out=.")
    if not (folder / SWEEP_FILE).exists():
        if resume and not typed:
            raise UserError(f"{folder} holds no sweep to resume. Check the path.")
        return {}
    stored = read_versioned(folder / SWEEP_FILE, VERSION, ("keys",))
    if (other := stored.get("command", "train")) != command:
        raise UserError(f"{folder} holds a sweep of rnnlm-{other}. Use that command, or give another out=.")
    if not resume and overwrite:
        return {}
    if not resume:
        raise UserError(
            f"{folder} already holds a sweep. Go on with it (resume=true), run its jobs again "
            "(overwrite=true), or give another out=."
        )
    with reading(folder / SWEEP_FILE):
        earlier = {key: str(value) for key, value in stored["keys"].items()}
    for key, value in earlier.items():
        # The folder may come from someone else.
        is_hydras = key.lstrip("+~").startswith("hydra") and not _PLAIN_HYDRA_KEY.fullmatch(f"{key}={value}")
        if key not in (*typed, *TEXT_KEYS, *_PATH_LISTS) and (
            is_hydras or _UNTRUSTED.search(f"{key}={value}")
        ):
            raise UserError(f"The sweep's {key}={value} is not taken from its folder. Give that key again.")
    return earlier


def absolute(key: str, value: str) -> str:
    """Make a path key's value absolute, so that jobs and a resumed sweep may start in any folder."""
    if value in ("null", ""):
        return value
    if key in _PATH_LISTS:
        return as_typed(key, [user_path(path).absolute() for path in list_items(value)])
    if key in _PATH_KEYS:
        return ",".join(
            path if _is_size(key, path) else str(user_path(path).absolute()) for path in _paths(key, value)
        )
    return value


def sweep_override(command: str, base: Any, key: str, value: str) -> str | None:
    """The Hydra override that sweeps over `value`, or None if that is a single value."""
    if key in _PATH_LISTS:
        return None
    if key in TEXT_KEYS or not is_plain(command, [f"{key}={value}"]):
        texts = split_options(value) if key in groups_of(command) else _paths(key, value)
        _refuse_repeats(key, value, texts)
        return f"{key}={','.join(map(quoted, texts))}" if len(texts) > 1 else None
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException as error:
        raise UserError(f"{key}={value} is not valid. Write a list as 50,100,200 or range(1,4).") from error
    if not override.is_sweep_override():
        return None
    choices = list(override.sweep_string_iterator()) if override.is_choice_sweep() else ["0"]
    checked = [checked_overrides(command, base, [f"{key}={choice}"])[0] for choice in choices]
    for choice in choices if override.is_choice_sweep() else ():
        check_values(command, base, [f"{key}={choice}"])
    _refuse_repeats(key, value, checked)
    return f"{checked[0].partition('=')[0]}={value}"


def _refuse_repeats(key: str, value: str, choices: list[str]) -> None:
    if len(set(choices)) < len(choices):
        raise UserError(f"{key}={value} names a value twice. To repeat a run, sweep over seed=.")


def _is_size(key: str, value: str) -> bool:
    return key == "data.subwords" and (value.isdecimal() or value == "null")


def _paths(key: str, value: str) -> list[str]:
    """Split `value` at commas only so that every piece exists, since a name may hold commas too."""

    def exists(text: str) -> bool:
        path = user_path(text)
        if key.startswith("parallel.") and path.parent.is_dir() and not path.is_file():
            # The path is without a language's suffix.
            return any(file.name.startswith(f"{path.name}.") for file in path.parent.iterdir())
        return _is_size(key, text) or (bool(text) and path.exists())

    paths: list[str] = []
    pieces: list[str] = []
    for piece in value.split(","):
        pieces.append(piece)
        if key in _PATH_KEYS and exists(",".join(pieces)):
            paths.append(",".join(pieces))
            pieces.clear()
    return [value] if pieces else paths
