"""The word layer on a CPU: a loop visits each panel that holds a target.

The panel's rows are read once, and stay in cache through the forward pass, the backward pass and the
update. `word_layer.py` describes the two functions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.panels import PanelGroup, PanelLayout
from rnnlm_jax.neural.plans import Plan
from rnnlm_jax.neural.products import product
from rnnlm_jax.neural.tiles import (
    Errors,
    ExtraLogits,
    Panel,
    PanelGradient,
    Softmax,
    TableAccess,
    class_softmax,
    cut,
    paste,
)


class _Run(NamedTuple):
    first: Array
    length: int

    def take(self, array: Array) -> Array:
        return cut(array, self.first, self.length)

    def put(self, array: Array, values: Array) -> Array:
        return paste(array, values, self.first)

    def add(self, array: Array, values: Array) -> Array:
        return self.put(array, self.take(array) + values)


def _tile(
    plan: Plan,
    states: Array,
    extra: ExtraLogits | None,
    panel: Panel,
    first_row: Array,
    places: _Run,
    end: Array,
) -> tuple[Array, Softmax]:
    """The states and the softmax of the tokens at these sorted places. Those from `end` on give zeros."""
    states = states.at[places.take(plan.order)].get(mode="promise_in_bounds", wrap_negative_indices=False)
    # The barrier stops XLA from transposing the panel, not the tile, which takes three times as long.
    logits = lax.optimization_barrier(product(panel.rows, states.T, None)).T + panel.bias
    if extra:
        logits += extra.of_tile(
            places.take(plan.order), first_row, places.take(plan.targets), len(panel.bias)
        )
    real = places.first + jnp.arange(places.length) < end
    return states, class_softmax(logits, first_row, places.take(plan.targets), real)


def _visit_panels(layout: PanelLayout, plan: Plan, visit: Callable[..., Any], carry: Any) -> Any:
    """Fold `visit(group, first_row, first, end, carry)` over the panels that hold a target."""

    def visit_one(group: PanelGroup, visits: Array, index: Array, carry: Any) -> Any:
        return visit(group, *cut(visits, index, 1)[0], carry)

    for number, (group, visits) in enumerate(zip(layout.groups, plan.visits, strict=True)):
        carry = lax.fori_loop(0, plan.visit_counts[number], partial(visit_one, group, visits), carry)
    return carry


def log_probs(
    layout: PanelLayout, plan: Plan, table: Panel, states: Array, extra: ExtraLogits | None
) -> Array:
    def visit(group: PanelGroup, first_row: Array, first: Array, end: Array, found: Array) -> Array:
        panel = Panel(*map(_Run(first_row, group.width).take, table))

        def next_tile(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            places = _Run(carry[0], group.height)
            _, softmax = _tile(plan, states, extra, panel, first_row, places, end)
            return places.first + group.height, places.add(carry[1], softmax.log_probs)

        return lax.while_loop(lambda carry: carry[0] < end, next_tile, (first, found))[1]

    return _visit_panels(layout, plan, visit, jnp.zeros(len(plan.order), states.dtype))[plan.place]


def backpropagate(
    layout: PanelLayout, plan: Plan, states: Array, extra: ExtraLogits | None, store: Any, access: TableAccess
) -> tuple[Errors, Any]:
    def visit(group: PanelGroup, first_row: Array, first: Array, end: Array, carry: Any) -> Any:
        errors, store = carry
        rows = _Run(first_row, group.width)
        panel = access.read(store, rows)

        def tile_at(place: Array, errors: Errors) -> tuple[Errors, PanelGradient]:
            places = _Run(place, group.height)
            tile_states, softmax = _tile(plan, states, extra, panel, first_row, places, end)
            # A small product is slower when it does the transposing itself.
            by_row = product(lax.optimization_barrier(softmax.errors.T), tile_states, None)
            gradient = PanelGradient(by_row, softmax.errors.sum(axis=0), softmax.in_class.any(axis=0))
            by_state = places.add(errors.states, product(softmax.errors, panel.rows, None))
            by_extra = errors.extra and errors.extra.plus(
                places.take(plan.order), first_row, places.take(plan.targets), softmax.errors
            )
            return Errors(errors.loss - softmax.log_probs.sum(), by_state, by_extra), gradient

        def next_tile(carry: Any) -> Any:
            place, errors, total = carry
            errors, part = tile_at(place, errors)
            total = PanelGradient(total.rows + part.rows, total.bias + part.bias, total.used | part.used)
            return place + group.height, errors, total

        # Most panels need one tile, so the first stands outside the loop and no sum is started at zero.
        _, errors, gradient = lax.while_loop(
            lambda carry: carry[0] < end, next_tile, (first + group.height, *tile_at(first, errors))
        )
        return errors, access.write(store, rows, panel, gradient)

    by_place = jnp.zeros((len(plan.order), states.shape[1]), states.dtype)
    start = Errors(jnp.zeros((), states.dtype), by_place, extra and extra.zeros())
    errors, store = _visit_panels(layout, plan, visit, (start, store))
    return errors._replace(states=errors.states[plan.place]), store
