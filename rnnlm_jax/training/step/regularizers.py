"""Dropout of activations, words and recurrent weights, and penalties on activations (Merity et al., 2018).

A mask depends only on the step's seed and on each value's number, not on how devices share the streams.
"""

from dataclasses import dataclass, fields
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.config import MAX_LAYERS
from rnnlm_jax.neural.layers import layer_name
from rnnlm_jax.neural.network import Network
from rnnlm_jax.training.config import TrainConfig

# The masks are numbered: first those of the layers' inputs, then those of their weights, then the words'.
_WEIGHT_MASKS, _WORD_MASK = 2 * MAX_LAYERS, 4 * MAX_LAYERS


def dropout(values: Array, rate: float, seed: Array, numbers: Array) -> Array:
    """Zero each value with probability `rate`, and scale the rest up. Equal `numbers` share their fate."""
    if not rate:
        return values
    # MurmurHash3's finaliser fuses with the code around it.
    bits = numbers * jnp.uint32(0x9E3779B9) + seed
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), values * (1 / (1 - rate)), 0.0)


def _mask_seed(seeds: Array, mask: int) -> Array:
    return seeds[0] + jnp.uint32(mask * 0x632BE5AB % 2**32)


@dataclass(frozen=True)
class Regularizers:
    """The `TrainConfig` fields of these names. Activations are [time, local streams, units].

    `seeds` [2] are the step's, and `first_stream` is the number of this device's first of all `streams`.
    """

    streams: int
    dropout: float = 0.0
    input_dropout: float = 0.0
    variational_dropout: bool = False
    word_dropout: float = 0.0
    weight_dropout: float = 0.0
    activation_penalty: float = 0.0
    temporal_penalty: float = 0.0

    @classmethod
    def of(cls, train: TrainConfig) -> "Regularizers":
        return cls(**{field.name: getattr(train, field.name) for field in fields(cls)})

    def drop_words(self, embeddings: Array, words: Array, seeds: Array) -> Array:
        numbers = words.astype(jnp.uint32)[..., None]
        return dropout(embeddings, self.word_dropout, _mask_seed(seeds, _WORD_MASK), numbers)

    def drop_weights(self, network: Network, params: dict[str, Any], seeds: Array) -> dict[str, Any]:
        """`Body.cell`, with dropout on each layer's recurrent matrix."""
        if not self.weight_dropout:
            return params

        def dropped(own: dict[str, Any], mask: int) -> dict[str, Any]:
            kernel = own["kernel"]
            numbers = jnp.arange(kernel.size, dtype=jnp.uint32).reshape(kernel.shape)
            seed = _mask_seed(seeds, _WEIGHT_MASKS + mask)
            return own | {"kernel": dropout(kernel, self.weight_dropout, seed, numbers)}

        if network.config.attends:
            cells = sorted(name for name, own in params.items() if isinstance(own, dict) and "kernel" in own)
            return params | {name: dropped(params[name], mask) for mask, name in enumerate(cells)}
        return dropped(params, 0) | {
            layer_name(side, layer): dropped(params[layer_name(side, layer)], 2 * layer + side)
            for side, layer in list(np.ndindex(network.sides, network.config.layers))[1:]
        }

    def drop_inputs(self, inputs: Array, layer: int, side: int, seeds: Array, first_stream: Any) -> Array:
        rate = self.dropout if layer else self.input_dropout
        return dropout(inputs, rate, _mask_seed(seeds, 2 * layer + side), self._numbers(inputs, first_stream))

    def drop_outputs(self, outputs: Array, seeds: Array, first_stream: Any) -> Array:
        return dropout(outputs, self.dropout, seeds[1], self._numbers(outputs, first_stream))

    def penalty(self, outputs: Array, dropped: Array, counted: Array, keep: Array) -> Array:
        """The penalties on the top layer's outputs, summed over the `counted` tokens [time, local streams].

        A change counts only where the state is kept from the step before.
        """

        def mean_squares(values: Array, where: Array) -> Array:
            return jnp.where(where[..., None], jnp.square(values), 0.0).sum() / values.shape[2]

        total = jnp.zeros((), outputs.dtype)
        if self.activation_penalty:
            total += self.activation_penalty * mean_squares(dropped, counted)
        if self.temporal_penalty:
            total += self.temporal_penalty * mean_squares(outputs[1:] - outputs[:-1], (counted & keep)[1:])
        return total

    def _numbers(self, values: Array, first_stream: Any) -> Array:
        time, stream, unit = jnp.indices(values.shape, jnp.uint32, sparse=True)
        stream += jnp.uint32(first_stream)
        token = stream if self.variational_dropout else time * self.streams + stream
        return token * values.shape[2] + unit
