"""Finding the runs under a folder, and what sets them apart."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading
from rnnlm_jax.core.keys import flattened, from_stored, key_values
from rnnlm_jax.lm.perplexity import measure_for, spoken
from rnnlm_jax.store.kinds import JOB, RESULT, RUN
from rnnlm_jax.store.manifests import holds, read_manifest
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.monitoring.metrics_log import read_metrics
from rnnlm_jax.training.selection import (
    BLEU,
    DESCRIPTIONS,
    PSEUDO_PERPLEXITY,
    Outcome,
    kind_of,
    read_outcome,
    run_folders,
    why_incomparable,
)


@dataclass
class Run:
    """What a report shows of a training run or a sweep's job. Its figures are None until it has finished."""

    name: str
    path: Path
    status: str = "unfinished"
    error: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those in which the runs differ
    valid_perplexity: float | None = None
    test_perplexity: float | None = None
    words_per_second: float | None = None
    seconds: float | None = None
    devices: int | None = None
    vocabulary_size: int | None = None
    hardware: dict[str, Any] | None = None
    epochs: list[dict[str, float]] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    kind: str | None = None  # network, ngram or experiment; None for a job that has not begun
    system: str | None = None  # an experiment's best on dev, whose BLEU the next two are
    dev_bleu: float | None = None
    test_bleu: float | None = None
    outcome: Outcome | None = None
    job: dict[str, Any] | None = None

    @property
    def measure(self) -> str:
        """What the run is judged by: BLEU, or the (pseudo-)perplexity in the `*_perplexity` fields."""
        if self.kind == "experiment":
            return BLEU
        return measure_for(self.config.get("model.direction", "forward"))

    def figure(self, split: str) -> float | None:
        """The `measure` on the `valid` or `test` text."""
        if self.measure == BLEU:
            return self.dev_bleu if split == "valid" else self.test_bleu
        return self.valid_perplexity if split == "valid" else self.test_perplexity


def figure_name(measure: str, split: str = "valid") -> str:
    if measure == BLEU:
        return "dev BLEU" if split == "valid" else "test BLEU"
    return f"{'validation' if split == 'valid' else 'test'} {spoken(measure)}"


def measures_of(runs: Sequence[Run]) -> list[str]:
    """The runs' measures. The pictures and the grid show only the first."""
    # A job that has not begun has none.
    known = {run.measure for run in runs if run.config} or {"perplexity"}
    return sorted(known, key=lambda measure: (measure == PSEUDO_PERPLEXITY, measure == BLEU))


def outcomes_of(runs: Sequence[Run]) -> dict[Path, Outcome]:
    return {run.path: run.outcome for run in runs if run.outcome}


def find_runs(folder: Path) -> list[Run]:
    """The runs at or below `folder`, sorted by their settings. A damaged one is listed as unreadable."""
    if not folder.is_dir():
        raise UserError(f"{folder.absolute()} is not a folder. Give one that holds runs, such as a sweep's.")
    runs = []
    for path in run_folders(folder):
        name = path.resolve().name if path == folder else path.relative_to(folder).as_posix()
        runs.append(_read(Run(name, path.absolute())))
    if not runs:
        raise UserError(f"{folder} holds no runs. Give a folder that rnnlm-train wrote, or one above it.")
    _find_differences(runs)
    return sorted(runs, key=lambda run: ([in_order(value) for value in run.settings.values()], run.name))


def in_order(value: Any) -> tuple[bool, float, str]:
    """A sort key for settings: numbers by size, and then all else as text."""
    return (False, value, "") if is_number(value) else (True, 0, shown(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def shown(value: Any) -> str:
    """A setting as it is typed, with what cannot be printed as escapes."""
    text = value if isinstance(value, str) else json.dumps(value)
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def leading_keys(runs: Sequence[Run]) -> list[str]:
    """The differing keys, without those that only follow the others, as automatic settings do."""

    def kinds(keys: list[str]) -> int:
        return len({tuple(shown(run.settings[key]) for key in keys) for run in runs})

    leading = list(runs[0].settings) if runs else []
    for key in reversed(leading):
        if kinds([other for other in leading if other != key]) == kinds(leading):
            leading.remove(key)
    return leading


def cautions(runs: Sequence[Run]) -> list[str]:
    """Notes on why the runs' figures may not be comparable."""
    done = [run for run in runs if run.status == "finished"]
    notes = []
    if reason := why_incomparable(outcomes_of(runs)):
        notes.append(reason)
    if PSEUDO_PERPLEXITY in measures_of(runs)[1:]:
        notes.append(
            "A bidirectional model's pseudo-perplexity does not compare with a perplexity, so the pictures, "
            "the grid and the choice of the best leave those runs out."
        )
    timed = [run for run in done if run.words_per_second is not None]
    if len({json.dumps(run.hardware) for run in timed}) > 1:
        notes.append("The runs differ in hardware or library versions, which affects their speeds.")
    if any(run.job and run.job["side_by_side"] for run in timed):
        notes.append("Jobs ran side by side on one machine, so their speeds are lower than on an idle one.")
    return notes


def _read(run: Run) -> Run:
    try:
        if holds(run.path, JOB):
            run.job = read_manifest(run.path, JOB)
        run.kind = kind_of(run.path)
        run.config = _config_of(run)
        if run.job and run.job["state"] == "failed":
            run.status = "failed"
            run.error = run.job["error"]
        run.outcome = read_outcome(run.path)
        if run.outcome:
            _read_result(run)
        else:
            run.epochs = _curve(
                run, [record for record in read_metrics(run.path) if f"valid_{run.measure}" in record]
            )
    except UserError as error:
        return Run(
            run.name, run.path, "unreadable", str(error), job=run.job, config=run.config, kind=run.kind
        )
    return run


def _config_of(run: Run) -> dict[str, Any]:
    if run.kind is None:
        return {}
    kind = DESCRIPTIONS[run.kind]
    config = read_manifest(run.path, kind)["config"]
    with reading(run.path / kind.file):
        return key_values(from_stored(RunConfig, config)) if kind == RUN else dict(flattened(config))


def _read_result(run: Run) -> None:
    path = run.path / RESULT.file
    result = read_manifest(run.path, RESULT)
    with reading(path):
        run.status = "finished"
        if run.kind == "experiment":
            run.system = str(result["best"]["name"])
            run.dev_bleu = float(result["best"]["dev_bleu"])
            run.test_bleu = float(result["best"]["test_bleu"])
            return
        run.valid_perplexity = float(result["valid"][run.measure]) if "valid" in result else None
        run.test_perplexity = float(result["test"][run.measure]) if "test" in result else None
        run.vocabulary_size = int(result["vocabulary_size"])
        if run.kind == "network":
            run.epochs = _curve(run, result.get("validations") or result["epochs"])
            run.words_per_second = float(result["words_per_second"])
            run.seconds = run.epochs[-1]["seconds"]
            run.devices = int(result["devices"])
            run.hardware = result.get("hardware")


def _curve(run: Run, records: list[dict[str, Any]]) -> list[dict[str, float]]:
    """Compiling falls on a sweep's first job alone, so the seconds are the steps', if those are recorded."""
    clock = "step_seconds" if all("step_seconds" in record for record in records) else "seconds"
    keys = {"epoch": "epoch", "seconds": clock, (figure := f"valid_{run.measure}"): figure}
    return [{name: float(record[key]) for name, key in keys.items()} for record in records]


def _find_differences(runs: list[Run]) -> None:
    """Set each run's `settings` to those in which the runs differ.

    One sweep's jobs are compared by what was typed, and other runs by their whole configuration.
    """
    if all(run.job for run in runs) and len({run.path.parent for run in runs}) == 1:
        settings = [
            {key: _value(text) for key, text in run.job["settings"].items()} for run in runs if run.job
        ]
        # A key that was added when the sweep was resumed sets the later jobs apart.
        untyped = dict.fromkeys(key for run_settings in settings for key in run_settings)
        settings = [untyped | run_settings for run_settings in settings]
    else:
        settings = [run.config | ({"devices": run.devices} if run.devices else {}) for run in runs]
        for run_settings, run in zip(settings, runs, strict=True):
            if not run_settings and run.job:
                run_settings.update({key: _value(text) for key, text in run.job["settings"].items()})
    for key in dict.fromkeys(key for run_settings in settings for key in run_settings):
        if len({shown(run_settings[key]) for run_settings in settings if key in run_settings}) > 1:
            for run, run_settings in zip(runs, settings, strict=True):
                run.settings[key] = run_settings.get(key)


def _value(text: str) -> Any:
    for parse in (json.loads, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
