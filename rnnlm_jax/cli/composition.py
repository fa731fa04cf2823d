"""From a command line to the values of its keys, composed by Hydra."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.default_element import ResultDefault
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnnlm_jax.cli.command_line import YAML_SUFFIXES, CommandLine
from rnnlm_jax.cli.config_files import CONF, ROOT, ConfigFile, ConfigFiles, prefix_of
from rnnlm_jax.cli.schema import as_override, literal, nested, quoted, require_key
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.typed_values import as_typed
from rnnlm_jax.neural.cells.registry import BUILT_IN, is_import_path


class Composed(NamedTuple):
    values: dict[str, Any]  # of every key
    set_by: dict[str, tuple[Any, ConfigFile]]  # the last value that a file gave a key, as written
    choices: dict[str, str]  # the user's, by group
    chosen_by_presets: set[str]  # the groups that the user's own task, model or recipe chooses
    built_in: dict[str, str]  # by group, the last option that is not the user's own
    folders: list[Path]
    files: list[Path]


class _Loader(ConfigLoaderImpl):
    """Hydra's, with our files in its search path. It notes each file before any is merged."""

    def __init__(self, line: CommandLine, files: ConfigFiles) -> None:
        super().__init__(create_config_search_path(None))
        self.repository.sources.insert(1, files)
        self._line, self._files = line, files
        self.composed = Composed({}, {}, {}, set(), {}, files.folders, [])

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: Any) -> DictConfig:
        for default in defaults:
            path = str(default.config_path)
            group, _, option = path.rpartition("/")
            file = self._files.read(path) if self._files.find(path) else None
            if file is None or file.is_built_in:
                self.composed.built_in[group] = file.path.stem if file else option
            if file is not None:
                self._note(file, prefix_of(default.package or ""))
        return super()._compose_config_from_defaults_list(defaults, repo)

    def _note(self, file: ConfigFile, prefix: str) -> None:
        """Record what the `file` sets, and refuse a key that the command lacks."""
        composed, line, files = self.composed, self._line, self._files
        composed.files.append(file.path)
        for name, value in file.values.items():
            key = prefix + name
            composed.set_by[key] = value, file
            if value is None and any(other.startswith(f"{key}.") for other in line.keys):
                raise UserError(f"{file.path}: {key} is empty. Indent its keys below it, or leave it out.")
            if key.startswith("hydra") and not re.match(r"hydra\.(mode$|launcher\.|sweeper\.)", key):
                raise UserError(
                    f"{file.path}: {key} has no effect here. Of Hydra's keys, a file may set hydra.mode, "
                    "hydra.launcher and hydra.sweeper. `out` names the folder."
                )
            if not key.startswith("hydra"):
                with hydras_errors(files, file.path):
                    require_key(key, line.keys, files.groups)
        if not file.is_built_in and file.group in files.groups:
            composed.chosen_by_presets.update(file.choices)
        elif not file.is_built_in:
            composed.choices.update({group: as_typed(option) for group, option in file.choices.items()})


def compose(line: CommandLine, typed: Mapping[str, str]) -> Composed:
    """Apply the command's files, the user's, and then `typed`, in the place of the `line`'s own keys."""
    files = ConfigFiles(line)
    chosen = {
        group: first_option(option) for group, option in (files.main.choices if files.main else {}).items()
    }
    overrides = list(_overrides(line, files, chosen | dict(typed)))
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    loader = _Loader(line, files)
    with hydras_errors(files):
        config, composed = loader.load_configuration(ROOT, overrides, RunMode.RUN), loader.composed
    for key in line.keys:
        with hydras_errors(files, composed.set_by[key][1].path if key in composed.set_by else None):
            value = OmegaConf.select(config, key, throw_on_missing=True)
            composed.values[key] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    for key, (value, file) in composed.set_by.items():
        if value == "???" and key not in typed:
            raise UserError(f"{file.path}: {key} has no value. Add {key}= to the command line.")
    return composed


def _overrides(line: CommandLine, files: ConfigFiles, typed: Mapping[str, str]) -> Iterator[str]:
    for key, value in typed.items():
        if key == "model" and not value.endswith(YAML_SUFFIXES) and "model.name" in line.keys:
            is_cell = is_import_path(value) or (value in BUILT_IN and not files.find(f"model/{value}"))
            key = "model.name" if is_cell else key
        if files.is_group(key) or key.startswith("hydra/"):
            appends = key in line.appended and key not in files.groups and not key.startswith("hydra/")
            option = "null" if value == "null" else quoted(files.option(key, value))
            yield f"~{key}" if value == "null" else f"{'+' * appends}{key}={option}"
        else:
            require_key(key, line.keys, files.groups)
            yield as_override(key, value, line.keys)


def split_options(value: str) -> list[str]:
    """A group's options, from A,B or choice(A,B). A YAML file's path may hold commas too."""
    if value.endswith(YAML_SUFFIXES) and user_path(value).is_file():
        return [value]
    listed = re.sub(r"^(?:choice\(|\[)(.*)[)\]]$", r"\1", value)
    return re.findall(r"\s*([\w.+-]+(?=\s*(?:,|$))|.+?\.ya?ml(?=,|$)|[^,]+),?", listed) or [value]


def first_option(options: Any) -> str:
    return split_options(as_typed(options))[0]


@contextmanager
def hydras_errors(files: ConfigFiles | None = None, path: Path | None = None) -> Iterator[None]:
    """Turn them into a `UserError`, which names any file by its path."""
    try:
        yield
    except RecursionError as error:
        raise UserError("Some config files include each other. Check their defaults lists.") from error
    except (HydraException, OmegaConfBaseException, UserError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else None
        problems = [str(one).strip() for one in (error, cause) if one]
        # Hydra's first line may only say that an error follows.
        problems = [re.sub(r"\w+ raised while composing config:\s*", "", problem) for problem in problems]
        message = ": ".join(dict.fromkeys(problem.splitlines()[0].rstrip(".") for problem in problems))
        if isinstance(error, UserError):
            message = str(error)
        elif isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            message = f"There is no {group}={option}. Choose from: {', '.join(error.options)}."
        else:
            where = re.search(r"full_key: (\S+)", " ".join(problems))
            # Hydra's further lines have its advice.
            message = f"{where[1]}: {message}" if where else " ".join(problems[0].split("\n\n")[0].split())
            message = f"{message.rstrip('.')}{'.' * (message[-1] != '?')} Correct it; see --help."
        if files and (named := re.search(r"In '([^']+)': ", message)):
            path, message = files.find(named[1]), message.replace(named[0], "")
        raise UserError(f"{path}: {message}" if path else message) from error


def show(line: CommandLine, composed: Composed, values: Mapping[str, Any]) -> None:
    """Print what --cfg or --info asks for. It is valid YAML, and as a config file gives the same keys."""
    plugins = (
        plugin.__name__ for kind in (Launcher, Sweeper) for plugin in Plugins.instance().discover(kind)
    )
    for topics, title, items in (
        ("plugins", f"Hydra {hydra.__version__}, with the launchers and sweepers", sorted(set(plugins))),
        ("searchpath", "Search path", [*composed.folders, CONF]),
        ("defaults defaults-tree", "Files, of which later ones win", composed.files),
    ):
        if line.shown in ("all", *topics.split()):
            print(f"# {title}:", *(f"#   {item}" for item in items), sep="\n")
    if line.shown in ("all", "config"):
        # `model=` may stand beside `model.hidden=`.
        tree = dict(values) if "model" in values else nested(values)
        sections = {"_global_": tree} | {
            name: inner for name, inner in tree.items() if isinstance(inner, dict)
        }
        require(line.package in sections, "--package", line.package, f"one of {', '.join(sections)}")
        header = "" if line.package == "_global_" else f"# @package {line.package}\n"
        print(header + OmegaConf.to_yaml(literal(sections[line.package])), end="")
