"""The folder for things that can be made again: downloads, encoded corpora, compiled programs."""

import atexit
import os
import shutil
import tempfile
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

import platformdirs

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import remove, user_path
from rnnlm_jax.core.warning_log import warn

# Only these are trimmed, since RNNLM_CACHE may name a folder that holds other things too.
_ENTRIES = ("checksums/*", "compiled/*", "corpora/*", "downloads/*", "kernels/*", "numba/*")
_USUAL_GB = 20
_DAY = 86_400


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


def trim_cache(has_grown: bool = False) -> None:
    """Remove the least recently used entries beyond RNNLM_CACHE_GB: once a day, or if the cache `has_grown`.

    What was used within the last hour stays, since a running job may be about to open it.
    """
    limit = os.environ.get("RNNLM_CACHE_GB", str(_USUAL_GB))
    require(limit.replace(".", "", 1).isdecimal(), "RNNLM_CACHE_GB", limit, "a number, such as 20")
    stamp = cache_folder("checksums") / "trimmed"
    # Another process may be trimming too, or the cache may be read-only.
    with suppress(OSError):
        if not has_grown and stamp.exists() and time.time() - stamp.stat().st_mtime < _DAY:
            return
        stamp.touch()
        entries = []
        for entry in chain(*map(stamp.parents[1].glob, _ENTRIES)):
            files = [file.stat() for file in (entry, *entry.rglob("*")) if file.is_file()]
            used = max([entry.stat().st_mtime, *(file.st_atime for file in files)])
            entries.append((used, sum(file.st_size for file in files), entry))
        total = 0
        for used, size, entry in sorted(entries, reverse=True):
            total += size
            if total > float(limit) * 1e9 and time.time() - used > _DAY / 24:
                remove(entry)
