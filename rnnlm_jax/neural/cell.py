"""What the trainer and the scorer need of a layer."""

from abc import abstractmethod
from importlib import import_module
from typing import ClassVar

import flax.linen as nn
from jax import Array

from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.matmul import EXACT, Matmul


class Cell(nn.Module):
    """One layer. Each error flows `bptt` steps back; None means to the window's start."""

    config: ModelConfig
    bptt: int | None = None
    matmul: Matmul = EXACT

    # Which of model.embedding, model.layers, model.order and train.bptt mean something to it.
    uses: ClassVar[tuple[str, ...]] = ()

    @property
    def input_size(self) -> int:
        """Of a word's vector."""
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


def make_cell(config: ModelConfig, bptt: int | None = None, matmul: Matmul = EXACT) -> Cell:
    """`config.check` has made sure that the name is one of this package's files."""
    layer: type[Cell] = import_module(f"rnnlm_jax.neural.cells.{config.name}").Layer
    return layer(config, bptt, matmul)
