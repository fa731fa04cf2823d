"""The fast path's P(word | class, state), from the target classes' rows alone.

Each device gets every token's state, and works on the tokens whose panels it holds.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural import batched_output, looped_output
from rnnlm_jax.neural.panels import PanelLayout
from rnnlm_jax.neural.plans import Plan, Planner
from rnnlm_jax.neural.products import Rounding
from rnnlm_jax.neural.tiles import Errors, ExtraLogits, Panel, PanelGradient, Rows, TableAccess


def uses_batched_products(device: Any, setting: str = "auto") -> bool:
    return device.platform != "cpu" if setting == "auto" else setting == "batched"


class WordLayer:
    """Only batched training products take the `rounding`: the loop would spend more on it than it saves."""

    def __init__(self, layout: PanelLayout, batched: bool, rounding: Rounding = None) -> None:
        self.layout, self.batched, self.rounding = layout, batched, rounding
        self.plan = Planner(layout, batched).plan

    def log_probs(self, plan: Plan, table: Panel, states: Array, extra: ExtraLogits | None) -> Array:
        """In nats, [tokens], from states [tokens, hidden]. 0 for padding and for other devices' tokens."""
        form = batched_output if self.batched else looped_output
        return form.log_probs(self.layout, plan, table, states, extra)

    def backpropagate(
        self, plan: Plan, states: Array, extra: ExtraLogits | None, store: Any, access: TableAccess
    ) -> tuple[Errors, Any]:
        """The errors of this device's tokens, and the new `store`."""
        if self.batched:
            return batched_output.backpropagate(
                self.layout, plan, states, extra, store, access, self.rounding
            )
        return looped_output.backpropagate(self.layout, plan, states, extra, store, access)

    def gradients(
        self, plan: Plan, table: Panel, states: Array, extra: ExtraLogits | None
    ) -> tuple[Errors, Panel]:
        """As `backpropagate`, with the table's gradient as whole arrays."""

        def read(_: Panel, rows: Rows) -> Panel:
            return Panel(*map(rows.take, table))

        def write(totals: Panel, rows: Rows, _: Panel, gradient: PanelGradient) -> Panel:
            return Panel(
                rows.put(totals.rows, rows.take(totals.rows) + gradient.rows),
                rows.put(totals.bias, rows.take(totals.bias) + gradient.bias),
            )

        return self.backpropagate(
            plan, states, extra, Panel(*map(jnp.zeros_like, table)), TableAccess(read, write)
        )
