"""The innermost loops of matmuls, which hold a tile of the result in vector registers.

They are emitted as LLVM IR, so that Python's loops unroll them for each shape of tile. Strides are in floats.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba import types
from numba.core import cgutils

from rnnlm_jax.neural.kernels.signatures import TILE_ROWS
from rnnlm_jax.neural.kernels.vectors import (
    I64,
    LANES,
    ZEROS,
    Builder,
    Value,
    advance,
    element,
    floats,
    fma,
    fma_of_pairs,
    integer,
    load_lanes,
    minimum,
    prefetch,
    primitive,
    shuffle,
    splat,
    store_lanes,
)

# AVX-512 has 32 registers and AVX2 has 16. A tile takes three quarters of them.
_TILE_VECTORS = LANES // 4
TILE_COLUMNS = _TILE_VECTORS * LANES
# The dot products of a tile fill one vector.
DOT_COLUMNS = 4
DOT_ROWS = LANES // DOT_COLUMNS


@contextmanager
def _if_between(builder: Builder, value: Value, low: int, high: int) -> Iterator[None]:
    """Emit code for low < value <= high."""
    with builder.if_then(builder.icmp_unsigned("<", builder.sub(value, I64(low + 1)), I64(high - low))):
        yield


def _rows(builder: Builder, matrix: Value, stride: Value, count: Value, height: int) -> list[Value]:
    """Spans of `height` rows. Those beyond the first `count` repeat the last, and so stay in bounds."""
    last = builder.sub(count, I64(1))
    offsets = (builder.mul(minimum(builder, I64(row), last), stride) for row in range(height))
    return [advance(builder, matrix, offset) for offset in offsets]


def _zeroed_sums(builder: Builder, height: int, width: int) -> list[list[Value]]:
    return [[cgutils.alloca_once_value(builder, ZEROS) for _ in range(width)] for _ in range(height)]


def _add_products(
    builder: Builder, sums: list[Value], factor: Value, others: list[Value], add: Callable[..., Value] = fma
) -> None:
    for total, other in zip(sums, others, strict=True):
        builder.store(add(builder, factor, other, builder.load(total)), total)


@primitive(
    types.void, floats, integer, floats, integer, integer, floats, *[integer] * 4, *[types.boolean] * 2
)
def outer_products(
    builder: Builder,
    out: Value,
    out_stride: Value,
    left: Value,
    left_row_stride: Value,
    left_depth_stride: Value,
    right: Value,
    right_stride: Value,
    rows: Value,
    columns: Value,
    depth: Value,
    accumulate: Value,
    rounded: Value,
) -> None:
    """Set, or add to, out[rows, columns] the matmul of left[rows, depth] and right[depth, columns].

    There are 1 to TILE_ROWS rows and 1 to TILE_COLUMNS columns. If `rounded`, the factors hold pairs of
    bfloat16s, which `depth` counts.
    """

    def emit(height: int, counts: list[Value | None]) -> None:
        def vectors_of(row: Value) -> list[tuple[Value, Value | None]]:
            return [(advance(builder, row, I64(at * LANES)), count) for at, count in enumerate(counts)]

        sums = _zeroed_sums(builder, height, len(counts))
        left_rows = _rows(builder, left, left_row_stride, rows, height)
        out_rows = [advance(builder, out, builder.mul(I64(row), out_stride)) for row in range(height)]
        # A long loop hides the wait for the result's cache lines.
        with builder.if_then(builder.icmp_signed(">", depth, I64(32))):
            for out_row in out_rows:
                for span, _ in vectors_of(out_row):
                    prefetch(builder, span)
        with builder.if_else(rounded) as branches:
            for branch, add in zip(branches, (fma_of_pairs, fma), strict=True):
                with branch, cgutils.for_range(builder, depth) as loop:
                    right_row = advance(builder, right, builder.mul(loop.index, right_stride))
                    others = [load_lanes(builder, span, count) for span, count in vectors_of(right_row)]
                    offset = builder.mul(loop.index, left_depth_stride)
                    for row_sums, left_row in zip(sums, left_rows, strict=True):
                        factor = splat(builder, element(builder, left_row, offset))
                        _add_products(builder, row_sums, factor, others, add)
        for row in range(height):
            places = list(zip(sums[row], vectors_of(out_rows[row]), strict=True))
            with builder.if_then(builder.icmp_signed("<", I64(row), rows)):
                with builder.if_then(accumulate):
                    for total, place in places:
                        builder.store(builder.fadd(builder.load(total), load_lanes(builder, *place)), total)
                for total, (span, count) in places:
                    store_lanes(builder, span, count, builder.load(total))

    for height in range(2, TILE_ROWS + 1, 2):
        with _if_between(builder, rows, height - 2, height):
            with _if_between(builder, columns, TILE_COLUMNS - 1, TILE_COLUMNS):
                emit(height, [None] * _TILE_VECTORS)
            for whole in range(_TILE_VECTORS):
                start = whole * LANES
                with _if_between(builder, columns, start, min(start + LANES, TILE_COLUMNS - 1)):
                    emit(height, [*[None] * whole, builder.sub(columns, I64(start))])


def _sum_each(builder: Builder, vectors: list[Value]) -> Value:
    """A vector whose lane i is the sum of vectors[i], added in an order that depends on nothing else."""
    even, odd = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [
            builder.fadd(shuffle(builder, *pair, even), shuffle(builder, *pair, odd)) for pair in pairs
        ]
    return vectors[0]


@primitive(types.void, floats, integer, floats, integer, floats, integer, integer, integer)
def dot_products(
    builder: Builder,
    out: Value,
    out_stride: Value,
    left: Value,
    left_stride: Value,
    right: Value,
    rows: Value,
    columns: Value,
    depth: Value,
) -> None:
    """Set out[rows, columns] to the matmul of left[rows, depth] and the transpose of right[columns, depth].

    There are 1 to DOT_ROWS rows and 1 to DOT_COLUMNS columns. An entry's bits do not depend on how many.
    `right` is contiguous, and the rows after it are prefetched.
    """
    right_rows = _rows(builder, right, depth, columns, DOT_COLUMNS)
    ahead = builder.mul(depth, I64(2 * DOT_COLUMNS))
    remainder = builder.urem(depth, I64(LANES))
    whole = builder.sub(depth, remainder)

    def add(sums: list[list[Value]], left_rows: list[Value], offset: Value, count: Value | None) -> None:
        spans = [advance(builder, row, offset) for row in right_rows]
        others = [load_lanes(builder, span, count) for span in spans]
        for span in spans:
            prefetch(builder, advance(builder, span, ahead))
        for row_sums, row in zip(sums, left_rows, strict=True):
            _add_products(
                builder, row_sums, load_lanes(builder, advance(builder, row, offset), count), others
            )

    for height in (1 << power for power in range(DOT_ROWS.bit_length())):
        with _if_between(builder, rows, height // 2, height):
            sums = _zeroed_sums(builder, height, DOT_COLUMNS)
            left_rows = _rows(builder, left, left_stride, rows, height)
            with cgutils.for_range_slice(builder, I64(0), whole, I64(LANES)) as (offset, _):
                add(sums, left_rows, offset, None)
            with _if_between(builder, remainder, 0, LANES):
                add(sums, left_rows, whole, remainder)
            dots = _sum_each(builder, [builder.load(total) for row_sums in sums for total in row_sums])
            for row, out_row in enumerate(_rows(builder, out, out_stride, rows, height)):
                lanes = [row * DOT_COLUMNS + lane for lane in range(LANES)]
                store_lanes(builder, out_row, columns, shuffle(builder, dots, dots, lanes))


@primitive(types.void, floats, integer, floats, integer, integer, integer)
def transpose(
    builder: Builder, out: Value, out_stride: Value, matrix: Value, stride: Value, rows: Value, columns: Value
) -> None:
    """Set out[columns, LANES] to the transpose of matrix[rows, columns], with 1 to LANES of each."""
    vectors = [load_lanes(builder, row, columns) for row in _rows(builder, matrix, stride, rows, LANES)]
    half = LANES // 2
    low = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
    high = [lane + half for lane in low]
    # Each perfect shuffle rotates the bits of (row, column) by one.
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(builder, first, second, lanes) for first, second in pairs for lanes in (low, high)]
    # Backwards, so that the last column overwrites the padding that shares its place.
    for out_row, value in zip(
        _rows(builder, out, out_stride, columns, LANES)[::-1], vectors[::-1], strict=True
    ):
        store_lanes(builder, out_row, None, value)
