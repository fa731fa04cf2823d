"""A public function's arguments are settings too, and so the keys of its command."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from rnnlm_jax.core.settings import Kind, Settings, setting, with_fields
from rnnlm_jax.core.warning_log import recording_warnings

Given = ParamSpec("Given")
Result = TypeVar("Result")


class Arguments(Settings):
    """Of a function that writes a folder."""

    _: KW_ONLY
    overwrite: bool = setting(False, "Replace finished work that was made from other settings or inputs.")


def out_setting(contents: str) -> Any:
    return setting(None, f"The folder for {contents}.")


def takes(kind: Callable[Given, Kind]) -> Callable[[Callable[[Kind], Result]], Callable[Given, Result]]:
    """Give a function of one `kind` of settings their fields as its arguments, and check them."""

    def decorate(function: Callable[[Kind], Result]) -> Callable[Given, Result]:
        @wraps(function)
        @recording_warnings()
        def call(*positional: Given.args, **named: Given.kwargs) -> Result:
            arguments = kind(*positional, **named)
            arguments.check()
            return function(arguments)

        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(kind).replace(return_annotation=returned)
        call.__doc__ = with_fields(function.__doc__ or "", "Args", kind)
        return call

    return decorate
