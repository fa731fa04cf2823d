"""`-m`: Hydra expands the overrides and launches the jobs."""

import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import hydra
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from rnnlm_jax.cli.command_line import CommandLine
from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.composition import compose, hydras_errors, show
from rnnlm_jax.cli.config_files import ConfigFiles
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.schema import literal, nested, quoted
from rnnlm_jax.cli.sweep_keys import absolute, earlier_keys, sweep_override
from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import STANDARD_STREAM
from rnnlm_jax.core.keys import from_keys, keys_of
from rnnlm_jax.core.settings import setting
from rnnlm_jax.core.typed_values import as_typed, list_items
from rnnlm_jax.reports.runs_page import CSV_FILE, PAGE_FILE, report
from rnnlm_jax.store.kinds import SWEEP
from rnnlm_jax.store.manifests import write_manifest
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.sweeps.job_devices import Accelerators, find_accelerators
from rnnlm_jax.sweeps.jobs import Jobs

_JOB_COMMAND = (sys.executable, "-P", "-m", "rnnlm_jax.cli.job")


class SweepKeys(Arguments):
    """The keys that are the sweep's own, and not its jobs'."""

    out: str | None = out_setting("the sweep")
    resume: bool = setting(False, "Go on with the sweep in `out`.")


@dataclass(frozen=True)
class _Plan:
    typed: dict[str, str]  # all that the sweep remembers
    fixed: dict[str, str]  # what its jobs share
    overrides: list[str]  # for Hydra: the lists to sweep over, and its own keys


def sweep(line: CommandLine, given: dict[str, str]) -> None:
    """Run the jobs that the `given` keys expand to, and report."""
    command, own_keys = line.command, keys_of(SweepKeys)
    if not COMMANDS[command].sweeps:
        raise UserError(f"rnnlm-{command} does not sweep. Take hydra.mode out of {line.config_name}.")
    composed = compose(
        CommandLine("sweep", own_keys, {}), {key: given[key] for key in own_keys if key in given}
    )
    own = from_keys(SweepKeys, composed.values)
    # The jobs read no file but those that the keys name.
    plain = CommandLine(command, line.keys, {})
    typed = {
        key: absolute(key, value, line.keys)
        for key, value in given.items()
        if key not in (*own_keys, "hydra.mode")
    }
    if not line.shown:
        out_folder = None if own.out == STANDARD_STREAM else own.out
        typed = earlier_keys(plain, out_folder, own.resume, own.overwrite, typed) | typed
    plan = _plan(plain, typed)
    if line.shown:
        return show(line, composed, {"hydra.mode": "MULTIRUN"} | given)

    with destination(own.out, "sweep") as out:
        again = f"run rnnlm-{command} -m resume=true with out= set to {out.folder}"
        _run_jobs(plain, plan, out.folder, own, again)
        summary = report(out.folder, out.folder)
        print(summary.table)
        out.show("Report:", summary.page)
    failed = [run for run in summary.runs if run["status"] != "finished"]
    message = f"{len(failed)} of {len(summary.runs)} jobs did not finish; the table says why."
    if _searches(typed) and 0 < len(failed) < len(summary.runs):
        # A search is meant to try values that may not work.
        print(message, file=sys.stderr)
    elif failed:
        raise UserError(f"{message} To try those again, {again}")


def _plan(line: CommandLine, typed: dict[str, str]) -> _Plan:
    command = line.command
    if command == "train" and not {"task", "recipe", "data.train"} & set(typed):
        typed = typed | {"task": "demo"}
    hydras = _hydra_overrides(typed)
    keys = {key: value for key, value in typed.items() if not key.startswith(("hydra.", "hydra/"))}
    swept = {key: listed for key, value in keys.items() if (listed := sweep_override(line, key, value))}
    fixed = {key: value for key, value in keys.items() if key not in swept}
    # What all jobs share is checked once, here.
    shared = compose(line, fixed).values
    if "/" in keys.get("arpa", ""):
        raise UserError(f"In a sweep, arpa={keys['arpa']} goes in each job's folder. Give a name without /.")
    if (
        command == "ngram"
        and _searches(typed)
        and _is_set(keys, "data.train")
        and not _is_set(keys, "data.valid")
    ):
        raise UserError("The search minimises validation perplexity. Add data.valid=FILE.")
    needs_gpus = shared.get("require_accelerator")
    if _on_cluster(typed) and needs_gpus and not any(re.search("gpus|gres", key) for key in typed):
        hydras.append(f"hydra.launcher.gpus_per_node={shared.get('devices') or 1}")
    if "model" in swept and any(key.startswith("model.") for key in swept):
        # Hydra would put model.hidden into the string that model= had left.
        swept["model"] = swept.pop("model")
    return _Plan(typed, fixed, [*swept.values(), *hydras])


def _run_jobs(line: CommandLine, plan: _Plan, folder: Path, own: SweepKeys, again: str) -> None:
    command, side_by_side = line.command, _side_by_side(plan.typed)
    with OutputFolder(folder, "sweep", [SWEEP.file, CSV_FILE, PAGE_FILE]):
        accelerators = find_accelerators() if side_by_side and command != "ngram" else Accelerators()
        pid = None if _on_cluster(plan.typed) else os.getpid()
        starts_again = own.overwrite and not own.resume
        further = {"resume": "true"} if command == "train" and not starts_again else {}
        if own.overwrite and not further:
            further["overwrite"] = "true"
        if command == "experiment":
            further["reuse"] = as_typed([*list_items(plan.fixed.get("reuse", "[]")), folder])
        jobs = Jobs(
            _JOB_COMMAND, command, folder, plan.fixed, side_by_side, accelerators, pid, further, starts_again
        )
        print(f"Sweep folder: {folder}", file=sys.stderr)
        with (
            jobs.stopped_by_signals(f"Stopped the sweep. To go on, {again}"),
            _cancelling_slurm_jobs(plan.typed) as name_overrides,
        ):
            _launch(line, jobs, [*plan.overrides, *name_overrides], plan.typed)


@contextmanager
def _cancelling_slurm_jobs(typed: dict[str, str]) -> Iterator[list[str]]:
    """Yields the override that names the jobs, and cancels them by that name if the sweep is stopped."""
    # A name of the user's may be that of other jobs too.
    if not _on_cluster(typed) or "hydra.launcher.name" in typed:
        yield []
        return
    name = f"rnnlm-{uuid.uuid4().hex[:12]}"
    try:
        yield [f"hydra.launcher.name={name}"]
    except KeyboardInterrupt:
        if subprocess.run(f"scancel --name={name}", shell=True).returncode:
            print(f"The jobs go on. To end them, run: scancel --name={name}", file=sys.stderr)
        raise


def _launch(line: CommandLine, jobs: Jobs, overrides: list[str], typed: dict[str, str]) -> None:
    def run_job(_: DictConfig) -> float:
        # Written by the first job, so that a sweep that Hydra refuses leaves none behind.
        write_manifest(jobs.folder, SWEEP, {"command": jobs.command, "keys": typed})
        parsed = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
        return jobs.run({override.key_or_group: _plain(override) for override in parsed})

    arguments = [
        *overrides,
        f"hydra.sweep.dir={quoted(str(jobs.folder))}",
        "hydra.sweep.subdir=.",
        "hydra.job.chdir=false",
        "hydra.output_subdir=null",
        "hydra/hydra_logging=none",
        "hydra/job_logging=none",
    ]
    # Each job composes its own settings, so here a task, model or recipe is a key like any other.
    keys = dict.fromkeys(ConfigFiles(line).groups) | nested(
        {name: literal(key.default) for name, key in line.keys.items()}
    )
    ConfigStore.instance().store("sweep_jobs", keys)
    hydra.version.setbase("1.3")
    with hydras_errors():
        sweeper = Hydra(jobs.command, ConfigLoaderImpl(create_config_search_path(None)))
        sweeper.multirun("sweep_jobs", run_job, arguments)


def _plain(override: Override) -> str:
    """A job's value as it is typed. Paths were quoted for Hydra."""
    text = override.get_value_element_as_str()
    return str(override.value()) if text.startswith("'") else text


def _hydra_overrides(typed: dict[str, str]) -> list[str]:
    for kind in ("launcher", "sweeper"):
        extra = typed.get(f"hydra/{kind}", "").partition("_")[0]
        if extra in ("joblib", "submitit", "optuna") and not (
            find_spec("hydra_plugins") and find_spec(f"hydra_plugins.hydra_{extra}_{kind}")
        ):
            raise UserError(
                f'The {extra} {kind} is not installed. In the clone, run: pip install ".[{extra}]"'
            )
    keys = {key: value for key, value in typed.items() if key.startswith(("hydra.", "hydra/"))}
    if (
        _searches(typed)
        and keys.get("hydra/sweeper/sampler") != "grid"
        and "hydra.sweeper.storage" not in keys
    ):
        # With a seed, a resumed search proposes the same jobs again, and finds them finished.
        keys.setdefault("hydra.sweeper.sampler.seed", "1")
    # A file's text, such as a command for Slurm's script, has no quotes for Hydra's grammar.
    keys = {
        key: value if re.fullmatch(r"[\w.:+-]+|[\[{'\"].*", value) else quoted(value)
        for key, value in keys.items()
    }
    return [f"{'++' if '.additional_parameters.' in key else ''}{key}={value}" for key, value in keys.items()]


def _is_set(typed: dict[str, str], key: str) -> bool:
    return typed.get(key, "null") != "null"


def _searches(typed: dict[str, str]) -> bool:
    return typed.get("hydra/sweeper") == "optuna"


def _on_cluster(typed: dict[str, str]) -> bool:
    return typed.get("hydra/launcher") == "submitit_slurm"


def _side_by_side(typed: dict[str, str]) -> bool:
    launcher = typed.get("hydra/launcher")
    return launcher == "submitit_local" or (
        launcher == "joblib" and typed.get("hydra.launcher.n_jobs") != "1"
    )
