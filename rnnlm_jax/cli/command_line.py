"""A command's arguments: Hydra's flags, and the keys as they were typed."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.keys import Key

YAML_SUFFIXES = (".yaml", ".yml")
_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


@dataclass(frozen=True)
class CommandLine:
    command: str
    keys: dict[str, Key]  # those that the command has
    typed: dict[str, str]  # without Hydra's prefixes
    appended: frozenset[str] = frozenset()  # those that were typed with a +
    folders: list[Path] = field(default_factory=list)  # the user's, of config files
    config_name: str | None = None
    multirun: bool = False
    shown: str | None = None  # the topic of --info, which is `config` for --cfg
    package: str = "_global_"

    @property
    def names_files(self) -> bool:
        options = (value for key, value in self.typed.items() if key not in self.keys)
        return bool(self.folders or self.config_name or any(re.search(r"\.ya?ml", one) for one in options))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"Cannot read the arguments: {message}. See --help.")


def read_command_line(command: str, arguments: Sequence[str]) -> CommandLine:
    parser = _Parser(add_help=False, allow_abbrev=False)
    for names in ("--config-dir -cd", "--config-name -cn", "--config-path -cp", "--package -p"):
        parser.add_argument(*names.split())
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--info", "-i", nargs="?", const="all")
    parser.add_argument("--resolve", action="store_true")
    if COMMANDS[command].sweeps:
        parser.add_argument("--multirun", "-m", action="store_true")
    flags, rest = parser.parse_known_args(arguments)
    if flags.info not in (None, *_TOPICS):
        rest, flags.info = [flags.info, *rest], "all"
    shown = flags.info or (flags.cfg and "config")
    if (flags.package or flags.resolve) and not shown:
        raise UserError("--package and --resolve say how to show the keys. Add --cfg job, or leave them out.")
    folders = [
        user_path(path).resolve() for path in (flags.config_path, flags.config_dir) if path is not None
    ]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is no folder. Check the path; a file goes after --config-name.")
    keys = COMMANDS[command].keys()
    return CommandLine(
        command,
        keys,
        _typed_values(rest, keys),
        frozenset(argument[1:].partition("=")[0] for argument in rest if argument.startswith("+")),
        folders,
        flags.config_name or (flags.config_path and command),
        getattr(flags, "multirun", False),
        shown,
        flags.package or "_global_",
    )


def _typed_values(arguments: Sequence[str], keys: dict[str, Key]) -> dict[str, str]:
    values: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.lstrip("+").partition("=")
        if not equals or key.startswith(("-", "~")):
            raise UserError(
                f"Cannot read the argument {argument!r}. Write key=value, with quotes around a value that "
                "has spaces. --help lists the keys and the flags."
            )
        # A shell expands KEY=part{0,1} into one for each.
        if key in keys and keys[key].rules.is_input and value and values.get(key, value) != value:
            raise UserError(
                f"{key}= is given more than once, as {values[key]} and as {value}, and only the last would "
                f'be read. Give it once: several files as a list, "{key}=[A,B]", or as a glob in quotes.'
            )
        values[key] = value
    return values
