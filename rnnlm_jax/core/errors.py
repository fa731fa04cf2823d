"""Exceptions whose messages are meant for the user."""

import math
import os
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

_TYPES: dict[Any, tuple[Any, str]] = {
    bool: (Real, "True or False"),
    int: (int, "a whole number"),
    float: (Real, "a number"),
    str: (str | os.PathLike, "a string or a path"),
    Mapping: (Mapping, "a dict"),
    list: (Iterable, "a list"),
}


class UserError(Exception):
    """Bad input or settings. The message says what is wrong, where, and how to fix it.

    Any public function may raise it. The commands print its message and exit with status 2.

    Example:
        >>> try:
        ...     rnnlm_jax.train_ngram(rnnlm_jax.DataConfig("train.txt"), rnnlm_jax.NgramConfig(order=0))
        ... except rnnlm_jax.UserError as error:
        ...     print(error)
        ngram.order=0 is not valid: it must be between 1 and 64.
    """


class WrongType(UserError, TypeError):
    """An argument or a setting of the wrong type."""


class PeerLost(Exception):
    """The connection to another process of the run has failed, so this one cannot go on."""


def require(holds: bool, key: str, value: Any, expected: str) -> None:
    """Refuse the setting `key` unless its rule `holds`."""
    if not holds:
        raise UserError(f"{key}={value} is not valid: it must be {expected}.")


def require_type(key: str, value: Any, kind: Any) -> None:
    """Any number passes for a float, a path for a string, and any collection but a string for a list."""
    accepted, name = _TYPES.get(kind, (kind, f"of type {kind.__name__}"))
    is_one_of_several = kind is list and isinstance(value, str | bytes | os.PathLike)
    if is_one_of_several or not isinstance(value, accepted):
        hint = " For just one, put it in a list." if is_one_of_several else ""
        raise WrongType(
            f"{key}={reprlib.repr(value)} is of type {type(value).__name__}, and must be {name}.{hint}"
        )


def require_range(key: str, value: float | None, low: float, high: float = math.inf) -> None:
    """Refuse a setting outside [low, high]. None stands for "automatic" or "no limit" and passes."""
    if value is not None:
        expected = f"at least {low:,}" if high == math.inf else f"between {low:,} and {high:,}"
        require(low <= value <= high and value != math.inf, key, value, expected)
