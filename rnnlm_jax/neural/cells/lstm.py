"""Long short-term memory. The state is the output and then the memory."""

import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.gated import GatedCell, sigmoid


class Layer(GatedCell):
    gates = 4

    @property
    def state_size(self) -> int:
        return 2 * self.config.hidden

    @staticmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        admit, retain, candidate, emit = jnp.split(from_input + from_output, 4, axis=-1)
        memory = sigmoid(retain) * jnp.split(previous, 2, axis=-1)[1] + sigmoid(admit) * jnp.tanh(candidate)
        return jnp.concatenate([sigmoid(emit) * jnp.tanh(memory), memory], axis=-1)
