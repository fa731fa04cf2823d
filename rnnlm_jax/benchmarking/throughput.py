"""`bench`: training speed on random text, for several models, sizes, batches and device counts."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from rnnlm_jax.benchmarking.config import BenchArguments, BenchConfig
from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import write_text
from rnnlm_jax.core.machine import hardware_in_words
from rnnlm_jax.core.plots import plot_scaling
from rnnlm_jax.reports.tables import Column, as_csv, as_latex, as_text
from rnnlm_jax.store.output import OutputFolder

log = logging.getLogger(__name__)

PLOT_FILE = "scaling.png"
CSV_FILE = "throughput.csv"
LATEX_FILE = "throughput.tex"
PROGRAM_FILE = "step.hlo.txt"
_SIZES = ("devices", "hidden", "classes", "vocabulary_size")
_NOT_FOR_PAPERS = ("slowest", "fastest", "compile s", "peak GB", "matmul GFLOP/s", "share")
# Each figure's field, heading, format and scale.
_SPEEDS = (
    ("words_per_second", "words/s", ",.0f", 1),
    ("min", "slowest", ",.0f", 1),
    ("max", "fastest", ",.0f", 1),
    ("compile_seconds", "compile s", ".1f", 1),
    ("peak_memory_bytes", "peak GB", ".2f", 1e-9),
    ("peak_device_bytes", "device GB", ".2f", 1e-9),
    ("matmul_flops_per_second", "matmul GFLOP/s", ",.0f", 1e-9),
    ("share_of_matmul_rate", "share", ".0%", 1),
)
_COUNTS = (
    ("tokens_per_step", "tokens/step", ",d", 1),
    ("launches_per_step", "launches/step", ",d", 1),
    ("collectives_per_step", "collectives/step", "d", 1),
    ("received_bytes_per_step", "received MB/step", ",.1f", 1e-6),
    ("host_bytes_per_step", "host bytes/step", ",d", 1),
    ("device_bytes", "device GB", ".2f", 1e-9),
    ("projected_scaling", "projected scaling", ".1f", 1),
)

_DRY_RUN_NOTE = (
    "Compiled and not run, so these are counts and not speeds. The scaling is a projection from them and\n"
    "from published rates: the speed over that of one GPU with one GPU's share of the streams.\n"
)


@dataclass(frozen=True)
class BenchResult:
    """What `bench` measured.

    Attributes:
        rows: Each combination's settings and figures, as in result.json. `words_per_second` counts training
            tokens with `</s>`, and leaves out the time to compile.
        table: The rows as text for a terminal. It is empty in all processes but 0.
        folder: Where result.json, the tables and the plot were written.

    Example:
        >>> from pathlib import Path
        >>> rows = [{"streams": 32, "words_per_second": 2e5}, {"streams": 128, "words_per_second": 3e5}]
        >>> result = rnnlm_jax.BenchResult(rows, table="", folder=Path("speeds"))
        >>> max(result.rows, key=lambda row: row["words_per_second"])["streams"]
        128
    """

    rows: list[dict[str, Any]]
    table: str
    folder: Path


@takes(BenchArguments)
def bench(arguments: BenchArguments) -> BenchResult:
    """Measure training speed on random text, each combination in a new process. Keep the machine idle.

    Returns:
        A `BenchResult`, with the training tokens per second of each combination.

    Example:
        >>> config = rnnlm_jax.BenchConfig(
        ...     hidden=[8], vocabulary_size=[50], devices=[1], tokens=10_000, seconds=0.1
        ... )
        >>> (row,) = rnnlm_jax.bench(config, "speeds").rows
        >>> row["model"], row["hidden"], row["words_per_second"] > 0
        ('elman', 8, True)
    """
    config, out = arguments.config, arguments.out
    trials = _trials(config)
    if config.distributed.wanted and out is None:
        raise UserError("With several processes, each would make a folder of its own. Add out=FOLDER.")
    writes = [CSV_FILE, LATEX_FILE, PROGRAM_FILE if config.target else PLOT_FILE]
    output = OutputFolder(out, "bench", writes)
    folder = output.path
    rows: list[dict[str, Any]] = []
    for number, trial in enumerate(trials, 1):
        log.info(f"{'Compiling' if config.target else 'Measuring'} {number} of {len(trials)}")
        reply = _measure(trial)
        rows.append(reply["row"])
        # Write after each trial, so that a size that is too large loses no earlier rows.
        if reply["leads"]:
            with output:
                _write(config, rows, output)
    if not reply["leads"]:
        return BenchResult(rows, "", folder)
    table = as_text([column for column in _columns(rows) if any(column.cells)])
    machine = max((row["hardware"] for row in rows), key=lambda hardware: hardware["cores"])
    note = _DRY_RUN_NOTE if config.target else ""
    return BenchResult(rows, f"{table}\n{note}Hardware: {hardware_in_words(machine)}", folder)


def _write(config: BenchConfig, rows: list[dict[str, Any]], output: OutputFolder) -> None:
    folder = output.staged()
    if config.target:
        write_text(folder / PROGRAM_FILE, rows[-1].pop("program"))
    hardware = Column("hardware", "hardware", [hardware_in_words(row["hardware"]) for row in rows])
    columns = [*_columns(rows), hardware]
    write_text(folder / CSV_FILE, as_csv(columns))
    write_text(
        folder / LATEX_FILE,
        as_latex([column for column in columns if column.key not in _NOT_FOR_PAPERS and any(column.cells)]),
    )
    if not config.target:
        _plot(config, rows, folder / PLOT_FILE)
    output.commit({"rows": rows})


def _trials(config: BenchConfig) -> list[dict[str, Any]]:
    train = config.run.train
    trials = []
    for model, precision, words, hidden, classes, streams, devices in product(
        config.models or [config.run.model],
        config.precision or [train.precision],
        config.vocabulary_size,
        config.hidden or [None],
        config.classes or [None],
        config.streams or [train.streams],
        config.devices or [None],
    ):
        run = replace(
            config.run,
            model=replace(
                model,
                hidden=model.hidden if hidden is None else hidden,
                classes=classes if config.classes else model.classes,
            ),
            train=replace(train, streams=streams, precision=precision),
        )
        run.check()
        sizes = {"words": words, "tokens": config.tokens, "devices": devices, "seconds": config.seconds}
        where = {"distributed": asdict(config.distributed), "require_accelerator": config.require_accelerator}
        trials.append({"config": asdict(run), **sizes, **where, "target": config.target})
    return trials


def _measure(trial: dict[str, Any]) -> dict[str, Any]:
    """Run a trial in a new process without a compilation cache, to measure its memory and compile time."""
    with tempfile.TemporaryDirectory() as scratch:
        reply_file = Path(scratch, "reply.json")
        command = [
            sys.executable,
            "-P",
            "-m",
            "rnnlm_jax.benchmarking.trial",
            json.dumps(trial),
            str(reply_file),
        ]
        if status := subprocess.call(command, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}):
            raise UserError(
                f"The measurement ended with status {status}. If memory ran out, use smaller sizes."
            )
        reply = dict(json.loads(reply_file.read_bytes()))
    if "error" in reply:
        raise UserError(reply["error"])
    return reply


def _model_in_words(row: dict[str, Any]) -> str:
    direction = {"backward": "backward ", "both": "bidirectional "}.get(row["direction"], "")
    layers = f"{row['layers']}-layer " if row["layers"] > 1 else ""
    return f"{direction}{layers}{'tied ' if row['tied'] else ''}{row['model']}"


def _columns(rows: list[dict[str, Any]]) -> list[Column]:
    def column(key: str, heading: str, style: str, scale: float = 1) -> Column:
        values = [(row | row.get("spread", {}))[key] for row in rows]
        return Column(heading, heading, [value * scale if value else value for value in values], style)

    return [
        column("vocabulary_size", "vocabulary", ",d"),
        *(column(key, key, "d") for key in ("hidden", "classes", "streams", "devices")),
        *(column(*figure) for figure in (_COUNTS if "target" in rows[0] else _SPEEDS)),
        Column("model", "model", list(map(_model_in_words, rows))),
        Column("precision", "precision", [row["precision"] for row in rows]),
    ]


def _plot(config: BenchConfig, rows: list[dict[str, Any]], path: Path) -> None:
    """Plot speed against the first size that has several values, a line for each combination of the rest."""
    across, *others = [key for key in (*_SIZES, "streams") if len(getattr(config, key)) > 1] or ["devices"]
    lines = defaultdict(list)
    for row in rows:
        point = (row[across], row["words_per_second"], row["spread"]["min"], row["spread"]["max"])
        names = [_model_in_words(row), row["precision"], *(f"{key} {row[key]:,}" for key in others)]
        lines[", ".join(names)].append(point)
    plot_scaling(across, lines, path)
