"""A network's shape and its weights."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.attention.layers import AttentionLayers, decoder_layers
from rnnlm_jax.neural.cells.base import cell_class, initial_kernel, make_cell
from rnnlm_jax.neural.cells.registry import REGISTERED, is_import_path
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.layers import layer_name
from rnnlm_jax.neural.matmul import EXACT, Matmul
from rnnlm_jax.neural.output.maxent import Maxent
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_INPUT_SCALE = 0.1
_OUTPUT_SCALE = 0.1
# In `Body.cell`, [sides * hidden, embedding], if tied vectors have another size than the hidden layer.
_PROJECTION = "output_projection"


class Body(NamedTuple):
    """The weights whose size does not grow with the vocabulary."""

    cell: dict[str, Any]  # the first layer's parameters, and each other layer's under its `layer_name`
    class_kernel: Any  # [features, classes]
    class_bias: Any  # [classes]


class Params(NamedTuple):
    """All weights, as NumPy or JAX arrays. These names, and `Body`'s, are part of the checkpoint format."""

    input_rows: Any  # [vocabulary, sides * embedding]: the input embeddings, or None if they are tied
    body: Body
    output_rows: Any  # [vocabulary, features]: the output embeddings
    output_bias: Any  # [vocabulary]
    maxent: Any = None  # [Maxent.length]: the hashed maximum-entropy weights, if there are any

    @property
    def embedding_rows(self) -> Any:
        """The table in which input words are looked up."""
        return self.output_rows if self.input_rows is None else self.input_rows


@dataclass(frozen=True, eq=False)
class Network:
    """Everything about a network but the values of its weights.

    A bidirectional one has two *sides*, stacks of layers that read from the left and from the right. They
    meet only in the output layer, so that no word sees itself.
    """

    config: ModelConfig
    vocabulary: Vocabulary
    classes: WordClasses
    empty_classes: int = 0  # rnnlm's models give some probability to classes without words

    def __getstate__(self) -> tuple[dict[str, Any], type]:
        """A user's cell goes along, since the process that gets the pickle may not have registered it."""
        return vars(self), cell_class(self.config.cell_name)

    def __setstate__(self, state: tuple[dict[str, Any], type]) -> None:
        fields, cell = state
        vars(self).update(fields)
        if is_import_path(self.config.cell_name):
            REGISTERED[self.config.cell_name] = cell

    @property
    def carries_state(self) -> bool:
        return self.config.state == "carry"

    @property
    def sides(self) -> int:
        return 2 if self.config.direction == "both" else 1

    @property
    def features(self) -> int:
        """The size of the output layer's input."""
        return self.sides * (make_cell(self.config).input_size if self.config.tied else self.config.hidden)

    @cached_property
    def state_size(self) -> int:
        """The size of one direction's recurrent state, over all layers."""
        layers = decoder_layers(self.config) if self.config.attends else self.config.layers
        return layers * make_cell(self.config).state_size

    @cached_property
    def maxent(self) -> Maxent | None:
        config = self.config
        if not config.maxent_size:
            return None
        outputs = len(self.classes) + self.empty_classes
        return Maxent(config.maxent_size, config.maxent_order, self.classes, self.vocabulary.counts, outputs)

    @property
    def history_length(self) -> int:
        """How many words must be remembered beside the state."""
        return self.config.maxent_order - 1 if self.maxent else 1

    @property
    def _projects(self) -> bool:
        return self.features != self.sides * self.config.hidden

    def projected(self, body: Body, outputs: Array, side: int, matmul: Matmul) -> Array:
        """One side's top layer `outputs` [..., hidden], in the size that the output layer takes."""
        if not self._projects:
            return outputs
        return matmul.flat(outputs, jnp.split(body.cell[_PROJECTION], self.sides)[side])

    def with_class_vectors(self, body: Body, rows: Array, classes: Any) -> Array:
        """The input embeddings, from the words' `rows` [..., size] of the table and their `classes`.

        A word's output vector only tells it from the others of its class, so a tied embedding is the sum of
        that vector and the class's.
        """
        return rows + take_rows(body.class_kernel.T, classes) if self.config.tied else rows

    def input_embeddings(self, weights: Params) -> np.ndarray:
        """Every word's embedding [vocabulary, size], from weights on the host."""
        return np.array(self.with_class_vectors(weights.body, weights.embedding_rows, self.classes.of_word))

    def keeps_state(self, inputs: Any) -> Any:
        """For each input word, whether the hidden state is kept from the step before, and not reset."""
        return (inputs != END_ID) | self.carries_state

    def histories(self, words: Any) -> Any:
        """The n-gram histories in `words` [time, batch]: [positions, batch, history_length], latest first."""
        xp = words.__array_namespace__()
        lagged = []
        kept = True
        for lag in range(self.history_length):
            earlier = words[self.history_length - 1 - lag : len(words) - lag]
            kept = kept & self.keeps_state(earlier)
            lagged.append(xp.where(kept, earlier, END_ID))
        return xp.stack(lagged, axis=-1)

    @cached_property
    def weight_shapes(self) -> Params:
        """The weights as `ShapeDtypeStruct`s, with nothing allocated."""
        words, classes = len(self.vocabulary), len(self.classes) + self.empty_classes

        def zeros() -> Params:
            return Params(
                None
                if self.config.tied
                else jnp.zeros((words, self.sides * make_cell(self.config).input_size)),
                Body(self._initial_cell(0), jnp.zeros((self.features, classes)), jnp.zeros(classes)),
                jnp.zeros((words, self.features)),
                jnp.zeros(words),
                jnp.zeros(self.maxent.length) if self.maxent else None,
            )

        return jax.eval_shape(zeros)

    def matrix_weights(self) -> int:
        """How many weights every token is multiplied by."""
        return sum(
            math.prod(leaf.shape) for leaf in jax.tree.leaves(self.weight_shapes.body) if leaf.ndim > 1
        )

    def initial_weights(self, seed: int) -> Params:
        """Small random weights, on the host, whose biases make the untrained network the unigram model."""
        generator = np.random.default_rng(seed)

        def uniform(scale: float, *shape: int) -> Any:
            values = generator.random(shape, np.float32)
            values -= 0.5
            values *= 2 * scale
            return values

        def log(probabilities: np.ndarray) -> Any:
            return np.log(probabilities).astype(np.float32)

        counts = self.vocabulary.counts
        shapes = self.weight_shapes
        class_counts = self.classes.totals(counts)
        return Params(
            input_rows=None if self.config.tied else uniform(_INPUT_SCALE, *shapes.input_rows.shape),
            body=Body(
                cell=jax.jit(self._initial_cell)(np.uint32(seed)),
                class_kernel=uniform(_OUTPUT_SCALE, *shapes.body.class_kernel.shape),
                class_bias=log(class_counts / counts.sum()),
            ),
            output_rows=uniform(_OUTPUT_SCALE, *shapes.output_rows.shape),
            output_bias=log(counts / class_counts[self.classes.of_word]),
            maxent=np.zeros(self.maxent.length, np.float32) if self.maxent else None,
        )

    def _initial_cell(self, seed: int | Array) -> dict[str, Any]:
        cell = make_cell(self.config)
        key = jax.random.key(seed)
        if self.config.attends:
            pair = jnp.zeros((2, 1, self.config.hidden)), jnp.zeros((2, 1), int), 1
            return dict(AttentionLayers(self.config).init(key, *pair)["params"])

        def initial(key: Array, layer: int) -> dict[str, Any]:
            inputs = jnp.zeros((1, 1, self.config.hidden if layer else cell.input_size))
            return dict(cell.init(key, inputs, jnp.zeros((1, cell.state_size)), jnp.ones((1, 1)))["params"])

        layers = initial(key, 0) | {
            layer_name(side, layer): initial(jax.random.fold_in(key, 2 * layer + side), layer)
            for side, layer in list(np.ndindex(self.sides, self.config.layers))[1:]
        }
        if self._projects:
            shape = (self.sides * self.config.hidden, cell.input_size)
            layers[_PROJECTION] = initial_kernel(jax.random.fold_in(key, 2 * self.config.layers), shape)
        return layers


def class_log_probs(body: Body, states: Array, extra: Array | None = None, matmul: Matmul = EXACT) -> Array:
    """Natural log of P(class | state), [tokens, classes], from states [tokens, features]."""
    logits = matmul(states, body.class_kernel) + body.class_bias[None]
    return jax.nn.log_softmax(logits if extra is None else logits + extra)


def pick(log_probs: Array, indices: Array) -> Array:
    """One entry from each row, and 0 where the index is -1."""
    # A mask, not a gather: its gradient fuses with the softmax's, where a gather's is a scatter.
    columns = jnp.arange(log_probs.shape[1], dtype=indices.dtype)
    return jnp.where(columns[None] == indices[:, None], log_probs, 0.0).sum(axis=1)
