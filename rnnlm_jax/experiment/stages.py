"""An experiment's stages. Each one's output is kept, and made again when its inputs change."""

import hashlib
import inspect
import json
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import asdict, dataclass
from functools import wraps
from itertools import product
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import SCRATCH, naming
from rnnlm_jax.store.kinds import STAGE
from rnnlm_jax.store.manifests import changed_files, read_manifest, remove_committed, verify, write_manifest
from rnnlm_jax.store.migrations import ALWAYS_HASHED, Manifest

log = logging.getLogger(__name__)

Inputs = ParamSpec("Inputs")
Output = TypeVar("Output", covariant=True)

STAGES_FOLDER, PENDING_FOLDER = "stages", "pending"
# Within a stage's folder: for its checkpoints. It is removed when the stage is finished.
_WORK_FOLDER = "work"
# The large files. Nothing writes into them once they are whole, so two experiments may share them.
_LINKED_SUFFIXES = (".wg", ".npy", ".npz")


@dataclass(frozen=True)
class Stage(Generic[Output]):
    folder: Path
    stamp: str  # new each time that it is made, so that what follows from it is made again too
    output: Output

    @property
    def identity(self) -> list[object]:
        return [self.stamp]

    @property
    def relative_path(self) -> str:
        """Within the finished experiment, which may move."""
        return f"{STAGES_FOLDER}/{self.folder.name}"


class Timing(NamedTuple):
    stage: str
    seconds: float
    reused: bool


def stage(
    name: str, resumes: bool = False, revision: int = 1, relocate: Callable[..., None] | None = None
) -> Callable[
    [Callable[Concatenate[Path, Inputs], Output]], Callable[Concatenate["Stages", Inputs], Stage[Output]]
]:
    """Store a function's folder and output, which is a dataclass or None, under the hash of its inputs.

    The function gets an empty folder or, if it `resumes`, whatever an interrupted call left there. It is
    called with the `Stages` in that place. Its positional arguments are hashed: each by its `identity`, if it
    has one, and else as JSON. Keyword-only ones must follow from those or be in the `name`, which is a format
    string. Raise the `revision` with any change of code or of a default that changes the result.
    `relocate` takes the same arguments, and corrects any paths in a copy from another experiment.
    """

    def decorate(
        function: Callable[Concatenate[Path, Inputs], Output],
    ) -> Callable[Concatenate[Stages, Inputs], Stage[Output]]:
        signature = inspect.signature(function)

        @wraps(function)
        def stored(stages: Stages, /, *positional: Inputs.args, **named: Inputs.kwargs) -> Stage[Output]:
            def build(out: Path) -> dict[str, Any]:
                output: Any = function(out, *positional, **named)
                return asdict(output) if output else {}

            bound = signature.bind(None, *positional, **named)
            folder, manifest = stages.run(
                name.format(**bound.arguments),
                bound.args[1:],
                build,
                resumes,
                revision,
                relocate and (lambda out: relocate(out, *positional)),
            )
            kind = signature.return_annotation
            return Stage(folder, manifest["stamp"], kind and kind(**manifest["output"]))

        return stored

    return decorate


class Stages:
    """Runs stages, or reuses those that are up to date.

    With `keeps_old`, new stages wait in a separate folder, and the old ones stay usable until `adopt`.
    `others` are the folders of other experiments, whose finished stages are copied rather than made again.
    """

    def __init__(self, folder: Path, keeps_old: bool = False, others: Sequence[Path] = ()) -> None:
        self.folder = folder
        # A stage matches only if those before it came from the same experiment, so the fullest goes first.
        self._others = sorted(others, key=lambda other: -len(list(other.glob(f"{STAGES_FOLDER}/*"))))
        self.timings: list[Timing] = []
        self._prefix = ""
        self._done: dict[str, tuple[Path, Manifest]] = {}
        # A rerun that was stopped while it moved its stages has left some in both.
        self._new = folder / (
            PENDING_FOLDER if keeps_old or (folder / PENDING_FOLDER).exists() else STAGES_FOLDER
        )

    def prefixed(self, prefix: str) -> "Stages":
        """A view in which stages' names begin so, for running the same ones on other texts."""
        view = copy(self)
        view._prefix = prefix
        return view

    def run(
        self,
        name: str,
        inputs: Iterable[object],
        build: Callable[[Path], dict[str, Any]],
        resumes: bool = False,
        revision: int = 1,
        relocate: Callable[[Path], None] | None = None,
    ) -> tuple[Path, Manifest]:
        """A stage's folder and manifest. It is built unless it was made from the same `inputs`."""
        name = self._prefix + name.removeprefix(self._prefix)
        if name not in self._done:
            wanted = {"key": _key(inputs), "revision": revision}
            own = (
                folder
                for folder in (self.folder / STAGES_FOLDER / name, self._new / name)
                if _is_made(folder, wanted)
            )
            kept = next(own, None) or self._take_over(name, wanted, relocate)
            if not kept:
                log.info(f"== {name}")
                _build(self._new / name, wanted, build, resumes)
            folder = kept or self._new / name
            self._done[name] = folder, (manifest := read_manifest(folder, STAGE))
            self.timings.append(Timing(name, manifest["seconds"], reused=bool(kept)))
        return self._done[name]

    def _take_over(self, name: str, wanted: Manifest, relocate: Callable[[Path], None] | None) -> Path | None:
        """Copy another experiment's stage. Its stamp is kept, so that its successors match too."""
        for other, place in product(self._others, (STAGES_FOLDER, PENDING_FOLDER)):
            # The other experiment may be replacing it.
            with suppress(OSError, UserError):
                if _is_made(other / place / name, wanted):
                    _copy(other / place / name, self._new / name, wanted, relocate)
                    log.info(f"== {name}: from {other}")
                    return self._new / name
        return None

    def folder_of(self, name: str) -> Path:
        return self._done[name][0]

    def has(self, name: str, inputs: Iterable[object]) -> bool:
        """Whether the stage was last made from these `inputs`."""
        return bool(_manifest(self.folder / STAGES_FOLDER / name).get("key") == _key(inputs))

    def adopt(self) -> None:
        """Put the new stages in the place of the old. At any time, each is whole in one place or both."""
        for folder, _ in self._done.values():
            if folder.parent.name == PENDING_FOLDER:
                _copy(folder, self.folder / STAGES_FOLDER / folder.name, {})
        for folder in list(self.folder.glob(f"{PENDING_FOLDER}/*/")):
            remove_committed(folder, STAGE)
        shutil.rmtree(self.folder / PENDING_FOLDER, ignore_errors=True)


def work_folder(stage: Path) -> Path:
    """Where a stage that `resumes` keeps its checkpoints."""
    (folder := stage / _WORK_FOLDER).mkdir(exist_ok=True)
    return folder


def _key(inputs: Iterable[object]) -> str:
    def identities(values: Iterable[Any]) -> Iterator[object]:
        for value in values:
            yield from identities(value.identity) if hasattr(value, "identity") else [value]

    def changed(settings: Any) -> dict[str, Any]:
        defaults = vars(type(settings)())
        always = ALWAYS_HASHED.get(getattr(settings, "key_prefix", ""), "").split()
        return {name: v for name, v in vars(settings).items() if name in always or v != defaults[name]}

    return hashlib.sha256(
        json.dumps(list(identities(inputs)), default=changed, sort_keys=True).encode()
    ).hexdigest()


def _manifest(folder: Path) -> Manifest:
    with suppress(UserError):
        return read_manifest(folder, STAGE)
    return {}


def _is_made(folder: Path, wanted: Manifest) -> bool:
    manifest = _manifest(folder)
    return wanted.items() <= manifest.items() and "output" in manifest and not changed_files(folder, manifest)


def _build(folder: Path, wanted: Manifest, build: Callable[[Path], dict[str, Any]], resumes: bool) -> None:
    earlier, seconds = _manifest(folder), 0.0
    if resumes and wanted.items() <= earlier.items() and "output" not in earlier:
        # An interrupted build counts up to the last file that it wrote.
        last_written = max(path.stat().st_mtime for path in folder.rglob("*"))
        seconds = earlier.get("seconds", 0) + last_written - (folder / STAGE.file).stat().st_mtime
        for left_by_a_kill in filter(Path.is_file, folder.glob(f"{SCRATCH}*")):
            left_by_a_kill.unlink()
    else:
        remove_committed(folder, STAGE)
    write_manifest(folder, STAGE, wanted | {"seconds": seconds})
    began = time.monotonic() - seconds
    try:
        with naming(folder):
            output = build(folder)
    except UserError:
        if [path.name for path in folder.iterdir()] == [STAGE.file]:
            remove_committed(folder, STAGE)
            with suppress(OSError):
                folder.parent.rmdir()
        raise
    shutil.rmtree(folder / _WORK_FOLDER, ignore_errors=True)
    made = {"stamp": uuid.uuid4().hex, "seconds": time.monotonic() - began, "output": output}
    # Word graphs, logs and pictures may be deleted to make room.
    files = (
        path
        for path in _files(folder)
        if path.suffix not in (".wg", ".png") and path.parent.name != "tensorboard"
    )
    write_manifest(folder, STAGE, wanted | made, files)


def _copy(
    source: Path, target: Path, wanted: Manifest, relocate: Callable[[Path], None] | None = None
) -> None:
    manifest = read_manifest(source, STAGE)
    remove_committed(target, STAGE)
    # Unlike `copytree`, this leaves the folders writable, even if the source's are not.
    for file in _files(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):
            if file.suffix in _LINKED_SUFFIXES:
                os.link(file.resolve(), copy)
        if not copy.exists():
            shutil.copyfile(file, copy)
    verify(target, manifest)
    if manifest != _manifest(source) | wanted:
        raise UserError(f"{source} changed while it was copied.")
    if relocate:
        relocate(target)
    write_manifest(target, STAGE, manifest, map(target.joinpath, manifest["checksums"] if relocate else ()))


def _files(folder: Path) -> list[Path]:
    files = filter(Path.is_file, folder.rglob("*"))
    return [
        path
        for path in files
        if path.name != STAGE.file and not path.name.startswith((".lock", ".rnnlm-jax"))
    ]
