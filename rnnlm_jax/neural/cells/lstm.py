"""Long short-term memory. The recurrent state is the output h followed by the cell state c."""

import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.gated import GatedCell, sigmoid
from rnnlm_jax.neural.kernels.signatures import CellKind


class Layer(GatedCell):
    gates = 4
    _kind = CellKind.LSTM

    @property
    def state_size(self) -> int:
        return 2 * self.config.hidden

    @staticmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        input_gate, forget_gate, candidate, output_gate = jnp.split(from_input + from_output, 4, axis=-1)
        _, previous_cell = jnp.split(previous, 2, axis=-1)
        cell = sigmoid(forget_gate) * previous_cell + sigmoid(input_gate) * jnp.tanh(candidate)
        return jnp.concatenate([sigmoid(output_gate) * jnp.tanh(cell), cell], axis=-1)
