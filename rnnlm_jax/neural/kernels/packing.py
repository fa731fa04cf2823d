"""Copying a matmul's factors into the layouts that its innermost loop reads.

That loop goes along the depth in 32-bit steps. A step is one float32 or, if the factors are `rounded`, two
bfloat16s: those at depths k and k + steps. Unlike neighbours, these are put together without a shuffle.
"""

from rnnlm_jax.neural.kernels.microkernels import TILE_COLUMNS, transpose
from rnnlm_jax.neural.kernels.signatures import TILE_ROWS
from rnnlm_jax.neural.kernels.vectors import LANES, Span, bfloat16_pairs, compiled, load, prefetch, store


@compiled
def steps_for(depth: int, rounded: bool) -> int:
    return (depth + 1) // 2 if rounded else depth


@compiled
def _load_across(source: Span, stride: int, count: int, step: int, depth: int, rounded: bool) -> Span:
    """One step of `count` rows or columns that lie side by side. `stride` leads along the depth."""
    values = load(source + step * stride, count)
    if not rounded:
        return values
    other = step + steps_for(depth, rounded)
    return bfloat16_pairs(
        values, load(source + min(other, depth - 1) * stride, count if other < depth else 0)
    )


@compiled
def round_rows(packed: Span, matrix: Span, stride: int, rows: int, depth: int) -> None:
    """From matrix[rows, depth] to packed[rows, steps] of bfloat16 pairs."""
    steps = steps_for(depth, True)
    for row in range(rows):
        source, out = matrix + row * stride, packed + row * steps
        for at in range(0, steps, LANES):
            pairs = bfloat16_pairs(
                load(source + at, steps - at), load(source + (steps + at), depth - steps - at)
            )
            store(out + at, steps - at, pairs)


@compiled
def pack_transposed_left(packed: Span, left: Span, stride: int, rows: int, depth: int, rounded: bool) -> None:
    """From left[depth, rows] to tiles [rows / TILE_ROWS, steps, TILE_ROWS]."""
    steps = steps_for(depth, rounded)
    for step in range(steps):
        for row in range(0, rows, TILE_ROWS):
            prefetch(left + ((step + 2) * stride + row))
            values = _load_across(left + row, stride, min(LANES, rows - row), step, depth, rounded)
            # What spills over is written again by the next step.
            count = min(LANES, (steps - step) * TILE_ROWS)
            store(packed + (row * steps + step * TILE_ROWS), count, values)


@compiled
def pack_right(
    panel: Span,
    right: Span,
    stride: int,
    transposed: bool,
    columns: int,
    depth: int,
    rounded: bool,
    scratch: Span,
) -> None:
    """From right[depth, columns], or its transpose, to a panel [steps, TILE_COLUMNS].

    `scratch` has room for LANES * steps.
    """
    steps = steps_for(depth, rounded)
    if not transposed:
        for step in range(steps):
            for column in range(0, columns, LANES):
                prefetch(right + ((step + 8) * stride + column))
                values = _load_across(right + column, stride, columns - column, step, depth, rounded)
                store(panel + (step * TILE_COLUMNS + column), LANES, values)
        return
    for column in range(0, columns, LANES):
        source, source_stride, count = right + column * stride, stride, min(LANES, columns - column)
        if rounded:
            round_rows(scratch, source, stride, count, depth)
            source, source_stride = scratch, steps
        for step in range(0, steps, LANES):
            out = panel + (step * TILE_COLUMNS + column)
            transpose(out, TILE_COLUMNS, source + step, source_stride, count, min(LANES, steps - step))
