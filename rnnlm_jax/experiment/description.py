"""experiment.json: the settings and, once the experiment has finished, the stages that translate."""

from dataclasses import asdict
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading
from rnnlm_jax.core.keys import from_stored
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import STAGES_FOLDER
from rnnlm_jax.store.kinds import EXPERIMENT
from rnnlm_jax.store.manifests import holds, read_manifest, write_manifest
from rnnlm_jax.store.migrations import Manifest


def describe(folder: Path, config: ExperimentConfig, system: Manifest | None = None) -> None:
    write_manifest(folder, EXPERIMENT, {"config": asdict(config), "system": system})


def read_experiment(folder: Path) -> Manifest:
    if not holds(folder, EXPERIMENT):
        raise UserError(f"{folder} holds no experiment. Give a folder that rnnlm-experiment wrote.")
    return read_manifest(folder, EXPERIMENT)


def stored_experiment(folder: Path, finished: bool = False) -> ExperimentConfig:
    """The settings of a rerun that was stopped, if there is one and the `finished` ones are not asked for."""
    manifest = read_experiment(folder)
    stored = manifest["config"] if finished else manifest.get("pending") or manifest["config"]
    with reading(folder / EXPERIMENT.file):
        return from_stored(ExperimentConfig, stored)


def stage_folder(root: Path, path: str) -> Path:
    """A stage that experiment.json names. That file may be a stranger's, so it must lie in `root`."""
    folder = root / path
    if folder.resolve().parent != (root / STAGES_FOLDER).resolve():
        raise UserError(
            f"{root / EXPERIMENT.file} names {path}, which is none of its stages. Restore it from a copy."
        )
    return folder
