"""Recurrent language models for machine translation. __init__.pyi lists the public API."""

from importlib import import_module
from typing import Any

import lazy_loader

_public, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


def __getattr__(name: str) -> Any:
    return (
        import_module("importlib.metadata").version("rnnlm-jax") if name == "__version__" else _public(name)
    )
