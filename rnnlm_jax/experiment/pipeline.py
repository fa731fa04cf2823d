"""`run_experiment`: from parallel text to a report."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.machine import describe_machine
from rnnlm_jax.experiment import results_page
from rnnlm_jax.experiment.algorithm import (
    add_attention,
    add_pretrained,
    compare_on_news,
    compare_on_phrases,
    compare_on_tuples,
)
from rnnlm_jax.experiment.comparison import Comparison
from rnnlm_jax.experiment.config import ExperimentArguments, ExperimentConfig
from rnnlm_jax.experiment.description import describe, read_experiment
from rnnlm_jax.experiment.earlier_run import inputs_digest, require_replaceable
from rnnlm_jax.experiment.given_network import open_network
from rnnlm_jax.experiment.language_models import LanguageModels
from rnnlm_jax.experiment.result_plots import Fields
from rnnlm_jax.experiment.stages import PENDING_FOLDER, STAGES_FOLDER, Stages
from rnnlm_jax.experiment.texts import read_news, read_texts
from rnnlm_jax.hypotheses.formats.lines import files_of
from rnnlm_jax.hypotheses.formats.list_reader import recogniser_files
from rnnlm_jax.lm.protocols import PairScorer
from rnnlm_jax.models.pretrained import open_pretrained
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.store.kinds import EXPERIMENT
from rnnlm_jax.store.manifests import holds, write_manifest
from rnnlm_jax.store.migrations import Manifest
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.reading import existing_file
from rnnlm_jax.text.shards import files_behind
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


@takes(ExperimentArguments)
def run_experiment(arguments: ExperimentArguments) -> ExperimentResult:
    """Build a translation system from parallel text, and compare n-grams, networks and mixtures in it.

    Returns:
        An `ExperimentResult`, with each system's BLEU and perplexity.

    Example:
        >>> model, train = rnnlm_jax.ModelConfig(hidden=8), rnnlm_jax.TrainConfig(max_epochs=2)
        >>> config = rnnlm_jax.ExperimentConfig(model=model, train=train, orders=[3], size=5)
        >>> config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "test"
        >>> config.source, config.target = "es", "en"
        >>> config.attention.models, config.attention.hidden, config.attention.max_epochs = ["forward"], 8, 2
        >>> [row["name"] for row in rnnlm_jax.run_experiment(config, "es-en").rows]
        ['ngram-3', 'rnn-3', 'mixture-3', 'translation-3', 'translation-3-search']
    """
    began = time.monotonic()
    config, out = arguments.config, arguments.out
    join(DistributedConfig(), None, arguments.require_accelerator)
    check_layer_keys(config)
    config = config.absolute()
    if config.network is not None:
        # A sweep's best run is recorded, so that resuming and repeating take the same one.
        config = replace(config, network=str(model_in(Path(config.network), announce=True)))
    texts = read_texts(config)
    news = read_news(config, texts)
    given = None if config.network is None else open_network(config, texts, out)
    pretrained = list(map(open_pretrained, config.lm))
    for model in pretrained:
        usable = texts.has_source or not isinstance(model, PairScorer)
        require(usable, "lm", model.source, "a language model, unless the parallel text has its source")
    further = _further_inputs(config)
    inputs = [
        *chain(*texts.files.values()),
        *chain(*(news.files.values() if news else ())),
        *further,
        config.network,
        config.vocabulary,
        *files_behind(
            *(text for text in vars(config.parallel).values() if text and config.is_one_file(text))
        ),
        *config.data.given_models(),
    ]
    writes = [EXPERIMENT.file, STAGES_FOLDER, PENDING_FOLDER, *results_page.PRODUCTS]
    with OutputFolder(out, "experiment", writes, inputs) as output:
        folder = output.path
        earlier = read_experiment(folder) if holds(folder, EXPERIMENT) else None
        has_system = earlier is not None and earlier["system"] is not None
        stages = Stages(folder, keeps_old=has_system, others=list(map(user_path, arguments.reuse)))
        listed = map(Path, filter(None, [config.vocabulary, *config.data.given_models()]))
        models = [given.fingerprint()] if given else []
        made_from = {"inputs": inputs_digest(texts, [*further, *filter(Path.is_file, listed)], models)}
        if earlier is not None and not arguments.overwrite:
            same_inputs = output.earlier_made_from() in (None, {"inputs": digest(made_from["inputs"])})
            require_replaceable(earlier, config, texts, stages, same_inputs, arguments.resume)
        output.keep_finished(made_from, overwrite=True)
        log.info(f"Experiment folder: {folder}")
        with _recorded_as_running(folder, earlier, config):
            lms = LanguageModels(stages, config, texts, given)
            systems = Comparison(stages, config, texts, lms)
            (compare_on_tuples if config.by_tuples else compare_on_phrases)(systems, lms)
            add_attention(systems)
            add_pretrained(systems, pretrained)
            fields: Fields = systems.results(compare_on_news(systems, news) if news else None) | {
                "seconds": time.monotonic() - began,
                "hardware": describe_machine(),
            }
        changed, curves = systems.changed_translations(), systems.mixing_curves()
        table = results_page.write_report(output.staged(), config, fields, texts, changed, curves)
        describe(output.staged(), config, systems.translators())
        # While stages move, neither system is whole. After a kill here, resuming finds all of them made.
        describe(folder, config)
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
def _recorded_as_running(folder: Path, earlier: Manifest | None, config: ExperimentConfig) -> Iterator[None]:
    """Record the settings, for resuming. If they turn out to be invalid, restore the `earlier` record."""
    if earlier is not None and earlier["system"] is not None:
        write_manifest(folder, EXPERIMENT, earlier | {"pending": asdict(config)})
    else:
        describe(folder, config)
    try:
        yield
    except KeyboardInterrupt as stop:
        message = f"Stopped. To go on, run rnnlm-experiment resume=true with out= set to {folder}"
        raise Interrupted(message, getattr(stop, "signal_number", 2)) from None
    except UserError:
        if earlier is not None:
            write_manifest(folder, EXPERIMENT, earlier)
        elif not (folder / STAGES_FOLDER).exists():
            (folder / EXPERIMENT.file).unlink()
        raise
