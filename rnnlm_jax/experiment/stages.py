"""An experiment's folder. Each stage's output is kept, and remade when what it was made from changes."""

import hashlib
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_jax.core.checksums import crc32
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import (
    EXPERIMENT_FILE,
    SCRATCH,
    naming,
    read_versioned,
    reading,
    scratch_path,
    write_json,
)
from rnnlm_jax.hypotheses.formats.lines import files_of
from rnnlm_jax.hypotheses.formats.list_reader import recogniser_files
from rnnlm_jax.text.reading import existing_file

log = logging.getLogger(__name__)

FORMAT = "rnnlm-jax experiment"
VERSION = 3
STAGES_FOLDER, PENDING_FOLDER = "stages", "pending"
STAGE_FILE = "stage.json"
# Within a stage's folder: for its checkpoints. It is removed when the stage is finished.
_WORK_FOLDER = "work"
# Settings that came after the first stages were stored. At these defaults they are left out of a stage's key.
_LATER_SETTINGS = {
    "warmup_steps": None,
    "keyed": None,
    "num_refs": 1,
    "refs_encoding": None,
    "language": None,
    "truecaser": None,
    "subwords": None,
    "tied": False,
    "variational_dropout": False,
    "word_dropout": 0.0,
    "weight_dropout": 0.0,
    "activation_penalty": 0.0,
    "temporal_penalty": 0.0,
    "averaging": 0.0,
    "table_decay": None,
    "class_cost": None,
    "verbatim": False,
    "max_oov": 0.5,
    "canonical": True,
    "uppercase": False,
    "keeps_marks": False,
}
# The large files. Nothing writes into them once they are whole, so two experiments may share them.
_LINKED_SUFFIXES = (".wg", ".npy", ".npz")
_BUILT_FIELDS = ("stamp", "seconds", "facts")
_LOCKS_AND_SCRATCH = (".lock", ".rnnlm-jax")
Facts = dict[str, Any]


class Stage(NamedTuple):
    folder: Path
    stamp: str  # new each time that it is made, so that what follows from it is made again too
    facts: Facts


class Stages:
    """Runs stages, or reuses those that are up to date.

    With `keeps_old`, new stages wait in a separate folder, and the old ones stay usable until `adopt`.
    `others` are the folders of other experiments, whose finished stages are copied rather than made again.
    """

    def __init__(self, folder: Path, keeps_old: bool = False, others: Sequence[Path] = ()) -> None:
        self.folder = folder
        # A stage matches only if those before it came from the same experiment, so the fullest goes first.
        self._others = sorted(others, key=_stage_count, reverse=True)
        self.timings: list[Facts] = []
        self._done: dict[str, Stage] = {}
        # A rerun that was stopped while it moved its stages has left some in both.
        self._new = folder / (
            PENDING_FOLDER if keeps_old or (folder / PENDING_FOLDER).exists() else STAGES_FOLDER
        )

    def run(
        self,
        name: str,
        needs: list[Any],
        build: Callable[[Path], Facts | None],
        resumes: bool = False,
        revision: int = 1,
        relocate: Callable[[Path], None] | None = None,
    ) -> Stage:
        """Build the stage unless it was last made from the same `needs`, which are stages and settings.

        `build` gets an empty folder, or with `resumes`, whatever an interrupted build left there.
        Raise the `revision` with any change of code that changes the stage's result.
        `relocate` corrects any paths in a stage that was copied from another experiment.
        """
        if name in self._done:
            return self._done[name]
        key = _key(needs)
        for folder in (self.folder / STAGES_FOLDER / name, self._new / name):
            record = _record(folder)
            is_same = (record.get("key"), record.get("revision", 1)) == (key, revision)
            if is_kept := is_same and "sizes" in record and not changed_files(folder):
                break
        else:
            is_interrupted = is_same and "sizes" not in record
            record = {"version": VERSION, "key": key, "revision": revision}
            if copied := self._take_over(name, record, relocate):
                record |= copied
                is_kept = True
            else:
                log.info(f"== {name}")
                if folder.exists() and not (resumes and is_interrupted):
                    _remove(folder)
                record["seconds"] = _seconds_of_kept_work(folder)
                write_json(folder / STAGE_FILE, record)
                record |= _built(build, folder, record["seconds"])
        if "crc32" not in record:
            files = _files(folder)
            record["sizes"] = {file: path.stat().st_size for file, path in files.items()}
            record["crc32"] = {file: crc32(path) for file, path in files.items()}
            write_json(folder / STAGE_FILE, record)
        self.timings.append({"stage": name, "seconds": record["seconds"], "reused": is_kept})
        self._done[name] = Stage(folder, record["stamp"], json.loads(json.dumps(record["facts"])))
        return self._done[name]

    def _take_over(self, name: str, wanted: Facts, relocate: Callable[[Path], None] | None) -> Facts | None:
        """Copy another experiment's stage whose record has the `wanted` fields. Returns what `_built` does.

        The stamp is kept, so that the stages that followed from it there match too.
        """
        folder = self._new / name
        for other, place in product(self._others, (STAGES_FOLDER, PENDING_FOLDER)):
            source = other / place / name
            record = _record(source)
            is_finished = record.keys() >= {*_BUILT_FIELDS, "sizes"}
            if not (is_finished and wanted.items() <= ({"revision": 1} | record).items()):
                continue
            scratch = scratch_path(self.folder / name)
            try:
                if not _copy_stage(source, scratch, record):
                    continue
                (scratch / STAGE_FILE).unlink()
                if folder.exists():
                    _remove(folder)
                folder.parent.mkdir(exist_ok=True)
                scratch.rename(folder)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            if relocate:
                relocate(folder)
            log.info(f"== {name}: from {other}")
            return {field: record[field] for field in _BUILT_FIELDS}
        return None

    def has(self, name: str, needs: list[Any]) -> bool:
        """Whether the stage was last made from these `needs`."""
        return bool(_record(self.folder / STAGES_FOLDER / name).get("key") == _key(needs))

    def was_finished(self, name: str) -> bool:
        """Whether a stage of that name is here or in the other experiments, whatever it was made from."""
        places = product([self.folder, *self._others], (STAGES_FOLDER, PENDING_FOLDER))
        return any("sizes" in _record(experiment / place / name) for experiment, place in places)

    def bytes_of(self, name: str) -> int:
        """What an unfinished stage has on disk."""
        return sum(path.stat().st_size for path in (self._new / name).rglob("*"))

    def adopt(self) -> None:
        """Move this run's new stages into the place of the old."""
        new = [stage.folder for stage in self._done.values() if stage.folder.parent.name == PENDING_FOLDER]
        for folder in new:
            if (old := self.folder / STAGES_FOLDER / folder.name).exists():
                _remove(old)
            shutil.move(folder, old)
        if new:
            shutil.rmtree(self.folder / PENDING_FOLDER)


def work_folder(stage: Path) -> Path:
    """Where a stage that `resumes` keeps its checkpoints."""
    (folder := stage / _WORK_FOLDER).mkdir(exist_ok=True)
    return folder


def _seconds_of_kept_work(folder: Path) -> float:
    """How long the interrupted builds of a stage ran, each up to the last file that it wrote."""
    if not (folder / STAGE_FILE).exists():
        return 0.0
    last_written = max(path.stat().st_mtime for path in folder.rglob("*"))
    return float(_record(folder).get("seconds", 0) + last_written - (folder / STAGE_FILE).stat().st_mtime)


def _built(build: Callable[[Path], Facts | None], folder: Path, earlier_seconds: float) -> Facts:
    began = time.monotonic() - earlier_seconds
    try:
        with naming(folder):
            for left_by_a_kill in filter(Path.is_file, folder.glob(f"{SCRATCH}*")):
                left_by_a_kill.unlink()
            facts = build(folder) or {}
        shutil.rmtree(folder / _WORK_FOLDER, ignore_errors=True)
    except UserError:
        if [path.name for path in folder.iterdir()] == [STAGE_FILE]:
            _remove(folder)
            with suppress(OSError):
                folder.parent.rmdir()
        raise
    return {"stamp": uuid.uuid4().hex, "seconds": time.monotonic() - began, "facts": facts}


def _stage_count(experiment: Path) -> int:
    with suppress(OSError):
        return len(list((experiment / STAGES_FOLDER).iterdir()))
    return 0


def _copy_stage(source: Path, target: Path, record: Facts) -> bool:
    """Whether the copy is whole. The source may be damaged, or its experiment may be replacing it."""

    def link_or_copy(original: Path, copy: Path) -> None:
        if original.suffix in _LINKED_SUFFIXES:
            with suppress(OSError):
                return os.link(original.resolve(), copy)
        shutil.copyfile(original, copy)

    with suppress(OSError, UserError):
        # Unlike `copytree`, this leaves the folders writable, even if the source's are not.
        for file in source.rglob("*"):
            if file.is_file() and not file.name.startswith(_LOCKS_AND_SCRATCH):
                copy = target / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(file, copy)
        return _record(target) == record == _record(source) and not changed_files(target)
    return False


def _key(needs: list[Any]) -> str:
    def settings(value: Any) -> Facts:
        return {name: v for name, v in vars(value).items() if (name, v) not in list(_LATER_SETTINGS.items())}

    described = [need.stamp if isinstance(need, Stage) else need for need in needs]
    return hashlib.sha256(json.dumps(described, default=settings, sort_keys=True).encode()).hexdigest()


def _remove(folder: Path) -> None:
    (folder / STAGE_FILE).unlink(missing_ok=True)
    shutil.rmtree(folder)


def describe(folder: Path, config: Facts, system: Facts | None = None, pending: Facts | None = None) -> None:
    """Write experiment.json. `pending` has the settings of a rerun that has not finished."""
    description = {"format": FORMAT, "version": VERSION, "config": config, "system": system}
    if pending:
        description["pending"] = pending
    write_json(folder / EXPERIMENT_FILE, description)


def read_description(folder: Path) -> Facts:
    if not (folder / EXPERIMENT_FILE).is_file():
        raise UserError(f"{folder} holds no experiment. Give a folder that rnnlm-experiment wrote.")
    description = read_versioned(folder / EXPERIMENT_FILE, VERSION, ("format", "config", "system"))
    with reading(folder / EXPERIMENT_FILE):
        for config in filter(None, (description["config"], description.get("pending"))):
            # Up to version 2, raw text was scored with 13a under the default, which was none.
            is_raw = description["version"] < 3 and config["data"]["tokenize"] == "moses"
            if is_raw and config["metrics"]["tokenize"] == "none":
                config["metrics"]["tokenize"] = "auto"
    return description


def contents_of(path: str | None) -> list[str]:
    """Checksums of a file, or of a folder's files, which may then move without being taken for new."""
    if not path:
        return []
    digests = []
    for file in recogniser_files(path) or files_of(path, ".wg"):
        with existing_file(file).open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digests


def _record(folder: Path) -> Facts:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / STAGE_FILE).read_bytes()))
    return {}


def changed_files(folder: Path) -> list[Path]:
    """The files of a finished stage that are missing, or no longer as they were written."""
    record = _record(folder)
    files = _files(folder)
    with reading(folder / STAGE_FILE):
        checksums = dict(record.get("crc32", {}))
        return [
            folder / name
            for name, size in record.get("sizes", {}).items()
            if name not in files
            or files[name].stat().st_size != size
            or (name in checksums and crc32(files[name]) != checksums[name])
        ]


def stage_folder(root: Path, path: str) -> Path:
    """A stage that experiment.json names. That file may be a stranger's, so it must lie in `root`."""
    folder = root / path
    if folder.resolve().parent != (root / STAGES_FOLDER).resolve():
        raise UserError(
            f"{root / EXPERIMENT_FILE} names {path}, which is none of its stages. Restore it from a copy."
        )
    return folder


def _files(folder: Path) -> dict[str, Path]:
    """The files that later stages read. Word graphs, logs and pictures may be deleted to make room."""
    return {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path.suffix not in (".wg", ".png") and path.parent.name != "tensorboard"
        if path.is_file() and path.name != STAGE_FILE and not path.name.startswith(_LOCKS_AND_SCRATCH)
    }
