"""Dot-product attention, forward or backward, with each query reading only its own rows of the memory."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.matmul import multiply, multiply_transposed
from rnnlm_jax.neural.kernels.rows import clear
from rnnlm_jax.neural.kernels.signatures import QUERY_BLOCK, TILE_ROWS
from rnnlm_jax.neural.kernels.softmax import exponentiate, largest, scale
from rnnlm_jax.neural.kernels.vectors import LANES, Span, compiled, fma, load, splat, store, sum_lanes


@compiled
def _weighted_sums(
    out: Span, weights: Span, vectors: Span, shape: tuple[int, int, int], is_transposed: bool
) -> None:
    """Set `out` to `weights` [queries, length] times `vectors`, or add their transpose times `vectors`."""
    count, length, width = shape
    strides = (TILE_ROWS, 1, length) if is_transposed else (TILE_ROWS * length, length, 1)
    sizes = (length, width, count) if is_transposed else (count, width, length)
    multiply(out, width, weights, strides, vectors, width, sizes, is_transposed, False)


@compiled
def _through_softmax(grads: Span, weights: Span, length: int) -> None:
    total = splat(0.0)
    for at in range(0, length, LANES):
        total = fma(load(grads + at, length - at), load(weights + at, length - at), total)
    mean = splat(sum_lanes(total))
    for at in range(0, length, LANES):
        store(
            grads + at, length - at, load(weights + at, length - at) * (load(grads + at, length - at) - mean)
        )


@compiled
def _attend(call: Call, query: int, count: int, first: int, length: int) -> None:
    """For `count` queries that read the same rows. The backward pass computes their weights again."""
    width, weights, grads = call.width, call.weights, call.grad_weights
    own, rows, shape = query * width, first * width, (count, length, width)
    multiply_transposed(weights, call.queries + own, width, call.keys + rows, shape)
    for index in range(count):
        row = weights + index * length
        scale(row, length, 1 / exponentiate(row, length, largest(row, length)))
    if not call.backward:
        _weighted_sums(call.out + own, weights, call.values + rows, shape, False)
        return
    multiply_transposed(grads, call.grad_contexts + own, width, call.values + rows, shape)
    for index in range(count):
        _through_softmax(grads + index * length, weights + index * length, length)
    _weighted_sums(call.out + own, grads, call.keys + rows, shape, False)
    _weighted_sums(call.grad_keys + rows, grads, call.queries + own, shape, True)
    _weighted_sums(call.grad_values + rows, weights, call.grad_contexts + own, shape, True)


def attention_kernel(call: Call) -> None:
    """A query whose rows are none, or lie outside the memory, gives zeros."""
    clear(call.grad_keys, len(call.grad_keys))
    clear(call.grad_values, len(call.grad_values))
    query, queries = 0, len(call.firsts)
    while query < queries:
        first, length = call.firsts[query], call.lengths[query]
        end, limit = query + 1, min(query + QUERY_BLOCK, queries)
        while end < limit and call.firsts[end] == first and call.lengths[end] == length:
            end += 1
        if first >= 0 and length > 0 and (first + length) * call.width <= len(call.keys):
            _attend(call, query, end - query, first, length)
        else:
            clear(call.out + query * call.width, (end - query) * call.width)
        query = end
