"""Dynamic evaluation of a network, or of the networks in a mixture."""

import math
from copy import copy
from typing import Any, TypeVar

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.models.mixture import Mixture
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.training.learner import Learner

Model = TypeVar("Model", bound=LanguageModel)


def learning_copy(model: Model, rate: float, key: str = "dynamic") -> Model:
    """It learns in `log10_probs`, and otherwise serves only a search. `key` is what asked for it."""
    require(0 < rate < math.inf, "dynamic_rate", rate, "a number above 0")
    if not _has_network(model):
        raise UserError(
            f"Only a network, or a mixture that has one, can learn as it scores. Leave out {key}=."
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
