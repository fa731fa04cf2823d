"""`run_experiment`: from parallel text to a report."""

import logging
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rnnlm_jax.experiment import results_page
from rnnlm_jax.experiment.comparison import Comparison
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts, claimed, describe
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.files import RESULT_FILE, PathLike, write_result
from rnnlm_jax.machine import describe_machine
from rnnlm_jax.training.config import DistributedConfig
from rnnlm_jax.training.joining import join
from rnnlm_jax.training.origin import check_layer_keys
from rnnlm_jax.training.signals import Interrupted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentResult:
    """The rows are as in result.json, and `best` has the highest dev BLEU. `table` is for a terminal."""

    folder: Path
    rows: list[dict[str, Any]]
    further_rows: list[dict[str, Any]]
    best: dict[str, Any]
    table: str
    page: Path


def run_experiment(
    config: ExperimentConfig, out: PathLike | None = None, require_accelerator: bool = False
) -> ExperimentResult:
    """Run into the folder `out` (default: a new one under outputs/), reusing the stages that still hold."""
    began = time.monotonic()
    config.check()
    join(DistributedConfig(), None, require_accelerator)
    check_layer_keys(config)
    config = config.absolute()
    texts = read_texts(config)
    with claimed(out, [RESULT_FILE, *results_page.PRODUCTS]) as stages:
        folder = stages.folder
        log.info(f"Experiment folder: {folder}")
        # Earlier results would pass for these if the run were stopped.
        describe(folder, asdict(config))
        for name in (RESULT_FILE, results_page.PAGE_FILE):
            (folder / name).unlink(missing_ok=True)
        experiment = Comparison(config, texts, stages)
        try:
            experiment.run()
        except KeyboardInterrupt as stop:
            message = f"Stopped. To go on, run rnnlm-experiment resume=true with out= set to {folder}"
            raise Interrupted(message, getattr(stop, "signal_number", 2)) from None
        fields: Facts = experiment.results() | {
            "seconds": time.monotonic() - began,
            "hardware": describe_machine(),
        }
        table = results_page.write_report(folder, config, fields, texts, experiment.translations_of(fields))
        write_result(folder, fields)
        describe(folder, asdict(config), experiment.translators())
    return ExperimentResult(
        folder, fields["rows"], fields["further_rows"], fields["best"], table, folder / results_page.PAGE_FILE
    )
