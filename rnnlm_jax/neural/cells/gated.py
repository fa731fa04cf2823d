"""The recurrence and the truncated backward pass of any layer of gates."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.cells.base import Cell
from rnnlm_jax.neural.cells.fused import can_fuse, fused_recurrence
from rnnlm_jax.neural.cells.unrolling import backward_scan
from rnnlm_jax.neural.matmul import Matmul

Step = Callable[[Array, Array, Array], Array]


class Projected(NamedTuple):
    """A `GatedCell`'s inputs, if they have been multiplied by its `input_kernel` already."""

    from_input: Array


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

    uses = ("model.embedding", "model.layers", "train.bptt", "train.weight_dropout")
    gates: ClassVar[int]

    @staticmethod
    @abstractmethod
    def step(from_input: Array, from_output: Array, previous: Array) -> Array:
        """The next state [..., state_size], computed element-wise from the `previous` one.

        `from_input` and `from_output` [..., gates * hidden] are the gates' pre-activations: the projection
        of the input, with the bias, and that of the layer's previous output.
        """

    @nn.compact
    def __call__(self, inputs: Array | Projected, state: Array, keep: Array) -> tuple[Array, Array]:
        hidden = self.config.hidden
        width = self.gates * hidden
        if isinstance(inputs, Projected):
            from_input = inputs.from_input
        else:
            from_input = self.matmul.flat(inputs, self.kernel("input_kernel", inputs.shape[2], width))
        kernel, bias = self.kernel("kernel", hidden, width), self.bias(width)
        # A subclass may have changed the formula, and so does not inherit the CPU's kernel.
        kind = vars(type(self)).get("_kind")
        if kind is not None and can_fuse(self.matmul, self.bptt, len(keep)):
            return fused_recurrence(kind, self.matmul, kernel, bias, from_input, state, keep)
        recurrence = _Recurrence(type(self).step, self.bptt, self.matmul)
        kept = keep[..., None].astype(state.dtype)
        return _recur(recurrence, kernel, from_input + bias[None, None], state, kept)


class _Recurrence(NamedTuple):
    """The static arguments of the custom VJP."""

    step: Step
    bptt: int | None
    matmul: Matmul


class _StepInputs(NamedTuple):
    """The arguments of `GatedCell.step`, for one time step or for a whole window."""

    from_input: Array
    from_output: Array
    previous: Array


_Residuals = tuple[Array, _StepInputs, Array, Array]


def _forward_with_residuals(
    recurrence: _Recurrence, kernel: Array, from_input: Array, state: Array, keep: Array
) -> tuple[tuple[Array, Array], _Residuals]:
    step, _, matmul = recurrence
    hidden, cast_kernel = len(kernel), matmul.cast(kernel)

    def advance(previous: Array, slices: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        step_input, kept = slices
        previous *= kept
        previous_output = matmul.cast(previous[:, :hidden])
        from_output = matmul(previous_output, cast_kernel)
        current = step(step_input, from_output, previous)
        # Each is stacked only if it is used whole: XLA takes an unrolled step's slice from the step itself.
        return current, (current[:, :hidden], current, from_output, previous, previous_output)

    stacked = lax.scan(advance, state, (from_input, keep), unroll=matmul.unroll)[1]
    outputs, states, from_output, previous, previous_outputs = stacked
    return (outputs, states), (kernel, _StepInputs(from_input, from_output, previous), previous_outputs, keep)


def _backward(
    recurrence: _Recurrence, residuals: _Residuals, grads: tuple[Array, Array]
) -> tuple[Array | None, ...]:
    """Truncated BPTT, which takes the kernel's gradient in one matmul for the window, not one a step."""
    step, bptt, matmul = recurrence
    kernel, inputs, previous_outputs, keep = residuals
    hidden = len(kernel)

    def as_state(grad_output: Array) -> Array:
        rest = inputs.previous.shape[-1] - hidden
        return jnp.pad(grad_output, [(0, 0)] * (grad_output.ndim - 1) + [(0, rest)])

    grad_states = as_state(grads[0]) + grads[1]
    kernel_transposed = matmul.cast(kernel.T)

    def through_step(grad: Array, inputs: _StepInputs, keep: Array) -> tuple[Array, list[Array]]:
        """The previous state's gradient, and those of the two pre-activations, which may be one array."""
        _, step_vjp = jax.vjp(step, *inputs)
        grad_from_input, grad_from_output, grad_previous = step_vjp(grad)
        grad_preacts = [grad_from_input] + [grad_from_output] * (grad_from_output is not grad_from_input)
        grad_preacts = list(map(matmul.cast, grad_preacts))
        grad_previous += as_state(matmul.flat(grad_preacts[-1], kernel_transposed))
        return grad_previous * keep, grad_preacts

    def whole_window(
        grad_carry: Array, slices: tuple[Array, _StepInputs, Array]
    ) -> tuple[Array, list[Array]]:
        grad, step_inputs, kept = slices
        return through_step(grad + grad_carry, step_inputs, kept)

    def one_step_further(_: int, grad_total: Array) -> Array:
        grad_previous = through_step(grad_total, inputs, keep)[0]
        return grad_states + jnp.pad(grad_previous[1:], ((0, 1), (0, 0), (0, 0)))

    if bptt is None or bptt >= len(grad_states) - 1:
        zeros = jnp.zeros_like(grad_states[0])
        grad_preacts = backward_scan(whole_window, zeros, (grad_states, inputs, keep), matmul.unroll)
    else:
        _, grad_preacts = through_step(lax.fori_loop(0, bptt, one_step_further, grad_states), inputs, keep)
    grad_from_input, grad_from_output = grad_preacts[0], grad_preacts[-1]
    outputs = previous_outputs.reshape(-1, hidden)
    grad_kernel = matmul(outputs, grad_from_output.reshape(len(outputs), -1), transpose_left=True)
    return grad_kernel, grad_from_input.astype(kernel.dtype), None, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(recurrence: _Recurrence, *arrays: Array) -> tuple[Array, Array]:
    return _forward_with_residuals(recurrence, *arrays)[0]


_recur.defvjp(_forward_with_residuals, _backward)


def sigmoid(values: Array) -> Array:
    """The logistic function by way of tanh, which is faster on a CPU than an exponential and a division."""
    return 0.5 * jnp.tanh(0.5 * values) + 0.5
