"""Hydra's flags: those that name a user's files, and those that show the settings and run nothing."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import hydra
from omegaconf import OmegaConf

from rnnlm_jax.cli.app import Shown
from rnnlm_jax.cli.overrides import CONF, is_plain, without_interpolations
from rnnlm_jax.core.errors import UserError

_SHORT_FLAGS = {
    "-cd": "--config-dir",
    "-cn": "--config-name",
    "-cp": "--config-path",
    "-c": "--cfg",
    "-p": "--package",
    "-i": "--info",
    "-m": "--multirun",
}
# Each flag that needs a value, and an example.
_WITH_VALUE = {
    "--config-dir": "FOLDER",
    "--config-name": "FILE",
    "--config-path": "FOLDER",
    "--cfg": "job",
    "--package": "model",
}
_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_SWEEPING = ("train", "ngram", "experiment", "bench")


@dataclass
class CommandLine:
    arguments: list[str]  # as key=value, with the keys of the user's files as if typed
    flags: dict[str, str] = field(default_factory=dict)  # by their long names
    multirun: bool = False
    folders: list[Path] = field(default_factory=list)  # the user's, that were searched
    files: list[Path] = field(default_factory=list)  # in the order in which they apply

    @property
    def shows(self) -> bool:
        return bool({"--cfg", "--info"} & set(self.flags))

    def show_if_asked(self, keys: Any, without: Sequence[str] = ()) -> None:
        """Under --cfg or --info, print the `keys`, a dataclass or a mapping, and end the command."""
        if not self.shows:
            return
        tree = asdict(keys) if is_dataclass(keys) and not isinstance(keys, type) else keys
        tree = {name: value for name, value in tree.items() if name not in without}
        topic = self.flags.get("--info", "config")
        if topic in ("all", "plugins"):
            _print_section(f"Hydra {hydra.__version__}, with the launchers and sweepers", _plugins())
        if topic in ("all", "searchpath"):
            _print_section("Search path", [*self.folders, CONF])
        if topic in ("all", "defaults", "defaults-tree"):
            _print_section("Files, of which later ones win", self.files)
        if topic in ("all", "config"):
            print(_as_yaml(tree, self.flags.get("--package", "_global_")), end="")
        raise Shown


def read_command_line(command: str, base: Any, arguments: Sequence[str]) -> CommandLine:
    """Take out the flags, and put the keys of the user's files before the typed ones."""
    flags, typed = _split(command, arguments)
    line = CommandLine(typed, flags, "--multirun" in flags)
    if set(flags) - {"--multirun"} or not is_plain(command, typed):
        from rnnlm_jax.cli.file_keys import read_files  # A plain command line does without it.

        line.arguments, line.folders, line.files, line.multirun = read_files(command, base, typed, flags)
        if line.multirun and command not in _SWEEPING:
            raise UserError(f"rnnlm-{command} does not sweep. Take hydra.mode out of {line.files[-1]}.")
    return line


def _split(command: str, arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    flags = {}
    typed = []
    rest = list(arguments)
    while rest:
        argument = rest.pop(0)
        name, equals, value = argument.partition("=")
        flag = _SHORT_FLAGS.get(name, name)
        if not argument.startswith("-"):
            typed.append(argument)
        elif flag in _WITH_VALUE:
            flags[flag] = value if equals or not rest else rest.pop(0)
            if not flags[flag]:
                raise UserError(f"{name} has no value. Write {name} {_WITH_VALUE[flag]}.")
        elif flag == "--info":
            flags[flag] = value or (rest.pop(0) if rest and rest[0] in _TOPICS else "all")
        elif not equals and (flag == "--resolve" or (flag == "--multirun" and command in _SWEEPING)):
            flags[flag] = ""
        else:
            raise UserError(
                f"Cannot read the argument {argument!r}. Write key=value, with quotes around a value that "
                "has spaces. --help lists the keys; the flags are --config-dir, --config-name, "
                f"--config-path, --cfg job, --info{', -m' if command in _SWEEPING else ''} and -q."
            )
    if flags.get("--cfg", "job") != "job":
        raise UserError(f"--cfg {flags['--cfg']} is not offered. Write --cfg job, for the command's keys.")
    if flags.get("--info", "all") not in _TOPICS:
        raise UserError(f"There is no --info={flags['--info']}. Choose from: {', '.join(_TOPICS)}.")
    for flag in {"--package", "--resolve"} & set(flags):
        if not {"--cfg", "--info"} & set(flags):
            raise UserError(f"{flag} says how to show the keys. Add --cfg job, or leave it out.")
    return flags, typed


def _as_yaml(tree: dict[str, Any], package: str) -> str:
    config = OmegaConf.create(without_interpolations(tree))
    if package == "_global_":
        return OmegaConf.to_yaml(config)
    if package not in tree or not isinstance(tree[package], dict):
        sections = [name for name, value in tree.items() if isinstance(value, dict)]
        raise UserError(
            f"There is no --package {package}. Choose from: {', '.join(['_global_', *sections])}."
        )
    return f"# @package {package}\n{OmegaConf.to_yaml(config[package])}"


def _plugins() -> list[str]:
    from hydra.core.plugins import Plugins
    from hydra.plugins.launcher import Launcher
    from hydra.plugins.sweeper import Sweeper

    found = (plugin for kind in (Launcher, Sweeper) for plugin in Plugins.instance().discover(kind))
    return sorted({plugin.__name__ for plugin in found})


def _print_section(title: str, lines: Sequence[Any]) -> None:
    """As comments, so that the output is still YAML."""
    print(f"# {title}:", *(f"#   {line}" for line in lines or ["none"]), sep="\n")
