"""A folder's manifest: its kind, its version and its files' checksums. Writing it commits those files."""

import json
import shutil
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading, write_text
from rnnlm_jax.store.checksums import checksum, crc32
from rnnlm_jax.store.kinds import RESULT, Kind
from rnnlm_jax.store.migrations import Manifest, migrated


def write_manifest(
    folder: Path, kind: Kind, fields: Mapping[str, Any], files: Iterable[Path] = ()
) -> Manifest:
    """Commit the `files`, which are whole and lie below `folder`."""
    # A result's kind is its `command`, and rnnlm-export's `format` is that of its file.
    named = {} if kind == RESULT else {"format": f"rnnlm-jax {kind.name}"}
    manifest = {**named, "version": kind.version, **fields}
    if checksums := {file.relative_to(folder).as_posix(): checksum(file) for file in sorted(files)}:
        manifest["checksums"] = checksums
    if kind.is_sealed:
        manifest["own_crc32"] = _own_crc32(manifest)
    write_text(folder / kind.file, json.dumps(manifest, indent=None if kind.is_sealed else 2) + "\n")
    return manifest


def read_manifest(folder: Path, kind: Kind) -> Manifest:
    """The manifest in today's format, whichever release wrote it."""
    with reading(path := folder / kind.file):
        manifest = dict(json.loads(path.read_bytes()))
        require_known_version(path, kind, manifest)
        if "own_crc32" in manifest and manifest.pop("own_crc32") != _own_crc32(manifest):
            raise ValueError("its checksum has changed")
        if lacking := set(kind.fields) - set(manifest):
            raise ValueError(f"it has no {min(lacking)}")
        if "format" in kind.fields and manifest["format"] != f"rnnlm-jax {kind.name}":
            raise ValueError(f"it describes no {kind.name}")
        return migrated(folder, kind, manifest)


def remove_committed(folder: Path, kind: Kind) -> None:
    """The manifest goes first, so that a half-deleted folder never passes for a whole one."""
    (folder / kind.file).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def holds(folder: Path, kind: Kind) -> bool:
    return (folder / kind.file).is_file()


def require_known_version(path: Path, kind: Kind, manifest: Manifest) -> None:
    with reading(path):
        if manifest.get("version", 1) > kind.version:
            raise UserError(
                f"{path} has format version {manifest['version']}, and this release reads up to "
                f"{kind.version}. Upgrade rnnlm-jax."
            )


def changed_files(folder: Path, manifest: Manifest, prefix: str = "") -> list[Path]:
    """Those whose names begin with `prefix`, and that are missing or no longer as they were committed."""

    def is_whole(path: Path, recorded: dict[str, int]) -> bool:
        if not path.is_file() or path.stat().st_size != recorded.get("size", path.stat().st_size):
            return False
        return "crc32" not in recorded or crc32(path) == recorded["crc32"]

    with reading(folder):
        listed = {
            name: entry for name, entry in manifest.get("checksums", {}).items() if name.startswith(prefix)
        }
        return [folder / name for name, recorded in listed.items() if not is_whole(folder / name, recorded)]


def verify(folder: Path, manifest: Manifest, prefix: str = "") -> None:
    for file in changed_files(folder, manifest, prefix):
        raise UserError(f"{file} is damaged or missing: its checksum has changed. Restore it from a copy.")


def _own_crc32(manifest: Manifest) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
