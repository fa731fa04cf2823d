"""The word layer on an accelerator: all tiles of one shape in one batched product.

Every shape and loop length is fixed, so the device never waits for the host. `word_layer.py` describes
the two functions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.panels import PanelGroup, PanelLayout
from rnnlm_jax.neural.plans import Plan
from rnnlm_jax.neural.products import Rounding, product
from rnnlm_jax.neural.tiles import (
    Errors,
    ExtraLogits,
    Panel,
    PanelGradient,
    Softmax,
    TableAccess,
    class_softmax,
)


class _Listed(NamedTuple):
    """Panels overlap their neighbours, so only the `used` rows are put back."""

    indices: Array
    used: Array | bool = False

    def take(self, array: Array) -> Array:
        return array[self.indices]

    def put(self, array: Array, values: Array) -> Array:
        indices = jnp.where(self.used, self.indices, len(array) + jnp.arange(len(self.indices)))
        return array.at[indices].set(values, mode="drop", unique_indices=True)


class _Tiles(NamedTuple):
    tokens: Array  # [tiles, height]
    first_rows: Array  # [tiles, 1]
    targets: Array  # [tiles, height, 3]
    states: Array  # [tiles, height, hidden]
    rows: Array  # [tiles, width, hidden]
    softmax: Softmax


def _visited_rows(group: PanelGroup, visits: Array) -> _Listed:
    return _Listed((visits[:, :1] + jnp.arange(group.width)).ravel())


def _forward(
    plan: Plan,
    number: int,
    group: PanelGroup,
    panels: Panel,
    states: Array,
    extra: ExtraLogits | None,
    rounding: Rounding,
) -> _Tiles:
    """`panels` holds the rows of the group's visits, end to end."""
    visit, first = plan.tiles[number].T
    first_row, _, end = plan.visits[number][visit].T
    places = first[:, None] + jnp.arange(group.height)
    rows, bias = (array.reshape(-1, group.width, *array.shape[1:])[visit] for array in panels)
    tokens, targets = plan.order[places], plan.targets[places]
    states = states[tokens]
    logits = product(states, rows.mT, rounding) + bias[:, None]
    if extra:
        logits += extra.of_tile(tokens, first_row[:, None], targets, group.width)
    softmax = jax.vmap(class_softmax)(logits, first_row, targets, places < end[:, None])
    return _Tiles(tokens, first_row[:, None], targets, states, rows, softmax)


def log_probs(
    layout: PanelLayout, plan: Plan, table: Panel, states: Array, extra: ExtraLogits | None
) -> Array:
    found = jnp.zeros(len(states), states.dtype)
    for number, group in enumerate(layout.groups):
        panels = Panel(*map(_visited_rows(group, plan.visits[number]).take, table))
        tiles = _forward(plan, number, group, panels, states, extra, None)
        found = found.at[tiles.tokens].add(tiles.softmax.log_probs)
    return found


def backpropagate(
    layout: PanelLayout,
    plan: Plan,
    states: Array,
    extra: ExtraLogits | None,
    store: Any,
    access: TableAccess,
    rounding: Rounding,
) -> tuple[Errors, Any]:
    loss, errors, by_extra = jnp.zeros((), states.dtype), jnp.zeros_like(states), extra and extra.zeros()
    for number, group in enumerate(layout.groups):
        rows = _visited_rows(group, plan.visits[number])
        panels = access.read(store, rows)
        tiles = _forward(plan, number, group, panels, states, extra, rounding)
        softmax = tiles.softmax
        loss -= softmax.log_probs.sum()
        errors = errors.at[tiles.tokens].add(product(softmax.errors, tiles.rows, rounding))
        by_extra = by_extra and by_extra.plus(tiles.tokens, tiles.first_rows, tiles.targets, softmax.errors)
        by_tile = (
            product(softmax.errors.mT, tiles.states, rounding),
            softmax.errors.sum(axis=1),
            softmax.in_class.sum(axis=1),
        )
        visit, visits = plan.tiles[number][:, 0], len(plan.visits[number])
        by_row, by_bias, uses = (
            jax.ops.segment_sum(part, visit, visits).reshape(-1, *part.shape[2:]) for part in by_tile
        )
        gradient = PanelGradient(by_row, by_bias, uses > 0)
        store = access.write(store, rows._replace(used=gradient.used), panels, gradient)
    return Errors(loss, errors, by_extra), store
