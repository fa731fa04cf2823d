"""Checking stored files, without reading a large one again while it stays unchanged."""

import hashlib
import json
import time
import zlib
from contextlib import suppress
from pathlib import Path

from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import write_text

# A smaller file is read in a few milliseconds.
_REMEMBERED_BYTES = 1 << 23
# A file that changed more recently may change again within the same tick of the file system's clock.
_SETTLED_SECONDS = 2


def crc32(path: Path, offset: int = 0) -> int:
    """The CRC-32 of the file's bytes from `offset` on. A large file's is cached until the file changes."""
    status = path.stat()
    if status.st_size < _REMEMBERED_BYTES or time.time() - status.st_ctime < _SETTLED_SECONDS:
        return _read_crc32(path, offset)
    # Unlike mtime, ctime cannot be set back by a program.
    state = [offset, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]
    with suppress(OSError, ValueError, TypeError, UserError):
        *earlier_state, checksum, record_checksum = json.loads(
            (cache_folder("checksums") / name).read_bytes()
        )
        if earlier_state == state and record_checksum == zlib.crc32(str(checksum).encode()):
            return int(checksum)
    checksum = _read_crc32(path, offset)
    with suppress(OSError, UserError):
        record = [*state, checksum, zlib.crc32(str(checksum).encode())]
        write_text(cache_folder("checksums") / name, json.dumps(record))
    return checksum


def _read_crc32(path: Path, offset: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        file.seek(offset)
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
