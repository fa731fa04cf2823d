"""From command-line overrides to a checked dataclass, through Hydra."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import output_path
from rnnlm_jax.neural.cells.registry import BUILT_IN, is_import_path, register_cell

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
    "distributed.coordinator",
)
_LIST_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)""")
# Any key below this one is accepted here, and checked by Optax.
_OPEN_KEY = "optimizer.options."


def typed_values(arguments: Sequence[str]) -> dict[str, str]:
    """The keys on a command line, without Hydra's prefixes, and their values as typed."""
    values = {}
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
        values[key] = value
    return values


def names_text(typed: dict[str, str]) -> bool:
    """Whether these keys of rnnlm-train say what to train on. A recipe may choose a task."""
    return bool({"task", "recipe", "data.train"} & set(typed))


def compose(command: str, base: Keys, arguments: Sequence[str]) -> Keys:
    """Apply conf/COMMAND.yaml, if there is one, and then the `arguments` to the dataclass `base`."""
    overrides = checked_overrides(command, base, arguments)
    if (CONF / f"{command}.yaml").exists():
        with composing(command, base), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return cast(Keys, OmegaConf.to_object(hydra.compose(command, overrides)))
    # There are no files to compose, and `hydra.compose` would spend 0.2 s on Hydra's own settings.
    with composing(command, base) as node:
        for override in OverridesParser.create().parse_overrides(overrides):
            try:
                OmegaConf.update(node, override.key_or_group, override.value())
            except OmegaConfBaseException as error:
                raise HydraException(f"Error merging override {override.input_line}") from error
        return cast(Keys, OmegaConf.to_object(node))


def checked_overrides(command: str, base: Any, arguments: Sequence[str]) -> list[str]:
    """Check the keys of the `arguments`, and quote their values for Hydra's grammar."""
    folders = [CONF / group for group in _groups(command)]
    groups = {path.name: sorted(file.stem for file in path.glob("*.yaml")) for path in folders}
    known = dict(_leaves(asdict(base)))
    lists = set(_list_keys(base))
    return [
        _list_override(key, value) if key in lists and value else _override(key, value, known, groups)
        for key, value in typed_values(arguments).items()
    ]


@contextmanager
def composing(command: str, base: Any) -> Iterator[DictConfig]:
    """Give Hydra the command's keys and their defaults, and reword its errors."""
    try:
        # The defaults may be a stored run's, which are data.
        node = OmegaConf.structured(_without_interpolations(base))
        ConfigStore.instance().store(f"{command}_keys", node)
        yield node
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else None
        reason = ": ".join(str(problem).splitlines()[0].rstrip(".") for problem in (error, cause) if problem)
        where = getattr(error, "full_key", None)
        raise UserError(f"{f'{where}: ' if where else ''}{reason}. Correct the value; see --help.") from error


def quoted(text: str) -> str:
    return QuotedString(_literal(text), Quote.single).with_quotes()


def _groups(command: str) -> list[str]:
    path = CONF / f"{command}.yaml"
    defaults = cast(DictConfig, OmegaConf.load(path)).defaults if path.exists() else []
    return [group for entry in defaults if not isinstance(entry, str) for group in entry if " " not in group]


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
    elif key in TEXT_KEYS and (value != "null" or key == "prefix"):
        value = quoted(value)
    elif not re.fullmatch(r"[\w.+-]+|\$\{.*\}|\{.*\}", value, re.ASCII):
        hint = " To sweep over a list, use rnnlm-train -m." if "," in value else ""
        raise UserError(f"{key}={value} is not valid: give one number or name, such as 0.5 or true.{hint}")
    return f"{key}={value}"


def _list_keys(keys: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(keys):
        if is_dataclass(value := getattr(keys, field.name)):
            yield from _list_keys(value, f"{prefix}{field.name}.")
        elif str(field.type).startswith("list["):
            yield prefix + field.name


def _list_override(key: str, value: str) -> str:
    """A list for Hydra, from [A,B], A,B or one path. An item that holds a comma is typed in quotes."""
    inner = value[1:-1] if value[0] + value[-1] == "[]" else value
    is_path = os.path.lexists(value)
    items = [value] if is_path else filter(None, map("".join, _LIST_ITEM.findall(inner)))
    return f"{key}=null" if value == "null" else f"{key}=[{','.join(map(quoted, items))}]"


def _without_interpolations(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_without_interpolations(vars(value)))
    if isinstance(value, dict):
        return {key: _without_interpolations(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_interpolations, value))
    return _literal(value) if isinstance(value, str) else value


def _literal(text: str) -> str:
    """Escape what OmegaConf would take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
