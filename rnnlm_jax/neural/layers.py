"""The layers between the embeddings and the output layer, as one Flax module."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.base import cell_class
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.matmul import EXACT, Matmul


class RecurrentLayers(nn.Module):
    """A stack of cells for each direction. The attributes are passed on to the cells.

    The first forward layer's parameters lie at the top level, and each other's under its `layer_name`.
    """

    config: ModelConfig
    bptt: int | None = None
    matmul: Matmul = EXACT
    deterministic: bool = True

    @nn.compact
    def __call__(
        self,
        embeddings: Array,
        state: Array,
        keep: Array,
        side: int = 0,
        input_dropout: Callable[[Array, int], Array] | None = None,
    ) -> tuple[Array, Array]:
        """The top layer's outputs and all layers' hidden states, with shapes as in `Cell.__call__`.

        `side` is 1 for a bidirectional network's second stack. `input_dropout` gets each layer's input and
        number. It is not `nn.Dropout`, whose masks would depend on how streams are shared among devices.
        """
        activations = embeddings
        states = []
        for layer, initial_state in enumerate(jnp.split(state, self.config.layers, axis=1)):
            cell = cell_class(self.config.name)(
                self.config, self.bptt, self.matmul, self.deterministic, name=layer_name(side, layer)
            )
            if side == 0 and layer == 0:
                nn.share_scope(self, cell)
            if input_dropout:
                activations = input_dropout(activations, layer)
            activations, layer_states = cell(activations, initial_state, keep)
            states.append(layer_states)
        return activations, jnp.concatenate(states, axis=2)


def layer_name(side: int, layer: int) -> str:
    return f"{'backward' if side else 'layer'}_{layer + 1}"
