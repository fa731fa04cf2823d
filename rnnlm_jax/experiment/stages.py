"""An experiment's folder. Each stage's output is kept, and remade when what it was made from changes."""

import hashlib
import json
import logging
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import EXPERIMENT_FILE, PathLike, read_versioned, result_folder, write_json
from rnnlm_jax.rescoring.lines import files_of
from rnnlm_jax.text.reading import existing_file

log = logging.getLogger(__name__)

FORMAT = "rnnlm-jax experiment"
VERSION = 1
STAGES_FOLDER = "stages"
STAGE_FILE = "stage.json"
Facts = dict[str, Any]


class Stage(NamedTuple):
    folder: Path
    stamp: str  # new each time that it is made, so that what follows from it is made again too
    facts: Facts


class Stages:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.timings: list[Facts] = []
        self._done: dict[str, Stage] = {}

    def run(
        self, name: str, needs: list[Any], build: Callable[[Path], Facts | None], resumes: bool = False
    ) -> Stage:
        """`needs` are stages and settings. `build` gets an empty folder, or what it left if it `resumes`."""
        if name in self._done:
            return self._done[name]
        folder = self.folder / STAGES_FOLDER / name
        described = [need.stamp if isinstance(need, Stage) else need for need in needs]
        key = hashlib.sha256(json.dumps(described, default=vars, sort_keys=True).encode()).hexdigest()
        record = _record(folder)
        is_kept = record.get("key") == key and record.get("sizes") == _sizes(folder)
        if not is_kept:
            log.info(f"== {name}")
            if folder.exists() and not (resumes and record.get("key") == key and "sizes" not in record):
                (folder / STAGE_FILE).unlink(missing_ok=True)
                shutil.rmtree(folder)
            folder.mkdir(parents=True, exist_ok=True)
            record = {"version": VERSION, "key": key}
            write_json(folder / STAGE_FILE, record)
            began = time.monotonic()
            facts = build(folder) or {}
            record |= {"stamp": uuid.uuid4().hex, "seconds": time.monotonic() - began, "facts": facts}
            write_json(folder / STAGE_FILE, record | {"sizes": _sizes(folder)})
        self.timings.append({"stage": name, "seconds": record["seconds"], "reused": is_kept})
        self._done[name] = Stage(folder, record["stamp"], json.loads(json.dumps(record["facts"])))
        return self._done[name]


@contextmanager
def claimed(out: PathLike | None, products: list[str]) -> Iterator[Stages]:
    """Keep other processes out. A folder that is no experiment's must not hold any of the `products`."""
    folder = result_folder(out, "experiment", replaces=EXPERIMENT_FILE)
    if (folder / EXPERIMENT_FILE).exists():
        read_description(folder)
    elif taken := [name for name in (STAGES_FOLDER, *products) if (folder / name).exists()]:
        raise UserError(
            f"{folder} is no experiment, but holds {taken[0]}, which would be replaced. Give another out=."
        )
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(
            f"Another experiment is running in {folder}. Stop it, or give another out=."
        ) from error
    with lock:
        yield Stages(folder)


def describe(folder: Path, config: Facts, system: Facts | None = None) -> None:
    write_json(
        folder / EXPERIMENT_FILE, {"format": FORMAT, "version": VERSION, "config": config, "system": system}
    )


def read_description(folder: Path) -> Facts:
    if not (folder / EXPERIMENT_FILE).is_file():
        raise UserError(f"{folder} holds no experiment. Give a folder that rnnlm-experiment wrote.")
    return read_versioned(folder / EXPERIMENT_FILE, VERSION, ("format", "config", "system"))


def contents_of(path: str | None) -> list[str]:
    """Checksums of a file, or of a folder's files, which may then move without being taken for new."""
    found = []
    for file in files_of(path, ".wg") if path else []:
        with existing_file(file).open("rb") as stream:
            found.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return found


def _record(folder: Path) -> Facts:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / STAGE_FILE).read_bytes()))
    return {}


def _sizes(folder: Path) -> dict[str, int]:
    """Of what later stages read. Word graphs, logs and pictures may be deleted to make room."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name not in (STAGE_FILE, ".lock"))
    return {
        path.relative_to(folder).as_posix(): path.stat().st_size
        for path in files
        if path.suffix not in (".wg", ".png") and path.parent.name != "tensorboard"
    }
