"""The stages that make an experiment's n-gram models, networks and mixtures."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rnnlm_jax.core.files import RUN_FILE
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.given_network import network_stage
from rnnlm_jax.experiment.stages import Facts, Stage, Stages, contents_of
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.models.mixing import mix
from rnnlm_jax.models.mixture_folder import relocate_mixture
from rnnlm_jax.neural.cells.base import make_cell
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.sharding.devices import default_platform
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.run import train_ngram
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.coverage import TextOptions
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import read_subwords, save_normalizer
from rnnlm_jax.text.word_list import read_word_list
from rnnlm_jax.training.automatic import gains_from_decay, with_precision
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.run import train

TEXT_FILE = "target.txt"


def text_needs(config: ExperimentConfig, texts: Texts, part: str) -> list[Any]:
    """What the stage that writes this part's target text depends on."""
    normalizer = config.data.normalizer()
    needs: list[Any] = [texts.target(part).fingerprint]
    if normalizer != Normalizer():
        needs.append(repr(texts.normalizers[-1]) if texts.is_raw else normalizer)
    return needs


def truecaser_stage(texts: Texts, stages: Stages) -> Stage | None:
    """Its folders `source` and `target` have each language's truecaser, for the models and for new text."""
    if not texts.data.truecases:
        return None

    def save(out: Path) -> None:
        for side, normalizer in zip(("target", "source"), texts.normalizers[::-1], strict=False):
            save_normalizer(normalizer, out / side)

    return stages.run("text-truecasers", list(map(repr, texts.normalizers)), save)


class LanguageModels:
    """Each stage's folder is a model, and its facts have the dev `perplexity`. None reads the test text.

    With the stage of the `tuples`, the models are of tuples. Dev has no tuples, so networks then validate on
    a held-out part of the training text. A `given` network takes the place of all that would be trained.
    """

    def __init__(
        self,
        config: ExperimentConfig,
        texts: Texts,
        stages: Stages,
        tuples: Stage | None = None,
        given: NeuralModel | None = None,
    ) -> None:
        self._config, self._stages = config, stages
        self._of_tuples = tuples is not None
        self._suffix = "-tuples" if self._of_tuples else ""

        def text(part: str) -> Stage:
            needs = text_needs(config, texts, part)
            return stages.run(f"text-{part}", needs, lambda out: texts.write_target(part, out / TEXT_FILE))

        self._texts = [tuples] if tuples else [text("train"), text("dev")]
        self._limits: dict[str, Any] = (
            {}
            if tuples
            else {"min_count": config.data.min_count, "max_vocabulary": config.data.max_vocabulary}
        )
        self._words = config.vocabulary
        self._word_needs = (
            [] if config.vocabulary is None else [sorted(read_word_list(config.vocabulary, config.data))]
        )
        self._reading: dict[str, Any] = {}
        if not tuples:
            self._reading = {
                key: getattr(texts.normalizers[-1], key) for key in ("lowercase", "tokenize", "language")
            }
            if truecasers := truecaser_stage(texts, stages):
                self._reading["truecaser"] = str(truecasers.folder / "target")
        self.has_order = "model.order" in make_cell(given.network.config if given else config.model).uses
        self._given = None
        if given is not None:
            dev = self._texts[-1]
            self._given = network_stage(given, stages, dev, texts.target("dev"))
        # `data.subwords` for the networks, and for the n-grams that are mixed with them.
        self._subwords = config.data.subwords
        self._subword_needs: list[Any] = []
        if self._given and given and given.normalizer.subwords:
            self._subwords = str(self._given.folder)
        if isinstance(self._subwords, str):
            self._subword_needs = [read_subwords(self._subwords).digest]
        elif self._subwords:
            self._subword_needs = [self._subwords]

    @property
    def has_subwords(self) -> bool:
        return self._subwords is not None

    def _data(self, **limits: Any) -> DataConfig:
        files: dict[str, Any] = dict(
            zip(("train", "valid"), (str(stage.folder / TEXT_FILE) for stage in self._texts), strict=False)
        )
        # The experiment has looked at the lines itself.
        checks: dict[str, Any] = {"verbatim": True, "max_oov": self._config.data.max_oov}
        return DataConfig(**files | self._reading | self._limits | limits | checks)

    def ngram(self, order: int, smoothing: str, to_mix: bool = False) -> Stage:
        """Of words, as the decoder needs; but one that is `to_mix` has the networks' subwords."""
        cuts = to_mix and self.has_subwords

        def build(out: Path) -> Facts:
            data = self._data(subwords=self._subwords if cuts else None)
            result = train_ngram(data, NgramConfig(order, smoothing), out, vocabulary=self._words)
            return {"perplexity": result.valid.perplexity if result.valid else None}

        return self._stages.run(
            f"ngram-{order}-{smoothing}{'-subwords' if cuts else self._suffix}",
            [*self._texts, self._limits, *self._word_needs, *(self._subword_needs if cuts else ())],
            build,
        )

    def network(self, order: int, min_count: int | None = None) -> Stage:
        """`order` is a feed-forward network's, or else the steps of BPTT, which the thesis calls an order."""
        if self._given is not None:
            return self._given
        config = self._config
        limits = {"min_count": min_count} if min_count else {}
        # The papers that an experiment repeats have classes from counts.
        model = replace(config.model, learn_classes=bool(config.model.learn_classes))
        settings = with_precision(config.train, model, default_platform())
        if self.has_order:
            model = replace(model, order=order)
        elif "train.bptt" in make_cell(model).uses:
            settings = replace(settings, bptt=order)
        else:
            order = min(config.all_orders)
        if self._of_tuples:
            model = replace(model, class_file=None)
        optimizer = config.optimizer
        if optimizer.weight_decay is None and not gains_from_decay(model, optimizer):
            # The same network as with an explicit 0, under which stored stages are keyed.
            optimizer = replace(optimizer, weight_decay=0.0)

        def build(out: Path) -> Facts:
            run = RunConfig(
                self._data(**limits, subwords=self._subwords),
                model,
                settings,
                optimizer,
                config.seed,
                vocabulary=self._words,
            )
            result = train(run, out, resume=(out / RUN_FILE).exists())
            return {"perplexity": None if self._of_tuples else result.valid.perplexity}

        described = [
            replace(model, class_file=None),
            contents_of(model.class_file),
            settings,
            optimizer,
        ]
        cutoff = f"-k{min_count}" if min_count else ""
        name = f"network-{order}{cutoff}{self._suffix}"
        return self._stages.run(
            name,
            [
                *self._texts,
                self._limits | limits,
                *described,
                config.seed,
                *self._word_needs,
                *self._subword_needs,
            ],
            build,
            resumes=True,
            revision=2 if self._of_tuples else 1,
        )

    def mixture(self, network: Stage, ngram: Stage) -> Stage:
        models = [network.folder, ngram.folder]

        def build(out: Path) -> Facts:
            result = mix(models, self._data().valid, out, options=TextOptions(verbatim=True, max_oov=1))
            assert result.mixed is not None
            return {"perplexity": result.mixed.perplexity, "lambda": result.weights[0]}

        name = f"mixture-{network.folder.name}-{ngram.folder.name}"
        relocate = partial(relocate_mixture, paths=models)
        return self._stages.run(name, [network, ngram, self._texts[-1]], build, relocate=relocate)
