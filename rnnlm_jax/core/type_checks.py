"""Checking the arguments of the public functions, and the fields of settings, against their annotations."""

import inspect
import os
import re
import reprlib
from collections import abc
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from numbers import Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TextIO, TypeVar, Union, get_args, get_origin

import numpy as np

from rnnlm_jax.core.errors import UserError, WrongType

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NAMES = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
}
_COLLECTIONS = (list, abc.Sequence, abc.Iterable)


def type_checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Raise `WrongType` for an argument that does not fit.

    What may serve, such as 1e4 for a whole number or an object with part of a protocol, is blamed only if the
    call then fails.
    """

    @wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        given = inspect.signature(function).bind(*args, **kwargs).arguments

        def check(strict: bool) -> None:
            for name, value in given.items():
                _check(name, value, function.__annotations__.get(name, Any), strict)

        check(strict=False)
        try:
            return function(*args, **kwargs)
        except (TypeError, AttributeError, IndexError) as error:
            if not isinstance(error, UserError):
                check(strict=True)
            raise

    return checked


def _check(name: str, value: Any, annotation: Any, strict: bool) -> None:
    options = get_args(annotation) if get_origin(annotation) in (UnionType, Union) else (annotation,)
    fitting = next((option for option in options if _fits(value, option, strict)), None)
    if fitting is None:
        names = dict.fromkeys(_described(option) for option in options if option is not NoneType)
        hint = ""
        if isinstance(value, (str, os.PathLike)):
            if any(get_origin(option) in _COLLECTIONS for option in options):
                hint = " For just one, put it in a list."
            elif "a LanguageModel" in names:
                hint = " Open a saved model with rnnlm_jax.load(path)."
        raise WrongType(
            f"{name}={reprlib.repr(value)} is of type {type(value).__name__}, and must be "
            f"{' or '.join(names)}.{hint}"
        )
    if is_dataclass(fitting) and is_dataclass(value):
        for field in fields(value):
            inner = field.metadata.get("type", field.type)
            _check(f"{name}.{field.name}", getattr(value, field.name), inner, strict)
    # A text's lines are checked as they are read.
    elif get_origin(fitting) in (list, abc.Sequence) and isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            _check(f"{name}[{index}]", item, get_args(fitting)[0], strict)


def _fits(value: Any, annotation: Any, strict: bool) -> bool:
    kind = get_origin(annotation) or annotation
    if kind in (bool, int, float):
        # NumPy's and JAX's scalars.
        number = np.asarray(value).item() if getattr(value, "shape", None) == () else value
        if kind is int and isinstance(number, float):
            return not strict and number.is_integer()
        return isinstance(number, Real) or (kind is bool and value is None)
    if kind is str:
        return isinstance(value, (str, os.PathLike))
    if kind in _COLLECTIONS:
        return isinstance(value, abc.Iterable) and not isinstance(value, (str, bytes))
    if kind is TextIO:
        return hasattr(value, "writelines")
    if kind is Any or not isinstance(kind, type):
        return True
    if getattr(kind, "_is_protocol", False):
        members = (name for name in vars(kind) if not name.startswith("_"))
        has_members = (all if strict else any)(hasattr(value, name) for name in members)
        return has_members and not isinstance(value, (str, os.PathLike, range))
    if not strict and (is_dataclass(kind) or kind is dict):
        # A stand-in with the same members, such as OmegaConf's.
        names = [field.name for field in fields(kind)] if is_dataclass(kind) else ["items"]
        return all(hasattr(value, name) for name in names)
    return isinstance(value, kind)


def _described(annotation: Any) -> str:
    kind = get_origin(annotation) or annotation
    if kind in _COLLECTIONS:
        return "a list of strings" if get_args(annotation) == (str,) else "a list"
    return _NAMES.get(kind) or f"{'an' if re.match('[AEIO]|Ng', kind.__name__) else 'a'} {kind.__name__}"
