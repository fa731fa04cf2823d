"""Settings. Each is one field of a dataclass, with its default, its limits and its help.

The commands' keys and --help, the public functions' arguments and the manual's tables all come from these.
"""

import inspect
import math
import re
import textwrap
from collections import abc
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import Field, dataclass, field, fields
from functools import partial
from numbers import Real
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    NamedTuple,
    TextIO,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
)

from rnnlm_jax.core.errors import UserError, require, require_type

Kind = TypeVar("Kind", bound="Settings")


class Setting(NamedTuple):
    help: str
    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    below: float = math.inf
    choices: Sequence[str] = ()
    key: str | None = ""  # on the command line, if that is not the field's name; None if only Python has it
    is_input: bool = False  # it names what is read. Python may give lines or a model instead
    parse: Callable[[str], Any] | None = None  # from the text that is typed
    required: str | None = None  # what to give, such as FILE
    section: "type[Settings] | None" = None  # it holds further settings, and `key` is their prefix

    @property
    def limits(self) -> str:
        if self.choices:
            return re.sub(", (?!.*,)", " or ", ", ".join(self.choices))
        if math.isfinite(self.low) and math.isfinite(self.high):
            return f"between {self.low:,} and {self.high:,}"
        bounds = {"at least": self.low, "above": self.above, "at most": self.high, "below": self.below}
        return " and ".join(f"{words} {bound:,}" for words, bound in bounds.items() if math.isfinite(bound))

    def allows(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        return not self.limits or (self.low <= value <= self.high and self.above < value < self.below)


def setting(default: Any, help: str, **options: Any) -> Any:
    """A field of `Settings`. The `options` are the fields of `Setting`. None passes all limits."""
    metadata = {Setting: Setting(help, **options)}
    if isinstance(default, list | dict):
        return field(default_factory=partial(copy, default), metadata=metadata)
    return field(default=default, metadata=metadata)


def required(what: str, help: str, **options: Any) -> Any:
    """An input that must be given."""
    return setting(None, help, required=what, is_input=True, **options)


def section(kind: "type[Settings]", help: str, prefix: str | None = None) -> Any:
    """A field of further settings. Their keys begin with `prefix`, or else with their `kind`'s."""
    described = Setting(help, section=kind, key=kind.key_prefix if prefix is None else prefix)
    return field(default_factory=kind, metadata={Setting: described})


def described(declared: Field[Any]) -> Setting:
    return declared.metadata[Setting]


@dataclass_transform()
class Settings:
    """Subclasses are dataclasses, whose docstrings list their fields."""

    key_prefix: ClassVar[str] = ""

    def __init_subclass__(cls, prefix: str = "") -> None:
        cls.key_prefix = prefix
        docstring = cls.__doc__ or ""
        dataclass(cls)
        cls.__doc__ = with_fields(docstring, "Attributes", cls)

    def check(self) -> None:
        """Refuse a value of the wrong type or beyond its limits. Subclasses add the rules between fields."""
        for declared in fields_of(type(self)):
            rules, value = described(declared), getattr(self, declared.name)
            key = rules.key or self.key_prefix + declared.name
            if rules.section is None:
                setattr(self, declared.name, _checked(key, value, declared.type, rules))
            elif value is not None:
                require_type(declared.name, value, rules.section)
                value.check()
            elif declared.default is not None:
                setattr(self, declared.name, rules.section())


def fields_of(kind: Any) -> list[Field[Any]]:
    return sorted(fields(kind), key=lambda declared: (declared.kw_only, declared.name == "overwrite"))


def alternatives(annotation: Any) -> list[Any]:
    is_union = get_origin(annotation) in (UnionType, Union)
    return [
        option for option in (get_args(annotation) if is_union else [annotation]) if option is not NoneType
    ]


def _checked(key: str, value: Any, annotation: Any, rules: Setting) -> Any:
    """The `value`, as a plain number if it is NumPy's, or whole and written as 1e4."""
    if value is None and rules.required:
        raise UserError(f"{key}={rules.required} is missing. Add it; see --help.")
    kinds = [get_origin(option) or option for option in alternatives(annotation)]
    if kinds == [Any] or (value is None and (NoneType in get_args(annotation) or kinds == [bool])):
        return value
    if kinds in ([list], [abc.Sequence]):
        require_type(key, value, list)
        items = [_checked(key, item, get_args(alternatives(annotation)[0])[0], rules) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    value = value.item() if getattr(value, "shape", None) == () else value
    value = int(value) if int in kinds and isinstance(value, float) and value.is_integer() else value
    # An input may be lines or a model, and those are checked as they are used.
    is_checked_later = (rules.is_input and not isinstance(value, Real)) or kinds[0] in (TextIO, dict)
    if not is_checked_later and not (int in kinds and isinstance(value, int) and len(kinds) > 1):
        require_type(key, value, str if str in kinds else kinds[0])
    require(rules.allows(value), key, value, rules.limits)
    return value


def with_fields(docstring: str, heading: str, kind: Any) -> str:
    """The list goes before the docstring's sections."""
    entries = (f"{declared.name}: {help_of(described(declared))}" for declared in fields_of(kind))
    lines = (
        textwrap.fill(entry, 110, initial_indent=4 * " ", subsequent_indent=8 * " ") for entry in entries
    )
    listed = "\n".join([f"\n\n{heading}:", *lines])
    return re.sub(r"(?=\n\n\w+:\n)|$", lambda _: listed, inspect.cleandoc(docstring), count=1)


def help_of(rules: Setting) -> str:
    if rules.choices:
        return f"{rules.help} One of {', '.join(f'`{choice}`' for choice in rules.choices)}."
    return f"{rules.help} {rules.limits.capitalize()}." if rules.limits else rules.help
