"""Operations on single rows of floats, and the optimiser's step for a row of a table."""

import math

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.vectors import (
    LANES,
    Span,
    compiled,
    fma,
    load,
    prefetch,
    splat,
    store,
    sum_lanes,
)

_CACHE_LINE = 16  # floats


@compiled
def clear(row: Span, size: int) -> None:
    for at in range(size):
        row[at] = 0.0


@compiled
def copy(out: Span, row: Span, size: int) -> None:
    for at in range(0, size, LANES):
        store(out + at, size - at, load(row + at, size - at))


@compiled
def add(out: Span, row: Span, size: int) -> None:
    for at in range(0, size, LANES):
        store(out + at, size - at, load(out + at, size - at) + load(row + at, size - at))


@compiled
def prefetch_row(row: Span, size: int) -> None:
    for at in range(0, size, _CACHE_LINE):
        prefetch(row + at)


@compiled
def squared_norm(row: Span, size: int) -> float:
    total = splat(0.0)
    for at in range(0, size, LANES):
        values = load(row + at, size - at)
        total = fma(values, values, total)
    return sum_lanes(total)


@compiled
def step_size(call: Call, row: int, squared_gradient_norm: float) -> float:
    """The step of SGD, or of row-wise Adagrad, whose accumulator is updated first."""
    if not call.adaptive:
        return call.rate
    call.out_accumulators[row] += squared_gradient_norm / call.width
    return call.rate / math.sqrt(call.out_accumulators[row] + call.floor)


@compiled
def descend(call: Call, row: int, gradient: Span, step: float, upcoming_row: int) -> None:
    """Decay a row of the table, and subtract `step` times `gradient` [width].

    Meanwhile `upcoming_row` is prefetched, which need not exist.
    """
    width, weights = call.width, call.out_table + row * call.width
    upcoming = call.out_table + upcoming_row * width
    kept, factor = splat(1 - call.decay), splat(-step)
    for at in range(0, width, LANES):
        prefetch(upcoming + at)
        decayed = kept * load(weights + at, width - at)
        store(weights + at, width - at, fma(factor, load(gradient + at, width - at), decayed))
