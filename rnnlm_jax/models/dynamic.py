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
    """A copy of `model` whose networks take an SGD step on each sentence that `log10_probs` scores.

    `key` is the setting that asked for it, for the error message.
    """
    require(0 < rate < math.inf, "dynamic_rate", rate, "a number above 0")
    if not _has_network(model):
        raise UserError(
            f"Only a network, or a mixture that has one, can learn as it scores. Leave out {key}=."
        )
    return _with_learners(model, rate)


def _has_network(model: Any) -> bool:
    if isinstance(model, Mixture):
        return any(_has_network(component.model) for component in model.components)
    return isinstance(model, NeuralModel)


def _with_learners(model: Any, rate: float) -> Any:
    if isinstance(model, Mixture):
        model = copy(model)
        model.components = [
            component._replace(model=_with_learners(component.model, rate)) for component in model.components
        ]
    return Learner(model, rate) if isinstance(model, NeuralModel) else model
