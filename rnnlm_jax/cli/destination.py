"""Where a command's results go: the folder in `out=`, a new one under outputs/, or standard output."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rnnlm_jax.core.files import STANDARD_STREAM, PathLike
from rnnlm_jax.store.kinds import RESULT
from rnnlm_jax.store.output import LASTING, lasting_folder


@dataclass(frozen=True)
class Destination:
    folder: Path  # to give to the API as `out`
    is_kept: bool  # with out=-, only a model's folder is
    stdout: TextIO  # with out=-, plain `print` goes to standard error, and only results go here

    def show(self, label: str, path: Path | None) -> None:
        """Print the line of the summary that says where results are, unless they are about to be removed."""
        if self.is_kept:
            print(label, path)


@contextmanager
def destination(
    out: PathLike | None, command: str, printed: str | None = RESULT.file
) -> Iterator[Destination]:
    """With out=-, the file `printed` goes to standard output at the end."""
    if out != STANDARD_STREAM:
        yield Destination(lasting_folder(out, command), True, sys.stdout)
        return
    stdout = sys.stdout
    is_kept = command in LASTING
    with tempfile.TemporaryDirectory(prefix="rnnlm-jax-") as scratch, redirect_stdout(sys.stderr):
        folder = lasting_folder(None, command) if is_kept else Path(scratch, command)
        yield Destination(folder, is_kept, stdout)
        # Of a run's several processes, only the first has results.
        if printed is None or not (folder / printed).exists():
            return
        if printed == RESULT.file:
            where = {"folder": str(folder)} if is_kept else {}
            print_json(json.loads((folder / printed).read_bytes()) | where, stdout)
        else:
            stdout.flush()
            with (folder / printed).open("rb") as file:
                shutil.copyfileobj(file, stdout.buffer)


def print_json(result: dict[str, object], stdout: TextIO) -> None:
    """Print the fields of a result.json, without those that only describe its folder."""
    shown = {name: value for name, value in result.items() if name not in ("files", "checksums", "made_from")}
    print(json.dumps(shown, indent=2), file=stdout)
