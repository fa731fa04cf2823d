"""Where Hydra finds a command's YAML files: the user's, and then the built-in ones.

Beyond Hydra's own rules, a user's file needs no defaults list and no `@package` line, may say `task: ptb`
among its keys, may be named by its path, and has its values read as they would be typed.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnnlm_jax.cli.command_line import YAML_SUFFIXES, CommandLine
from rnnlm_jax.cli.schema import is_in_dict, literal, nested, structured_config
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.keys import Key, flattened
from rnnlm_jax.core.typed_values import is_several_lists, list_items
from rnnlm_jax.store.checksums import digest

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
ROOT = "_root_"
_SELF, _GLOBAL = "_self_", "_global_"
# A typed choice takes the place of these keys in a file, such as one that --cfg job wrote.
_CHOSEN_BY = {"task": ("data.corpus",), "model": ("model.name", "model.direction")}


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as they were written. YAML would read `source: no` as false, and `10:20` as 620."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


class ConfigFile(NamedTuple):
    path: Path
    group: str
    package: str
    defaults: list[Any]  # without the `choices`
    choices: dict[str, Any]  # of the command's own groups: task, model and recipe
    precedes: list[str]  # the groups that it lists after `_self_`
    values: dict[str, Any]  # by dotted key within the package

    @property
    def is_built_in(self) -> bool:
        return self.path.is_relative_to(CONF)


class ConfigFiles(ConfigSource):
    """Serves `ROOT`, which is the command's own defaults list with the user's main file in it."""

    def __init__(self, line: CommandLine) -> None:
        super().__init__("rnnlm-jax", f"{self.scheme()}://")
        self._line = line
        self.folders = list(line.folders)
        self._by_path: dict[str, Path] = {}
        own = CONF / f"{line.command}.yaml"
        self._root = _read(own)[0]["defaults"] if own.exists() else [f"{line.command}_keys", _SELF]
        self.groups = [
            group for entry in self._root if isinstance(entry, dict) for group in entry if " " not in group
        ]
        self.main = None if line.config_name is None else self._add_main(line.config_name)

    def __deepcopy__(self, _: object) -> "ConfigFiles":
        return self

    @staticmethod
    def scheme() -> str:
        return "rnnlm"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        # A folder may happen to have the name of a key, such as `out`.
        is_folder = any((folder / config_path).is_dir() for folder in self.folders)
        return config_path in (*self.groups, "experiment_task") or (
            is_folder and config_path not in self._line.keys
        )

    def is_config(self, config_path: str) -> bool:
        return config_path in (ROOT, f"{self._line.command}_keys") or self.find(config_path) is not None

    def load_config(self, config_path: str) -> ConfigResult:
        config: Any = {"defaults": self._root, "hydra": {"job": {"name": self._line.command}}}
        package = None
        if config_path == f"{self._line.command}_keys":
            config = structured_config(self._line.keys)
        elif config_path != ROOT:
            file = self.read(config_path)
            # The main file's choices are passed on as if typed, since it may come before their groups.
            choices = {} if self.main and file.path == self.main.path else file.choices
            defaults = [
                *map(self._with_choices, file.defaults),
                *({f"override /{group}@_global_.{group}": option} for group, option in choices.items()),
            ]
            package, prefix = file.package, prefix_of(file.package)
            served = {
                key: value
                for key, value in file.values.items()
                if not is_for_sweep(prefix + key, value, self._line.keys)
            }
            config = {"defaults": defaults} | nested(served)
        return ConfigResult(self.provider, self.path, OmegaConf.create(config), {"package": package})

    def find(self, config_path: str) -> Path | None:
        found = (_file_in(folder, config_path) for folder in (*self.folders, CONF))
        return self._by_path.get(config_path) or next(filter(None, found), None)

    def option(self, group: str, typed: str) -> str:
        """The name by which Hydra can ask for a group's option, which may be typed as a path."""
        if not typed.endswith(YAML_SUFFIXES):
            return typed
        places = [
            *([self.main.path.parent] if self.main else []),
            Path.cwd(),
            *(one / group for one in self.folders),
        ]
        if (path := next(filter(None, (_file_in(place, typed) for place in places)), None)) is None:
            raise UserError(f"There is no {group}={typed}. Check the path, and --config-dir.")
        # It has its neighbours, as if in a config folder.
        if path.parent.name == group:
            self.folders.append(path.parents[1])
        return self._named(group, path)

    def read(self, config_path: str) -> ConfigFile:
        path, group, line = self.find(config_path), config_path.rpartition("/")[0], self._line
        assert path is not None
        tree, package = _read(path)
        choices = {name: tree.pop(name) for name in self.groups if not isinstance(tree.get(name, {}), dict)}
        defaults: list[Any] = []
        precedes = []
        own = (line.command, f"{line.command}_keys")
        for entry in tree.pop("defaults", None) or []:
            name, option = (
                next(iter(entry.items())) if isinstance(entry, dict) else entry.rpartition("/")[::2]
            )
            chosen = re.sub(r"^(override +|optional +)*/?", "", name)
            if chosen in self.groups and (isinstance(entry, dict) or chosen != group):
                # These two are the command's defaults, so a recipe may still choose otherwise.
                choices |= {chosen: option} if "override" in name or option not in (None, "demo") else {}
                precedes += [chosen] if _SELF in defaults and "override" not in name else []
            elif entry in own and self.find(entry) in (None, path, CONF / f"{entry}.yaml"):
                continue
            elif isinstance(entry, str) and self.find(f"{group}/{entry}".lstrip("/")) == path:
                if not (built_in := _file_in(CONF / group, entry)):
                    raise UserError(f"{path} includes itself. Take it out of its defaults list.")
                defaults.append(self._named(group, built_in))
            elif chosen != "experiment_task":
                defaults.append(entry)
        for later in set(choices) & set(
            self.groups[self.groups.index(group) :] if group in self.groups else ()
        ):
            raise UserError(
                f"{path}: a {group} cannot choose the {later}. Give {later}= yourself, or in a recipe."
            )
        if package is None:
            sections = {key.partition(".")[0] for key in (*line.keys, "hydra.") if "." in key}
            is_section = group.partition("/")[0] in sections - {str(key).partition(".")[0] for key in tree}
            package = group.replace("/", ".") if is_section else _GLOBAL
        replaced = [
            key for name, keys in _CHOSEN_BY.items() if name in line.typed and not group for key in keys
        ]
        values = {}
        for name, value in flattened(tree):
            key = prefix_of(package) + name
            # A task sets the network's sizes too.
            if key not in replaced and (group != "task" or "model" in self.groups or key.startswith("data.")):
                values[name] = _as_if_typed(key, value, line.keys)
        return ConfigFile(path, group, package, defaults, choices, precedes, values)

    def _with_choices(self, entry: Any) -> Any:
        """Fill in `${task}`, which Hydra does not know yet when it reads a file after that group."""
        chosen = (self.main.choices if self.main else {}) | self._line.typed
        known = {f"${{{group}}}": chosen[group] for group in self.groups if group in chosen}
        return (
            {name: known.get(str(one), one) for name, one in entry.items()}
            if isinstance(entry, dict)
            else entry
        )

    def _add_main(self, name: str) -> ConfigFile | None:
        folders = self.folders or [Path.cwd()]
        if (path := next(filter(None, (_file_in(folder, name) for folder in folders)), None)) is None:
            if name.removesuffix(".yaml") == self._line.command:
                return None
            where = " or ".join(map(str, folders))
            raise UserError(f"There is no YAML file {name} in {where}. Check --config-name and --config-dir.")
        if not any(map(path.is_relative_to, self.folders)):
            self.folders.append(path.parent)
        main = self.read(name := self._named("", path))
        later = (
            at
            for at, entry in enumerate(self._root)
            if isinstance(entry, dict) and set(entry) & set(main.precedes)
        )
        self._root.insert(next(later, -1), name)
        return main

    def _named(self, group: str, path: Path) -> str:
        name = f"file_{digest(str(path))}"
        self._by_path[f"{group}/{name}".lstrip("/")] = path
        return name

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        files = (file for folder in (*self.folders, CONF) for file in (folder / config_path).glob("*.y*ml"))
        return sorted({file.stem for file in files})


def is_for_sweep(key: str, value: Any, keys: dict[str, Key]) -> bool:
    """Hydra's own keys and lists of values are not composed, since they describe several jobs."""
    if (declared := keys.get(key)) is None:
        return key.startswith("hydra")
    if declared.is_list:
        return isinstance(value, str) and is_several_lists(value)
    return isinstance(value, list) or (declared.type is not str and bool(re.match(r"[^$]*[,(]", str(value))))


def prefix_of(package: str) -> str:
    return "".join(f"{name}." for name in package.split(".") if name not in ("", _GLOBAL))


def _as_if_typed(key: str, value: Any, keys: dict[str, Key]) -> Any:
    if isinstance(value, list):
        return [_as_if_typed("" if key in keys else key, item, keys) for item in value]
    if value is None and key in keys and keys[key].is_list and not keys[key].is_optional:
        return []
    if not isinstance(value, str):
        return value
    # Hydra knows it only in a running job.
    value = value.replace("${hydra:runtime.cwd}", literal(str(Path.cwd())))
    if key in keys and keys[key].is_list and value != "???" and not is_several_lists(value):
        return [value] if "${" in value else list_items(value)
    # No schema gives these a type.
    return OmegaConf.from_dotlist([f"v={value}"]).v if is_in_dict(key, keys) and "${" not in value else value


def _file_in(folder: Path, name: str) -> Path | None:
    names = [name] if name.endswith(YAML_SUFFIXES) else [name + suffix for suffix in YAML_SUFFIXES]
    return next((path.resolve() for name in names if (path := folder / user_path(name)).is_file()), None)


def _read(path: Path) -> tuple[dict[str, Any], str | None]:
    """A file's keys, and the package that its header names."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        tree = yaml.load(text, _TextLoader) or {}
        if not isinstance(tree, dict):
            raise UserError(f"{path} holds no keys. Write lines such as `seed: 1`, with a colon and a space.")
        if not path.is_relative_to(CONF):
            # This refuses a key that comes twice, and a broken interpolation.
            OmegaConf.create(text)
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8. Save it in that encoding.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UserError(f"{where} is not valid YAML: {problem}. Check indents and quotes.") from error
    except OmegaConfBaseException as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"{path}: {error.full_key}: {problem}. For a plain ${{, write \\${{.") from error
    entries = tree.get("defaults") or []
    if not isinstance(entries, list) or not all(entry and isinstance(entry, str | dict) for entry in entries):
        raise UserError(f"{path}: `defaults` must be a list, with lines such as `- task: ptb`.")
    header = re.match(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)", text)
    return tree, header[1] if header else None
