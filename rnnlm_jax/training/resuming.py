"""Deciding whether a folder may be trained into, and whether settings fit the run that it holds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import MODEL_FILES, RESULT_FILE, RUN_FILE, reading
from rnnlm_jax.neural import checkpoints
from rnnlm_jax.neural.description import VOCABULARY_FILE, read_description
from rnnlm_jax.training import events
from rnnlm_jax.training.config import RunConfig, config_from, flat_settings
from rnnlm_jax.training.metrics import METRICS_FILE
from rnnlm_jax.training.reporting import CURVE_FILE

log = logging.getLogger(__name__)

_RUN_FILES = (
    *MODEL_FILES,
    VOCABULARY_FILE,
    checkpoints.FOLDER,
    events.FOLDER,
    METRICS_FILE,
    CURVE_FILE,
    RESULT_FILE,
)
# Texts are compared by content, so they may move or be saved another way.
_TEXT_LOCATION = ("data.train", "data.valid", "data.test", "data.corpus", "data.encoding")
# These decide what the saved arrays and the position in the text mean.
_FIXED = (
    "data.",
    "model.",
    "init",
    "seed",
    "train.window",
    "train.streams",
    "optimizer.name",
    "optimizer.options",
)


@contextmanager
def claim_folder(folder: Path, resume: bool) -> Iterator[dict[str, Any] | None]:
    """Keep other trainers out of `folder`. Yields the description of the run to resume, if any."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise UserError(
            f"Another process is training in {folder}. Stop it, or give another out=. To train one model "
            "in several processes, set the distributed.* keys."
        ) from error
    with lock:
        if (folder / RUN_FILE).exists():
            if not resume:
                raise UserError(
                    f"{folder} already holds a run. Go on with it (resume=true), or give another out=."
                )
            yield read_description(folder)
            return
        if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
            raise UserError(
                f"{folder} is no run, but holds {taken[0]}, which would be replaced. Give another out=."
            )
        if resume:
            log.warning(f"{folder} holds no run to resume: starting from the beginning.")
        yield None


def stored_config(folder: Path) -> RunConfig:
    stored = read_description(folder)["config"]
    with reading(folder / RUN_FILE):
        return config_from(stored)


def check_resumable(stored: dict[str, Any], config: RunConfig, texts: dict[str, str]) -> None:
    """Refuse changes that the checkpoint cannot follow, and report the others."""
    before, after = flat_settings(asdict(config_from(stored["config"]))), comparable_settings(config)
    changes = {
        key: f"{key} was {before[key]} and is now {value}"
        for key, value in after.items()
        if before[key] != value
    }
    refused = [
        f"the words of data.{part} have changed" for part in texts if texts[part] != stored["texts"].get(part)
    ]
    refused += [change for key, change in changes.items() if key.startswith(_FIXED)]
    if refused:
        raise UserError(f"Cannot resume: {'; '.join(refused)}. Undo that, or train into another out=.")
    for change in changes.values():
        log.warning(f"Resuming with a change: {change}.")


def comparable_settings(config: RunConfig) -> dict[str, Any]:
    return {key: value for key, value in flat_settings(asdict(config)).items() if key not in _TEXT_LOCATION}
