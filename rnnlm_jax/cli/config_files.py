"""A user's YAML files, in the order that their defaults lists give.

The lists follow Hydra's rules. Its own loader is not used because it cannot tell which file set a key, takes
no path as a group's option, and misses the `@package` line behind a byte order mark.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnnlm_jax.cli.overrides import CONF, YAML_SUFFIXES, flattened, groups_of
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.neural.cells.registry import is_import_path

_SELF = "_self_"
_GLOBAL = "_global_"
_PACKAGE_LINE = re.compile(r"(?:\s*#.*\n)*?\s*#\s*@package +(\S+)")
_ENTRY = re.compile(r"((?:(?:optional|override) +)*)(.+?)(?:@([\w.]*))?")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as they were written. YAML would read `source: no` as false, and `10:20` as 620."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


class Layer(NamedTuple):
    """What one file sets."""

    path: Path
    group: str
    values: dict[str, Any]  # by dotted key

    @property
    def built_in(self) -> bool:
        return bool(self.group) and self.path == CONF / self.group / f"{self.path.stem}.yaml"


class Choice(NamedTuple):
    """A config group's option."""

    option: Any  # a name or a path, a list of them, or None
    origin: Path | None = None  # the file that chose it; None is the command line


class _Entry(NamedTuple):
    """An item of a defaults list."""

    group: str  # from the top of the search path
    option: Any
    is_choice: bool = False  # `group: option`, which can be overridden, rather than a file's name
    override: bool = False
    optional: bool = False
    package: str | None = None


@dataclass
class ConfigFiles:
    """Follows defaults lists for one command line."""

    command: str
    sections: set[str]  # the command's keys that hold others
    folders: list[Path]  # the user's, which are searched before the built-in one
    choices: dict[str, Choice]  # by group. The first to be made holds, so lists are read from their end
    _placed: set[str] = field(default_factory=set)

    def primary(self, name: str) -> Path | None:
        """The file of `--config-name`, or None if that names the command's own."""
        for folder in self.folders or [Path.cwd()]:
            if path := _file_in(folder, name):
                if not self.folders or not path.is_relative_to(folder):
                    self.folders.append(path.parent)
                return path
        if name.removesuffix(".yaml") == self.command:
            return None
        where = " or ".join(map(str, self.folders or [Path.cwd()]))
        raise UserError(f"There is no YAML file {name} in {where}. Check --config-name and --config-dir.")

    def main_layers(self, primary: Path | None) -> list[Layer | str]:
        """The files, but for tasks, models and recipes, whose group's name stands in their place."""
        typed = [group for group in self.choices if group not in groups_of(self.command)]
        last: list[Layer | str] = []
        # As `+experiment=x` does, a group that the primary file does not list comes after it.
        listed = self._groups_listed(primary)
        for group in reversed([group for group in typed if group not in listed]):
            last[:0] = self._chosen(_Entry(group, None, is_choice=True), None, ())
        return [*(self._layers(primary, "", None, ()) if primary else []), *last]

    def with_groups(self, main: Sequence[Layer | str]) -> list[Layer]:
        """Put the task, model and recipe into `main`. They keep that order among themselves."""
        groups = groups_of(self.command)
        # A recipe may choose the other two.
        chosen = {group: self.group_layers(group) for group in reversed(groups)}
        layers: list[Layer] = []
        waiting = list(groups)
        for index, item in enumerate([None, *main]):
            if isinstance(item, Layer):
                layers.append(item)
            while waiting and waiting[0] not in main[index:]:
                layers += chosen[waiting.pop(0)]
        for group, choice in self.choices.items():
            if group not in (*self._placed, *groups) and not group.startswith("hydra/"):
                raise UserError(
                    f"{choice.origin} overrides {group}, which no defaults list before it has. "
                    "Check the name, or leave out `override`."
                )
        return layers

    def group_layers(self, group: str) -> list[Layer]:
        choice = self.choices.get(group, Choice(None))
        found = self._option(_Entry(group, choice.option), choice.origin, ())
        return [layer for layer in found if isinstance(layer, Layer)]

    def find(self, group: str, option: str, origin: Path | None, within: Sequence[Path] = ()) -> Path | None:
        """The file of a group's option. One that is being read is passed over, so it can extend ours."""
        places = [folder / group for folder in (*self.folders, CONF)]
        if origin is not None and not origin.is_relative_to(CONF):
            # A file that was given by its path has its neighbours, as if in a config folder.
            if origin.parent.name in groups_of(self.command):
                places.insert(-1, origin.parent.parent / group)
            places.append(origin.parent)
        if option.endswith(YAML_SUFFIXES):
            places = [*([origin.parent] if origin else []), Path.cwd(), *places]
        paths = [path for place in places if (path := _file_in(place, option))]
        unread = [path for path in paths if path not in within]
        if paths and not unread:
            raise UserError(f"{paths[0]} includes itself. Take it out of the defaults list in {origin}.")
        return unread[0] if unread else None

    def missing(self, group: str, option: str, origin: Path | None) -> UserError:
        files = (file for folder in (*self.folders, CONF) for file in (folder / group).glob("*.y*ml"))
        names = sorted({file.stem for file in files}) if group and not option.endswith(YAML_SUFFIXES) else []
        where = f"{origin}: " if origin else ""
        what = f"{group}={option}" if group else f"file {option}"
        advice = f"Choose from: {', '.join(names)}." if names else "Check the path, and --config-dir."
        return UserError(f"{where}There is no {what}. {advice}")

    def _groups_listed(self, primary: Path | None) -> set[str]:
        """The groups that the primary file's defaults lists have."""
        if primary is None:
            return set()
        trial = ConfigFiles(self.command, self.sections, self.folders, dict(self.choices))
        trial._layers(primary, "", None, ())
        return trial._placed

    def _layers(self, path: Path, group: str, package: str | None, within: tuple[Path, ...]) -> list[Any]:
        tree, header = _read(path)
        entries = list(self._entries(tree, path, group))
        for entry in reversed(entries):
            is_ours = entry.group in groups_of(self.command)
            # These two are the command's defaults, so a recipe may still choose otherwise.
            if entry.is_choice and (entry.override or (is_ours and entry.option not in (None, "demo"))):
                self.choices.setdefault(entry.group, Choice(entry.option, path))
        if package is None:
            package = header
        if package is None:
            wrapped = any(str(key).partition(".")[0] == group for key in tree)
            is_section = group.partition("/")[0] in (*self.sections, "hydra")
            package = group.replace("/", ".") if is_section and not wrapped else _GLOBAL
        prefix = "".join(f"{name}." for name in package.split(".") if name not in ("", _GLOBAL))
        layers: list[Layer | str] = []
        for entry in reversed(entries):
            if entry.option == _SELF:
                layers.insert(0, Layer(path, group, dict(flattened(tree, prefix))))
            elif entry.is_choice:
                layers[:0] = self._chosen(entry, path, (*within, path))
            else:
                layers[:0] = self._option(entry, path, (*within, path))
        return layers

    def _chosen(self, entry: _Entry, origin: Path | None, within: tuple[Path, ...]) -> list[Layer | str]:
        if entry.group in groups_of(self.command):
            return [] if entry.override else [entry.group]
        if entry.override and not entry.group.startswith("hydra/"):
            return []
        self._placed.add(entry.group)
        choice = self.choices.get(entry.group, Choice(entry.option, origin))
        return self._option(entry._replace(option=choice.option), choice.origin, within)

    def _option(self, entry: _Entry, origin: Path | None, within: tuple[Path, ...]) -> list[Layer | str]:
        layers: list[Layer | str] = []
        for option in reversed(entry.option if isinstance(entry.option, list) else [entry.option]):
            if option is None:
                continue
            option = re.sub(r"^\$\{([\w/]+)\}$", self._option_of, str(option))
            if path := self.find(entry.group, option, origin, within):
                layers[:0] = self._layers(path, entry.group, entry.package, within)
            elif entry.group.startswith("hydra/"):
                # Hydra's own, or a plugin's.
                layers.insert(0, Layer(origin or Path(), entry.group, {entry.group: option}))
            elif entry.group == "model" and is_import_path(option) and not option.endswith(YAML_SUFFIXES):
                layers.insert(0, Layer(origin or Path(), entry.group, {"model.name": option}))
            elif not entry.optional:
                raise self.missing(entry.group, option, origin)
        return layers

    def _option_of(self, reference: re.Match[str]) -> str:
        return str(self.choices.get(reference[1], Choice(reference[0])).option)

    def _entries(self, tree: dict[str, Any], path: Path, group: str) -> Iterator[_Entry]:
        """Take the defaults list out of `tree`. `task: ptb` among the keys counts as in that list."""
        ours = groups_of(self.command)
        items: Any = tree.pop("defaults", None) or []
        if not isinstance(items, list):
            raise UserError(f"{path}: `defaults` must be a list, with lines such as `- task: ptb`.")
        for name in ours:
            if name in tree and not isinstance(tree[name], dict):
                yield _Entry(name, tree.pop(name), is_choice=True)
        for item in items if _SELF in items else [*items, _SELF]:
            pairs: list[tuple[Any, Any]] = list(item.items()) if isinstance(item, dict) else []
            is_choice = len(pairs) == 1
            text, option = pairs[0] if is_choice else (item, None)
            parts = _ENTRY.fullmatch(text) if isinstance(text, str) else None
            if parts is None or isinstance(option, dict):
                raise UserError(f"{path}: Cannot read {item} in `defaults`. Write `- task: ptb` or `- NAME`.")
            keywords, name, package = parts.groups()
            if not is_choice:
                folder, slash, option = name.rpartition("/")
                name = folder + slash
            # Every task, model or recipe that a file names is one of the command's.
            is_absolute = name.startswith("/") or name.strip("/") in ours
            named = (name if is_absolute else f"{group}/{name}").strip("/")
            # The command's own defaults apply in any case.
            is_default = option in (self.command, f"{self.command}_keys") and not named
            if is_default and all(_file_in(folder, str(option)) in (None, path) for folder in self.folders):
                continue
            if named != "experiment_task":
                is_choice = is_choice or (named in ours and named != group)
                yield _Entry(
                    named, option, is_choice, "override" in keywords, "optional" in keywords, package
                )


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
    header = _PACKAGE_LINE.match(text)
    return tree, header[1] if header else None
