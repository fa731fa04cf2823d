"""One field gives a setting its key, its checks, its help and its place in a function's arguments."""

import inspect
from dataclasses import KW_ONLY, asdict

import numpy as np
import pytest

from rnnlm_jax import UserError
from rnnlm_jax.core.arguments import Arguments, takes
from rnnlm_jax.core.keys import from_keys, from_stored, key_values, keys_of
from rnnlm_jax.core.settings import Settings, section, setting


class Inner(Settings, prefix="inner."):
    size: int = setting(3, "Units.", low=1, high=9)
    share: float | None = setting(None, "Of all.", above=0, below=1)
    kinds: list[str] = setting([], "Which.", choices=("a", "b"))


class Outer(Arguments):
    inner: Inner = section(Inner, "The rest.")
    _: KW_ONLY
    name: str = setting("x", "What to call it.", key="data.name")
    callback: object = setting(None, "Called at the end.", key=None)


@takes(Outer)
def run(arguments: Outer) -> Outer:
    """Do it.

    Returns:
        Its arguments.
    """
    return arguments


def test_keys_follow_the_fields_and_lead_back_to_them():
    assert list(keys_of(Outer)) == ["inner.size", "inner.share", "inner.kinds", "data.name", "overwrite"]
    settings = from_keys(Outer, {"inner.size": 5, "data.name": "y"})
    assert settings == Outer(Inner(5), name="y") == from_keys(Outer, key_values(settings))
    assert from_stored(Outer, asdict(settings)) == settings and from_stored(Outer, {"inner": {}}) == Outer()


def test_a_function_has_the_fields_as_its_arguments():
    assert list(inspect.signature(run).parameters) == ["inner", "overwrite", "name", "callback"]
    assert "Args:\n    inner: The rest.\n    name: What to call it." in run.__doc__
    assert "size: Units. Between 1 and 9." in Inner.__doc__
    assert run(None).inner == Inner() and type(run(Inner(np.int8(2))).inner.size) is int


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        (Inner(size=0), "inner.size=0 is not valid: it must be between 1 and 9"),
        (Inner(size=None), "inner.size=None is of type NoneType"),
        (Inner(share=1), "above 0 and below 1"),
        (Inner(share=float("nan")), "inner.share=nan"),
        (Inner(kinds=["a", "c"]), "inner.kinds=c is not valid: it must be a or b"),
        (Inner(kinds="a"), "put it in a list"),
    ],
)
def test_limits_and_types_are_checked(inner, message):
    with pytest.raises(UserError, match=message):
        run(inner)
