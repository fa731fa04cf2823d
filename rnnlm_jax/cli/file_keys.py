"""From a user's YAML files to key=value arguments, so that all later code treats their keys as typed."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnnlm_jax.cli.config_files import Choice, ConfigFiles, Layer
from rnnlm_jax.cli.overrides import (
    CONF,
    TEXT_KEYS,
    check_values,
    flattened,
    groups_of,
    list_items,
    list_keys,
    quoted,
    split_options,
    typed_values,
    without_interpolations,
)
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.warning_log import warn

_SWEPT = "hydra.sweeper.params."
# A choice on the command line takes the place of these keys in a file, such as one that --cfg job wrote.
_CHOSEN_BY = {"task": ("data.corpus",), "model": ("model.name", "model.direction")}
_PLAIN = re.compile(r"[\w.+-]+", re.ASCII)


class Setting(NamedTuple):
    value: Any
    layer: Layer


class FileKeys(NamedTuple):
    arguments: list[str]
    folders: list[Path]
    files: list[Path]
    multirun: bool


def read_files(command: str, base: Any, arguments: Sequence[str], flags: dict[str, str]) -> FileKeys:
    """The `arguments`, after those that stand for the files which they and the `flags` name."""
    typed = typed_values(arguments)
    groups = groups_of(command)
    folders = [_folder(flag, flags[flag]) for flag in ("--config-path", "--config-dir") if flag in flags]
    files = ConfigFiles(command, _sections(base), folders, {})
    name = flags.get("--config-name", command if "--config-path" in flags else None)
    primary = None if name is None else files.primary(name)
    known = dict(flattened(asdict(base)))
    for key, value in typed.items():
        is_group = key not in known and any((folder / key).is_dir() for folder in files.folders)
        if key in groups or is_group or key.startswith("hydra/"):
            files.choices[key] = Choice(None if value == "null" else value)
    kept = [line for line in arguments if line.lstrip("+").partition("=")[0] not in files.choices]

    layers = files.main_layers(primary)
    main = {key: value for layer in layers if isinstance(layer, Layer) for key, value in layer.values.items()}
    multirun = "--multirun" in flags or str(main.get("hydra.mode")).upper() == "MULTIRUN"
    for group in groups if multirun else ():
        if _SWEPT + group in main and group not in typed:
            files.choices[group] = Choice(main[_SWEPT + group], primary)
    options = {group: _options(files, group) for group in groups if group in files.choices}
    if (multirun or command == "bench") and any(len(listed) > 1 for listed in options.values()):
        # Which file wins differs from job to job, so each job reads its own task, model and recipe.
        chosen = [f"{group}={_checked_paths(files, base, group, options[group])}" for group in options]
        applied = [layer for layer in layers if isinstance(layer, Layer)]
    else:
        applied = files.with_groups(layers)
        chosen = list(_built_in_choices(files, applied))
    winners = _winners(command, [_checked(command, base, layer) for layer in applied], multirun)
    replaced = {key for group in groups if group in typed for key in _CHOSEN_BY.get(group, ())}
    by_name = [layer.path for group in groups if (layer := _last_built_in(applied, group))]
    context = cache(lambda: _context(command, base, winners, typed))
    settings = [
        _argument(key, setting, base, context)
        for key, setting in winners.items()
        if key not in typed or key in files.choices
        if setting.layer.path not in by_name and (key not in replaced or setting.layer.group in groups)
    ]
    paths = list(dict.fromkeys(layer.path for layer in applied if layer.path.is_file()))
    if files.folders and all(path.is_relative_to(CONF) for path in paths) and "/" not in "".join(chosen):
        warn(f"No file in {files.folders[0]} is in use. Name one, as with --config-name.")
    return FileKeys([*chosen, *settings, *kept], files.folders, paths, multirun)


def as_typed(key: str, value: Any) -> str:
    """How `value` is typed on a command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return f"[{','.join(_list_item(key, as_typed('', item)) for item in value)}]"
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    # One pair of quotes around a path is taken off.
    return f'"{text}"' if key in TEXT_KEYS and re.fullmatch(r"""(['"]).*\1""", text) else text


def _list_item(key: str, text: str) -> str:
    for written in (text, f"'{text}'", f'"{text}"'):
        # A later item's quote could close one that this item opens.
        if list_items(f"[{written},',',\",\"]") == [text, ",", ","]:
            return written
    raise UserError(f"{key} cannot have the item {text!r}: it is empty, or has a comma and both quotes.")


def _folder(flag: str, path: str) -> Path:
    if not user_path(path).is_dir():
        raise UserError(f"{flag} {path} is no folder. Check the path; a file goes after --config-name.")
    return user_path(path).resolve()


def _options(files: ConfigFiles, group: str) -> list[str]:
    option = files.choices[group].option
    if not isinstance(option, str):
        return list(option or [])
    listed = re.fullmatch(r"choice\((.*)\)|\[(.*)\]", option)
    return split_options((listed[1] or listed[2] or "") if listed else option)


def _checked_paths(files: ConfigFiles, base: Any, group: str, options: list[str]) -> str:
    """The `options`, with the user's own by their paths, since a job has no search path."""
    origin = files.choices[group].origin
    names = []
    for option in options:
        alone = ConfigFiles(files.command, files.sections, files.folders, {group: Choice(option, origin)})
        for layer in alone.group_layers(group):
            _checked(files.command, base, layer)
        path = files.find(group, option, origin)
        names.append(option if path is None else path.stem if path.is_relative_to(CONF) else str(path))
    return ",".join(names)


def _built_in_choices(files: ConfigFiles, layers: Sequence[Layer]) -> Iterator[str]:
    for group in groups_of(files.command):
        if built_in := _last_built_in(layers, group):
            yield f"{group}={built_in.path.stem}"
        elif group != "recipe" and group in files.choices:
            yield f"{group}=custom"


def _last_built_in(layers: Sequence[Layer], group: str) -> Layer | None:
    return next((layer for layer in reversed(layers) if layer.built_in and layer.group == group), None)


def _winners(command: str, layers: Sequence[Layer], multirun: bool) -> dict[str, Setting]:
    """Each key's last value."""
    winners = {key: Setting(value, layer) for layer in layers for key, value in layer.values.items()}
    swept = {_swept_key(key): winners.pop(key) for key in list(winners) if key.startswith(_SWEPT)}
    winners.pop("hydra.mode", None)
    if multirun:
        return winners | {key: setting for key, setting in swept.items() if key not in groups_of(command)}
    # As in Hydra, one file may serve both a sweep and a single run.
    return {key: setting for key, setting in winners.items() if not key.startswith("hydra")}


def _swept_key(key: str) -> str:
    return key.removeprefix(_SWEPT).lstrip("+")


def _checked(command: str, base: Any, layer: Layer) -> Layer:
    """Refuse a file's unknown keys and values of the wrong type. Returns what the command takes of it."""
    values = layer.values
    if command == "ngram" and layer.group == "task":
        from rnnlm_jax.training.config import RunConfig

        # A task sets the network's sizes too.
        values = {key: value for key, value in values.items() if key.startswith("data.")}
        command, base = "train", RunConfig()
    if not layer.built_in:
        with _in_file(layer):
            check_values(command, base, list(_to_check(command, base, layer.values)))
    return layer._replace(values=values)


def _to_check(command: str, base: Any, values: dict[str, Any]) -> Iterator[str]:
    lists = set(list_keys(base))
    sections = _sections(base)
    for name, value in values.items():
        key = _swept_key(name)
        text = as_typed(key, value)
        if value is None and key in sections:
            raise UserError(f"{key} is empty. Indent its keys below it, or leave it out.")
        # If the value is a sweep's, or is known only later, the key alone is checked.
        is_open = text == "???" or "${" in text or re.search(r"\],\s*\[|^\w+\(", text)
        if key.startswith("hydra"):
            _check_hydra_key(key)
        elif key in lists:
            yield f"{key}={'[]' if is_open else text}"
        elif key not in groups_of(command) and (command, key) != ("ngram", "resume"):
            yield f"{key}=${{{key}}}" if is_open or "," in text else f"{key}={text}"


def _sections(base: Any) -> set[str]:
    return {name for name, value in asdict(base).items() if isinstance(value, dict)}


def _argument(key: str, setting: Setting, base: Any, context: Callable[[], DictConfig]) -> str:
    value = setting.value
    with _in_file(setting.layer):
        if value == "???":
            raise UserError(f"{key} has no value. Add {key}= to the command line.")
        is_literal = key.startswith("hydra") or key in (*TEXT_KEYS, *list_keys(base))
        # A plain reference to another key is kept, so that it follows that key through a sweep.
        if "${" in str(value) and (is_literal or not re.fullmatch(r"\$\{[\w.]+\}", str(value))):
            value = _resolved(context, key)
        return f"{key}={_for_hydra(value) if key.startswith('hydra') else as_typed(key, value)}"


def _check_hydra_key(key: str) -> None:
    if not re.match(r"hydra(\.mode$|[./](launcher|sweeper)\b)", key):
        raise UserError(
            f"{key} has no effect here. Of Hydra's keys, a file may set hydra.mode, hydra.launcher and "
            "hydra.sweeper. `out` names the folder."
        )


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    text = as_typed("", value)
    return text if _PLAIN.fullmatch(text) else quoted(text)


def _context(command: str, base: Any, winners: dict[str, Setting], typed: dict[str, str]) -> DictConfig:
    """All keys, for interpolations to refer to."""
    values = {key: setting.value for key, setting in winners.items()} | without_interpolations(typed)
    if "task" in groups_of(command) and not {"data.corpus", "data.train", "parallel.train"} & set(values):
        (demo,) = ConfigFiles(command, set(), [], {"task": Choice("demo")}).group_layers("task")
        values = demo.values | values
    context = OmegaConf.create(without_interpolations(asdict(base)))
    here = without_interpolations(str(Path.cwd()))
    for key, value in values.items():
        if "/" not in key and key != "model":
            OmegaConf.update(context, key, _with_folder(value, here), merge=False)
    return context


def _with_folder(value: Any, folder: str) -> Any:
    """Hydra knows its `runtime.cwd` only in a running job."""
    if isinstance(value, list):
        return [_with_folder(item, folder) for item in value]
    return value.replace("${hydra:runtime.cwd}", folder) if isinstance(value, str) else value


def _resolved(context: Callable[[], DictConfig], key: str) -> Any:
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    try:
        value = OmegaConf.select(context(), key, throw_on_missing=True)
        return OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"{key}: {problem}. Correct it; for a plain ${{, write \\${{.") from error


@contextmanager
def _in_file(layer: Layer) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not layer.path.is_file():
            raise
        raise UserError(f"{layer.path}: {error}") from error
