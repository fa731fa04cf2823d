"""The stages that make an experiment's n-gram models, networks and mixtures."""

from dataclasses import replace
from pathlib import Path

from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts, Stage, Stages, contents_of
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.files import RUN_FILE
from rnnlm_jax.lm.mixing import mix
from rnnlm_jax.neural.cell import make_cell
from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.run import train_ngram
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.run import train

TEXT_FILE = "target.txt"


class LanguageModels:
    """Each stage's folder is a model, and its facts have the dev `perplexity`. None reads the test text."""

    def __init__(self, config: ExperimentConfig, texts: Texts, stages: Stages) -> None:
        self._config, self._stages = config, stages

        def text(part: str) -> Stage:
            target = texts.target(part)
            return stages.run(f"text-{part}", [target.fingerprint], lambda out: target.write(out / TEXT_FILE))

        self._train, self._dev = text("train"), text("dev")
        self._vocabulary = DataConfig(
            min_count=config.data.min_count, max_vocabulary=config.data.max_vocabulary
        )
        train_file, dev_file = (str(stage.folder / TEXT_FILE) for stage in (self._train, self._dev))
        self._data = replace(self._vocabulary, train=train_file, valid=dev_file)
        self.has_order = "model.order" in make_cell(config.model).uses

    def ngram(self, order: int, smoothing: str) -> Stage:
        def build(out: Path) -> Facts:
            result = train_ngram(self._data, NgramConfig(order, smoothing), out)
            assert result.valid is not None
            return {"perplexity": result.valid.perplexity}

        return self._stages.run(
            f"ngram-{order}-{smoothing}", [self._train, self._dev, self._vocabulary], build
        )

    def network(self, order: int) -> Stage:
        """The thesis calls the steps of BPTT a network's order."""
        config = self._config
        model, settings = config.model, config.train
        if self.has_order:
            model = replace(model, order=order)
        else:
            settings = replace(settings, bptt=order)

        def build(out: Path) -> Facts:
            run = RunConfig(self._data, model, settings, config.optimizer, config.seed)
            return {"perplexity": train(run, out, resume=(out / RUN_FILE).exists()).valid.perplexity}

        described = [
            replace(model, class_file=None),
            contents_of(model.class_file),
            settings,
            config.optimizer,
        ]
        needs = [self._train, self._dev, self._vocabulary, *described, config.seed]
        return self._stages.run(f"network-{order}", needs, build, resumes=True)

    def mixture(self, network: Stage, ngram: Stage) -> Stage:
        def build(out: Path) -> Facts:
            result = mix([network.folder, ngram.folder], self._data.valid, out)
            assert result.mixed is not None
            return {"perplexity": result.mixed.perplexity, "lambda": result.weights[0]}

        name = f"mixture-{network.folder.name}-{ngram.folder.name}"
        return self._stages.run(name, [network, ngram, self._dev], build)
