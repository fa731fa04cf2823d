"""Train a class-factored neural language model.

usage: rnnlm-train [key=value ...]

  rnnlm-train                       the demo, on synthetic text
  rnnlm-train data.train=train.txt data.valid=dev.txt model.hidden=400 out=my-run
  rnnlm-train out=my-run resume=true
  rnnlm-train -m task=ptb model.hidden=100,200 model.classes=50,100 out=my-sweep

  task=                demo, tourist, ptb, xerox, btec, pydocs, europarl or europarl_small
  data.train=          your text, one sentence a line (.gz and .xz too); also data.valid=, data.test=
  data.tokenize=       13a or moses, for raw text; also data.subwords=4000, data.lowercase=, data.encoding=
  data.min_count=      rarer words become <unk>; data.max_vocabulary= caps the size; vocabulary= lists them
  model=               elman, feedforward, lstm, gru, mingru, backward or bidirectional
  model.hidden=        hidden units; also model.layers=, model.tied=true, and model.maxent_size=
  model.classes=       word classes; 1 is a full softmax. Also model.learn_classes=true, model.class_file=
  model.state=         reset (at each sentence) or carry
  train.bptt=          tokens that a gradient flows back (default: the whole window of 16)
  train.max_epochs=    a limit, besides early stopping; also train.max_steps=
  optimizer.name=      row_adagrad, sgd, or any Optax optimiser; recipe=rnnlm is Mikolov's SGD
  recipe=              tuned settings, such as ptb_lstm; seed= is the random seed
  init=                a saved network to go on training, on new text
  devices=             how many to train on (default: all that help); distributed.*= joins hosts
  require_accelerator=true   stop at once if there is no GPU or TPU
  out=                 the run folder (default: a new one under outputs/)
  resume=true          go on with the run, or the sweep, in out=; overwrite=true replaces it

docs/configuration.md lists every key, and how to keep them in YAML (--config-name FILE, --cfg job)."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from rnnlm_jax.cli.app import part_of, process_start, run_command
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.destination import Destination, destination
from rnnlm_jax.cli.overrides import compose, names_text, typed_values
from rnnlm_jax.core.errors import UserError, require_range
from rnnlm_jax.core.files import RUN_FILE, STANDARD_STREAM, user_path
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.models.sampling import sample
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.training.config import VOCABULARY_KEYS, DistributedConfig, RunConfig

Config = TypeVar("Config", bound=RunConfig)

_TABLE_RATES = ("optimizer.input_rate", "optimizer.output_rate", "optimizer.maxent_rate")
_DECAYS = ("optimizer.weight_decay", "optimizer.table_decay")


@dataclass
class TrainKeys(RunConfig):
    out: str | None = None
    overwrite: bool = False
    resume: bool = False
    samples: int | None = None
    devices: int | None = None
    distributed: DistributedConfig = field(default_factory=DistributedConfig)
    profile: bool = False
    require_accelerator: bool = False


def read_keys(arguments: list[str]) -> TrainKeys:
    typed = typed_values(arguments)
    without_demo = arguments if "task" in typed else ["task=custom", *arguments]
    keys = compose("train", TrainKeys(), without_demo if "data.train" in typed else arguments)
    if not keys.resume or keys.out is None:
        return _without_task_sizes(keys, typed)
    folder = user_path(keys.out)
    if (folder / RUN_FILE).exists():
        from rnnlm_jax.training.resuming import stored_config

        # The run's own settings take the place of the defaults, so they need not be typed again.
        return _without_task_sizes(
            compose("train", TrainKeys(**vars(stored_config(folder))), without_demo), typed
        )
    if not names_text(typed):
        raise UserError(
            f"{folder} holds no run to resume. Check the path, or add task= or data.train= to start one."
        )
    return _without_task_sizes(keys, typed)


def _without_task_sizes(keys: TrainKeys, typed: dict[str, str]) -> TrainKeys:
    """With init=, the saved model decides the network and vocabulary: drop a task's or recipe's keys."""
    if keys.init is None:
        return keys
    if model_keys := [key for key in typed if key.partition(".")[0] == "model"]:
        raise UserError(
            f"The network is that of init={keys.init}, and cannot be changed. Leave out {model_keys[0]}=."
        )
    if not keys.resume and not names_text(typed):
        raise UserError("init= needs the text to go on training with. Add data.train=FILE or task=.")
    _reset(keys, (f"data.{name}" for name in VOCABULARY_KEYS), typed)
    return replace(keys, model=ModelConfig())


def without_unused_presets(keys: Config, typed: dict[str, str]) -> Config:
    """Reset the keys that a task or recipe set and the chosen model or optimiser does not use.

    Typed ones stay.
    """
    if "optimizer.name" in typed and not keys.optimizer.row_wise:
        _reset(keys, _TABLE_RATES, typed)
    if {"optimizer.name", "recipe"} <= set(typed):
        tuned_for = compose("train", TrainKeys(), [f"recipe={typed['recipe']}"]).optimizer.name
        # SGD's rates are a thousand times those of adaptive optimisers, and decay is a multiple of the rate.
        if (tuned_for == "sgd") != (keys.optimizer.name == "sgd"):
            _reset(keys, ("optimizer.rate", *_TABLE_RATES, *_DECAYS), typed)
    if {"model", "model.name"} & set(typed):
        from rnnlm_jax.training.origin import unused_layer_keys  # JAX takes seconds to import.

        keys.model.check()
        _reset(keys, unused_layer_keys(keys), typed)
    return keys


def _reset(keys: RunConfig, names: Iterable[str], typed: dict[str, str]) -> None:
    """Give their defaults to those of these dotted keys that were not typed."""
    for key in set(names) - set(typed):
        section, name = key.split(".")
        setattr(getattr(keys, section), name, getattr(getattr(RunConfig(), section), name))


def _run(arguments: list[str]) -> None:
    line = read_command_line("train", TrainKeys(), arguments)
    if line.multirun:
        from rnnlm_jax.cli.sweep import sweep  # Its report needs Matplotlib, which is slow to import.

        return sweep("train", TrainKeys(), line)
    keys = without_unused_presets(read_keys(line.arguments), typed_values(line.arguments))
    line.show_if_asked(keys, without=[] if keys.init is None else ["model"])
    keys.check()
    require_range("samples", keys.samples, 0)
    if keys.resume and keys.out in (None, STANDARD_STREAM):
        raise UserError("resume=true needs the run's folder. Add out=FOLDER.")
    with destination(keys.out, "train") as out:
        _train(keys, out)


def _train(keys: TrainKeys, out: Destination) -> None:
    # JAX takes seconds to import.
    from rnnlm_jax.training.hosts import leads
    from rnnlm_jax.training.run import train

    result = train(
        part_of(keys, RunConfig),
        out.folder,
        resume=keys.resume,
        overwrite=keys.overwrite,
        devices=keys.devices,
        distributed=keys.distributed,
        profile=keys.profile,
        began=process_start(),
        require_accelerator=keys.require_accelerator,
    )
    # Every process holds a part of the model, so all take part in sampling.
    samples = keys.samples
    if samples is None:
        samples = 5 if keys.data.corpus == "demo" else 0
    can_sample = samples > 0 and direction_of(result.model) != "both"
    sentences = list(sample(result.model, samples, seed=keys.seed)) if can_sample else []
    if not leads():
        return
    measure = spoken(result.valid.measure)
    for label, value in (
        (f"Validation {measure}:", result.valid),
        (f"Test {measure}:", result.test),
        ("Training speed:", f"{result.words_per_second:,.0f} words/s"),
        ("Run folder:", result.folder),
    ):
        if value is not None:
            print(label.ljust(len(measure) + 12), value)
    if sentences:
        print("Sampled sentences:", *sentences, sep="\n  ")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)


if __name__ == "__main__":
    sys.exit(main())
