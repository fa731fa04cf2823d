"""Gated recurrent units. The reset gate acts after the matmul, so that a step needs only one."""

import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.gated import GatedCell, sigmoid
from rnnlm_jax.neural.kernels.signatures import CellKind


class Layer(GatedCell):
    gates = 3
    _kind = CellKind.GRU

    @staticmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        reset_gate, update_gate, _ = jnp.split(from_input + from_output, 3, axis=-1)
        candidate_input = jnp.split(from_input, 3, axis=-1)[2]
        candidate_recurrent = jnp.split(from_output, 3, axis=-1)[2]
        candidate = jnp.tanh(candidate_input + sigmoid(reset_gate) * candidate_recurrent)
        return candidate + sigmoid(update_gate) * (previous - candidate)
