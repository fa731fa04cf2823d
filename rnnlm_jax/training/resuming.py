"""Deciding whether a folder may be trained into, and whether settings fit the run that it holds."""

from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.keys import from_stored, key_values
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.storage import checkpoints
from rnnlm_jax.store.kinds import RUN, VOCABULARY_FILE
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.normalizer_models import NORMALIZER_FILES
from rnnlm_jax.text.shards import files_behind
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.monitoring import tensorboard as events
from rnnlm_jax.training.monitoring.metrics_log import METRICS_FILE
from rnnlm_jax.training.monitoring.reporter import CURVE_FILE

_RUN_FILES = (
    RUN.file,
    VOCABULARY_FILE,
    checkpoints.FOLDER,
    events.FOLDER,
    METRICS_FILE,
    CURVE_FILE,
    *NORMALIZER_FILES,
)
# Texts are compared by content, so they may move or be saved another way.
_TEXT_LOCATION = (
    "data.train",
    "data.valid",
    "data.test",
    "data.corpus",
    "data.encoding",
    "data.field",
    "vocabulary",
    "data.source.train",
    "data.source.valid",
    "data.source.test",
    "data.source.field",
)
# These only allow an input.
_CHECKS = ("data.verbatim", "data.max_oov")
# These decide what the saved arrays and the position in the text mean.
_FIXED = (
    "data.",
    "model.",
    "init",
    "seed",
    "train.window",
    "train.max_length",
    "train.max_source_length",
    "train.streams",
    "optimizer.name",
    "optimizer.options",
)


def run_folder(out: PathLike | None, config: RunConfig, may_hold_run: bool) -> OutputFolder:
    """The output folder, checked but not yet claimed."""
    data = config.data
    texts = files_behind(
        data.train, data.valid, data.test, data.source.train, data.source.valid, data.source.test
    )
    inputs = [*texts, config.model.class_file, config.init, config.vocabulary]
    folder = OutputFolder(out, "train", _RUN_FILES, [*inputs, *data.given_models()])
    if holds(folder.path, RUN) and not may_hold_run:
        raise UserError(
            f"{folder.path} already holds a run. Go on with it (resume=true), replace it (overwrite=true), "
            "or give another out=."
        )
    return folder


def check_resumable(stored: dict[str, Any], config: RunConfig, texts: dict[str, str]) -> None:
    """Refuse changes that the checkpoint cannot follow, and report the others."""
    before, after = key_values(from_stored(RunConfig, stored["config"])), comparable_settings(config)
    changes = {
        key: f"{key} was {before[key]} and is now {value}"
        for key, value in after.items()
        if before[key] != value
    }
    refused = [
        f"the words of data.{split} have changed"
        for split in texts
        if texts[split] != stored["texts"].get(split)
    ]
    refused += [change for key, change in changes.items() if key.startswith(_FIXED)]
    if refused:
        raise UserError(
            f"Cannot resume: {'; '.join(refused)}. Undo that, or train into another out=. "
            "Given only out= and resume=true, a run goes on with its stored settings."
        )
    for change in changes.values():
        warn(f"Resuming with a change: {change}.")


def comparable_settings(config: RunConfig) -> dict[str, Any]:
    paths = (
        ("data.truecaser", "data.subwords") if isinstance(config.data.subwords, str) else ("data.truecaser",)
    )
    return {
        key: value
        for key, value in key_values(config).items()
        if key not in (*_TEXT_LOCATION, *_CHECKS, *paths)
    }
