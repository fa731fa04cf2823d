"""Checking stored files, without reading a large one again while it stays unchanged."""

import hashlib
import json
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.core.errors import UserError

# A smaller file is read in a few milliseconds.
_REMEMBERED_BYTES = 1 << 23
# A file that changed more recently may change again within the same tick of the file system's clock.
_SETTLED_SECONDS = 2


def checksum(path: Path) -> dict[str, int]:
    """What a manifest records of a file."""
    return {"size": path.stat().st_size, "crc32": crc32(path)}


def digest(value: Any) -> str:
    """A short hash of what JSON can hold, and of dataclasses of that."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=vars).encode()).hexdigest()[:16]


def contents_hash(path: Path) -> str:
    """To know an input by its contents, where a CRC's collisions would give a wrong result."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def crc32(path: Path, offset: int = 0) -> int:
    """The CRC-32 of the file's bytes from `offset` on. A large file's is cached until the file changes."""
    status = path.stat()
    if status.st_size < _REMEMBERED_BYTES or time.time() - status.st_ctime < _SETTLED_SECONDS:
        return _read_crc32(path, offset)
    # Unlike mtime, ctime cannot be set back by a program.
    state = [offset, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    with suppress(OSError, UserError):
        # The checksum is in the name of an empty file, where it cannot be half written.
        stem = cache_folder("checksums") / digest([str(path.resolve()), state])
        if remembered := next(stem.glob("[0-9]*"), None):
            return int(remembered.name)
        value = _read_crc32(path, offset)
        stem.mkdir(exist_ok=True)
        (stem / str(value)).touch()
        return value
    return _read_crc32(path, offset)


def _read_crc32(path: Path, offset: int) -> int:
    value = 0
    with path.open("rb") as file:
        file.seek(offset)
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value
