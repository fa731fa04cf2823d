"""`run_experiment`: from parallel text to a report."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import EXPERIMENT_FILE, PathLike, user_path, write_json
from rnnlm_jax.core.machine import describe_machine
from rnnlm_jax.core.output import OutputFolder, digest
from rnnlm_jax.core.type_checks import type_checked
from rnnlm_jax.core.warning_log import recording_warnings
from rnnlm_jax.experiment import results_page
from rnnlm_jax.experiment.comparison import Comparison
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.earlier_run import inputs_digest, require_replaceable
from rnnlm_jax.experiment.given_network import open_network
from rnnlm_jax.experiment.resources import check_resources
from rnnlm_jax.experiment.stages import (
    PENDING_FOLDER,
    STAGES_FOLDER,
    VERSION,
    Facts,
    Stages,
    describe,
    read_description,
)
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.hypotheses.formats.lines import files_of
from rnnlm_jax.hypotheses.formats.list_reader import recogniser_files
from rnnlm_jax.models.pretrained import PretrainedModel
from rnnlm_jax.text.reading import existing_file
from rnnlm_jax.training.config import DistributedConfig
from rnnlm_jax.training.joining import join
from rnnlm_jax.training.origin import check_layer_keys
from rnnlm_jax.training.selection import model_in
from rnnlm_jax.training.signals import Interrupted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentResult:
    """The systems that `run_experiment` compared.

    Attributes:
        folder: The experiment's folder, which `translate` and `Translator` take as `system`.
        rows: The main systems, as in result.json. BLEU is from 0 to 100. Perplexities are per token, with
            `</s>` and without unknown words.
        further_rows: The other systems, such as those with both an n-gram and a network as features.
        best: The row with the highest dev BLEU. The lower dev perplexity wins a tie.
        table: The results as text for a terminal.
        page: The HTML report.

    Example:
        >>> model, train = rnnlm_jax.ModelConfig(hidden=8), rnnlm_jax.TrainConfig(max_epochs=2)
        >>> config = rnnlm_jax.ExperimentConfig(model=model, train=train, target="en", orders=[3])
        >>> config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "dev"
        >>> config.nbest.dev = config.nbest.test = "dev.nbest"
        >>> config.lm_feature = "none"  # the lists have no language model to replace
        >>> result = rnnlm_jax.run_experiment(config, "rescored")
        >>> round(result.best["dev_bleu"]), result.page.name
        (100, 'report.html')
    """

    folder: Path
    rows: list[dict[str, Any]]
    further_rows: list[dict[str, Any]]
    best: dict[str, Any]
    table: str
    page: Path


@type_checked
@recording_warnings()
def run_experiment(
    config: ExperimentConfig,
    out: PathLike | None = None,
    require_accelerator: bool = False,
    *,
    reuse: Sequence[PathLike] = (),
    resume: bool = False,
    overwrite: bool = False,
) -> ExperimentResult:
    """Build a translation system from parallel text, and compare n-grams, networks and mixtures in it.

    Args:
        config: The texts, the first pass and the models to compare.
        out: The experiment's folder. By default, a new one under outputs/. Stages that are there already are
            reused if their inputs and settings have not changed.
        require_accelerator: Refuse to run without a GPU or TPU.
        reuse: Other experiments' folders. A finished stage of theirs with the same inputs and settings is
            copied rather than made again. They are only read, and may be missing or still running.
        resume: Allow `config` to add rows to a finished experiment in `out`.
        overwrite: Replace a finished experiment in `out` that had other settings or inputs.

    Returns:
        An `ExperimentResult`, with each system's BLEU and perplexity.

    Example:
        >>> model, train = rnnlm_jax.ModelConfig(hidden=8), rnnlm_jax.TrainConfig(max_epochs=2)
        >>> config = rnnlm_jax.ExperimentConfig(model=model, train=train, orders=[3], size=5)
        >>> config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "test"
        >>> config.source, config.target = "es", "en"
        >>> [row["name"] for row in rnnlm_jax.run_experiment(config, "es-en").rows]
        ['ngram-3', 'rnn-3', 'mixture-3']
    """
    began = time.monotonic()
    config.check()
    join(DistributedConfig(), None, require_accelerator)
    check_layer_keys(config)
    config = config.absolute()
    if config.network is not None:
        # A sweep's best run is recorded, so that resuming and repeating take the same one.
        config = replace(config, network=str(model_in(Path(config.network), announce=True)))
    texts = read_texts(config)
    given = None if config.network is None else open_network(config, texts, out)
    pretrained = list(map(PretrainedModel, config.lm))
    further = _further_inputs(config)
    inputs = [
        *chain(*texts.files.values()),
        *further,
        config.network,
        config.vocabulary,
        *(text for text in vars(config.parallel).values() if text and config.is_one_file(text)),
        *config.data.given_models(),
    ]
    writes = [EXPERIMENT_FILE, STAGES_FOLDER, PENDING_FOLDER, *results_page.PRODUCTS]
    with OutputFolder(out, "experiment", writes, inputs, VERSION) as output:
        folder = output.path
        earlier = read_description(folder) if (folder / EXPERIMENT_FILE).exists() else None
        has_system = earlier is not None and earlier["system"] is not None
        stages = Stages(folder, keeps_old=has_system, others=list(map(user_path, reuse)))
        listed = map(Path, filter(None, [config.vocabulary, *config.data.given_models()]))
        models = [given.fingerprint()] if given else []
        made_from = {"inputs": inputs_digest(texts, [*further, *filter(Path.is_file, listed)], models)}
        if earlier is not None and not overwrite:
            same_inputs = output.earlier_made_from() in (None, {"inputs": digest(made_from["inputs"])})
            require_replaceable(earlier, config, texts, stages, same_inputs, resume)
        output.keep_finished(made_from, overwrite=True)
        log.info(f"Experiment folder: {folder}")
        estimates = check_resources(config, texts, stages)
        with _recorded_as_running(folder, earlier, config):
            experiment = Comparison(config, texts, stages, given, pretrained)
            experiment.run()
        fields: Facts = experiment.results() | {
            "seconds": time.monotonic() - began,
            "estimates": estimates,
            "hardware": describe_machine(),
        }
        changed = experiment.translations_of(fields)
        curves = experiment.mixing_curves()
        table = results_page.write_report(output.staged(), config, fields, texts, changed, curves)
        describe(output.staged(), asdict(config), experiment.translators())
        # While stages move, neither system is whole. After a kill here, resuming finds all of them made.
        describe(folder, asdict(config))
        stages.adopt()
        output.commit(fields)
    return ExperimentResult(
        folder, fields["rows"], fields["further_rows"], fields["best"], table, folder / results_page.PAGE_FILE
    )


def _further_inputs(config: ExperimentConfig) -> list[Path]:
    """The files that only later stages read, checked before any work."""
    paths = [
        config.align.file,
        config.phrases.table,
        config.phrases.reordering_table,
        config.model.class_file,
    ]
    paths += [*vars(config.nbest).values(), *vars(config.graphs).values()]
    files = [
        existing_file(file)
        for path in paths
        if path
        for file in recogniser_files(path) or files_of(path, ".wg")
    ]
    for file in files:
        if not file.is_file():
            raise UserError(f"{file} is a pipe or a device, which cannot be read twice. Save it to a file.")
    return files


@contextmanager
def _recorded_as_running(folder: Path, earlier: Facts | None, config: ExperimentConfig) -> Iterator[None]:
    """Record the settings, for resuming. If they turn out to be invalid, restore the `earlier` record."""
    if earlier is not None and earlier["system"] is not None:
        describe(folder, earlier["config"], earlier["system"], pending=asdict(config))
    else:
        describe(folder, asdict(config))
    try:
        yield
    except KeyboardInterrupt as stop:
        message = f"Stopped. To go on, run rnnlm-experiment resume=true with out= set to {folder}"
        raise Interrupted(message, getattr(stop, "signal_number", 2)) from None
    except UserError:
        if earlier is not None:
            write_json(folder / EXPERIMENT_FILE, earlier)
        elif not (folder / STAGES_FOLDER).exists():
            (folder / EXPERIMENT_FILE).unlink()
        raise
