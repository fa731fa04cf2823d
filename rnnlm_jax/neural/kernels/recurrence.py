"""A recurrent layer over all time steps of a window, forward or backward, with its activations fused in.

The matrix is packed once for the window. Rows are numbered by time and then by stream.
"""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.gates import backward_through_gates, forward_through_gates
from rnnlm_jax.neural.kernels.matmul import multiply
from rnnlm_jax.neural.kernels.microkernels import TILE_COLUMNS
from rnnlm_jax.neural.kernels.packing import pack_right, round_rows, steps_for
from rnnlm_jax.neural.kernels.rows import clear
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS, CellKind
from rnnlm_jax.neural.kernels.vectors import Span, compiled


@compiled
def _matrix_shape(call: Call) -> tuple[int, int]:
    """The depth and the columns of a time step's matmul."""
    return (len(call.bias), call.hidden) if call.backward else (call.hidden, len(call.bias))


@compiled
def _pack_matrix(call: Call) -> None:
    all_depth, columns = _matrix_shape(call)
    width, panel, rounded = len(call.bias), call.panels, call.rounded != 0
    for start in range(0, all_depth, max(1, call.depth_block)):
        depth = min(call.depth_block, all_depth - start)
        for column in range(0, columns, TILE_COLUMNS):
            source = call.matrix + (column * width + start if call.backward else start * width + column)
            count = min(TILE_COLUMNS, columns - column)
            pack_right(panel, source, width, call.backward != 0, count, depth, rounded, call.rounded_rows)
            panel += steps_for(depth, rounded) * TILE_COLUMNS


@compiled
def _multiply_by_matrix(call: Call, left: Span, left_stride: int, rows: int) -> None:
    """Set call.products [rows, columns]."""
    all_depth, columns = _matrix_shape(call)
    panel, rounded = call.panels, call.rounded != 0
    for start in range(0, all_depth, max(1, call.depth_block)):
        depth = min(call.depth_block, all_depth - start)
        steps = steps_for(depth, rounded)
        block, stride = left + start, left_stride
        if rounded:
            round_rows(call.rounded_rows, block, stride, rows, depth)
            block, stride = call.rounded_rows, steps
        for column in range(0, columns, TILE_COLUMNS):
            strides, shape = (
                (TILE_ROWS * stride, stride, 1),
                (rows, min(TILE_COLUMNS, columns - column), steps),
            )
            multiply(
                call.products + column,
                columns,
                block,
                strides,
                panel,
                TILE_COLUMNS,
                shape,
                start > 0,
                rounded,
            )
            panel += steps * TILE_COLUMNS


@compiled
def _forward(call: Call, first: int, count: int) -> None:
    hidden, streams = call.hidden, call.streams
    outputs = call.out_gates if call.cell == CellKind.ELMAN.value else call.out_outputs
    for row in range(first, len(call.keep), max(1, streams)):
        if row < streams:
            state_size = len(call.state) // streams
            _multiply_by_matrix(call, call.state + row * state_size, state_size, count)
        else:
            _multiply_by_matrix(call, outputs + (row - streams) * hidden, hidden, count)
        for index in range(count):
            forward_through_gates(call, row + index, index)


@compiled
def _backward(call: Call, first: int, count: int) -> None:
    width, streams = len(call.bias), call.streams
    grads = call.grad_from_output if call.cell == CellKind.GRU.value else call.out_gates
    clear(call.products, count * call.hidden)
    clear(call.carried, count * call.hidden)
    for row in range(len(call.keep) - streams + first, -1, min(-1, -streams)):
        for index in range(count):
            backward_through_gates(call, row + index, index)
        if row >= streams:
            _multiply_by_matrix(call, grads + row * width, width, count)


def recurrence_kernel(call: Call) -> None:
    """Streams are independent, and go in blocks whose time step stays in the cache."""
    _pack_matrix(call)
    clear(call.grad_bias, len(call.grad_bias))
    for first in range(0, call.streams, max(1, call.stream_block)):
        count = min(call.stream_block, call.streams - first)
        if call.backward:
            _backward(call, first, count)
        else:
            _forward(call, first, count)
