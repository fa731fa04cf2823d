"""How a step's rows, hidden states and gradients get from one device to another."""

from typing import Any

from jax import Array
from jax.flatten_util import ravel_pytree

from rnnlm_jax.neural.kernels import calls
from rnnlm_jax.neural.sharding.collectives import Collectives, take_rows


class Exchange:
    """By XLA's collectives, which work on any devices. Each gets a copy of every token's values."""

    peers = calls.ALONE

    def __init__(self, collectives: Collectives) -> None:
        self.collectives = collectives

    def look_up(self, table: Array, slots: Array) -> Array:
        """The rows of this device's tokens, from the `slots` [devices, tokens] of all."""
        rows = self.collectives.local_rows(slots.ravel(), len(table))
        return self.collectives.reduce_scatter(take_rows(table, rows))

    def to_owners(self, values: Array) -> Array:
        """This device's tokens' values, as the owners of their rows take them."""
        return self.collectives.all_gather(values)

    def from_owners(self, gradients: Array) -> Array:
        return self.collectives.reduce_scatter(gradients)

    def all_reduce(self, tree: Any) -> Any:
        return self.collectives.all_reduce(tree)


class InPlaceExchange(Exchange):
    """Between the CPU devices of one process, whose kernels read and write each other's arrays."""

    def __init__(self, collectives: Collectives, address: Array) -> None:
        super().__init__(collectives)
        self.peers = calls.Peers(address, collectives.index(), collectives.devices)

    def look_up(self, table: Array, slots: Array) -> Array:
        return calls.look_up(table, slots[self.collectives.index()], self.peers)

    def to_owners(self, values: Array) -> Array:
        return values

    def from_owners(self, gradients: Array) -> Array:
        return gradients

    def all_reduce(self, tree: Any) -> Any:
        if self.collectives.devices == 1:
            return tree
        flat, unflatten = ravel_pytree(tree)
        return unflatten(calls.all_reduce(flat, self.peers))
