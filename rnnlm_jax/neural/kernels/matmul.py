"""Single-threaded matmuls with float32 sums, blocked for the registers and the caches."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.microkernels import (
    DOT_COLUMNS,
    DOT_ROWS,
    TILE_COLUMNS,
    dot_products,
    outer_products,
)
from rnnlm_jax.neural.kernels.packing import pack_right, pack_transposed_left, round_rows, steps_for
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS
from rnnlm_jax.neural.kernels.vectors import Span, compiled

# At a depth of some hundreds, these many rows of the left factor stay in L1, and of the right in L2.
_DOT_ROW_BLOCK, _DOT_COLUMN_BLOCK = 8, 192


@compiled
def multiply(
    out: Span,
    out_stride: int,
    left: Span,
    left_strides: tuple[int, int, int],
    right: Span,
    right_stride: int,
    shape: tuple[int, int, int],
    accumulate: bool,
    rounded: bool,
) -> None:
    """Set, or add to, out[rows, columns] the matmul of left[rows, depth] and right[depth, columns].

    `shape` is (rows, columns, depth). `left_strides` lead to the next TILE_ROWS rows, to the next row among
    them, and along the depth. `rounded` factors are as `packing` makes them.
    """
    rows, columns, depth = shape
    tile_stride, row_stride, depth_stride = left_strides
    for column in range(0, columns, TILE_COLUMNS):
        for row in range(0, rows, TILE_ROWS):
            outer_products(
                out + (row * out_stride + column),
                out_stride,
                left + row // TILE_ROWS * tile_stride,
                row_stride,
                depth_stride,
                right + column,
                right_stride,
                min(TILE_ROWS, rows - row),
                min(TILE_COLUMNS, columns - column),
                depth,
                accumulate,
                rounded,
            )


@compiled
def multiply_transposed(
    out: Span, left: Span, left_stride: int, right: Span, shape: tuple[int, int, int]
) -> None:
    """Set out[rows, columns] to the matmul of left[rows, depth] and the transpose of right[columns, depth].

    `shape` is (rows, columns, depth). Nothing is packed, so even one row is efficient, and an entry's bits
    depend only on its two vectors.
    """
    rows, columns, depth = shape
    for first_column in range(0, columns, _DOT_COLUMN_BLOCK):
        for first_row in range(0, rows, _DOT_ROW_BLOCK):
            for column in range(first_column, min(columns, first_column + _DOT_COLUMN_BLOCK), DOT_COLUMNS):
                for row in range(first_row, min(rows, first_row + _DOT_ROW_BLOCK), DOT_ROWS):
                    dot_products(
                        out + (row * columns + column),
                        columns,
                        left + row * left_stride,
                        left_stride,
                        right + column * depth,
                        min(DOT_ROWS, rows - row),
                        min(DOT_COLUMNS, columns - column),
                        depth,
                    )


def matmul_kernel(call: Call) -> None:
    """Keep a block of the left factor in L2, and pass it over each panel of the right."""
    rounded, transposed, panel = call.rounded != 0, call.transpose_right != 0, call.packed_right
    for first_row in range(0, call.rows, max(1, call.row_block)):
        rows = min(call.row_block, call.rows - first_row)
        for start in range(0, call.depth, max(1, call.depth_block)):
            depth = min(call.depth_block, call.depth - start)
            steps = steps_for(depth, rounded)
            left, strides = call.packed_left, (TILE_ROWS * steps, steps, 1)
            if call.transpose_left:
                pack_transposed_left(
                    left, call.left + (start * call.rows + first_row), call.rows, rows, depth, rounded
                )
                strides = (TILE_ROWS * steps, 1, TILE_ROWS)
            elif rounded:
                round_rows(left, call.left + (first_row * call.depth + start), call.depth, rows, depth)
            else:
                left = call.left + (first_row * call.depth + start)
                strides = (TILE_ROWS * call.depth, call.depth, 1)
            for column in range(0, call.columns, TILE_COLUMNS):
                columns, stride = (
                    min(TILE_COLUMNS, call.columns - column),
                    call.depth if transposed else call.columns,
                )
                right = call.right + (column * stride + start if transposed else start * stride + column)
                pack_right(panel, right, stride, transposed, columns, depth, rounded, call.rounded_rows)
                out, shape = call.out + (first_row * call.columns + column), (rows, columns, steps)
                multiply(out, call.columns, left, strides, panel, TILE_COLUMNS, shape, start > 0, rounded)
