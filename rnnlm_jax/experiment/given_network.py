"""The stages that take a network which the user has trained already."""

import shutil
from dataclasses import replace
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.perplexities import Figures, totals_on, unknown_tokens
from rnnlm_jax.experiment.stages import PENDING_FOLDER, STAGES_FOLDER, Stage, Stages, stage
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.lm.sentence_scores import in_units_of
from rnnlm_jax.models.loading import open_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.storage import checkpoints
from rnnlm_jax.store.kinds import RESULT, RNNLM_FILE, RUN, VOCABULARY_FILE
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.text.coverage import word_changed_by
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import NORMALIZER_FILES
from rnnlm_jax.text.sentences import Sentences


def open_network(config: ExperimentConfig, texts: Texts, out: PathLike | None) -> NeuralModel:
    """Open `config.network`, and refuse it unless it suits the experiment in `out`."""
    assert config.network is not None
    given = f"network={config.network}"
    model = open_model(Path(config.network))
    if not isinstance(model, NeuralModel) or model.path is None:
        raise UserError(
            f"{given} is no network. Give a run folder of rnnlm-train, a sweep or an rnnlm model."
        )
    own_stages = (
        [] if out is None else [(user_path(out) / name).resolve() for name in (STAGES_FOLDER, PENDING_FOLDER)]
    )
    if any(map(model.path.resolve().is_relative_to, own_stages)):
        raise UserError(
            f"{given} is a stage that this experiment may replace. Copy it, or give another out=."
        )
    if model.direction != "forward":
        raise UserError(f"{given} does not read forward, so it cannot be mixed. Give it to rnnlm-rescore.")
    if model.network.carries_state:
        raise UserError(
            f"{given} carries its state from one sentence to the next, which rescoring cannot do. Train it "
            "with model.state=reset, or with rnnlm's -independent."
        )
    _require_same_tokenising(given, model, texts.normalizers[-1])
    dev = in_units_of(model, texts.target("dev"))
    share = unknown_tokens(dev, set(model.vocabulary.words)) / max(len(dev.ids), 1)
    if share > config.data.max_oov:
        raise UserError(
            f"{given} does not know {share:.0%} of the words of {texts.target_file('dev')}. Give a network "
            "of the target language, trained on text that was prepared in the same way; or raise "
            "data.max_oov."
        )
    if holds(model.path, RUN) and not holds(model.path, RESULT):
        warn(f"{given} has not finished training. Taking its best checkpoint so far.")
    return model


def _require_same_tokenising(given: str, model: NeuralModel, normalizer: Normalizer) -> None:
    own, normalizer = (replace(one, truecaser=None, subwords=None) for one in (model.normalizer, normalizer))
    if own == normalizer:
        return
    if own != Normalizer() or model.normalizer.subwords:
        raise UserError(
            f"{given} reads text with {model.normalizer}, and the experiment with {normalizer}. Give the "
            "experiment the network's settings."
        )
    # Its text may have been prepared beforehand, as an rnnlm model's must be. Then no word changes.
    if word := word_changed_by(normalizer, model.vocabulary):
        raise UserError(
            f"{given} has words such as {word!r}, which {normalizer} would "
            "change. Leave out those settings, or train the network with them."
        )


def given_network(
    stages: Stages, model: NeuralModel, dev: Stage[object], dev_text: Sentences
) -> Stage[Figures]:
    """A copy of the network, so that the experiment stands alone."""
    copy = _copy_network(stages, model.fingerprint(), source=Path(str(model.path)))
    return Stage(copy.folder, copy.stamp, _score_network(stages, copy, dev, text=dev_text).output)


@stage("network-given")
def _copy_network(out: Path, fingerprint: str, *, source: Path) -> None:
    if source.is_file():
        shutil.copyfile(source, out / RNNLM_FILE)
    else:
        for name in (RUN.file, VOCABULARY_FILE, *NORMALIZER_FILES):
            if (source / name).exists():
                shutil.copyfile(source / name, out / name)
        shutil.copytree(source / checkpoints.FOLDER, out / checkpoints.FOLDER)
    if open_model(out).fingerprint() != fingerprint:
        raise UserError(f"network={source} changed while it was copied. Wait until its training ends.")


@stage("network-given-dev")
def _score_network(out: Path, network: Stage[None], dev: Stage[object], *, text: Sentences) -> Figures:
    return Figures(totals_on(network.folder, text).perplexity)
