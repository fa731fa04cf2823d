"""run.json, by which a run folder describes itself. Reading it needs no JAX."""

from pathlib import Path
from typing import Any

from rnnlm_jax.core.files import RUN_FILE, read_versioned, reading

FORMAT = "rnnlm-jax run"
VERSION = 5


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    description = read_versioned(path, VERSION, ("format", "config", "texts", "vocabulary_sha256"))
    with reading(path):
        if description["format"] != FORMAT:
            raise ValueError(f"its format is not {FORMAT!r}")
    return description
