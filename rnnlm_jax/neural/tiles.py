"""What both forms of the word layer share: a tile's softmax, and how they reach the output table."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.windows import add_windows, take_windows

cut = partial(lax.dynamic_slice_in_dim, allow_negative_indices=False)
paste = partial(lax.dynamic_update_slice_in_dim, axis=0, allow_negative_indices=False)


class Rows(Protocol):
    """Some rows of any array that has one for each word."""

    def take(self, array: Array) -> Array: ...

    def put(self, array: Array, values: Array) -> Array: ...


class Panel(NamedTuple):
    rows: Array  # [width, hidden]
    bias: Array  # [width]


class PanelGradient(NamedTuple):
    """Summed over all of the panel's tokens, and zero in rows that are not `used`."""

    rows: Array  # [width, hidden]
    bias: Array  # [width]
    used: Array  # [width]: whether the row's class holds a target


class TableAccess(NamedTuple):
    """`read` fetches a panel from a store, and `write` receives its gradient, once.

    `write` may update the used rows in place: no other panel reads them unmasked, so all gradients
    are exact.
    """

    read: Callable[[Any, Rows], Panel]
    write: Callable[[Any, Rows, Panel, PanelGradient], Any]


class ExtraLogits(NamedTuple):
    """Further logits for the words of each token's class, or the loss's gradient in them."""

    values: Array
    starts: Array  # [tokens]: where each token's begin in `values`

    def of_tile(self, tokens: Array, first_row: Array, targets: Array, width: int) -> Array:
        """[..., width], right where the rows from `first_row` are in the class that `targets` gives."""
        return take_windows(self.values, self.starts[tokens] + first_row - targets[..., 1], width)

    def plus(self, tokens: Array, first_row: Array, targets: Array, errors: Array) -> "ExtraLogits":
        starts = self.starts[tokens] + first_row - targets[..., 1]
        return self._replace(values=add_windows(self.values, starts, errors))

    def zeros(self) -> "ExtraLogits":
        return self._replace(values=jnp.zeros_like(self.values))


class Errors(NamedTuple):
    """The summed loss in nats, and its gradient in what the word layer was given."""

    loss: Array
    states: Array  # [tokens, features]
    extra: ExtraLogits | None


class Softmax(NamedTuple):
    log_probs: Array  # [height]
    errors: Array  # [height, width]: the loss's gradient in the logits
    in_class: Array  # [height, width]


def class_softmax(logits: Array, first_row: Array, targets: Array, real: Array) -> Softmax:
    """Of each token over its own class, from `logits` [height, width] and the plan's `targets` [height, 3].

    Tokens that are not `real` [height] give zeros.
    """
    word, class_start, class_end = jnp.split(targets, 3, axis=1)
    words = first_row + jnp.arange(logits.shape[1])
    in_class = real[:, None] & (words >= class_start) & (words < class_end)
    is_target = real[:, None] & (words == word)
    logits = jnp.where(in_class, logits, jnp.finfo(logits.dtype).min)
    logits -= logits.max(axis=1, keepdims=True)
    odds = jnp.exp(logits)
    total = odds.sum(axis=1, keepdims=True)
    log_probs = jnp.where(is_target, logits - jnp.log(total), 0.0).sum(axis=1)
    return Softmax(log_probs, jnp.where(in_class, odds / total - is_target, 0.0), in_class)
