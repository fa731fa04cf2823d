"""A tanh layer over the embeddings of the last n - 1 words, which, latest first, are its state."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.base import Cell


class Layer(Cell):
    uses = ("model.embedding", "model.order")

    @property
    def input_size(self) -> int:
        return self.config.embedding or 32

    @property
    def state_size(self) -> int:
        return ((self.config.order or 4) - 1) * self.input_size

    @nn.compact
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        kept = keep[..., None].astype(inputs.dtype)
        lagged = [inputs]
        for before in jnp.split(state, self.state_size // self.input_size, axis=1)[:-1]:
            lagged.append(jnp.concatenate([before[None], lagged[-1][:-1]]) * kept)
        states = jnp.concatenate(lagged, axis=2)
        kernel = self.kernel("kernel", self.state_size, self.config.hidden)
        bias = self.bias(self.config.hidden)
        return jnp.tanh(self.matmul.flat(states, kernel) + bias[None, None]), states
