"""Numba's `njit`, cached in our own cache folder, since an installation may be read-only."""

from functools import partial
from typing import Any

import numba

from rnnlm_jax.core.cache import cache_folder

vars(numba.config)["CACHE_DIR"] = vars(numba.config)["CACHE_DIR"] or str(cache_folder("numba"))
njit: Any = partial(numba.njit, cache=True)
