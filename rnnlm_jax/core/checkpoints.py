"""Arrays that let long work go on after a kill."""

import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.files import replacing

Arrays = Mapping[str, Any]


def save_checkpoint(path: Path, arrays: Arrays) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def load_checkpoint(path: Path) -> dict[str, np.ndarray] | None:
    """None if it is missing or damaged, so that the work is done again."""
    with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), path.open("rb") as file:
        return dict(np.load(file))
    return None


def checkpointed(path: Path, make: Callable[[], Arrays]) -> Arrays:
    """What `make` gave in an earlier run, or else what it gives now."""
    if (stored := load_checkpoint(path)) is not None:
        return stored
    save_checkpoint(path, arrays := make())
    return arrays
