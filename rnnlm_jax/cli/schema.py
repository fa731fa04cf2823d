"""A command's keys for Hydra: as a structured config, and as overrides in its grammar."""

import difflib
import re
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import field, make_dataclass
from functools import partial, reduce
from typing import Any, get_origin

from hydra.core.override_parser.types import Quote, QuotedString

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.keys import Key
from rnnlm_jax.core.typed_values import list_items, unquoted


def structured_config(keys: Mapping[str, Key], name: str = "Keys") -> type:
    """A dataclass, with another for each section."""
    declared = []
    for first, inner in nested(keys).items():
        if isinstance(inner, Key):
            default = list(inner.default) if isinstance(inner.default, tuple) else inner.default
            kind = inner.type | None if inner.is_optional else inner.type
            declared.append((first, kind, field(default_factory=partial(copy, default))))
        else:
            section = structured_config(inner, first)
            declared.append((first, section, field(default_factory=section)))
    return make_dataclass(name, declared)


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `flattened`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *sections, name = key.split(".")
        reduce(lambda inner, section: inner.setdefault(section, {}), sections, tree)[name] = value
    return tree


def is_in_dict(key: str, keys: Mapping[str, Key]) -> bool:
    """Whether it lies below a key that takes any others, such as optimizer.options."""
    return any(key.startswith(f"{name}.") and get_origin(one.type) is dict for name, one in keys.items())


def require_key(key: str, keys: Mapping[str, Key], groups: Iterable[str]) -> None:
    """For a mistyped key Hydra would advise a +, and then do nothing with it."""
    if key not in keys and not is_in_dict(key, keys):
        names = [*keys, *groups]
        related = [name for name in names if name.endswith(f".{key}") or name.startswith(f"{key}.")]
        close = related or difflib.get_close_matches(key, names, 1)
        raise UserError(
            f"There is no key {key}. " + (f"Did you mean {' or '.join(close)}?" if close else "See --help.")
        )


def as_override(key: str, typed: str, keys: Mapping[str, Key]) -> str:
    """Text is quoted, since Hydra's grammar trips on the spaces, accents, commas and brackets of paths."""
    if key not in keys:
        return f"++{key}={typed}"
    declared = keys[key]
    if not typed and declared.default != "":
        raise UserError(f"{key}= has no value. Give one, or leave the key out.")
    if typed == "null" and declared.default != "":
        return f"{key}={'[]' if declared.is_list and not declared.is_optional else typed}"
    if declared.is_list:
        items = (
            one if one == "null" and declared.type != list[str] else quoted(one) for one in list_items(typed)
        )
        return f"{key}=[{','.join(items)}]"
    is_path_or_text = declared.type is str and not declared.rules.choices
    if is_path_or_text:
        return f"{key}={quoted(unquoted(typed))}"
    if not is_single(typed):
        hint = " To sweep over a list, add -m to rnnlm-train, -ngram or -experiment." if "," in typed else ""
        raise UserError(f"{key}={typed} is not valid: give one number or name, such as 0.5 or true.{hint}")
    return f"{key}={typed}"


def is_single(typed: str) -> bool:
    """Whether it is one number or name, a reference to another key, or a mapping."""
    return bool(re.fullmatch(r"[\w.+-]+|\$\{.*\}|\{.*\}", typed, re.ASCII))


def quoted(text: str) -> str:
    return QuotedString(literal(text), Quote.single).with_quotes()


def literal(value: Any) -> Any:
    """Escape what OmegaConf would take for an interpolation."""
    if isinstance(value, dict):
        return {key: literal(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(literal, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
