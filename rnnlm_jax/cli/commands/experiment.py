"""From parallel text to a report: translate, rescore with n-grams, networks and mixtures, and compare.

usage: rnnlm-experiment [key=value ...]

  rnnlm-experiment                  the demo, on synthetic text
  rnnlm-experiment -m task=tourist model.hidden=50,100     a sweep, whose jobs share stages
  rnnlm-experiment parallel.train=pairs.tsv data.tokenize=moses source=es target=en out=mine

  task=     demo, tourist, xerox, btec, pydocs, europarl_small or europarl
  model=, recipe=     for the networks, as in rnnlm-train"""

from dataclasses import replace
from pathlib import Path

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.experiment.config import ExperimentArguments
from rnnlm_jax.store.kinds import EXPERIMENT, SWEEP
from rnnlm_jax.store.manifests import holds

Keys = ExperimentArguments


def _experiments_in(path: PathLike) -> list[Path]:
    """The folder of `reuse=`, or if it is a sweep's, those of its jobs."""
    folder = user_path(path)
    if holds(folder, SWEEP):
        return sorted(file.parent for file in folder.glob(f"*/{EXPERIMENT.file}"))
    if not holds(folder, EXPERIMENT):
        raise UserError(f"reuse={path} holds no experiment, and no sweep of them. Check the path.")
    return [folder]


def run(keys: Keys) -> None:
    keys.check()
    others = [folder for path in keys.reuse for folder in _experiments_in(path)]
    from rnnlm_jax.experiment.pipeline import run_experiment  # JAX and Numba take seconds to import.

    with destination(keys.out, "experiment") as out:
        reuse = [folder for folder in others if folder.resolve() != out.folder.resolve()]
        result = run_experiment(**vars(replace(keys, out=out.folder, reuse=reuse)))
        print(result.table)
        print(f"Best on dev: {result.best['name']}")
        out.show("Report:     ", result.page)
