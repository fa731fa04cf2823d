"""`bench`: training speed on random text, for several models, sizes, batches and device counts."""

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

from rnnlm_jax.benchmarking.targets import TARGETS
from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.core.files import PathLike, write_text
from rnnlm_jax.core.machine import hardware_in_words
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.core.plots import plot_scaling
from rnnlm_jax.core.type_checks import type_checked
from rnnlm_jax.core.warning_log import recording_warnings
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.reports.tables import Column, as_csv, as_latex, as_text
from rnnlm_jax.training.config import MAX_STREAMS, DistributedConfig, RunConfig

log = logging.getLogger(__name__)

PLOT_FILE = "scaling.png"
CSV_FILE = "throughput.csv"
LATEX_FILE = "throughput.tex"
PROGRAM_FILE = "step.hlo.txt"
MAX_WORDS = 20_000_000
MAX_TOKENS = 500_000_000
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
    ("product_flops_per_second", "matmul GFLOP/s", ",.0f", 1e-9),
    ("share_of_product_rate", "share", ".0%", 1),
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


@dataclass
class BenchConfig:
    """Settings of `bench`, which measures every combination of the lists' values.

    Attributes:
        hidden: Sizes of the hidden layer. None keeps the model's.
        classes: Numbers of word classes. None is the square root of the vocabulary's size.
        vocabulary_size: Numbers of words, up to 20,000,000.
        devices: Numbers of devices, over all processes. None is all that help.
        tokens: The random text's length, from 10,000 to 500,000,000. Automatic settings follow it.
        seconds: How long to time each combination, at least 0.1.
        run: The settings that the lists do not give.
        models: The networks to compare. If empty, `run.model`.
        streams: Batch sizes, over all devices. If empty, `run.train.streams`.
        precision: Values of `TrainConfig.precision`. If empty, that of `run.train`.
        distributed: How several processes find each other.
        require_accelerator: Refuse to run without a GPU or TPU.
        target: `h100` only compiles each step for that GPU, and gives counts in place of speeds.

    Example:
        >>> models = [rnnlm_jax.ModelConfig("elman"), rnnlm_jax.ModelConfig("lstm")]
        >>> config = rnnlm_jax.BenchConfig(models=models, hidden=[100, 200, 400])
        >>> len(config.models) * len(config.hidden), config.seconds  # measurements, and the time for each
        (6, 10.0)
    """

    hidden: Sequence[int | None] = (200,)
    classes: Sequence[int | None] = (None,)
    vocabulary_size: Sequence[int] = (10_000,)
    devices: Sequence[int | None] = (None,)
    tokens: int = 10_000_000
    seconds: float = 10.0
    run: RunConfig = field(default_factory=RunConfig)
    models: Sequence[ModelConfig] = ()
    streams: Sequence[int | None] = ()
    precision: Sequence[str] = ()
    distributed: DistributedConfig = field(default_factory=DistributedConfig)
    require_accelerator: bool = False
    target: str | None = None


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


@type_checked
@recording_warnings()
def bench(config: BenchConfig, out: PathLike | None = None) -> BenchResult:
    """Measure training speed on random text, each combination in a new process. Keep the machine idle.

    Args:
        config: What to measure. With `config.distributed`, every process makes this same call, and
            process 0 writes.
        out: The folder to write into. By default, a temporary one.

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
    output.commit({**rows[-1], "rows": rows})


def _trials(config: BenchConfig) -> list[dict[str, Any]]:
    require_range("tokens", config.tokens, 10_000, MAX_TOKENS)
    require_range("seconds", config.seconds, 0.1, 86_400)
    for key in _SIZES:
        require(len(getattr(config, key)) > 0, key, "[]", "one value or more")
    config.distributed.check()
    require(config.target in (None, *TARGETS), "target", config.target, " or ".join(TARGETS))
    if config.target and (config.distributed.wanted or config.require_accelerator):
        raise UserError("target= needs no hardware. Leave out distributed.* and require_accelerator.")
    models = config.models or [config.run.model]
    train = config.run.train
    if any(model.class_file is not None or model.learn_classes for model in models):
        raise UserError(
            "Random words have classes from counts only. Leave out model.class_file and model.learn_classes."
        )
    trials = []
    for model, precision, words, hidden, classes, streams, devices in product(
        models,
        config.precision or [train.precision],
        config.vocabulary_size,
        config.hidden,
        config.classes,
        config.streams or [train.streams],
        config.devices,
    ):
        require_range("vocabulary_size", words, 2, MAX_WORDS)
        require_range("devices", devices, 1, MAX_STREAMS)
        run = replace(
            config.run,
            model=replace(model, hidden=model.hidden if hidden is None else hidden, classes=classes),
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
