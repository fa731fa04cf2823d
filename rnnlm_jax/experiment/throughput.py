"""`bench`: training speed on random text, for several sizes and device counts."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from rnnlm_jax.errors import UserError, require, require_range
from rnnlm_jax.experiment.tables import Column, as_csv, as_text
from rnnlm_jax.files import PathLike, result_folder, write_result, write_text
from rnnlm_jax.machine import hardware_in_words
from rnnlm_jax.plots import plot_scaling
from rnnlm_jax.training.config import RunConfig

log = logging.getLogger(__name__)

PLOT_FILE = "scaling.png"
CSV_FILE = "throughput.csv"
MAX_WORDS = 20_000_000
MAX_TOKENS = 500_000_000
_SIZES = ("devices", "hidden", "classes", "vocabulary_size")


@dataclass
class BenchConfig:
    """Each combination of the four lists is measured. docs/configuration.md describes the keys."""

    hidden: Sequence[int] = (200,)
    classes: Sequence[int | None] = (None,)
    vocabulary_size: Sequence[int] = (10_000,)
    devices: Sequence[int | None] = (None,)
    tokens: int = 10_000_000
    seconds: float = 10.0
    run: RunConfig = field(default_factory=RunConfig)


@dataclass(frozen=True)
class BenchResult:
    """Each of `rows` is as in result.json. `table` is for a terminal."""

    rows: list[dict[str, Any]]
    table: str
    folder: Path


def bench(config: BenchConfig, out: PathLike | None = None) -> BenchResult:
    """Measure into the folder `out` (default: a new one under outputs/). Keep the machine idle meanwhile."""
    trials = _trials(config)
    folder = result_folder(out, "bench")
    rows: list[dict[str, Any]] = []
    for number, trial in enumerate(trials, 1):
        log.info(f"Measuring {number} of {len(trials)}")
        rows.append(_measure(trial))
        # After each, so that a size that is too large loses no others.
        write_result(folder, {**rows[-1], "rows": rows})
        write_text(folder / CSV_FILE, as_csv(_columns(rows)))
    _plot(config, rows, folder / PLOT_FILE)
    table = as_text([column for column in _columns(rows) if any(column.cells)])
    machine = max((row["hardware"] for row in rows), key=lambda hardware: hardware["cores"])
    return BenchResult(rows, f"{table}\nHardware: {hardware_in_words(machine)}", folder)


def _trials(config: BenchConfig) -> list[dict[str, Any]]:
    require_range("tokens", config.tokens, 10_000, MAX_TOKENS)
    require_range("seconds", config.seconds, 0.1, 86_400)
    for key in _SIZES:
        require(len(getattr(config, key)) > 0, key, "[]", "one value or more")
    of_counts = config.run.model.class_file is None and not config.run.model.learn_classes
    if not of_counts:
        raise UserError(
            "Random words have classes from counts only. Leave out model.class_file and model.learn_classes."
        )
    trials = []
    for words, hidden, classes, devices in product(
        config.vocabulary_size, config.hidden, config.classes, config.devices
    ):
        require_range("vocabulary_size", words, 2, MAX_WORDS)
        require_range("devices", devices, 1)
        run = replace(config.run, model=replace(config.run.model, hidden=hidden, classes=classes))
        run.check()
        sizes = {"words": words, "tokens": config.tokens, "devices": devices, "seconds": config.seconds}
        trials.append({"config": asdict(run), **sizes})
    return trials


def _measure(trial: dict[str, Any]) -> dict[str, Any]:
    """In a new process with no compilation cache, so that its peak memory and compile time are its own."""
    with tempfile.TemporaryDirectory() as scratch:
        reply = Path(scratch, "reply.json")
        command = [sys.executable, "-P", "-m", "rnnlm_jax.experiment.trial", json.dumps(trial), str(reply)]
        if status := subprocess.call(command, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}):
            raise UserError(
                f"The measurement ended with status {status}. If memory ran out, use smaller sizes."
            )
        row = dict(json.loads(reply.read_bytes()))
    if "error" in row:
        raise UserError(row["error"])
    return row


def _columns(rows: list[dict[str, Any]]) -> list[Column]:
    def column(key: str, heading: str, style: str, scale: float = 1) -> Column:
        values = [(row | row["spread"])[key] for row in rows]
        return Column(heading, heading, [value and value * scale for value in values], style)

    return [
        column("vocabulary_size", "vocabulary", ",d"),
        *(column(key, key, "d") for key in ("hidden", "classes", "streams", "devices")),
        column("words_per_second", "words/s", ",.0f"),
        column("min", "slowest", ",.0f"),
        column("max", "fastest", ",.0f"),
        column("compile_seconds", "compile s", ".1f"),
        column("peak_memory_bytes", "peak GB", ".2f", 1e-9),
        column("peak_device_bytes", "device GB", ".2f", 1e-9),
        column("product_flops_per_second", "matmul GFLOP/s", ",.0f", 1e-9),
        column("share_of_product_rate", "share", ".0%"),
    ]


def _plot(config: BenchConfig, rows: list[dict[str, Any]], path: Path) -> None:
    """Over the first of `_SIZES` that has several values, with a line for each combination of the rest."""
    across, *others = [key for key in _SIZES if len(getattr(config, key)) > 1] or ["devices"]
    lines = defaultdict(list)
    for row in rows:
        point = (row[across], row["words_per_second"], row["spread"]["min"], row["spread"]["max"])
        lines[", ".join(f"{key} {row[key]:,}" for key in others) or "measured"].append(point)
    plot_scaling(across, lines, path)
