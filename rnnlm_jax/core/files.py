"""Paths, reading files, and writing them so that a crash leaves the old one whole."""

import lzma
import os
import re
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path
from typing import IO, Any, cast

from xopen import xopen

from rnnlm_jax.core.errors import UserError, require_type

PathLike = str | os.PathLike[str]

# In place of a path: standard input, or as `out`, standard output.
STANDARD_STREAM = "-"
_STANDARD_INPUT = Path("/dev/stdin")
SCRATCH = ".rnnlm-jax-tmp-"
COMPRESSION_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")


def user_path(path: PathLike) -> Path:
    """A path to read: `-` is standard input, and `~` is expanded."""
    return _STANDARD_INPUT if path == STANDARD_STREAM else _with_home(path)


def _with_home(path: PathLike) -> Path:
    """As in a shell, `~name` stays as it is if there is no such user."""
    require_type("path", path, str)
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute_path(path: PathLike | None) -> str | None:
    return None if path is None else str(user_path(path).absolute())


def format_suffix(path: Path) -> str:
    """Such as `.csv`, in lower case and without that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSION_SUFFIXES else path).suffix.lower()


def in_numeric_order(paths: Iterable[Path]) -> list[Path]:
    """With part2 before part10."""

    def key(path: Path) -> tuple[list[int | str], Path]:
        pieces = re.split(r"(\d+)", str(path))
        return [int(piece) if piece.isdecimal() else piece for piece in pieces], path

    return sorted(paths, key=key)


def output_path(path: PathLike, key: str) -> Path:
    """Absolute. A URL is refused, since it would pass for a local folder named `gs:`."""
    # `Path` turns gs://bucket into gs:/bucket.
    if re.match(r"[a-z][a-z0-9+]+:/", os.fspath(path), re.IGNORECASE):
        raise UserError(
            f"{key}={path} is a URL, and only files and folders can be written. Mount the bucket, as with "
            f"`gcsfuse BUCKET FOLDER` or `mount-s3 BUCKET FOLDER`, and give {key}= a path below that folder."
        )
    return _with_home(path).absolute()


def temporary_folder() -> Path:
    """A private folder that is removed when this process ends."""
    return _temporary_folder_of(os.getpid())


@cache
def _temporary_folder_of(pid: int) -> Path:
    folder = tempfile.mkdtemp(prefix="rnnlm-jax-")
    # Unlike atexit's hooks, this one runs in a pool's worker too, and never in a fork of its owner.
    Finalize(None, shutil.rmtree, [folder], {"ignore_errors": True}, exitpriority=0)
    return Path(folder)


@contextmanager
def open_input(path: Path, mode: str = "rb", **options: Any) -> Iterator[IO[Any]]:
    """A file to read, decompressed if need be. What goes wrong in reading it becomes a `UserError`."""
    if {".tar", ".tgz", ".zip"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
        raise UserError(f"{path} is a tar or zip archive. Unpack it, and give the file that it holds.")
    try:
        with _opened_if_pipe(path) as source, xopen(source, cast(Any, mode), threads=0, **options) as stream:
            yield stream
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
        # Which library decompresses gzip and zstd, and so which error it raises, depends on the machine.
        from_decompressor = type(error).__module__.startswith(("isal", "igzip", "zlib", "backports.zstd"))
        if from_decompressor or isinstance(error, (OSError, EOFError, lzma.LZMAError, zlib.error)):
            raise UserError(
                f"{path} is not a whole {path.suffix or 'compressed'} file ({error}). Copy it again, or "
                "rename it if it is plain."
            ) from error
        raise


def first_bytes(path: Path, count: int) -> bytes:
    """To tell a binary format by. Empty unless it is a regular file, since a pipe's would be lost."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(count)


def _opened_if_pipe(path: Path) -> AbstractContextManager[Any]:
    # Some programs give their children a socket as standard input, which cannot be opened by name.
    if path == _STANDARD_INPUT and path.is_socket():
        return open(0, "rb", closefd=False)
    # xopen would leave a compressed pipe open.
    return nullcontext(path) if path.is_file() else path.open("rb")


@contextmanager
def open_output(path: Path, mode: str = "wt") -> Iterator[IO[Any]]:
    """Open a file to write atomically, compressed if its suffix says so. Text is UTF-8."""
    options: dict[str, Any] = {"newline": "\n"} if "t" in mode else {}
    # gzip's default level is many times slower, for a file a sixth smaller.
    if path.suffix.lower() == ".gz":
        options |= {"format": "gz", "compresslevel": 1}
    with replacing(path) as scratch, xopen(scratch, cast(Any, mode), threads=0, **options) as stream:
        yield stream


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well."""
    scratch = scratch_path(path)
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def scratch_path(path: Path) -> Path:
    """A new name beside `path`. What a killed process leaves under such a name, the next run removes."""
    return path.with_name(f"{SCRATCH}{uuid.uuid4().hex[:8]}.{path.name}")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make a failed write name its file, which the error for a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.filename is None or Path(error.filename).name.startswith(SCRATCH):
            raise OSError(error.errno, error.strerror or str(error), str(path)) from error
        raise


def as_spreadsheet_text(cell: str) -> str:
    """With a quote before what a spreadsheet would take for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with open_output(path) as file:
        file.writelines(f"{line}\n" for line in lines)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an error in reading or parsing a stored file into a `UserError` that names it."""
    try:
        yield
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged or missing ({type(error).__name__}: {error}). Restore it from a copy."
        ) from error
