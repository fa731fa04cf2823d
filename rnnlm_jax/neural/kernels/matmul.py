"""Single-threaded float32 matmuls, blocked for the registers and the caches."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.microkernels import (
    DOT_COLUMNS,
    DOT_ROWS,
    TILE_COLUMNS,
    dot_products,
    outer_products,
    transpose,
)
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS
from rnnlm_jax.neural.kernels.vectors import LANES, Span, compiled, load, prefetch, store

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
) -> None:
    """Set, or add to, out[rows, columns] the matmul of left[rows, depth] and right[depth, columns].

    `shape` is (rows, columns, depth). `left_strides` lead to the next TILE_ROWS rows, to the next row among
    them, and along the depth.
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


@compiled
def _pack_left(call: Call, first_row: int, rows: int, start: int, depth: int) -> None:
    """Copy a block of the transposed left factor into tiles [rows / TILE_ROWS, depth, TILE_ROWS]."""
    for step in range(depth):
        source = call.left + ((start + step) * call.rows + first_row)
        for row in range(0, rows, TILE_ROWS):
            prefetch(source + (2 * call.rows + row))
            values = load(source + row, min(TILE_ROWS, rows - row))
            store(call.packed_left + (row * depth + step * TILE_ROWS), TILE_ROWS, values)


@compiled
def _pack_right(call: Call, first_column: int, columns: int, start: int, depth: int) -> None:
    """Copy a block of the right factor into a panel [depth, TILE_COLUMNS]."""
    if call.transpose_right:
        for column in range(0, columns, LANES):
            for step in range(0, depth, LANES):
                transpose(
                    call.packed_right + (step * TILE_COLUMNS + column),
                    TILE_COLUMNS,
                    call.right + ((first_column + column) * call.depth + start + step),
                    call.depth,
                    min(LANES, columns - column),
                    min(LANES, depth - step),
                )
    else:
        for step in range(depth):
            source = call.right + ((start + step) * call.columns + first_column)
            for column in range(0, columns, LANES):
                prefetch(source + (8 * call.columns + column))
                values = load(source + column, columns - column)
                store(call.packed_right + (step * TILE_COLUMNS + column), LANES, values)


def matmul_kernel(call: Call) -> None:
    """Keep a block of the left factor in L2, and pass it over each panel of the right."""
    for first_row in range(0, call.rows, max(1, call.row_block)):
        rows = min(call.row_block, call.rows - first_row)
        for start in range(0, call.depth, max(1, call.depth_block)):
            depth = min(call.depth_block, call.depth - start)
            if call.transpose_left:
                _pack_left(call, first_row, rows, start, depth)
                left, strides = call.packed_left, (TILE_ROWS * depth, 1, TILE_ROWS)
            else:
                left = call.left + (first_row * call.depth + start)
                strides = (TILE_ROWS * call.depth, call.depth, 1)
            for column in range(0, call.columns, TILE_COLUMNS):
                columns = min(TILE_COLUMNS, call.columns - column)
                _pack_right(call, column, columns, start, depth)
                out = call.out + (first_row * call.columns + column)
                shape = (rows, columns, depth)
                multiply(out, call.columns, left, strides, call.packed_right, TILE_COLUMNS, shape, start > 0)
