"""`rnnlm-train -m`: Hydra expands the overrides and launches the jobs."""

import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig

from rnnlm_jax.cli.destination import lasting_folder
from rnnlm_jax.cli.overrides import (
    CONF,
    TEXT_KEYS,
    checked_overrides,
    compose,
    composing,
    names_text,
    quoted,
    typed_values,
)
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import (
    RUN_FILE,
    SWEEP_FILE,
    read_versioned,
    reading,
    user_path,
    write_json,
)
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.reports.runs_page import CSV_FILE, PAGE_FILE, report
from rnnlm_jax.sweeps.job_devices import Accelerators, find_accelerators
from rnnlm_jax.sweeps.jobs import Jobs

VERSION = 1
_PATH_KEYS = ("data.train", "data.valid", "data.test", "init", "model.class_file")
_SWEEP_KEYS = ("out", "resume")
_JOB_COMMAND = (sys.executable, "-P", "-m", "rnnlm_jax.cli.job")


def sweep(base: Any, arguments: list[str]) -> None:
    """Run the jobs that the `arguments` expand to, and report. `base` is the dataclass of training keys."""
    typed = typed_values(arguments)
    sweep_keys = compose("train", base, [f"{key}={typed.pop(key)}" for key in _SWEEP_KEYS if key in typed])
    earlier = _earlier_keys(sweep_keys.out, sweep_keys.resume, bool(typed))
    for key, value in earlier.items():
        # The folder may come from someone else, and must neither read the environment nor name code to run.
        if key not in (*typed, *TEXT_KEYS) and re.search(
            r"\$\{[^}]*:|\$\{[^}]*\$|_target_|^model(\.name)?=.*\.", f"{key}={value}"
        ):
            raise UserError(f"The sweep's {key}={value} is not taken from its folder. Give that key again.")
    typed = earlier | {key: _absolute(key, value) for key, value in typed.items()}
    if not names_text(typed):
        typed["task"] = "demo"
    launcher_overrides = _launcher_overrides(typed)
    keys = {key: value for key, value in typed.items() if not key.startswith(("hydra.", "hydra/"))}
    swept = {key: override for key, value in keys.items() if (override := _sweep_override(base, key, value))}
    fixed = {key: value for key, value in keys.items() if key not in swept}
    # What all jobs share is checked once, here.
    shared = compose("train", base, [f"{key}={value}" for key, value in fixed.items()])
    on_cluster = typed.get("hydra/launcher") == "submitit_slurm"
    side_by_side = _side_by_side(typed)
    if on_cluster and shared.require_accelerator and not any(re.search("gpus|gres", key) for key in typed):
        launcher_overrides.append(f"hydra.launcher.gpus_per_node={shared.devices or 1}")

    with OutputFolder(
        lasting_folder(sweep_keys.out, "sweep"),
        "sweep",
        [SWEEP_FILE, CSV_FILE, PAGE_FILE],
        newest_version=VERSION,
    ) as output:
        folder = output.path
        accelerators = find_accelerators() if side_by_side else Accelerators()
        pid = None if on_cluster else os.getpid()
        jobs = Jobs(_JOB_COMMAND, folder, fixed, side_by_side, accelerators, pid)
        print(f"Sweep folder: {folder}", file=sys.stderr)
        with jobs.stopped_by_signals(), _cancelling_slurm_jobs(typed) as name_overrides:
            _launch(base, jobs, [*swept.values(), *launcher_overrides, *name_overrides], typed)
    summary = report(folder, folder)
    print(summary.table)
    print(f"Report: {summary.page}")
    if failed := [run for run in summary.runs if run["status"] != "finished"]:
        raise UserError(
            f"{len(failed)} of {len(summary.runs)} jobs did not finish; the table says why. To try those "
            f"again, run rnnlm-train -m resume=true with out= set to {folder}"
        )


@contextmanager
def _cancelling_slurm_jobs(typed: dict[str, str]) -> Iterator[list[str]]:
    """Yields the override that names the jobs, and cancels them by that name if the sweep is stopped."""
    # A name of the user's may be that of other jobs too.
    if typed.get("hydra/launcher") != "submitit_slurm" or "hydra.launcher.name" in typed:
        yield []
        return
    name = f"rnnlm-{uuid.uuid4().hex[:12]}"
    try:
        yield [f"hydra.launcher.name={name}"]
    except KeyboardInterrupt:
        if subprocess.run(f"scancel --name={name}", shell=True).returncode:
            print(f"The jobs go on. To end them, run: scancel --name={name}", file=sys.stderr)
        raise


def _launch(base: Any, jobs: Jobs, overrides: list[str], typed: dict[str, str]) -> None:
    def run_job(_: DictConfig) -> float:
        # Written by the first job, so that a sweep that Hydra refuses leaves none behind.
        write_json(jobs.folder / SWEEP_FILE, {"version": VERSION, "keys": typed})
        parsed = OverridesParser.create().parse_overrides(list(HydraConfig.get().overrides.task))
        return jobs.run({override.key_or_group: _plain(override) for override in parsed})

    arguments = [
        "--multirun",
        *overrides,
        f"hydra.sweep.dir={quoted(str(jobs.folder))}",
        "hydra.sweep.subdir=.",
        "hydra.output_subdir=null",
        "hydra/hydra_logging=none",
        "hydra/job_logging=none",
    ]
    with composing("train", base), _as_command_line(arguments):
        hydra.main(str(CONF), "train", version_base="1.3")(run_job)()


@contextmanager
def _as_command_line(arguments: list[str]) -> Iterator[None]:
    """Hydra's only public way into a sweep reads the process's arguments, and exits on errors unless told."""
    argv = sys.argv
    full_error = os.environ.get("HYDRA_FULL_ERROR")
    sys.argv = ["rnnlm-train", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = argv
        del os.environ["HYDRA_FULL_ERROR"]
        if full_error is not None:
            os.environ["HYDRA_FULL_ERROR"] = full_error


def _earlier_keys(out: str | None, resume: bool, has_keys: bool) -> dict[str, str]:
    if out is None:
        if resume:
            raise UserError("resume=true needs the sweep's folder. Add out=FOLDER.")
        return {}
    folder = user_path(out)
    if (folder / RUN_FILE).exists():
        raise UserError(f"{folder} holds a single run, not a sweep. Leave out -m, or give another out=.")
    if not (folder / SWEEP_FILE).exists():
        if resume and not has_keys:
            raise UserError(f"{folder} holds no sweep to resume. Check the path.")
        return {}
    if not resume:
        raise UserError(f"{folder} already holds a sweep. Go on with it (resume=true), or give another out=.")
    stored = read_versioned(folder / SWEEP_FILE, VERSION, ("keys",))
    with reading(folder / SWEEP_FILE):
        return {key: str(value) for key, value in stored["keys"].items()}


def _paths(value: str) -> list[str]:
    """Split `value` at commas only if every piece is a file, since a name may hold commas too."""
    paths = value.split(",")
    return paths if all(user_path(path).is_file() for path in paths) else [value]


def _absolute(key: str, value: str) -> str:
    """Make a path key's value absolute, so that jobs and a resumed sweep may start in any folder."""
    if key not in _PATH_KEYS or value in ("null", ""):
        return value
    return ",".join(str(user_path(path).absolute()) for path in _paths(value))


def _sweep_override(base: Any, key: str, value: str) -> str | None:
    """The Hydra override that sweeps over `value`, or None if that is a single value."""
    if key in TEXT_KEYS:
        paths = _paths(value) if key in _PATH_KEYS else []
        return f"{key}={','.join(map(quoted, paths))}" if len(paths) > 1 else None
    try:
        override = OverridesParser.create().parse_override(f"{key}={value}")
    except HydraException as error:
        raise UserError(f"{key}={value} is not valid. Write a list as 50,100,200 or range(1,4).") from error
    if not override.is_sweep_override():
        return None
    choices = list(override.sweep_string_iterator()) if override.is_choice_sweep() else ["0"]
    checked = [checked_overrides("train", base, [f"{key}={choice}"])[0] for choice in choices]
    if len(set(checked)) < len(checked):
        raise UserError(f"{key}={value} names a value twice. To repeat a run, sweep over seed=.")
    return f"{checked[0].partition('=')[0]}={value}"


def _plain(override: Any) -> str:
    return str(
        override.value() if override.key_or_group in TEXT_KEYS else override.get_value_element_as_str()
    )


def _launcher_overrides(typed: dict[str, str]) -> list[str]:
    extra = typed.get("hydra/launcher", "").partition("_")[0]
    if extra in ("joblib", "submitit") and not (
        find_spec("hydra_plugins") and find_spec(f"hydra_plugins.hydra_{extra}_launcher")
    ):
        raise UserError(f'The {extra} launcher is not installed. In the clone, run: pip install ".[{extra}]"')
    return [f"{key}={value}" for key, value in typed.items() if key.startswith(("hydra.", "hydra/"))]


def _side_by_side(typed: dict[str, str]) -> bool:
    launcher = typed.get("hydra/launcher")
    return launcher == "submitit_local" or (
        launcher == "joblib" and typed.get("hydra.launcher.n_jobs") != "1"
    )
