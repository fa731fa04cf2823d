"""`train`: from settings to a finished run folder."""

import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.keys import key_values
from rnnlm_jax.core.warning_log import recording_warnings, warn
from rnnlm_jax.lm.perplexity import Perplexity, measure_for
from rnnlm_jax.neural.kernels.loading import start_compiling
from rnnlm_jax.neural.output.choice import wants_kernels
from rnnlm_jax.neural.storage.run_folder import describe_run
from rnnlm_jax.store.kinds import RESULT, RUN
from rnnlm_jax.store.manifests import holds, read_manifest
from rnnlm_jax.text.dataset import Dataset
from rnnlm_jax.training import hosts
from rnnlm_jax.training.config import (
    CUSTOM_OPTIMIZER,
    OptimizerConfig,
    RunConfig,
    TrainArguments,
)
from rnnlm_jax.training.devices import make_stepper
from rnnlm_jax.training.joining import join
from rnnlm_jax.training.loop import Trainer, perplexity_of
from rnnlm_jax.training.monitoring.reporter import Reporter, words_per_second
from rnnlm_jax.training.origin import find_origin
from rnnlm_jax.training.resuming import check_resumable, comparable_settings, run_folder
from rnnlm_jax.training.schedule import Progress
from rnnlm_jax.training.step.stepper import Stepper

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    """The network that `train` made, at its lowest validation perplexity.

    Attributes:
        model: The network: a `LanguageModel`, or for `attention` a `PairScorer`.
        folder: The run folder, for `load` and for resuming.
        valid: Its perplexity on the validation text.
        test: Its perplexity on the test text, or None if there was none.
        words_per_second: Training tokens, with `</s>`, per second. Compiling, validating and saving are not
            timed.
        epochs: An entry for each epoch, as in result.json, with `epoch` and `valid_perplexity`.
        validations: The same for every validation, with those of `train.valid_steps`.

    Example:
        >>> data, model = rnnlm_jax.DataConfig("train.txt", "dev.txt"), rnnlm_jax.ModelConfig(hidden=8)
        >>> result = rnnlm_jax.train(rnnlm_jax.RunConfig(data, model, rnnlm_jax.TrainConfig(max_epochs=2)))
        >>> len(result.epochs), result.valid.tokens, result.test
        (2, 21, None)
    """

    model: Any
    folder: Path
    valid: Perplexity
    test: Perplexity | None
    words_per_second: float
    epochs: list[dict[str, Any]]
    validations: list[dict[str, Any]]


@takes(TrainArguments)
def train(arguments: TrainArguments) -> TrainResult:
    """Train a neural language model, and save it in a run folder.

    SIGINT and SIGTERM save the run, and then raise `KeyboardInterrupt`.

    Returns:
        A `TrainResult`, with the best network and its perplexities.

    Raises:
        UserError: If the settings or the input are bad, a required accelerator is missing, or training
            diverged.

    Example:
        >>> config = rnnlm_jax.RunConfig(
        ...     data=rnnlm_jax.DataConfig(train="train.txt", valid="dev.txt"),
        ...     model=rnnlm_jax.ModelConfig(hidden=8),
        ...     train=rnnlm_jax.TrainConfig(max_epochs=2),
        ... )
        >>> result = rnnlm_jax.train(config, "new-run")
        >>> result.valid.perplexity < len(result.model.vocabulary)  # better than guessing
        True
    """
    return run_training(arguments)


@recording_warnings()
def run_training(arguments: TrainArguments, rate_scale: float = 1.0) -> TrainResult:
    """As `train`. A new run begins with all rates times `rate_scale`."""
    began = time.monotonic() if arguments.began is None else arguments.began
    config, out, schedule = arguments.config, arguments.out, arguments.schedule
    if arguments.optimizer is not None:
        # The transformation has its own rates and decay.
        config = replace(config, optimizer=OptimizerConfig(CUSTOM_OPTIMIZER, 1.0, clip=config.optimizer.clip))
    platform = join(arguments.distributed, arguments.devices, arguments.require_accelerator)
    if wants_kernels(platform, config.train.word_layer):
        # On a first run they compile while the corpus is encoded.
        start_compiling()
    with hosts.as_one_of_several(), ExitStack() as claims:
        with hosts.together():
            origin = find_origin(config, user_path(out) if arguments.resume and out else None, platform)
        config, dataset, network, _ = origin
        texts = {"train": dataset.train.fingerprint(), "valid": dataset.valid.fingerprint()}
        hosts.require_same(
            {
                **comparable_settings(config),
                "devices": arguments.devices,
                "whether there is a data.test": bool(dataset.test),
            }
            | {f"the words of data.{split}": fingerprint for split, fingerprint in texts.items()}
        )
        stepper = make_stepper(network, config, arguments.devices, arguments.optimizer)

        outputs = []

        def open_folder() -> str:
            outputs.append(
                claims.enter_context(run_folder(out, config, arguments.resume or arguments.overwrite))
            )
            if arguments.overwrite:
                outputs[0].remove_earlier()
            folder = outputs[0].path
            if holds(folder, RUN):
                check_resumable(read_manifest(folder, RUN), config, texts)
            elif arguments.resume:
                warn(f"{folder} holds no run to resume: starting from the beginning.")
            _announce(config, dataset, stepper, folder)
            describe_run(outputs[0].staged(), stepper.network, asdict(config), texts, dataset.normalizer)
            outputs[0].commit(None)
            return str(folder)

        folder = Path(hosts.on_leader(open_folder))
        hosts.require_visible(folder / RUN.file)
        measure = measure_for(config.model.direction)
        reporter = Reporter(folder, dataset.trained_tokens(), measure, key_values(config), arguments.profile)
        rate = config.optimizer.rate or 1.0
        factors = None if schedule is None else (lambda step: float(schedule(step)) / rate)
        trainer = Trainer(origin, stepper, folder, reporter, began, arguments.callbacks, rate_scale, factors)
        # An earlier result would pass for this one's if the run were stopped.
        hosts.on_leader(lambda: (folder / RESULT.file).unlink(missing_ok=True))
        model = trainer.train()
        model.path = folder
        *earlier, last = trainer.progress.validations
        result = TrainResult(
            model=model,
            folder=folder,
            valid=perplexity_of(model, dataset.valid),
            test=None if dataset.test is None else perplexity_of(model, dataset.test),
            words_per_second=words_per_second(trainer.progress),
            epochs=[*(record for record in earlier if record.get("ends_epoch", True)), last],
            validations=trainer.progress.validations,
        )
        hosts.on_leader(lambda: outputs[0].commit(_fields(result, dataset, stepper, trainer.progress)))
    return result


def _fields(result: TrainResult, dataset: Dataset, stepper: Stepper, progress: Progress) -> dict[str, Any]:
    return {
        "valid": result.valid.as_dict() | {"held_out": dataset.held_out},
        **({"test": result.test.as_dict()} if result.test else {}),
        "words_per_second": result.words_per_second,
        "steps": progress.steps,
        "vocabulary_size": len(dataset.vocabulary),
        "classes": len(stepper.network.classes),
        **progress.setup,
        "epochs": result.epochs,
        "validations": result.validations,
    }


def _announce(config: RunConfig, dataset: Dataset, stepper: Stepper, folder: Path) -> None:
    window, streams = stepper.shape
    classes = len(stepper.network.classes)
    model = config.model
    traits = [f"attention with {model.cell_name}" if model.attends else model.name]
    if model.channel:
        traits.append("channel")
    if model.direction == "backward":
        traits.append("backward")
    elif model.direction == "both":
        traits.append("bidirectional (its figures are pseudo-perplexities)")
    size = f"{model.layers} x {model.hidden}" if model.layers > 1 else f"{model.hidden}"
    traits.append(f"{size} hidden, {classes} classes")
    if model.tied:
        traits.append("tied embeddings")
    if model.maxent_size:
        traits.append(f"{model.maxent_size:,} maximum-entropy weights")
    traits.append(f"state {model.state}, dropout {config.train.dropout:g}")
    if config.init:
        traits.append(f"from {config.init}")
    log.info(
        f"Text: {dataset.train.tokens:,} tokens, {len(dataset.vocabulary):,} words in the vocabulary\n"
        f"Network: {', '.join(traits)}\n"
        f"Steps: {streams} streams x {window} words, {config.optimizer.name}, "
        f"{'fast path' if stepper.fast else 'dense oracle'}, {config.train.precision}\n"
        f"Devices: {len(stepper.devices)} x {stepper.devices[0].device_kind}"
        f"{f', in {jax.process_count()} processes' if jax.process_count() > 1 else ''}\n"
        f"Run folder: {folder}"
    )
    if not stepper.row_wise:
        warn(
            f"optimizer.name={config.optimizer.name} falls back to dense updates of both vocabulary tables, "
            "which is slower. Only row_adagrad and plain sgd update just the rows in use."
        )
