"""The stages that make an experiment's n-gram models, networks and mixtures. None reads the test text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.given_network import given_network
from rnnlm_jax.experiment.inputs import InputFile, TargetText
from rnnlm_jax.experiment.perplexities import Figures
from rnnlm_jax.experiment.stages import Stage, Stages, stage
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.models.mixing import mix
from rnnlm_jax.models.mixture_folder import relocate_mixture
from rnnlm_jax.neural.cells.base import make_cell
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.sharding.devices import default_platform
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.run import train_ngram
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.coverage import TextOptions
from rnnlm_jax.text.normalizer_models import read_subwords, save_normalizer
from rnnlm_jax.text.word_list import read_word_list
from rnnlm_jax.training.automatic import gains_from_decay, with_precision, with_schedule
from rnnlm_jax.training.config import OptimizerConfig, RunConfig, TrainConfig
from rnnlm_jax.training.run import train

TEXT_FILE = "target.txt"


@dataclass(frozen=True)
class ModelText:
    """What language models are made from: the stages of the training text and of any dev text."""

    stages: Sequence[Stage[object]]
    reading: DataConfig  # without the files
    vocabulary: str | None
    of_tuples: bool = False

    @property
    def identity(self) -> list[object]:
        data = self.reading
        limits = {"min_count": data.min_count, "max_vocabulary": data.max_vocabulary}
        if self.of_tuples:
            limits = {"min_count": data.min_count} if data.min_count > 1 else {}
        words = [] if self.vocabulary is None else [sorted(read_word_list(self.vocabulary, data))]
        subwords = read_subwords(data.subwords).digest if isinstance(data.subwords, str) else data.subwords
        return [*self.stages, limits, *words, *filter(None, [subwords])]

    def data(self) -> DataConfig:
        train, *dev = (str(made.folder / TEXT_FILE) for made in self.stages)
        # The experiment has looked at the lines itself.
        return replace(
            self.reading, train=train, valid=next(iter(dev), None), encoding="utf-8", verbatim=True
        )

    def with_reading(self, **changes: Any) -> "ModelText":
        return replace(self, reading=replace(self.reading, **changes))


class LanguageModels:
    """Chooses each model's inputs.

    With the stage of the `tuples`, the models are of tuples. Dev has no tuples, so networks then validate on
    a held-out part of the training text. A `given` network takes the place of all that would be trained.
    """

    def __init__(
        self,
        stages: Stages,
        config: ExperimentConfig,
        texts: Texts,
        given: NeuralModel | None = None,
        tuples: Stage[object] | None = None,
    ) -> None:
        self._config, self._stages = config, stages
        self._suffix = "-tuples" if tuples else ""
        if tuples:
            self._text = ModelText([tuples], DataConfig(max_oov=config.data.max_oov), None, of_tuples=True)
        else:
            parts = [_write_text(stages, TargetText(texts, part)) for part in ("train", "dev")]
            truecasers = truecaser_stage(stages, texts)
            truecaser = str(truecasers.folder / "target") if truecasers else None
            reading = replace(
                config.data,
                corpus=None,
                field=None,
                language=texts.normalizers[-1].language,
                truecaser=truecaser,
            )
            self._text = ModelText(parts, reading, config.vocabulary)
        self._has_order = "model.order" in make_cell(given.network.config if given else config.model).uses
        self.kind = "feedforward" if self._has_order else "rnn"
        self._given = None
        if given is not None:
            self._given = given_network(stages, given, self._text.stages[-1], texts.target("dev"))
            if given.normalizer.subwords:
                self._text = self._text.with_reading(subwords=str(self._given.folder))
        self.has_subwords = self._text.reading.subwords is not None

    def ngram(self, order: int, smoothing: str) -> Stage[Figures]:
        """Of words, as the decoder needs."""
        text = self._text.with_reading(subwords=None)
        return _count_ngrams(self._stages, text, order=order, smoothing=smoothing, suffix=self._suffix)

    def network(self, order: int, min_count: int | None = None) -> Stage[Figures]:
        """`order` is a feed-forward network's, or else the steps of BPTT, which the thesis calls an order."""
        if self._given is not None:
            return self._given
        config = self._config
        # The papers that an experiment repeats have classes from counts.
        model = replace(config.model, learn_classes=bool(config.model.learn_classes), class_file=None)
        settings = with_schedule(with_precision(config.train, model, default_platform()))
        if self._has_order:
            model = replace(model, order=order)
        elif "train.bptt" in make_cell(model).uses:
            settings = replace(settings, bptt=order)
        else:
            order = min(config.all_orders)
        optimizer = config.optimizer
        if optimizer.weight_decay is None and not gains_from_decay(model, optimizer):
            # It is the same network as with an explicit 0, and so the same stage.
            optimizer = replace(optimizer, weight_decay=0.0)
        text = self._text.with_reading(min_count=min_count) if min_count else self._text
        classes = InputFile(None if text.of_tuples else config.model.class_file)
        name = f"{order}{f'-k{min_count}' if min_count else ''}{self._suffix}"
        return _train_network(self._stages, text, model, classes, settings, optimizer, config.seed, name=name)

    def mixture(self, network: Stage[Figures], order: int, smoothing: str) -> Stage[Figures]:
        """With an n-gram model that has the network's subwords, if it has any."""
        suffix = "-subwords" if self.has_subwords else ""
        ngram = _count_ngrams(self._stages, self._text, order=order, smoothing=smoothing, suffix=suffix)
        return _mix(self._stages, network, ngram, self._text.stages[-1])


def truecaser_stage(stages: Stages, texts: Texts) -> Stage[None] | None:
    """Its folders `source` and `target` have each language's truecaser, for the models and for new text."""
    return (
        _save_truecasers(stages, *map(repr, texts.normalizers), texts=texts) if texts.data.truecases else None
    )


@stage("text-truecasers")
def _save_truecasers(out: Path, *normalizers: str, texts: Texts) -> None:
    for side, normalizer in zip(("target", "source"), texts.normalizers[::-1], strict=False):
        save_normalizer(normalizer, out / side)


@stage("text-{text.part}")
def _write_text(out: Path, text: TargetText) -> None:
    text.texts.write_target(text.part, out / TEXT_FILE)


@stage("ngram-{order}-{smoothing}{suffix}")
def _count_ngrams(out: Path, text: ModelText, *, order: int, smoothing: str, suffix: str) -> Figures:
    result = train_ngram(text.data(), NgramConfig(order, smoothing), out, vocabulary=text.vocabulary)
    return Figures(result.valid.perplexity if result.valid else None)


@stage("network-{name}", resumes=True)
def _train_network(
    out: Path,
    text: ModelText,
    model: ModelConfig,
    classes: InputFile,
    settings: TrainConfig,
    optimizer: OptimizerConfig,
    seed: int,
    *,
    name: str,
) -> Figures:
    model = replace(model, class_file=classes.path)
    run = RunConfig(text.data(), model, settings, optimizer, seed, vocabulary=text.vocabulary)
    result = train(run, out, resume=holds(out, RUN))
    return Figures(None if text.of_tuples else result.valid.perplexity)


def _relocate(out: Path, network: Stage[Figures], ngram: Stage[Figures], _: object) -> None:
    relocate_mixture(out, [network.folder, ngram.folder])


@stage("mixture-{network.folder.name}-{ngram.folder.name}", relocate=_relocate)
def _mix(out: Path, network: Stage[Figures], ngram: Stage[Figures], dev: Stage[object]) -> Figures:
    options = TextOptions(verbatim=True, max_oov=1)
    result = mix([network.folder, ngram.folder], dev.folder / TEXT_FILE, out, options=options)
    return Figures(result.mixed.perplexity if result.mixed else None, result.weights[0])
