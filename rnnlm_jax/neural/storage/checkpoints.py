"""Numbered Orbax checkpoints, of which the latest and the best are kept.

Each is written under a temporary name and then renamed, so a crash or a full disk leaves the older
ones whole. Numbers count saves, not steps, because a rollback saves an earlier step again. Each
checkpoint names the best one, so that "best" changes in the same rename as "latest". Arrays are
whole and in word order, however many devices trained them.
"""

import gc
import io
import json
import re
import shutil
import time
import zlib
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.checksums import crc32
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import RUN_FILE, write_json
from rnnlm_jax.neural.network import Params
from rnnlm_jax.neural.storage.arrays import read_tree, write_tree

FOLDER = "checkpoints"
_RECORD = "record.json"
_PlainParams = namedtuple("_PlainParams", ["input_rows", "body", "output_rows", "output_bias"])


def _as_stored(tree: Any) -> Any:
    """Leave out `maxent` where it is None: Orbax would record it, and then miss it in format version 1."""

    def lacks_table(node: Any) -> bool:
        return isinstance(node, Params) and node.maxent is None

    return jax.tree.map(lambda n: _PlainParams(*n[:-1]) if lacks_table(n) else n, tree, is_leaf=lacks_table)


def _record_checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder.resolve() / FOLDER
        if "\\" in self.folder.as_posix():
            # Orbax would turn it into a slash, and write the arrays to another folder.
            raise UserError(f"Checkpoints cannot be kept in {run_folder}. Use a path without a backslash.")

    def latest(self) -> int | None:
        return max((int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()), default=None)

    def best(self) -> int | None:
        """The checkpoint with the lowest validation perplexity, or the latest if none was validated."""
        return self.validated_best() or self.latest()

    def validated_best(self) -> int | None:
        latest = self.latest()
        return self._record(latest)["best"] if latest else latest

    def progress(self, number: int) -> dict[str, Any]:
        return dict(self._record(number)["progress"])

    def save(
        self,
        trees: dict[str, Any],
        progress: dict[str, Any],
        is_best: bool = False,
        number: int | None = None,
    ) -> None:
        """Save named trees of arrays, each of which can be restored alone, and JSON `progress`.

        `number` must be above the latest, and is by default the next.
        """
        number = number or (self.latest() or 0) + 1
        best = number if is_best else self.validated_best()
        self._remove_unfinished()
        scratch = self.folder / f"{number}.new-tmp"
        # After a failed write, those still in flight each print a traceback.
        with redirect_stderr(io.StringIO()):
            failure = self._write(scratch, trees, {"best": best, "progress": progress})
            if failure:
                time.sleep(1)
                gc.collect()
                self._remove_unfinished()
                raise UserError(
                    f"Cannot save a checkpoint in {self.folder}: {failure}. Earlier checkpoints are whole. "
                    "Make room on the disk, then go on with resume=true."
                )
        scratch.rename(self.folder / str(number))
        for path in list(self.folder.iterdir()):
            if path.name.isdecimal() and int(path.name) not in (number, best):
                # Renamed first, so that a half-deleted checkpoint never passes for a whole one.
                path.rename(path.with_name(f"{path.name}.old-tmp"))
        self._remove_unfinished()

    def restore(self, number: int, name: str, shapes: Any) -> Any:
        """The tree saved as `name`, in the host's memory; `shapes` holds `ShapeDtypeStruct`s."""
        record = self._record(number)
        folder = self.folder / str(number) / name
        with self._reading(number):
            # TensorStore does not notice changed bytes inside an array.
            for file, checksum in record["crc32"][name].items():
                if crc32(folder / file) != checksum:
                    raise ValueError(f"the checksum of {name}/{file} has changed")
            tree = read_tree(folder, shapes)
            if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, shapes):
                raise ValueError(f"its arrays do not have the sizes in {RUN_FILE}")
            return tree

    @staticmethod
    def _write(folder: Path, trees: dict[str, Any], record: dict[str, Any]) -> str | None:
        """Write the trees and their record, and return what went wrong, if anything."""
        try:
            folder.mkdir(parents=True)
            record["crc32"] = {}
            for name, tree in trees.items():
                write_tree(folder / name, _as_stored(tree))
                files = sorted(path for path in (folder / name).rglob("*") if path.is_file())
                record["crc32"][name] = {
                    path.relative_to(folder / name).as_posix(): crc32(path) for path in files
                }
            write_json(folder / _RECORD, {**record, "own_crc32": _record_checksum(record)})
        except (OSError, ValueError) as error:
            return _summary(error)
        return None

    def _record(self, number: int) -> dict[str, Any]:
        with self._reading(number):
            record = dict(json.loads((self.folder / str(number) / _RECORD).read_bytes()))
            if record.pop("own_crc32") != _record_checksum(record):
                raise ValueError(f"the checksum of {_RECORD} has changed")
        return record

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The checkpoint {self.folder / str(number)} is damaged: {_summary(error)}. Restore it "
                "from a copy. If an earlier checkpoint lies beside it, move this one away to use that."
            ) from error

    def _remove_unfinished(self) -> None:
        for path in self.folder.glob("*-tmp"):
            shutil.rmtree(path, ignore_errors=True)


def _summary(error: Exception) -> str:
    """The error's first line, without the source locations and settings that TensorStore appends."""
    return re.split(r"\n| \[(?:source|tensorstore|os_error)", str(error).strip())[0].rstrip(".")
