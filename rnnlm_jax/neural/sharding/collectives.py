"""Collective operations inside `shard_map`, which are left out where there is only one device."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

AXIS = "devices"


@dataclass(frozen=True)
class Collectives:
    devices: int

    def index(self) -> Array | int:
        return lax.axis_index(AXIS) if self.devices > 1 else 0

    def all_gather(self, shard: Array) -> Array:
        """Every device's `shard`, concatenated along the first axis."""
        return lax.all_gather(shard, AXIS, tiled=True) if self.devices > 1 else shard

    def all_to_all(self, array: Array) -> Array:
        """Cut the first axis into a part for each device, and put in each part's place what that one sent."""
        return lax.all_to_all(array, AXIS, 0, 0, tiled=True) if self.devices > 1 else array

    def all_reduce(self, tree: Any) -> Any:
        """Sum a tree over the devices, as one flat array, since CPU devices synchronise for each array."""
        if self.devices == 1:
            return tree
        flat, unflatten = ravel_pytree(tree)
        return unflatten(lax.psum(flat, AXIS))

    def reduce_scatter(self, array: Array) -> Array:
        return lax.psum_scatter(array, AXIS, tiled=True) if self.devices > 1 else array

    def local_rows(self, slots: Array, table_rows: int) -> Array:
        """The row of each slot in this device's table, and -1 where another device holds it."""
        rows = slots - self.index() * table_rows
        return jnp.where((rows >= 0) & (rows < table_rows), rows, -1)


def take_rows(table: Any, rows: Array) -> Array:
    """`table[rows]`, with zeros for an index of -1."""
    return jnp.asarray(table).at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def put_rows(rows: Array, table: Array, values: Array) -> Array:
    """The `table` with those `rows` set to the `values`, but for an index of -1."""
    return table.at[rows].set(values, mode="drop", wrap_negative_indices=False)
