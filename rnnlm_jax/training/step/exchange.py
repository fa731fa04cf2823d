"""How a step's rows, hidden states and gradients get from one device to another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.output.replicated import masked_gradients
from rnnlm_jax.neural.output.word_layer import OutputTable, Targets, WordIndex, WordLayer, WordLoss
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.training.step.batches import PADDING, Batch
from rnnlm_jax.training.step.routing import Routing


class EmbeddingGradient(NamedTuple):
    """The gradient of this device's input embeddings. Rows may repeat."""

    rows: Array  # [entries]: in this device's table, or -1
    values: Array  # [entries, embedding]


class ReplicatedGradient(NamedTuple):
    """The gradient of the output rows that every device copied, summed over the devices."""

    rows: Array  # [entries]: in this device's table, or -1
    values: OutputTable
    used: Array  # [entries]: whether the row's class had a target


class WordResult(NamedTuple):
    loss: WordLoss  # with the gradient of this device's own hidden states
    auxiliary: Any
    replicated: ReplicatedGradient | None = None


# From hidden states and their targets, to the loss and an auxiliary output.
WordStep = Callable[[Array, Targets], tuple[WordLoss, Any]]
ToOwners = Callable[[Array], EmbeddingGradient]


class Exchange:
    """Each device gets every token, as a full softmax and maximum-entropy features need."""

    peers = calls.ALONE

    def __init__(self, layer: WordLayer, index: WordIndex, batch: Batch) -> None:
        self._layer = layer
        self._index = index
        self._batch = batch
        self._collectives = layer.collectives
        self._slots = index.slots_of(batch.inputs.reshape(len(batch.inputs), -1))

    def own(self, by_device: Array) -> Array:
        return self._batch.of_device(by_device, self._collectives.index())

    def look_up(self, table: Array) -> tuple[Array, ToOwners]:
        """The embeddings of this device's inputs, and the function that sends their gradients back."""
        collectives = self._collectives
        rows = collectives.local_rows(self._slots.ravel(), len(table))
        embeddings = self._sent(collectives.reduce_scatter, take_rows(table, rows))
        return embeddings, lambda grads: EmbeddingGradient(rows, self._sent(collectives.all_gather, grads))

    def score_words(self, step: WordStep, table: OutputTable, states: Array) -> WordResult:
        """Let the owners of the targets' classes take the `step` on this device's hidden `states`."""
        all_states = self._sent(self._collectives.all_gather, states)
        loss, auxiliary = step(all_states, self._targets(self._batch.targets.ravel()))
        grad_states = self._collectives.reduce_scatter(loss.grad_states)
        return WordResult(loss._replace(grad_states=grad_states), auxiliary)

    def all_reduce(self, tree: Any) -> Any:
        return self._collectives.all_reduce(tree)

    def _targets(self, words: Array) -> Targets:
        return self._layer.targets(self._index, words, self._batch.capacity)

    def _sent(self, collective: Callable[[Array], Array], values: Array) -> Array:
        """Vectors travel in the matmuls' precision. Sums of several devices' gradients do not come here."""
        dtype = self._layer.matmul.dtype
        if dtype is None or self._collectives.devices == 1:
            return collective(values)
        return collective(values.astype(dtype)).astype(values.dtype)


class InPlaceExchange(Exchange):
    """Between the CPU devices of one process, whose kernels read and write each other's arrays."""

    def __init__(self, layer: WordLayer, index: WordIndex, batch: Batch) -> None:
        super().__init__(layer, index, batch)
        self.peers = calls.Peers(index.address, layer.collectives.index(), layer.collectives.devices)

    def look_up(self, table: Array) -> tuple[Array, ToOwners]:
        rows = self._collectives.local_rows(self._slots.ravel(), len(table))
        embeddings = calls.look_up(table, self.own(self._slots), self.peers)
        return embeddings, lambda grads: EmbeddingGradient(rows, grads)

    def score_words(self, step: WordStep, table: OutputTable, states: Array) -> WordResult:
        return WordResult(*step(states, self._targets(self._batch.targets.ravel())))

    def all_reduce(self, tree: Any) -> Any:
        if self._collectives.devices == 1:
            return tree
        flat, unflatten = ravel_pytree(tree)
        return unflatten(calls.all_reduce(flat, self.peers))


class RoutedExchange(Exchange):
    """A hidden state goes only to its class's owner, and each distinct input word is fetched once."""

    def __init__(self, layer: WordLayer, index: WordIndex, batch: Batch, routing: Routing) -> None:
        super().__init__(layer, index, batch)
        self._routing = routing
        self._words = self.own(batch.targets).ravel()
        self._tokens = routing.tokens_to_send(index, self._words, batch.capacity.targets)
        wanted, self._places = routing.rows_to_fetch(self.own(self._slots), batch.capacity.inputs)
        words = jnp.where(self._tokens < 0, PADDING, self._words[self._tokens])
        # Both lists of ids go in one collective.
        devices = self._collectives.devices
        ids = self._collectives.all_to_all(
            jnp.hstack([words.reshape(devices, -1), wanted.reshape(devices, -1)])
        )
        self._received_words, self._asked_rows = (
            part.ravel() for part in jnp.split(ids, [batch.capacity.targets], axis=1)
        )

    def look_up(self, table: Array) -> tuple[Array, ToOwners]:
        def to_owners(grads: Array) -> EmbeddingGradient:
            sums = jax.ops.segment_sum(grads, self._places, len(self._asked_rows))
            return EmbeddingGradient(self._asked_rows, self._swapped(sums))

        return take_rows(self._swapped(take_rows(table, self._asked_rows)), self._places), to_owners

    def score_words(self, step: WordStep, table: OutputTable, states: Array) -> WordResult:
        own, replicated = self._score_replicated(table, states)
        received = self._swapped(take_rows(states, self._tokens))
        loss, auxiliary = step(received, self._targets(self._received_words))
        grad_states = own.grad_states.at[self._tokens].add(
            self._swapped(loss.grad_states), mode="drop", wrap_negative_indices=False
        )
        return WordResult(WordLoss(own.loss + loss.loss, grad_states, None), auxiliary, replicated)

    def _score_replicated(
        self, table: OutputTable, states: Array
    ) -> tuple[WordLoss, ReplicatedGradient | None]:
        words, collectives = self._routing.replicated, self._collectives
        if not len(words.ids):
            return WordLoss(jnp.zeros((), states.dtype), jnp.zeros_like(states), None), None
        rows = collectives.local_rows(self._index.slots_of(jnp.asarray(words.ids)), len(table.rows))
        # All devices but a row's owner add zeros, so these sums are exact.
        copy = OutputTable(
            self._sent(collectives.all_reduce, take_rows(table.rows, rows)),
            collectives.all_reduce(take_rows(table.bias, rows)),
        )
        classes = self._index.classes_of(self._words)
        loss, gradient, used = masked_gradients(words, copy, states, self._words, classes, self._layer.matmul)
        gradient, users = collectives.all_reduce((gradient, used.astype(states.dtype)))
        return loss, ReplicatedGradient(rows, gradient, users > 0)

    def _swapped(self, vectors: Array) -> Array:
        return self._sent(self._collectives.all_to_all, vectors)
