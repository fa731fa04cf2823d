"""What the trainer and the scorer need of a layer."""

from abc import abstractmethod
from typing import ClassVar

import flax.linen as nn
from jax import Array

from rnnlm_jax.neural.cells.registry import cell_class
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.matmul import EXACT, Matmul


class Cell(nn.Module):
    """One recurrent layer, as a Flax module that runs over all time steps of a window.

    `bptt` is how many steps a gradient flows back, or None for the whole window. `matmul` multiplies at the
    run's precision. `deterministic` is False in training, where the random stream `dropout` is there for
    `nn.Dropout`.
    """

    config: ModelConfig
    bptt: int | None = None
    matmul: Matmul = EXACT
    deterministic: bool = True

    # Which of model.embedding, model.layers, model.order and train.bptt mean something to it.
    uses: ClassVar[tuple[str, ...]] = ()

    @property
    def input_size(self) -> int:
        """The size of a word's embedding."""
        return self.config.embedding or self.config.hidden

    @property
    def state_size(self) -> int:
        return self.config.hidden

    @abstractmethod
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        """The outputs [time, batch, hidden] and the states [time, batch, state_size] after each input.

        `inputs` is [time, batch, any], and `state` the one before them. Where `keep` [time, batch] is
        false, the step starts from a state of zeros.
        """

    def kernel(self, name: str, rows: int, columns: int) -> Array:
        return self.param(name, nn.initializers.variance_scaling(1.0, "fan_in", "uniform"), (rows, columns))

    def bias(self, size: int) -> Array:
        return self.param("bias", nn.initializers.zeros, (size,))


def make_cell(config: ModelConfig) -> Cell:
    """One that stands alone, to ask for its sizes or to initialise it."""
    return cell_class(config.name)(config)
