"""Update rules: row by row for the vocabulary tables, and Optax for whole arrays."""

import inspect
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.kernels.calls import RowStep
from rnnlm_jax.training.config import CUSTOM_OPTIMIZER, OptimizerConfig

# Added to a row's Adagrad accumulator. Without it a rare word's first gradients take full steps, and overfit.
_ADAGRAD_FLOOR = 0.1
_TABLE_PATHS = [(jax.tree_util.GetAttrKey(name),) for name in ("input_rows", "output_rows")]
# These move each weight by its own gradients alone, so a device can update its rows without the others'.
_ELEMENTWISE = (
    "acprop adabelief adadelta adagrad adam adamax adamaxw adamw adan ademamix adopt amsgrad lion nadam "
    "nadamw optimistic_adam_v2 optimistic_gradient_descent radam rmsprop rprop sgd sign_sgd signum yogi"
)


def can_be_split(config: OptimizerConfig) -> bool:
    return config.row_wise or config.name in _ELEMENTWISE.split()


@dataclass(frozen=True)
class RowRule:
    """Plain SGD, or Adagrad with one accumulator of squared gradients for each row."""

    adaptive: bool
    rate: float
    weight_decay: float
    tokens_per_step: int

    def update(
        self, rows: Array, accumulators: Array, gradient: Array, used: Array, rate_scale: Array
    ) -> tuple[Array, Array, Array]:
        """The new `rows` [n, hidden] and `accumulators` [n], and the step size [n] that each row took.

        `gradient` is that of the summed loss. Only `used` rows [n] decay.
        """
        accumulators, step_sizes = self.step_sizes(
            accumulators, jnp.square(gradient).mean(axis=1), rate_scale
        )
        return self.decayed(rows, used, rate_scale) - step_sizes[:, None] * gradient, accumulators, step_sizes

    def step_sizes(self, accumulators: Array, mean_squares: Array, rate_scale: Array) -> tuple[Array, Array]:
        """The new accumulators and the step sizes, from the mean square of each row's gradient."""
        rate = self.rate * rate_scale
        if not self.adaptive:
            return accumulators, jnp.full_like(accumulators, rate / self.tokens_per_step)
        accumulators += mean_squares
        return accumulators, rate * lax.rsqrt(accumulators + _ADAGRAD_FLOOR)

    def decayed(self, rows: Array, used: Array, rate_scale: Array) -> Array:
        if not self.weight_decay:
            return rows
        return rows * (1 - self.rate * rate_scale * self.weight_decay * used.astype(rows.dtype))[:, None]

    def for_kernels(self, rate_scale: Array) -> RowStep:
        """The same rule, as the CPU's kernels take it."""
        rate = self.rate * rate_scale
        on_summed_loss = rate if self.adaptive else rate / self.tokens_per_step
        return RowStep(self.adaptive, on_summed_loss, rate * self.weight_decay, _ADAGRAD_FLOOR)


def _table_decay(config: OptimizerConfig) -> float:
    return (config.weight_decay if config.table_decay is None else config.table_decay) or 0.0


def row_rules(config: OptimizerConfig, tokens_per_step: int) -> tuple[RowRule, RowRule]:
    """The rules of the input table and of the output table."""
    assert config.rate is not None
    adaptive = config.name == "row_adagrad"
    rates = (config.input_rate or config.rate, config.output_rate or config.rate)
    inputs, outputs = (RowRule(adaptive, rate, _table_decay(config), tokens_per_step) for rate in rates)
    return inputs, outputs


class ArrayRule:
    """An Optax optimiser, by name or as the user's `transformation`, with weight decay on matrices."""

    def __init__(self, config: OptimizerConfig, transformation: Any = None) -> None:
        assert config.rate is not None
        self._decay = config.rate * (config.weight_decay or 0.0)
        self._table_decay = config.rate * _table_decay(config)
        if transformation is not None:
            self._optax = optax.with_extra_args_support(transformation)
            return
        if config.name == CUSTOM_OPTIMIZER:
            raise UserError(
                "This run's optimiser was given in Python, and is not stored. Pass it to train again, as "
                "optimizer=."
            )
        name = "adam" if config.name == "row_adagrad" else config.name
        factory = getattr(optax, name, None) or getattr(optax.contrib, name, None)
        if not callable(factory) or "learning_rate" not in inspect.signature(factory).parameters:
            raise UserError(
                f"optimizer.name={config.name} is not an optimiser. Use row_adagrad, sgd, or one of Optax's "
                "that takes a learning_rate, such as adam, adamw, rmsprop or lion."
            )
        try:
            self._optax = optax.with_extra_args_support(factory(learning_rate=config.rate, **config.options))
            trial = {"matrix": jax.ShapeDtypeStruct((2, 2), jnp.float32)}
            jax.eval_shape(lambda w: self.update(w, self.init(w), w, jnp.ones((), jnp.float32)), trial)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"optimizer.name={config.name} cannot run with optimizer.options={config.options}: {error}. "
                "Correct the options, or choose an optimiser that needs only gradients."
            ) from error

    def init(self, weights: Any) -> Any:
        return self._optax.init(weights)

    def update(self, weights: Any, state: Any, gradient: Any, rate_scale: Array) -> tuple[Any, Any]:
        """The new weights and optimiser state. `gradient` is that of the mean loss."""

        def apply_update(path: tuple[Any, ...], weight: Array, update: Array) -> Array:
            decay = self._table_decay if path in _TABLE_PATHS else self._decay
            if decay and weight.ndim > 1:
                update = update - decay * weight
            return weight + rate_scale * update

        # Optax relies on implicit promotion, which the caller may have turned off.
        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            updates, state = self._optax.update(gradient, state, weights)
        return jax.tree.map_with_path(apply_update, weights, updates), state
