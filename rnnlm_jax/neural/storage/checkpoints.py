"""Numbered Orbax checkpoints, of which the latest and the best are kept.

A checkpoint counts once its manifest is written, so a crash or a full disk leaves the older ones whole.
Numbers count saves, not steps, because a rollback saves an earlier step again. Each checkpoint names the best
one, so that "best" changes together with "latest". Arrays are whole and in word order, however many devices
trained them.
"""

import gc
import io
import re
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.storage.arrays import read_tree, write_tree
from rnnlm_jax.store.kinds import CHECKPOINT, RUN
from rnnlm_jax.store.manifests import changed_files, holds, read_manifest, remove_committed, write_manifest
from rnnlm_jax.store.migrations import Manifest

FOLDER = "checkpoints"


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder.resolve() / FOLDER
        if "\\" in self.folder.as_posix():
            # Orbax would turn it into a slash, and write the arrays to another folder.
            raise UserError(f"Checkpoints cannot be kept in {run_folder}. Use a path without a backslash.")

    def latest(self) -> int | None:
        return max(self._numbers(), default=None)

    def best(self) -> int | None:
        """The checkpoint with the lowest validation perplexity, or the latest if none was validated."""
        return self.validated_best() or self.latest()

    def validated_best(self) -> int | None:
        latest = self.latest()
        return self._manifest(latest)["best"] if latest else latest

    def progress(self, number: int) -> dict[str, Any]:
        return dict(self._manifest(number)["progress"])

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
        self._keep_only(self._numbers())
        # After a failed write, those still in flight each print a traceback.
        with redirect_stderr(io.StringIO()):
            if failure := self._write(self.folder / str(number), trees, {"best": best, "progress": progress}):
                time.sleep(1)
                gc.collect()
                self._keep_only(self._numbers())
                raise UserError(
                    f"Cannot save a checkpoint in {self.folder}: {failure}. Earlier checkpoints are whole. "
                    "Make room on the disk, then go on with resume=true."
                )
        self._keep_only([number, best])

    def restore(self, number: int, name: str, shapes: Any) -> Any:
        """The tree saved as `name`, in the host's memory; `shapes` holds `ShapeDtypeStruct`s."""
        manifest, folder = self._manifest(number), self.folder / str(number)
        try:
            subfolder = manifest["trees"][name]
            # Orbax does not notice changed bytes inside an array.
            for file in changed_files(folder, manifest, f"{subfolder}/"):
                raise ValueError(f"the checksum of {file.relative_to(folder)} has changed")
            tree = read_tree(folder / subfolder, shapes)
            if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, shapes):
                raise ValueError(f"its arrays do not have the sizes in {RUN.file}")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"The checkpoint {folder} is damaged: {_summary(error)}. Restore it from a copy. If an "
                "earlier checkpoint lies beside it, move this one away to use that."
            ) from error
        return tree

    @staticmethod
    def _write(folder: Path, trees: dict[str, Any], fields: dict[str, Any]) -> str | None:
        """Write the trees and their manifest, and return what went wrong, if anything."""
        try:
            for name, tree in trees.items():
                write_tree(folder / name, tree)
            files = filter(Path.is_file, folder.rglob("*"))
            write_manifest(folder, CHECKPOINT, fields | {"trees": {name: name for name in trees}}, files)
        except (OSError, ValueError) as error:
            return _summary(error)
        return None

    def _manifest(self, number: int) -> Manifest:
        return read_manifest(self.folder / str(number), CHECKPOINT)

    def _numbers(self) -> list[int]:
        folders = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return [int(path.name) for path in folders if holds(path, CHECKPOINT)]

    def _keep_only(self, numbers: Sequence[int | None]) -> None:
        for path in list(self.folder.glob("*")):
            if re.fullmatch(r"[0-9]+(\..*-tmp)?", path.name) and path.name not in map(str, numbers):
                remove_committed(path, CHECKPOINT)


def _summary(error: Exception) -> str:
    """The error's first line, without the source locations and settings that TensorStore appends."""
    return re.split(r"\n| \[(?:source|tensorstore|os_error)", str(error).strip())[0].rstrip(".")
