"""What a user's callbacks get."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.perplexity import Perplexity


class Validation(dict[str, Any]):
    """What a callback of `train` gets: a dict like an entry of `validations` in result.json.

    Its keys are `step`, `epoch`, `valid_perplexity`, `train_perplexity`, `gradient_norm` and so on.

    Attributes:
        valid: The validation text's totals.
        is_best: Whether the run folder's model is now this one.
        model: A copy of the network as it stands. It must first be asked for during the callback.

    Example:
        >>> data, model = rnnlm_jax.DataConfig("train.txt", "dev.txt"), rnnlm_jax.ModelConfig(hidden=8)
        >>> def stop_early(validation):
        ...     print(validation["step"], validation.model.score("a quiet room") < 0)
        ...     if validation["step"] >= 4:
        ...         raise StopIteration
        >>> config = rnnlm_jax.RunConfig(data, model, rnnlm_jax.TrainConfig(streams=2, valid_steps=2))
        >>> result = rnnlm_jax.train(config, callbacks=[stop_early])
        2 True
        4 True
    """

    def __init__(
        self, record: Mapping[str, Any], valid: Perplexity, is_best: bool, copy_model: Callable[[], Any]
    ) -> None:
        super().__init__(record)
        self.valid, self.is_best = valid, is_best
        self._copy_model: Callable[[], Any] | None = copy_model

    @cached_property
    def model(self) -> Any:
        if self._copy_model is None:
            raise UserError("Training has moved on. Take the validation's model during the callback.")
        return self._copy_model()

    def ends_training(self, callbacks: Iterable[Callable[["Validation"], object]]) -> bool:
        """Call them all, and say whether any asks to stop."""
        stops = False
        for callback in callbacks:
            try:
                callback(self)
            except StopIteration:
                stops = True
        self._copy_model = None
        return stops
