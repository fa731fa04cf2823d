"""An encoder, and a decoder that attends to it, between the embeddings and the output layer.

A layer's attention follows its recurrence and does not feed back into it. So each cell runs over a whole
window at once, as it does in a language model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.attention.memory import Memory
from rnnlm_jax.neural.cells.base import Cell, cell_class, initial_kernel
from rnnlm_jax.neural.cells.gated import Projected
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.matmul import EXACT, Matmul
from rnnlm_jax.text.vocabulary import END_ID

# From a layer's activations, its number, and the side: 0 for the decoder and 1 for the encoder.
Dropout = Callable[[Array, int, int], Array]


def no_dropout(values: Array, layer: int, side: int) -> Array:
    return values


def decoder_layers(config: ModelConfig) -> int:
    """One more than the encoder's, so that some recurrence sees what was attended to before."""
    return config.layers + 1


class AttentionLayers(nn.Module):
    """Every cell and every attention reads the normalised sum of all below it, and adds to that sum."""

    config: ModelConfig
    matmul: Matmul = EXACT
    deterministic: bool = True
    dropout: Dropout = no_dropout

    def __call__(self, embeddings: Array, words: Array, window: int) -> Array:
        """The outputs [window, streams, hidden] for streams of whole pairs.

        `words` [time, streams] has a `window` of the decoder's inputs, in which each sentence begins with
        `</s>`, and then the sources in the same order, each of which ends with it.
        """
        (targets, sources), (inputs, source_words) = (
            jnp.split(embeddings, [window]),
            jnp.split(words, [window]),
        )
        begins, ends = inputs == END_ID, source_words == END_ID
        source_window, streams = ends.shape
        pairs, source_pairs = begins.T.cumsum(axis=1) - 1, ends.T.cumsum(axis=1) - ends.T.astype(int)
        firsts = (source_pairs[:, None] < pairs[..., None]).sum(axis=2) + source_window * jnp.arange(streams)[
            :, None
        ]
        lengths = (source_pairs[:, None] == pairs[..., None]).sum(axis=2)
        memory = Memory(self.encode(sources, ends), firsts, lengths)
        state = jnp.zeros((streams, decoder_layers(self.config) * self._cell(None).state_size))
        return self.decode(targets, state, ~begins, memory)[0]

    @nn.compact
    def encode(self, embeddings: Array, ends: Array) -> list[tuple[Array, Array]]:
        """`Memory.layers`, stream by stream, for `embeddings` [time, streams, hidden]."""
        total = self.dropout(embeddings, 0, 1)
        for layer in range(1, self.config.layers + 1):
            inputs = nn.RMSNorm(name=f"encoder_norm_{layer}")(total)
            half = self.config.hidden // 2
            forward, backward = (
                self._cell(f"encoder_{way}_{layer}", half) for way in ("forward", "backward")
            )
            state = jnp.zeros((ends.shape[1], forward.state_size))
            from_left = forward(inputs, state, ~jnp.roll(ends, 1, axis=0))[0]
            from_right = backward(inputs[::-1], state, ~ends[::-1])[0][::-1]
            total += self.dropout(jnp.concatenate([from_left, from_right], axis=2), layer, 1)
        hidden = self.config.hidden
        outputs = nn.RMSNorm(name="encoder_norm")(total).swapaxes(0, 1).reshape(-1, hidden)

        # With one head this equals projecting the queries and the contexts, and is done once for a list.
        def projected(name: str) -> Array:
            return self.matmul(outputs, self.param(name, initial_kernel, (hidden, hidden)))

        layers = range(1, decoder_layers(self.config) + 1)
        return [(projected(f"keys_{layer}"), projected(f"values_{layer}")) for layer in layers]

    @nn.compact
    def project(self, embeddings: Array) -> Array:
        """The first decoder layer's projection of its inputs, if that is a `GatedCell`."""
        inputs = nn.RMSNorm(name="decoder_norm_1")(embeddings)
        return self.matmul(inputs, self.variables["params"]["decoder_1"]["input_kernel"])

    @nn.compact
    def decode(
        self, embeddings: Array, state: Array, keep: Array, memory: Memory, projected: Array | None = None
    ) -> tuple[Array, Array]:
        """The outputs and all layers' states, as in `Cell.__call__`. The groups are runs of whole streams.

        `projected` is what `project` gives for the `embeddings`.
        """
        total = self.dropout(embeddings, 0, 0)
        states = []
        for layer, initial in enumerate(jnp.split(state, decoder_layers(self.config), axis=1), 1):
            inputs: Any = nn.RMSNorm(name=f"decoder_norm_{layer}")(total)
            if layer == 1 and projected is not None:
                inputs = Projected(projected)
            outputs, layer_states = self._cell(f"decoder_{layer}")(inputs, initial, keep)
            states.append(layer_states)
            total += self.dropout(outputs, 2 * layer - 1, 0)
            queries = nn.RMSNorm(name=f"attention_norm_{layer}")(total).swapaxes(0, 1)
            contexts = memory.attended(layer - 1, queries.reshape(-1, queries.shape[2]), self.matmul)
            total += self.dropout(contexts.reshape(queries.shape).swapaxes(0, 1), 2 * layer, 0)
        return nn.RMSNorm(name="decoder_norm")(total), jnp.concatenate(states, axis=2)

    def _cell(self, name: str | None, hidden: int | None = None) -> Cell:
        """Without a `name`, it is unbound."""
        config = replace(self.config, hidden=hidden or self.config.hidden)
        placing = {"name": name} if name else {"parent": None}
        return cell_class(config.cell_name)(config, None, self.matmul, self.deterministic, **placing)
