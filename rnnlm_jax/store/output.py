"""The rules for writing into `out=`, which every command shares. docs/formats.md states them."""

import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import SCRATCH, PathLike, output_path, remove, temporary_folder, write_text
from rnnlm_jax.core.warning_log import recorded_fields, recorded_warnings
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.store.kinds import EXPERIMENT, MIXTURE, NGRAM, RESULT, RUN, SWEEP
from rnnlm_jax.store.manifests import holds, read_manifest, require_known_version, write_manifest
from rnnlm_jax.store.named_files import file_ids, output_file, require_writable

LOCK_FILE = ".rnnlm-jax.lock"
# New files wait in this folder. The file in it says that all are whole, and are being moved into place.
_STAGING, _COMMITTED = f"{SCRATCH}staging", f"{SCRATCH}committed"
# By command, the kind of its folder, and what that holds.
_KINDS = {
    "train": (RUN, "a training run"),
    "ngram": (NGRAM, "an n-gram model"),
    "mix": (MIXTURE, "a mixture"),
    "experiment": (EXPERIMENT, "an experiment"),
    "sweep": (SWEEP, "a sweep"),
}
_MANIFESTS = [kind.file for kind, _ in _KINDS.values()]
# Without `out`, what these commands make still outlasts the process, since it can take hours.
LASTING = ("train", "ngram", "experiment", "sweep")
# These files are useful without their result.json, so a rerun that does not write them leaves them.
_KEPT = ("graphs/[0-9]*.wg", "graphs/[0-9]*.slf", "model.*", "tokens.txt")


def lasting_folder(out: PathLike | None, command: str) -> Path:
    """`out`, or a new name under outputs/. Nothing is created."""
    if out is not None:
        return output_path(out, "out")
    return Path("outputs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}").absolute()


class OutputFolder:
    """A command's folder. Making one only checks that the command may write there; `with` locks it.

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
    ) -> None:
        if out is None and command not in LASTING:
            out = temporary_folder() / f"{command}-{uuid.uuid4().hex[:8]}"
        self.path = lasting_folder(out, command)
        self._staging = self.path / _STAGING
        self._command = command
        self._writes = list(writes)
        self._inputs = [path for path in inputs if path is not None]
        self._made_from: dict[str, str] = {}
        self._keeps_finished = False
        require_writable(self.path, "out")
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
            if self._is_moving():
                self._move_into_place()
            self._check()
            for leftover in self.path.glob(f"{SCRATCH}*"):
                remove(leftover)
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._is_moving():
            shutil.rmtree(self._staging, ignore_errors=True)
        self._release()
        if isinstance(error, OSError) and error.filename:
            error.filename = str(error.filename).replace(f"{os.sep}{_STAGING}", "")

    def keep_finished(self, made_from: Mapping[str, Any], overwrite: bool) -> None:
        """Refuse to replace finished work unless it was `made_from` the same settings and inputs."""
        self._made_from = {name: digest(value) for name, value in made_from.items()}
        self._keeps_finished = not overwrite
        self._check()

    def earlier_made_from(self) -> Any:
        return _json_object(self.path / RESULT.file).get("made_from")

    def remove_earlier(self) -> None:
        """Delete all that an earlier run of this command wrote. The folder must be locked."""
        for path in sorted(self._check(), key=lambda path: path.name in _MANIFESTS):
            remove(path)

    def staged(self, name: str = "") -> Path:
        """Where to write the file `name` until `commit`. Without a name, the folder of such files."""
        path = self._staging / name
        (path.parent if name else path).mkdir(parents=True, exist_ok=True)
        return path

    def commit(self, result: Mapping[str, Any] | None) -> None:
        """Put the staged files in the place of the earlier, with a result.json of any `result`."""
        staging = self.staged()
        written = self._staged_names()
        self._require_replaceable([self.path / name for name in written], self._check())
        if result is not None:
            kept = [pattern for pattern in _KEPT if not any(staging.glob(pattern))]
            earlier = (path.relative_to(self.path) for path in _result_in(self.path)[1])
            staying = sorted(path.as_posix() for path in earlier if any(map(path.match, kept)))
            fields = {**result, "warnings": recorded_warnings(), "command": self._command}
            optional = {"text_fields": recorded_fields(), "made_from": self._made_from}
            fields |= {"files": written + staying} | {name: one for name, one in optional.items() if one}
            # A model's own manifest has its checksums.
            files = [] if set(_MANIFESTS) & set(written) else [staging / name for name in written]
            write_manifest(staging, RESULT, fields, files)
        write_text(staging / _COMMITTED, "")
        self._move_into_place()

    def named_file(self, path: PathLike, key: str, kind: str, is_of_kind: Callable[[Path], bool]) -> Path:
        """As `output_file`, for a file that may lie in this folder too."""
        file = output_file(path, key, kind, is_of_kind, self._inputs)
        reserved = [RESULT.file, *self._writes, *_MANIFESTS]
        if file == self.path.resolve() or (file.parent == self.path.resolve() and file.name in reserved):
            raise UserError(f"{key}={path} is needed for the results in out=. Give another name.")
        return file

    def _check(self) -> set[Path]:
        """Refuse another command's folder. Returns what an earlier run of this one wrote."""
        command = self._command
        owned: set[Path] = set()
        # New files lie beside the old result, until `with` completes the commit.
        if self._is_moving():
            return owned
        for other, (kind, what) in _KINDS.items():
            # A sweep's folder holds its report.
            if holds(self.path, kind) and other != command and (other, command) != ("sweep", "report"):
                raise UserError(f"{self.path} holds {what}, whose results would be lost. Give another out=.")
            if other == command and kind.fields[0] in (manifest := _json_object(self.path / kind.file)):
                require_known_version(self.path / kind.file, kind, manifest)
                owned = {self.path / RESULT.file, *self._matches(self._writes)}
        writer, files = _result_in(self.path)
        if writer == command or (writer, command) == ("report", "sweep"):
            owned |= {self.path / RESULT.file, *files}
        elif writer:
            raise UserError(
                f"{self.path} holds the results of rnnlm-{writer}, which would be lost. Give another out=."
            )
        self._require_replaceable(self._matches([*self._writes, RESULT.file]), owned)
        if self._keeps_finished and owned:
            earlier = self.earlier_made_from()
            if not isinstance(earlier, dict):
                raise would_be_lost(self.path, "does not record what it was made from")
            if differing := [name for name, value in self._made_from.items() if earlier.get(name) != value]:
                raise would_be_lost(self.path, f"differs in {', '.join(differing)}")
        return owned

    def _require_replaceable(self, paths: Iterable[Path], owned: set[Path]) -> None:
        # Looked up afresh, since a new file may get the inode of an input that has been replaced since.
        input_ids = file_ids(self._inputs)
        for path in filter(Path.exists, paths):
            if file_ids([path]) & input_ids:
                raise UserError(f"{path} is an input, which would be lost. Give another out=.")
            if path not in owned:
                raise UserError(
                    f"{self.path} holds {path.relative_to(self.path)}, which would be replaced, and is no "
                    f"result of rnnlm-{self._command}. Move it, or give another out=."
                )

    def _matches(self, patterns: Iterable[str]) -> list[Path]:
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _staged_names(self) -> list[str]:
        files = (path for path in self._staging.rglob("*") if path.is_file() and path.name != _COMMITTED)
        return sorted(path.relative_to(self._staging).as_posix() for path in files)

    def _is_moving(self) -> bool:
        return not self._staging.is_symlink() and (self._staging / _COMMITTED).exists()

    def _move_into_place(self) -> None:
        """Data files, then the manifests that name them. If this is interrupted, it can be done again."""
        for name in sorted(self._staged_names(), key=lambda name: (name == RESULT.file, name in _MANIFESTS)):
            if name == RESULT.file:
                self._remove_outdated(read_manifest(self._staging, RESULT)["files"])
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self._staging / name, self.path / name)
        shutil.rmtree(self._staging)

    def _remove_outdated(self, current: list[str]) -> None:
        input_ids = file_ids(self._inputs)
        outdated = set(_result_in(self.path)[1]) - {self.path / name for name in current}
        for path in outdated:
            if not file_ids([path]) & input_ids:
                path.unlink()
        for subfolder in {path.parent for path in outdated} - {self.path}:
            with suppress(OSError):
                subfolder.rmdir()

    def _release(self) -> None:
        with suppress(OSError):
            (self.path / LOCK_FILE).unlink()
        self._lock.release()
        with suppress(OSError):
            for folder in self._created:
                folder.rmdir()


def would_be_lost(folder: Path, how_it_differs: str) -> UserError:
    return UserError(
        f"{folder} holds finished work, which {how_it_differs}. Give another out=, or replace it with "
        "overwrite=true."
    )


def _json_object(path: Path) -> dict[str, Any]:
    """The file may be anyone's."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def _result_in(folder: Path) -> tuple[str | None, list[Path]]:
    """The command that wrote the folder's result.json, if one did, and those of its files that are there."""
    result = (
        read_manifest(folder, RESULT)
        if isinstance(_json_object(folder / RESULT.file).get("version"), int)
        else {}
    )
    if not (isinstance(result.get("command"), str) and isinstance(result.get("files"), list)):
        return None, []
    # The list comes from a file, so it may name nothing outside the folder.
    files = (folder / str(name) for name in result["files"] if ".." not in Path(str(name)).parts)
    inside = (file for file in files if file.parent.resolve().is_relative_to(folder.resolve()))
    return result["command"], [file for file in inside if file.is_file() and file.is_relative_to(folder)]
