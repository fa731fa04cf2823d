"""Settings by their dotted keys, as commands and reports have them."""

from collections import abc
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin

from rnnlm_jax.core.settings import Kind, Setting, Settings, alternatives, described, fields_of


class Key(NamedTuple):
    """A setting as a command has it."""

    type: Any  # bool, int, float or str, a list of one of those, or a dict
    default: Any
    is_optional: bool
    rules: Setting

    @property
    def is_list(self) -> bool:
        return get_origin(self.type) is list


def keys_of(kind: type[Settings], prefix: str | None = None) -> dict[str, Key]:
    """By dotted name."""
    keys: dict[str, Key] = {}
    for key, declared in _keyed_fields(kind, prefix):
        rules = described(declared)
        if rules.section:
            keys |= keys_of(rules.section, key)
        else:
            default = declared.default if declared.default_factory is MISSING else declared.default_factory()
            is_optional = default is None or NoneType in get_args(declared.type)
            keys[key] = Key(_plain_type(declared.type), default, is_optional, rules)
    return keys


def from_keys(kind: type[Kind], values: Mapping[str, Any], prefix: str | None = None) -> Kind:
    """With the `values` of its keys, by dotted name. Any others keep their defaults."""
    given = {}
    for key, declared in _keyed_fields(kind, prefix):
        rules = described(declared)
        if rules.section:
            given[declared.name] = from_keys(rules.section, values, key)
        elif key in values:
            given[declared.name] = (
                rules.parse(values[key]) if rules.parse and isinstance(values[key], str) else values[key]
            )
    return kind(**given)


def key_values(settings: Settings, prefix: str | None = None) -> dict[str, Any]:
    """The reverse of `from_keys`."""
    values: dict[str, Any] = {}
    for key, declared in _keyed_fields(type(settings), prefix):
        value = getattr(settings, declared.name)
        values |= key_values(value, key) if isinstance(value, Settings) else {key: value}
    return values


def flattened(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values in nested mappings, by dotted key."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def from_stored(kind: type[Kind], stored: Mapping[str, Any]) -> Kind:
    """The reverse of `asdict`. A setting that is newer than the `stored` ones gets its default."""
    sections = {declared.name: described(declared).section for declared in fields_of(kind)}
    return kind(
        **{
            name: from_stored(inner, value) if (inner := sections[name]) else value
            for name, value in stored.items()
        }
    )


def part_of(settings: Settings, kind: type[Kind]) -> Kind:
    """The fields that `settings` has as a subclass of `kind`."""
    return kind(**{declared.name: getattr(settings, declared.name) for declared in fields_of(kind)})


def _keyed_fields(kind: type[Settings], prefix: str | None) -> Iterator[tuple[str, Field[Any]]]:
    """Each field that a command has, with its key or, for a section, the prefix of its keys."""
    for declared in fields_of(kind):
        rules = described(declared)
        if rules.key is not None:
            own = (kind.key_prefix if prefix is None else prefix) + declared.name
            yield rules.key if rules.key or rules.section else own, declared


def _plain_type(annotation: Any) -> Any:
    first, *others = alternatives(annotation)
    if not others and get_origin(first) in (list, abc.Sequence):
        (item,) = get_args(first)
        return list[item if NoneType in get_args(item) else _plain_type(item)]  # type: ignore[misc]
    return first if not others and (get_origin(first) or first) in (bool, int, float, dict) else str
