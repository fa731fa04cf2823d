"""Finding a cell by its name. A name that only a stored run gives is never imported."""

import os
from importlib import import_module
from pkgutil import iter_modules, resolve_name
from typing import Any

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.neural import cells

# The environment variable that lists import paths which may be used, with commas between them.
CELLS_VARIABLE = "RNNLM_CELLS"
_SHARED = {"base", "fused", "gated", "registry", "unrolling"}
BUILT_IN = sorted({module.name for module in iter_modules(cells.__path__)} - _SHARED)
_registered: dict[str, type] = {}


def register_cell(cell: str | type) -> str:
    """Let networks use your subclass of `Cell`.

    A run stores only the cell's import path, and loading never imports a path by itself. So register the cell
    again before loading such a run, or name it in the environment variable RNNLM_CELLS.

    Args:
        cell: The class, or its import path.

    Returns:
        The import path, to give as `ModelConfig.name`.

    Example:
        >>> import jax.numpy as jnp
        >>> class TanhCell(rnnlm_jax.GatedCell):
        ...     gates = 1
        ...
        ...     @staticmethod
        ...     def step(from_input, from_output, previous):
        ...         return jnp.tanh(from_input + from_output)
        >>> config = rnnlm_jax.ModelConfig(name=rnnlm_jax.register_cell(TanhCell))
        >>> config.check()
        >>> config.name
        '__main__.TanhCell'
    """
    from rnnlm_jax.neural.cells.base import Cell  # Flax takes seconds to import.

    name = cell if isinstance(cell, str) else f"{cell.__module__}.{cell.__qualname__}"
    try:
        resolved = resolve_name(cell) if isinstance(cell, str) else cell
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"The cell {name} cannot be imported: {error}. Write it as package.module.Class, and install "
            "that package or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(resolved, type) and issubclass(resolved, Cell)):
        raise UserError(f"{name} is no cell. Make it a subclass of rnnlm_jax.Cell.")
    register_as(name, resolved)
    return name


def register_as(name: str, cell: type) -> None:
    _registered[name] = cell


def is_import_path(name: str) -> bool:
    return "." in name


def check_cell_name(name: str) -> None:
    if name in BUILT_IN or name in _registered or name in os.environ.get(CELLS_VARIABLE, "").split(","):
        return
    if is_import_path(name):
        raise UserError(
            f"The cell {name} is not registered, and its code is not imported unasked. If you trust it, set "
            f"{CELLS_VARIABLE}={name} or, in Python, call rnnlm_jax.register_cell with that name."
        )
    require(False, "model.name", name, f"one of {', '.join(BUILT_IN)}, or the import path of your own cell")


def cell_class(name: str) -> Any:
    check_cell_name(name)
    if name in BUILT_IN:
        return import_module(f"{cells.__name__}.{name}").Layer
    return _registered.get(name) or _registered[register_cell(name)]
