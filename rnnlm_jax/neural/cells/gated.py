"""The recurrence and the truncated backward pass of any layer of gates."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.cells.base import Cell
from rnnlm_jax.neural.matmul import Matmul

Step = Callable[[Array, Array, Array], Array]


class GatedCell(Cell):
    """A `Cell` that is defined by one step's formula, and gets truncated BPTT and a fast backward pass.

    A subclass gives `gates` and `step`. Its state begins with the layer's output [batch, hidden]. If the
    state holds more, as an LSTM's does, it also overrides `state_size`.

    Attributes:
        gates: How many blocks of `hidden` units `step` gets from each matmul: that of the input, with a bias,
            and that of the previous output.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> class UpdateGateCell(rnnlm_jax.GatedCell):
        ...     gates = 2
        ...
        ...     @staticmethod
        ...     def step(from_input, from_output, previous):
        ...         update, candidate = jnp.split(from_input + from_output, 2, axis=-1)
        ...         return previous + jax.nn.sigmoid(update) * (jnp.tanh(candidate) - previous)
        >>> cell = UpdateGateCell(rnnlm_jax.ModelConfig(hidden=8))
        >>> inputs, state, keep = jnp.ones((5, 2, 3)), jnp.zeros((2, 8)), jnp.ones((5, 2), bool)
        >>> params = jax.eval_shape(cell.init, jax.random.key(0), inputs, state, keep)["params"]
        >>> params["input_kernel"].shape, params["kernel"].shape
        ((3, 16), (8, 16))
    """

    uses = ("model.embedding", "model.layers", "train.bptt")
    gates: ClassVar[int]

    @staticmethod
    @abstractmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        """The next state, unit by unit, from the `previous` and two matmuls [..., gates * hidden]."""

    @nn.compact
    def __call__(self, inputs: Array, state: Array, keep: Array) -> tuple[Array, Array]:
        hidden, width = self.config.hidden, self.gates * self.config.hidden
        from_input = self.matmul.flat(inputs, self.kernel("input_kernel", inputs.shape[2], width))
        states = _recur(
            (type(self).step, self.bptt, self.matmul),
            self.kernel("kernel", hidden, width),
            from_input + self.bias(width)[None, None],
            state,
            keep[..., None].astype(inputs.dtype),
        )
        return states[..., :hidden], states


def _forward_saving(
    how: tuple[Step, int | None, Matmul], kernel: Array, from_input: Array, state: Array, keep: Array
) -> tuple[Array, tuple[Array, ...]]:
    step, _, matmul = how
    forwards = matmul.cast(kernel)

    def advance(previous: Array, now: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        previous *= now[1]
        from_output = matmul(previous[:, : len(kernel)], forwards)
        current = step(now[0], from_output, previous)
        return current, (current, from_output)

    states, from_output = lax.scan(advance, state, (from_input, keep), unroll=matmul.unroll)[1]
    return states, (kernel, from_input, from_output, jnp.concatenate([state[None], states[:-1]]) * keep, keep)


def _backward(
    how: tuple[Step, int | None, Matmul], saved: tuple[Array, ...], errors: Array
) -> tuple[Array | None, ...]:
    """Written by hand to truncate, and to take the kernel's gradient in one matmul, not one a step."""
    (step, bptt, matmul), (kernel, *arguments, keep) = how, saved
    hidden, backwards = len(kernel), matmul.cast(kernel.T)

    def through_step(error: Array, arguments: list[Array], keep: Array) -> tuple[Array, tuple[Array, Array]]:
        by_input, by_output, by_state = jax.vjp(step, *arguments)[1](error)
        by_state = by_state.at[..., :hidden].add(matmul.flat(by_output, backwards))
        return by_state * keep, (by_input, by_output)

    def whole_window(
        later: Array, now: tuple[Array, list[Array], Array]
    ) -> tuple[Array, tuple[Array, Array]]:
        return through_step(now[0] + later, *now[1:])

    def one_step_further(_: int, total: Array) -> Array:
        return errors + jnp.pad(through_step(total, arguments, keep)[0][1:], ((0, 1), (0, 0), (0, 0)))

    if bptt is None or bptt >= len(errors) - 1:
        sequences, zeros = (errors, arguments, keep), jnp.zeros_like(errors[0])
        _, deltas = lax.scan(whole_window, zeros, sequences, reverse=True, unroll=matmul.unroll)
        # XLA would otherwise split a sum over them into a kernel for each time step.
        deltas = lax.optimization_barrier(deltas)
    else:
        _, deltas = through_step(lax.fori_loop(0, bptt, one_step_further, errors), arguments, keep)
    outputs = arguments[2][..., :hidden].reshape(-1, hidden)
    return matmul(outputs, deltas[1].reshape(len(outputs), -1), transpose_left=True), deltas[0], None, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(how: tuple[Step, int | None, Matmul], *arrays: Array) -> Array:
    return _forward_saving(how, *arrays)[0]


_recur.defvjp(_forward_saving, _backward)


def sigmoid(values: Array) -> Array:
    """Through tanh, which is faster on a CPU than an exponential and a division."""
    return 0.5 * jnp.tanh(0.5 * values) + 0.5
