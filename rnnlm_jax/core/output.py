"""The rules for writing into `out=`, which every command shares. docs/formats.md states them."""

import filecmp
import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import (
    EXPERIMENT_FILE,
    MIXTURE_FILE,
    NGRAM_FILE,
    RESULT_FILE,
    RESULT_VERSION,
    RUN_FILE,
    SCRATCH,
    STANDARD_STREAM,
    SWEEP_FILE,
    PathLike,
    output_path,
    read_versioned,
    replacing,
    temporary_folder,
    user_path,
    write_json,
)
from rnnlm_jax.core.warning_log import recorded_warnings

LOCK_FILE = ".rnnlm-jax.lock"
# New files wait in the first folder. It takes the second name once all are whole.
_STAGING = f"{SCRATCH}staging"
_COMMITTED = ".rnnlm-jax-committed"
# By command, the file that marks its folder: the file's name, a field in it, and what the folder holds.
_MARKED = {
    "train": (RUN_FILE, "format", "a training run"),
    "ngram": (NGRAM_FILE, "format", "an n-gram model"),
    "mix": (MIXTURE_FILE, "format", "a mixture"),
    "experiment": (EXPERIMENT_FILE, "format", "an experiment"),
    "sweep": (SWEEP_FILE, "keys", "a sweep"),
}
# Without `out`, what these commands make still outlasts the process, since it can take hours.
LASTING = ("train", "ngram", "experiment", "sweep")
# These files are useful without their result.json, so a rerun that does not write them leaves them.
_KEPT = ("graphs/[0-9]*.wg", "graphs/[0-9]*.slf", "model.rnnlm", "model.arpa")
# For a result.json that names no command: the fields that identify each command, and the files it may write.
_UNNAMED_RESULTS = {
    "ngram": ("ngrams", ["trie-*/*.npy"]),
    "mix": ("components", ["lambda.png"]),
    "eval": ("log10_prob", ["sentences.txt", "words.jsonl"]),
    "rescore": ("features_added", ["nbest.txt", "best.txt", "first.txt", "graphs/[0-9]*.wg", "thot/*"]),
    "tune": ("tuned", ["weights.json", "progress.png"]),
    "metrics": ("intervals", []),
    "sample": ("temperature", []),
    "export": ("binary", ["model.rnnlm"]),
    "translate": ("system", ["nbest.txt", "best.txt", "static.txt", "graphs/[0-9]*.wg"]),
    "report": ("cautions", ["report.html", "runs.csv"]),
    "bench": ("vocabulary_size rows", ["throughput.csv", "throughput.tex", "scaling.png", "step.hlo.txt"]),
}


def folder_path(out: PathLike | None, command: str) -> Path:
    """`out`, or else a new name: under outputs/ for a model, and otherwise in a temporary folder."""
    if out is not None or command in LASTING:
        return lasting_folder(out, command)
    return temporary_folder() / f"{command}-{uuid.uuid4().hex[:8]}"


def lasting_folder(out: PathLike | None, command: str) -> Path:
    """`out`, or a new name under outputs/. Nothing is created."""
    if out is not None:
        return output_path(out, "out")
    return Path("outputs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").absolute()


class OutputFolder:
    """A command's folder. Making one only checks that the command may write there; `with` claims it.

    `writes` are glob patterns for the files beside result.json. They may replace only what the same command
    wrote earlier, and none of the `inputs`. New files go to `staged` paths, and `commit` moves them all into
    place. A command that ends without that leaves the folder as it was, or leaves no folder.
    """

    def __init__(
        self,
        out: PathLike | None,
        command: str,
        writes: Sequence[str] = (),
        inputs: Iterable[PathLike | None] = (),
        newest_version: int = 1,
    ) -> None:
        """`newest_version` is that of the command's own description, such as ngram.json."""
        self.path = folder_path(out, command)
        self._command = command
        self._newest = newest_version
        self._writes = list(writes)
        self._earlier_files: list[str] = []
        self._made_from: dict[str, str] = {}
        self._keeps_finished = False
        self._inputs = [path for path in inputs if path is not None]
        _require_writable(self.path, "out")
        # An interrupted commit leaves new files beside the old result, until `with` completes it.
        if not (self.path / _COMMITTED).exists():
            self._check()

    def __enter__(self) -> Self:
        self._created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.path / LOCK_FILE)
        try:
            self._lock.acquire(timeout=0)
        except Timeout as error:
            message = f"Another process is writing to {self.path}. Stop it, or give another out=."
            if self._command == "train":
                message += " To train one model in several processes, set the distributed.* keys."
            raise UserError(message) from error
        try:
            self._move_committed()
            self._check()
            for leftover in self.path.glob(f"{SCRATCH}*"):
                _remove(leftover)
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        shutil.rmtree(self.path / _STAGING, ignore_errors=True)
        self._release()
        if isinstance(error, OSError) and error.filename:
            error.filename = str(error.filename).replace(f"{os.sep}{_STAGING}", "")

    def keep_finished(self, made_from: Mapping[str, Any], overwrite: bool) -> None:
        """Refuse to replace finished work unless it was `made_from` the same settings and inputs."""
        self._made_from = {name: digest(value) for name, value in made_from.items()}
        self._keeps_finished = not overwrite
        if not (self.path / _COMMITTED).exists():
            self._check()

    def earlier_made_from(self) -> Any:
        return _json_object(self.path / RESULT_FILE).get("made_from")

    def remove_earlier(self) -> None:
        """Delete all that an earlier run of this command wrote. The folder must be claimed."""
        for path in sorted(self._owned, key=lambda path: path.name == _MARKED[self._command][0]):
            _remove(path)
        self._check()

    def staged(self, name: str = "") -> Path:
        """Where to write the file `name` until `commit`. Without a name, the folder of such files."""
        path = self.path / _STAGING / name
        (path.parent if name else path).mkdir(parents=True, exist_ok=True)
        return path

    def commit(self, fields: dict[str, Any]) -> None:
        """Write result.json with these `fields`, and put the staged files in the place of the earlier."""
        staging = self.staged()
        written = sorted(
            path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()
        )
        # An experiment has written its description since the folder was claimed.
        self._check()
        self._require_replaceable(self.path / name for name in written)
        kept = [pattern for pattern in _KEPT if not any(staging.glob(pattern))]
        earlier = sorted(set(self._earlier_files) - set(written))
        staying = [name for name in earlier if any(map(Path(name).match, kept))]
        record = {"version": RESULT_VERSION, **fields, "warnings": recorded_warnings()}
        record |= {"command": self._command, "files": written + staying}
        record |= {"made_from": self._made_from} if self._made_from else {}
        write_json(staging / RESULT_FILE, record)
        outdated = [self.path / name for name in set(earlier) - set(staying)]
        input_ids = _file_ids(self._inputs)
        for path in outdated:
            if not _file_ids([path]) & input_ids:
                path.unlink(missing_ok=True)
        staging.rename(self.path / _COMMITTED)
        self._move_committed()
        for subfolder in {path.parent for path in outdated} - {self.path}:
            with suppress(OSError):
                subfolder.rmdir()

    def named_file(self, path: PathLike, key: str, kind: str, is_of_kind: Callable[[Path], bool]) -> Path:
        """As `output_file`, for a file that may lie in this folder too."""
        file = output_file(path, key, kind, is_of_kind, self._inputs)
        reserved = [RESULT_FILE, *self._writes, *(marker for marker, *_ in _MARKED.values())]
        if file == self.path.resolve() or (file.parent == self.path.resolve() and file.name in reserved):
            raise UserError(f"{key}={path} is needed for the results in out=. Give another name.")
        return file

    def _check(self) -> None:
        """Refuse another command's folder, and note which files an earlier run of this one wrote."""
        command = self._command
        self._earlier_files = []
        self._owned: set[Path] = set()
        for other, (marker, field, what) in _MARKED.items():
            # A sweep's folder holds its report.
            if (self.path / marker).exists() and other != command and (other, command) != ("sweep", "report"):
                raise UserError(f"{self.path} holds {what}, whose results would be lost. Give another out=.")
            if other == command and field in _json_object(self.path / marker):
                read_versioned(self.path / marker, self._newest, ())
                self._owned = {self.path / RESULT_FILE, *self._matches(self._writes)}
        writer, files = _writer_of(self.path / RESULT_FILE)
        if writer == command or (writer, command) == ("report", "sweep"):
            read_versioned(self.path / RESULT_FILE, RESULT_VERSION, ())
            # The list comes from a file, so it may name nothing outside the folder.
            inside = self.path.resolve()
            earlier = [
                path for path in files if path.is_file() and path.parent.resolve().is_relative_to(inside)
            ]
            self._earlier_files = [path.relative_to(self.path).as_posix() for path in earlier]
            self._owned |= {self.path / RESULT_FILE, *earlier}
        elif writer:
            raise UserError(
                f"{self.path} holds the results of rnnlm-{writer}, which would be lost. Give another out=."
            )
        self._require_replaceable(self._matches([*self._writes, RESULT_FILE]))
        if self._keeps_finished and self._owned:
            earlier = self.earlier_made_from()
            if not isinstance(earlier, dict):
                raise would_be_lost(self.path, "does not record what it was made from")
            if differing := [name for name, value in self._made_from.items() if earlier.get(name) != value]:
                raise would_be_lost(self.path, f"differs in {', '.join(differing)}")

    def _require_replaceable(self, paths: Iterable[Path]) -> None:
        # Looked up afresh, since a new file may get the inode of an input that has been replaced since.
        input_ids = _file_ids(self._inputs)
        for path in filter(Path.exists, paths):
            if _file_ids([path]) & input_ids:
                raise UserError(f"{path} is an input, which would be lost. Give another out=.")
            if path not in self._owned:
                raise UserError(
                    f"{self.path} holds {path.relative_to(self.path)}, which would be replaced, and is no "
                    f"result of rnnlm-{self._command}. Move it, or give another out=."
                )

    def _matches(self, patterns: Iterable[str]) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _move_committed(self) -> None:
        """Move committed files into place, subfolders first, so that no description precedes its arrays."""
        committed = self.path / _COMMITTED
        if committed.is_symlink() or not committed.exists():
            return
        names = [path.relative_to(committed) for path in committed.rglob("*") if path.is_file()]
        for name in sorted(names, key=lambda name: (-len(name.parts), str(name) == RESULT_FILE)):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(committed / name, self.path / name)
        shutil.rmtree(committed)

    def _release(self) -> None:
        with suppress(OSError):
            (self.path / LOCK_FILE).unlink()
        self._lock.release()
        with suppress(OSError):
            for folder in self._created:
                folder.rmdir()


def digest(value: Any) -> str:
    """A short hash of what JSON can hold, and of dataclasses of that."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=vars).encode()).hexdigest()[:16]


def would_be_lost(folder: Path, how_it_differs: str) -> UserError:
    return UserError(
        f"{folder} holds finished work, which {how_it_differs}. Give another out=, or replace it with "
        "overwrite=true."
    )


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
        if _file_ids([file]) & _file_ids(inputs):
            raise UserError(f"{key}={path} is an input, which would be lost. Give another name.")
        if not file.is_file():
            raise UserError(f"{key}={path} is a folder or a device. Give a file's name.")
        if file.stat().st_size and not is_of_kind(file):
            raise UserError(f"{key}={path} is there already, and is no {kind}. Give another name.")
    file = file.resolve()
    _require_writable(file.parent, key)
    for leftover in file.parent.glob(f"{SCRATCH}*"):
        if leftover.name.split(".", 2)[2:] == [file.name]:
            _remove(leftover)
    return file


def _require_writable(folder: Path, key: str) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        reason = "is read-only" if nearest.is_dir() else "is no folder"
        raise UserError(f"Cannot write to the folder {folder}: {nearest} {reason}. Give another {key}=.")


def _file_ids(paths: Iterable[PathLike]) -> set[tuple[int, int]]:
    """The (device, inode) of each path that exists, which identifies a file under any name or link."""
    statuses = (path.stat() for path in map(user_path, paths) if path.exists())
    return {(status.st_dev, status.st_ino) for status in statuses}


def _is_relative(name: Any) -> bool:
    return isinstance(name, str) and not Path(name).is_absolute() and ".." not in Path(name).parts


def _json_object(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _writer_of(result: Path) -> tuple[str | None, list[Path]]:
    """The command that wrote a result.json, if one did, and its other files."""
    fields = _json_object(result)
    if "version" not in fields:
        return None, []
    if isinstance(fields.get("command"), str) and isinstance(fields.get("files"), list):
        return fields["command"], [result.parent / name for name in fields["files"] if _is_relative(name)]
    for command, (distinctive_fields, files) in _UNNAMED_RESULTS.items():
        if fields.keys() >= set(distinctive_fields.split()):
            return command, [path for pattern in files for path in result.parent.glob(pattern)]
    return None, []


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
