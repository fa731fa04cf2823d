"""The stages that train an experiment's attention models. None reads the test text."""

from dataclasses import replace
from pathlib import Path

from rnnlm_jax.experiment.config import AttentionConfig, ExperimentConfig
from rnnlm_jax.experiment.inputs import TrainingPairs
from rnnlm_jax.experiment.perplexities import Figures
from rnnlm_jax.experiment.stages import Stage, Stages, stage
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.neural.config import ATTENTION, ModelConfig
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.text.config import DataConfig, SourceConfig
from rnnlm_jax.training.config import RunConfig, TrainConfig
from rnnlm_jax.training.run import train

FEATURES = {"forward": "AttentionTM0", "backward": "BackAttentionTM0", "channel": "ChannelTM0"}


def attention_models(stages: Stages, config: ExperimentConfig, texts: Texts) -> dict[str, Stage[Figures]]:
    """By their features' names."""
    pairs = _write_pairs(stages, *(TrainingPairs(texts.bitext(part)) for part in ("train", "dev")))
    # Each model is the same whichever others there are, and however they are used.
    sizes = replace(config.attention, models=[], beam=AttentionConfig.beam)
    return {
        feature: _train(stages, pairs, sizes, config.seed, kind=kind)
        for kind, feature in FEATURES.items()
        if kind in config.attention.models
    }


@stage("text-pairs")
def _write_pairs(out: Path, train: TrainingPairs, dev: TrainingPairs) -> None:
    for part, pairs in (("train", train), ("dev", dev)):
        for name, side in pairs.bitext._asdict().items():
            side.write(out / f"{part}.{name}")


@stage("attention-{kind}", resumes=True)
def _train(out: Path, pairs: Stage[None], sizes: AttentionConfig, seed: int, *, kind: str) -> Figures:
    train_text, dev_text, *sources = (
        str(pairs.folder / f"{part}.{side}") for side in ("target", "source") for part in ("train", "dev")
    )
    # The experiment has looked at the lines itself.
    data = DataConfig(
        train_text, dev_text, subwords=sizes.subwords, verbatim=True, max_oov=1, source=SourceConfig(*sources)
    )
    direction = "backward" if kind == "backward" else "forward"
    run = RunConfig(
        data,
        ModelConfig(
            ATTENTION, sizes.hidden, layers=sizes.layers, direction=direction, channel=kind == "channel"
        ),
        TrainConfig(max_epochs=sizes.max_epochs, max_steps=sizes.max_steps, max_length=sizes.max_length),
        seed=seed,
    )
    return Figures(train(run, out, resume=holds(out, RUN)).valid.perplexity)
