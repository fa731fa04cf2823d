"""Where files go, and writing them so that a crash leaves the old one whole."""

import gzip
import json
import lzma
import os
import re
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import platformdirs

from rnnlm_jax.errors import UserError

PathLike = str | os.PathLike[str]

RUN_FILE = "run.json"
NGRAM_FILE = "ngram.json"
MIXTURE_FILE = "mixture.json"
EXPERIMENT_FILE = "experiment.json"
# The file by which each kind of model's folder is known.
MODEL_FILES = {RUN_FILE: "a training run", NGRAM_FILE: "an n-gram model", MIXTURE_FILE: "a mixture"}
RESULT_FILE = "result.json"
RESULT_VERSION = 1


def absolute_path(path: PathLike | None) -> str | None:
    return None if path is None else str(Path(path).expanduser().absolute())


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again: downloads, encoded corpora, compiled programs."""
    root = os.environ.get("RNNLM_CACHE") or platformdirs.user_cache_dir("rnnlm-jax")
    folder = Path(root).expanduser().absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the cache {folder}: {error.strerror}. Set RNNLM_CACHE to a writable folder."
        ) from error
    return folder


def output_path(path: PathLike, key: str) -> Path:
    """Absolute. A URL is refused, since it would pass for a local folder named `gs:`."""
    # `Path` turns gs://bucket into gs:/bucket.
    if re.match(r"[a-z][a-z0-9+]+:/", os.fspath(path), re.IGNORECASE):
        raise UserError(
            f"{key}={path} is a URL, and only files and folders can be written. Mount the bucket, as with "
            f"`gcsfuse BUCKET FOLDER` or `mount-s3 BUCKET FOLDER`, and give {key}= a path below that folder."
        )
    return Path(path).expanduser().absolute()


def output_folder(out: PathLike | None, command: str, key: str = "out") -> Path:
    """Create and return `out`, or a new folder under outputs/."""
    folder = output_path("outputs" if out is None else out, key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if out is None:
            folder /= f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
            folder.mkdir()
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to the folder {folder}: {error.strerror}. Give another {key}=."
        ) from error
    return folder


def open_by_suffix(path: Path, mode: str, **options: Any) -> IO[Any]:
    """Open a file, packed or unpacked on the way if it is named .gz or .xz."""
    if path.suffix.lower() == ".gz":
        # The default level is many times slower, for a file a sixth smaller.
        return cast(IO[Any], gzip.open(path, mode, compresslevel=1, **options))
    return (lzma.open if path.suffix.lower() == ".xz" else open)(path, mode, **options)


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    """Reword what goes wrong in reading a file from `open_by_suffix`."""
    try:
        yield
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is not a whole {path.suffix} file ({error}). Copy it again, or rename it if it is plain."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged or missing ({type(error).__name__}: {error}). Restore it from a copy."
        ) from error


def read_versioned(path: Path, newest: int, required: Iterable[str]) -> dict[str, Any]:
    """A JSON object with the `required` fields, and a `version` that this release knows."""
    with reading(path):
        fields = dict(json.loads(path.read_bytes()))
        if fields["version"] > newest:
            raise UserError(
                f"{path} has format version {fields['version']}, and this release reads up to {newest}. "
                "Upgrade rnnlm-jax."
            )
        return fields | {name: fields[name] for name in required}


def write_result(folder: Path, fields: dict[str, Any]) -> None:
    write_json(folder / RESULT_FILE, {"version": RESULT_VERSION, **fields})


def result_folder(out: PathLike | None, command: str, replaces: str | None = None) -> Path:
    """As `output_folder`, but refusing a model's or experiment's folder, unless it `replaces` that kind."""
    folder = output_folder(out, command)
    for name, kind in (MODEL_FILES | {EXPERIMENT_FILE: "an experiment"}).items():
        if name != replaces and (folder / name).exists():
            raise UserError(
                f"{folder} holds {kind}, whose {RESULT_FILE} would be replaced. Give another out=."
            )
    return folder
