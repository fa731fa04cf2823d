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

from rnnlm_jax.core.files import RESULT_FILE, STANDARD_STREAM
from rnnlm_jax.core.output import lasting_folder


@dataclass(frozen=True)
class Destination:
    folder: Path  # to give to the API as `out`; with out=-, a temporary one
    piped: bool  # whether out=- was given
    stdout: TextIO  # with out=-, plain `print` goes to standard error, and only results go here

    def show(self, label: str, path: Path | None) -> None:
        """Print the line of the summary that says where results are, unless they are about to be removed."""
        if not self.piped:
            print(label, path)


@contextmanager
def destination(out: str | None, command: str, printed: str | None = RESULT_FILE) -> Iterator[Destination]:
    """With out=-, the file `printed` goes to standard output at the end, and its folder is removed."""
    if out != STANDARD_STREAM:
        yield Destination(lasting_folder(out, command), False, sys.stdout)
        return
    stdout = sys.stdout
    with tempfile.TemporaryDirectory(prefix="rnnlm-jax-") as scratch, redirect_stdout(sys.stderr):
        folder = Path(scratch, command)
        yield Destination(folder, True, stdout)
        # Of a run's several processes, only the first has results.
        if printed is None or not (folder / printed).exists():
            return
        if printed == RESULT_FILE:
            print_json(json.loads((folder / printed).read_bytes()), stdout)
        else:
            stdout.flush()
            with (folder / printed).open("rb") as file:
                shutil.copyfileobj(file, stdout.buffer)


def print_json(result: dict[str, object], stdout: TextIO) -> None:
    """Print the fields of a result.json, without its list of the folder's files."""
    print(
        json.dumps({name: value for name, value in result.items() if name != "files"}, indent=2), file=stdout
    )
