"""`Cell`, the interface between a recurrent layer and the trainer and scorer, and finding one by name."""

from abc import abstractmethod
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, ClassVar

import flax.linen as nn
from jax import Array

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.cells.registry import BUILT_IN, REGISTERED, check_cell_name
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.matmul import EXACT, Matmul

initial_kernel = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")


class Cell(nn.Module):
    """The base class of one recurrent layer: a Flax module that runs over all time steps of a window.

    A subclass defines `__call__`, and `register_cell` lets networks use it.

    Attributes:
        config: The network's settings.
        bptt: How many steps a gradient flows back, or None for the whole window.
        matmul: Multiplies matrices at the run's precision.
        deterministic: False in training, where `nn.Dropout` finds the random stream `dropout`.
        uses: The optional keys that the class accepts, of `model.embedding`, `model.layers`, `model.order`,
            `train.bptt` and `train.weight_dropout`. The last drops entries of the parameter `kernel`.

    Example:
        >>> import flax.linen as nn, jax, jax.numpy as jnp
        >>> class LeakyCell(rnnlm_jax.Cell):
        ...     @nn.compact
        ...     def __call__(self, inputs, state, keep):
        ...         def step(previous, now):
        ...             projected, kept = now
        ...             current = (jnp.where(kept[:, None], previous, 0) + jnp.tanh(projected)) / 2
        ...             return current, current
        ...
        ...         _, states = jax.lax.scan(step, state, (nn.Dense(self.config.hidden)(inputs), keep))
        ...         return states, states
        >>> cell = LeakyCell(rnnlm_jax.ModelConfig(hidden=8))
        >>> inputs, state, keep = jnp.ones((5, 2, 3)), jnp.zeros((2, 8)), jnp.ones((5, 2), bool)
        >>> (outputs, states), params = cell.init_with_output(jax.random.key(0), inputs, state, keep)
        >>> outputs.shape  # [time, batch, hidden]
        (5, 2, 8)
    """

    config: ModelConfig
    bptt: int | None = None
    matmul: Matmul = EXACT
    deterministic: bool = True

    uses: ClassVar[tuple[str, ...]] = ()

    @property
    def input_size(self) -> int:
        """The size of a word's embedding."""
        return self.config.embedding or self.config.hidden

    @property
    def state_size(self) -> int:
        """The size of this layer's recurrent state."""
        return self.config.hidden

    @abstractmethod
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        """The outputs [time, batch, hidden] and the states [time, batch, state_size] after each input.

        `inputs` is [time, batch, any], and `state` the one before them. Where `keep` [time, batch] is
        false, the step starts from a state of zeros.
        """

    def kernel(self, name: str, rows: int, columns: int) -> Array:
        """Declare a weight matrix [rows, columns], with LeCun's uniform initialisation."""
        return self.param(name, initial_kernel, (rows, columns))

    def bias(self, size: int) -> Array:
        """Declare the parameter `bias` [size], which starts at zero."""
        return self.param("bias", nn.initializers.zeros, (size,))


def register_cell(cell: str | type) -> str:
    """Let networks use your subclass of `Cell`.

    A run stores only the cell's import path, and loading never imports a path by itself. So register the cell
    again before loading such a run, or name it in the environment variable RNNLM_CELLS.

    Args:
        cell: The class, or its import path.

    Returns:
        The import path, to give as `ModelConfig.name`.

    Example:
        >>> import jax.numpy as jnp
        >>> class TanhCell(rnnlm_jax.GatedCell):
        ...     gates = 1
        ...
        ...     @staticmethod
        ...     def step(from_input, from_output, previous):
        ...         return jnp.tanh(from_input + from_output)
        >>> config = rnnlm_jax.ModelConfig(name=rnnlm_jax.register_cell(TanhCell))
        >>> config.check()
        >>> config.name
        '__main__.TanhCell'
    """
    name = cell if isinstance(cell, str) else f"{cell.__module__}.{cell.__qualname__}"
    try:
        resolved = resolve_name(cell) if isinstance(cell, str) else cell
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"The cell {name} cannot be imported: {error}. Write it as package.module.Class, and install "
            "that package or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(resolved, type) and issubclass(resolved, Cell)):
        raise UserError(f"{name} is no cell. Make it a subclass of rnnlm_jax.Cell.")
    REGISTERED[name] = resolved
    return name


def cell_class(name: str) -> Any:
    check_cell_name(name)
    if name in BUILT_IN:
        return import_module(f"{__package__}.{name}").Layer
    return REGISTERED.get(name) or REGISTERED[register_cell(name)]


def make_cell(config: ModelConfig) -> Cell:
    """An unbound cell, to ask for its sizes or to initialise its parameters."""
    return cell_class(config.cell_name)(config)
