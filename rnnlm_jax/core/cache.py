"""The folder for things that can be made again: downloads, encoded corpora, compiled programs."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.warning_log import warn


def cache_folder(name: str) -> Path:
    """The subfolder `name`, created if need be. Without a writable home, it lasts only for this process."""
    configured = os.environ.get("RNNLM_CACHE")
    folder = user_path(configured or platformdirs.user_cache_dir("rnnlm-jax")).absolute() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    # A cache that the user configured may be shared, already filled, and read-only.
    if folder.is_dir() and (configured or os.access(folder, os.W_OK)):
        return folder
    if configured:
        raise UserError(f"Cannot create the cache {folder}. Set RNNLM_CACHE to a writable folder.")
    # Subprocesses share it through the variable.
    os.environ["RNNLM_CACHE"] = temporary = tempfile.mkdtemp(prefix="rnnlm-jax-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    warn(f"Cannot write to {folder.parent}, so nothing is cached. Set RNNLM_CACHE to start faster.")
    return cache_folder(name)
