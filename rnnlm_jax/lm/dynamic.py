"""Dynamic evaluation of a network, or of the networks in a mixture."""

import math
from copy import copy
from typing import Any

from rnnlm_jax.errors import UserError, require
from rnnlm_jax.language_model import LanguageModel
from rnnlm_jax.lm.mixture import Mixture
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.training.learner import Learner


def learning_copy(model: LanguageModel, rate: float) -> LanguageModel:
    """It serves for `log10_probs` alone."""
    require(0 < rate < math.inf, "dynamic_rate", rate, "a number above 0")
    if not _has_network(model):
        raise UserError(
            "Only a network, or a mixture that has one, can learn as it scores. Leave out dynamic=."
        )
    return _learning(model, rate)


def _has_network(model: Any) -> bool:
    parts = model.components if isinstance(model, Mixture) else []
    return isinstance(model, NeuralModel) or any(_has_network(part.model) for part in parts)


def _learning(model: Any, rate: float) -> Any:
    if isinstance(model, Mixture):
        model = copy(model)
        model.components = [part._replace(model=_learning(part.model, rate)) for part in model.components]
    return Learner(model, rate) if isinstance(model, NeuralModel) else model
