"""Files that the user names, as with `arpa=`. They replace neither an input nor another model."""

import filecmp
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import SCRATCH, STANDARD_STREAM, PathLike, output_path, remove, replacing, user_path


@contextmanager
def keeping_model_file(file: Path, key: str, overwrite: bool) -> Iterator[Path]:
    """Yield the path to write `file` at. A model that is there gives way only to the same bytes."""
    if overwrite or not file.exists() or not file.stat().st_size:
        yield file
        return
    with replacing(file) as scratch:
        yield scratch
        if not filecmp.cmp(file, scratch, shallow=False):
            raise UserError(
                f"{key}={file} holds another model. Give another name, or replace it with overwrite=true."
            )


def output_file(
    path: PathLike, key: str, kind: str, is_of_kind: Callable[[Path], bool], inputs: Iterable[PathLike] = ()
) -> Path:
    """A file that the user named with `key`. It may replace only another of its `kind`, and no input."""
    if path == STANDARD_STREAM:
        raise UserError(f"{key}=- is not valid: only out=- means standard output. Give a file's name.")
    file = output_path(path, key)
    if file.exists():
        if file_ids([file]) & file_ids(inputs):
            raise UserError(f"{key}={path} is an input, which would be lost. Give another name.")
        if not file.is_file():
            raise UserError(f"{key}={path} is a folder or a device. Give a file's name.")
        if file.stat().st_size and not is_of_kind(file):
            raise UserError(f"{key}={path} is there already, and is no {kind}. Give another name.")
    file = file.resolve()
    require_writable(file.parent, key)
    for leftover in file.parent.glob(f"{SCRATCH}*"):
        if leftover.name.split(".", 2)[2:] == [file.name]:
            remove(leftover)
    return file


def require_writable(folder: Path, key: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        reason = "is read-only" if nearest.is_dir() else "is no folder"
        raise UserError(f"Cannot write to the folder {folder}: {nearest} {reason}. Give another {key}=.")


def file_ids(paths: Iterable[PathLike]) -> set[tuple[int, int]]:
    """The (device, inode) of each path that exists, which identifies a file under any name or link."""
    statuses = (path.stat() for path in map(user_path, paths) if path.exists())
    return {(status.st_dev, status.st_ino) for status in statuses}
