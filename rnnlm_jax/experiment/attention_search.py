"""Decoding again with the forward attention model in the search, for hypotheses that the n-gram misses."""

from pathlib import Path
from typing import Any

from rnnlm_jax.experiment.attention_models import FEATURES
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import DecoderWeights, decode
from rnnlm_jax.experiment.inputs import SourceText
from rnnlm_jax.experiment.stages import Stage, Stages, stage
from rnnlm_jax.experiment.systems import NGRAM, TUPLE_NETWORK, SecondPass, System, Tuned
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.models.loading import open_scorer
from rnnlm_jax.translation.decoder import InSearch
from rnnlm_jax.translation.options import LM
from rnnlm_jax.translation.tuning import search_weights

FORWARD = FEATURES["forward"]
# The lists are scored exactly afterwards, so the search may recombine early, and keep more variety.
_HISTORY = 4


def in_search(model: IncrementalModel | PairModel, config: ExperimentConfig) -> InSearch:
    assert config.attention.beam is not None
    return InSearch(FORWARD, model, config.attention.beam, _HISTORY)


def run_second_pass(stages: Stages, config: ExperimentConfig, texts: Texts, rescored: System) -> SecondPass:
    """Decode dev and test under weights that follow from those of the `rescored` system."""
    first, added = rescored.first_pass, in_search(open_scorer(rescored.models[FORWARD].folder), config)
    weights = _weights(stages, first.tuned, rescored.tuned, added.beam, features=list(rescored.models))
    named: dict[str, Any] = {
        "models": first.models,
        "config": config.decoder,
        "order": "search",
        "added": added,
    }
    dev, test = (
        decode(stages, weights, SourceText(texts, part), config.size, **named) for part in ("dev", "test")
    )
    return SecondPass(rescored.tuned, weights, dev, test)


@stage("translator-search")
def _weights(
    out: Path, first: Stage[DecoderWeights], rescoring: Stage[Tuned], beam: int, *, features: list[str]
) -> DecoderWeights:
    """The forward model stands in for every network that predicts the translation's words."""
    before, tuned = (read_weights(made.folder, "utf-8") for made in (first, rescoring))
    others = [name for name in features if name not in (NGRAM, TUPLE_NETWORK, FEATURES["channel"])]
    search_weights(
        before, tuned, tuned.features[NGRAM][0], sum(tuned.features[name][0] for name in others), FORWARD
    ).save(out)
    return DecoderWeights(LM)
