"""Gated recurrent units. The reset gate acts after the matmul, so that a step needs only one."""

import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.cells.gated import GatedCell, sigmoid


class Layer(GatedCell):
    gates = 3

    @staticmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        reset, retain, _ = jnp.split(from_input + from_output, 3, axis=-1)
        new, old = (jnp.split(part, 3, axis=-1)[2] for part in (from_input, from_output))
        candidate = jnp.tanh(new + sigmoid(reset) * old)
        return candidate + sigmoid(retain) * (previous - candidate)
