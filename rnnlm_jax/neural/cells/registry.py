"""The names of cells. A name that only a stored run gives is never imported."""

import os
from pkgutil import iter_modules

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.neural import cells

# The environment variable that lists import paths which may be used, with commas between them.
CELLS_VARIABLE = "RNNLM_CELLS"
_SHARED = {"base", "fused", "gated", "registry", "unrolling"}
BUILT_IN = sorted({module.name for module in iter_modules(cells.__path__)} - _SHARED)
REGISTERED: dict[str, type] = {}


def is_import_path(name: str) -> bool:
    return "." in name


def check_cell_name(name: str, key: str = "model.name") -> None:
    if name in BUILT_IN or name in REGISTERED or name in os.environ.get(CELLS_VARIABLE, "").split(","):
        return
    if is_import_path(name):
        raise UserError(
            f"The cell {name} is not registered, and its code is not imported unasked. If you trust it, set "
            f"{CELLS_VARIABLE}={name} or, in Python, call rnnlm_jax.register_cell with that name."
        )
    names = ["attention", *BUILT_IN] if key == "model.name" else BUILT_IN
    require(False, key, name, f"one of {', '.join(names)}, or the import path of your own cell")
