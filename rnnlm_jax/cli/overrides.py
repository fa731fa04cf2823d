"""From command-line overrides to a checked dataclass, through Hydra.

Hydra is imported only where it is used, since that takes longer than a small job does.
"""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import output_path, user_path
from rnnlm_jax.neural.cells.registry import BUILT_IN, is_import_path, register_cell

if TYPE_CHECKING:
    from omegaconf import DictConfig

Keys = TypeVar("Keys")

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has conf/ inside the package, and a checkout beside it.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# Hydra's grammar trips on spaces, accents, commas and brackets, so these values are quoted for it.
TEXT_KEYS = (
    "out",
    "lm",
    "general_lm",
    "runs",
    "arpa",
    "file",
    "system",
    "tags",
    "corrections",
    "tuples.tags",
    "source",
    "target",
    "lm_feature",
    "network",
    "align.file",
    "phrases.table",
    "phrases.reordering_table",
    *(f"parallel.{split}" for split in ("train", "dev", "test")),
    *(f"{kind}.{split}" for kind in ("nbest", "graphs") for split in ("dev", "test")),
    "init",
    "model.class_file",
    "graphs",
    "weights",
    "sentences",
    "features",
    "hyp",
    "baseline",
    "vocabulary",
    "text",
    "prefix",
    "data.train",
    "data.valid",
    "data.test",
    "data.subwords",
    "data.truecaser",
    "distributed.coordinator",
)
# Keys that name what is read. A shell expands KEY=part{0,1} into one for each, and all but one would be lost.
_INPUT_KEYS = {*TEXT_KEYS, "nbest", "refs", "lms", "more_refs.dev", "more_refs.test", "reuse"} - {
    *("out", "arpa", "file", "source", "target", "lm_feature", "sentences", "features", "prefix"),
    *("tuples.tags", "distributed.coordinator"),
}
_LIST_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)""")
_SIMPLE_NAME = re.compile(r"13a|(?!(true|false|inf|nan)$)[a-z][a-z0-9_-]*")
# Any key below this one is accepted here, and checked by Optax.
_OPEN_KEY = "optimizer.options."
YAML_SUFFIXES = (".yaml", ".yml")
_GROUPS = {
    "train": ("task", "model", "recipe"),
    "experiment": ("task", "model", "recipe"),
    "ngram": ("task",),
    "bench": ("model",),
}


def typed_values(arguments: Sequence[str]) -> dict[str, str]:
    """The keys on a command line, without Hydra's prefixes, and their values as typed."""
    values: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or key.startswith(("-", "~")):
            raise UserError(
                f"Cannot read the argument {argument!r}. Write key=value, with quotes around a value that "
                "has spaces. --help lists the keys."
            )
        key = key.lstrip("+")
        if key in TEXT_KEYS and len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if key == "out":
            # Most commands read their input before they make their folder.
            output_path(value, key)
        if key in _INPUT_KEYS and value and values.get(key, value) != value:
            raise UserError(
                f"{key}= is given more than once, as {values[key]} and as {value}, and only the last would "
                f"be read. Give it once: as {key}=[A,B] if it takes a list, and else join the files with cat."
            )
        values[key] = value
    return values


def names_text(typed: dict[str, str]) -> bool:
    """Whether these keys of rnnlm-train say what to train on. A recipe may choose a task."""
    return bool({"task", "recipe", "data.train"} & set(typed))


def compose(command: str, base: Keys, arguments: Sequence[str]) -> Keys:
    """Apply conf/COMMAND.yaml, if there is one, and then the `arguments` to the dataclass `base`."""
    if not is_plain(command, arguments):
        from rnnlm_jax.cli.command_line import read_command_line  # A plain command line does without it.

        line = read_command_line(command, base, arguments)
        keys = compose(command, base, line.arguments)
        line.show_if_asked(keys)
        return keys
    has_file = (CONF / f"{command}.yaml").exists()
    if not has_file and (simple := with_simple_values(base, typed_values(arguments))) is not None:
        return simple
    import hydra
    from omegaconf import OmegaConf

    overrides = checked_overrides(command, base, arguments)
    if has_file:
        with (
            composing(command, base),
            own_hydra(),
            hydra.initialize_config_dir(str(CONF), version_base="1.3"),
        ):
            return cast(Keys, OmegaConf.to_object(hydra.compose(command, overrides)))
    # There are no files to compose, and `hydra.compose` would spend 0.2 s on Hydra's own settings.
    with composing(command, base) as node:
        _apply(overrides, node)
        return cast(Keys, OmegaConf.to_object(node))


def with_simple_values(base: Keys, typed: dict[str, str]) -> Keys | None:
    """`base` with these values, or None unless each is a path, name or number with only one reading."""
    keys = deepcopy(base)
    for key, value in typed.items():
        *sections, name = key.split(".")
        section: Any = keys
        for inner in sections:
            section = getattr(section, inner, None)
        types = {field.name: field.type for field in fields(section)} if is_dataclass(section) else {}
        kind = types.get(name)
        if not value or value.lower() == "null" or re.search(r"[$?\\]", value):
            return None
        if kind in (list[str], list[str] | None):
            setattr(section, name, list_items(value))
        elif kind in (str, str | None) and (key in TEXT_KEYS or _SIMPLE_NAME.fullmatch(value)):
            setattr(section, name, value)
        elif kind in (bool, bool | None) and value in ("true", "false"):
            setattr(section, name, value == "true")
        elif kind in (int, int | None) and re.fullmatch(r"0|[1-9][0-9]{0,17}", value):
            setattr(section, name, int(value))
        else:
            return None
    return keys


def is_plain(command: str, arguments: Sequence[str]) -> bool:
    """Whether the `arguments` have none of Hydra's flags, and name no YAML file of the user's."""
    pairs = (argument.lstrip("+").partition("=") for argument in arguments)
    return not any(
        key.startswith("-") or (key in groups_of(command) and any(end in value for end in YAML_SUFFIXES))
        for key, _, value in pairs
    )


def groups_of(command: str) -> tuple[str, ...]:
    """The keys that choose a YAML file, in the order in which those files apply."""
    return _GROUPS.get(command, ())


def check_values(command: str, base: Any, arguments: Sequence[str]) -> None:
    """Refuse an unknown key or a value of the wrong type, without composing any files."""
    overrides = checked_overrides(command, base, arguments)
    with composing(command, base) as node:
        _apply([line for line in overrides if line.partition("=")[0] not in groups_of(command)], node)


def _apply(overrides: list[str], node: "DictConfig") -> None:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    for override in OverridesParser.create().parse_overrides(overrides):
        try:
            OmegaConf.update(node, override.key_or_group, override.value())
        except OmegaConfBaseException as error:
            raise HydraException(f"Error merging override {override.input_line}") from error


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set aside the state of the caller's own Hydra application, since a process can have only one."""
    from hydra.core.singleton import Singleton

    instances = Singleton._instances
    names = ("GlobalHydra", "HydraConfig", "JobRuntime", "VersionBase")
    callers = {kind: instances.pop(kind) for kind in list(instances) if kind.__name__ in names}
    try:
        yield
    finally:
        for kind in [kind for kind in instances if kind.__name__ in names]:
            del instances[kind]
        instances.update(callers)


def checked_overrides(command: str, base: Any, arguments: Sequence[str]) -> list[str]:
    """Check the keys of the `arguments`, and quote their values for Hydra's grammar."""
    folders = [CONF / group for group in groups_of(command)]
    groups = {path.name: sorted(file.stem for file in path.glob("*.yaml")) for path in folders}
    known = dict(_leaves(asdict(base)))
    lists = set(list_keys(base))
    return [
        _list_override(key, value) if key in lists and value else _override(key, value, known, groups)
        for key, value in typed_values(arguments).items()
    ]


@contextmanager
def composing(command: str, base: Any) -> Iterator["DictConfig"]:
    """Give Hydra the command's keys and their defaults, and reword its errors."""
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        # The defaults may be a stored run's, which are data.
        node = OmegaConf.structured(without_interpolations(base))
        ConfigStore.instance().store(f"{command}_keys", node)
        yield node
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else None
        reason = ": ".join(str(problem).splitlines()[0].rstrip(".") for problem in (error, cause) if problem)
        where = getattr(error, "full_key", None)
        raise UserError(f"{f'{where}: ' if where else ''}{reason}. Correct the value; see --help.") from error


def quoted(text: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(_literal(text), Quote.single).with_quotes()


def flattened(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested mappings, by dotted key."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and f"{prefix}{name}." != _OPEN_KEY:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _override(key: str, value: str, known: dict[str, Any], groups: dict[str, list[str]]) -> str:
    """Keys are checked here because Hydra accepts any key after a +, and then does nothing with it."""
    if key in ("model", "model.name") and "model.name" in known and value not in groups.get("model", ()):
        # Typing an import path is what allows its import.
        if is_import_path(value):
            return f"model.name={register_cell(value)}"
        if value in BUILT_IN:
            return f"model.name={value}"
    if key in groups:
        if value not in groups[key]:
            raise UserError(f"There is no {key}={value}. Choose from: {', '.join(groups[key])}.")
    elif key.startswith(_OPEN_KEY) and _OPEN_KEY[:-1] in known:
        return f"++{key}={value}"
    elif key not in known:
        names = [*known, *groups]
        related = [name for name in names if name.endswith(f".{key}") or name.startswith(f"{key}.")]
        close = related or difflib.get_close_matches(key, names, 1)
        raise UserError(
            f"There is no key {key}. " + (f"Did you mean {' or '.join(close)}?" if close else "See --help.")
        )
    elif not value and key != "prefix":
        raise UserError(f"{key}= has no value. Give one, or leave the key out.")
    # Where task= chooses no config group, it is passed on as typed, and may be a path.
    elif key in (*TEXT_KEYS, "task") and (value != "null" or key == "prefix"):
        value = quoted(value)
    elif not re.fullmatch(r"[\w.+-]+|\$\{.*\}|\{.*\}", value, re.ASCII):
        hint = " To sweep over a list, add -m to rnnlm-train, -ngram or -experiment." if "," in value else ""
        raise UserError(f"{key}={value} is not valid: give one number or name, such as 0.5 or true.{hint}")
    return f"{key}={value}"


def list_keys(keys: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(keys):
        if is_dataclass(value := getattr(keys, field.name)):
            yield from list_keys(value, f"{prefix}{field.name}.")
        elif str(field.type).startswith("list["):
            yield prefix + field.name


def _list_override(key: str, value: str) -> str:
    return f"{key}=null" if value == "null" else f"{key}=[{','.join(map(quoted, list_items(value)))}]"


def list_items(value: str) -> list[str]:
    """From [A,B], A,B or one path. An item that holds a comma is typed in quotes."""
    inner = value[1:-1] if value[0] + value[-1] == "[]" else value
    return [value] if os.path.lexists(value) else list(filter(None, map("".join, _LIST_ITEM.findall(inner))))


def split_options(value: str) -> list[str]:
    """A group's options, from A,B. A YAML file's path may hold commas too."""
    if value.endswith(YAML_SUFFIXES) and user_path(value).is_file():
        return [value]
    options: list[str] = []
    pieces: list[str] = []
    for piece in value.split(","):
        pieces.append(piece)
        if piece.endswith(YAML_SUFFIXES) or re.fullmatch(r"\s*[\w.+-]*\s*", ",".join(pieces)):
            options.append(",".join(pieces).strip())
            pieces.clear()
    return [*options, ",".join(pieces)] if pieces else options


def without_interpolations(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **without_interpolations(vars(value)))
    if isinstance(value, dict):
        return {key: without_interpolations(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(without_interpolations, value))
    return _literal(value) if isinstance(value, str) else value


def _literal(text: str) -> str:
    """Escape what OmegaConf would take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
