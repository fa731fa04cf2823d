"""Forward-backward for the alignment HMM of Vogel et al. (1996).

The state is the last hidden word that was used, or 0 before the first. A word from NULL keeps it. A jump's
weight depends on its length alone, so each row of the transition matrix is a shifted slice of one vector.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlm_jax.core.jit import njit

# The probability of NULL, and the share of jumps that is spread evenly.
NULL_PROB, EVEN_JUMPS = 0.05, 0.1
# `_combine_rows` works on so many columns and rows at once.
_LANES, _ROWS = 16, 2
# Smaller numbers could become denormal, which some processors are slow with.
_NEGLIGIBLE, _LEAST_JUMP = 1e-20, 1e-15


class Work(NamedTuple):
    """Scratch space for one pair. The matrices are flat, with rows as long as the vectors."""

    alpha: np.ndarray  # [observed + 1, states]
    arriving: np.ndarray  # [observed, states]: the forward probabilities before the emission
    weighted: np.ndarray  # [observed, states]: the emission times the backward probability
    beta: np.ndarray
    scales: np.ndarray  # what turns a state's jump weights into probabilities
    leaving: np.ndarray  # a row of `alpha` times the `scales`
    sums: np.ndarray


def expect_hmm(
    probs: np.ndarray, observed: np.ndarray, hidden: np.ndarray, jumps: np.ndarray, counts_jumps: bool
) -> np.ndarray:
    """Turn the emissions `probs` into posteriors, and return the expected number of each of the `jumps`.

    `probs` has a matrix [observed words, 1 + hidden words] for each pair of those lengths, with NULL first.
    """
    margin = _LANES + _ROWS
    width, height = int(hidden.max()) + 1 + margin, int(observed.max()) + 1 + _ROWS
    work = Work(*np.zeros((3, height * width), np.float32), *np.zeros((4, width), np.float32))
    padded = np.pad(np.maximum(jumps / jumps.sum(), _LEAST_JUMP), margin).astype(np.float32)
    counts = np.zeros(len(padded))
    _forward_backward(probs, observed, hidden, padded, padded[::-1].copy(), counts_jumps, counts, work)
    return counts[margin:-margin]


# Callers leave out the first argument, which type checkers do not know.
@cast(Any, intrinsic)
def _combine_rows(typing_context: Any, out: Any, weights: Any, matrix: Any, shape: Any) -> Any:
    """`out[:columns] = sum(weights[row] * matrix[row, :columns] for row in range(rows))`, in SIMD registers.

    `out` is an array and a first index, and the next two also have a stride between rows. `shape` is rounded
    up to `_ROWS` and `_LANES`. The compiler's own vector loops pay off only on rows longer than sentences.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), _LANES)
        fast = ("contract",)

        def operand(number: int) -> tuple[Any, list[Any]]:
            array, first, *stride = cgutils.unpack_tuple(builder, arguments[number])
            data = context.make_array(signature.args[number][0])(context, builder, array).data
            return builder.gep(data, [first]), stride

        (out, _), (weights, [weight_stride]), (matrix, [row_stride]) = map(operand, range(3))
        rows, columns = cgutils.unpack_tuple(builder, arguments[3])
        sums = [cgutils.alloca_once(builder, vector) for _ in range(_ROWS)]
        with cgutils.for_range_slice(builder, index(0), columns, index(_LANES)) as (column, _):
            for total in sums:
                builder.store(vector(None), total)
            with cgutils.for_range_slice(builder, index(0), rows, index(_ROWS)) as (first_row, _):
                for offset, total in enumerate(sums):
                    row = builder.add(first_row, index(offset))
                    weight = builder.load(builder.gep(weights, [builder.mul(row, weight_stride)]))
                    spread = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
                    spread = builder.shuffle_vector(
                        spread, spread, ir.VectorType(ir.IntType(32), _LANES)(None)
                    )
                    place = builder.gep(matrix, [builder.add(builder.mul(row, row_stride), column)])
                    values = builder.load(builder.bitcast(place, vector.as_pointer()), align=4)
                    product = builder.fmul(spread, values, flags=fast)
                    builder.store(builder.fadd(builder.load(total), product, flags=fast), total)
            result = builder.load(sums[0])
            for total in sums[1:]:
                result = builder.fadd(result, builder.load(total))
            builder.store(result, builder.bitcast(builder.gep(out, [column]), vector.as_pointer()), align=4)
        return context.get_dummy_value()

    return types.void(out, weights, matrix, shape), generate


@njit(nogil=True, fastmath=True, error_model="numpy", _nrt=False)
def _forward_backward(
    all_probs: np.ndarray,
    observed: np.ndarray,
    hidden: np.ndarray,
    jumps: np.ndarray,
    mirrored_jumps: np.ndarray,
    counts_jumps: bool,
    counts: np.ndarray,
    work: Work,
) -> None:
    """Loops run over slices from 0, since Numba's check for negative indices would keep them from SIMD."""
    alpha, arriving, weighted, beta, scales, leaving, sums = work
    width, middle = len(beta), len(jumps) // 2
    zero, one, null = np.float32(0), np.float32(1), np.float32(NULL_PROB)
    first = 0
    for pair in range(len(observed)):
        rows, states = observed[pair], hidden[pair] + 1
        even = np.float32((1 - NULL_PROB) * EVEN_JUMPS / (states - 1))
        for here in range(states):
            reachable, total = jumps[middle + 1 - here :], zero
            for there in range(states - 1):
                total += reachable[there]
            scales[here] = np.float32((1 - NULL_PROB) * (1 - EVEN_JUMPS)) / total
            alpha[here] = here == 0
            beta[here] = one

        for j in range(rows):
            probs, before, after = (
                all_probs[first + j * states :],
                alpha[j * width :],
                alpha[(j + 1) * width :],
            )
            arrived = arriving[j * width :]
            for here in range(states):
                leaving[here] = before[here] * scales[here]
            leaving[states] = zero
            _combine_rows((arrived, 0), (leaving, 0, 1), (jumps, middle, -1), (states, states))
            # `before` sums to 1, so `even` arrives everywhere but in state 0.
            arrived[0] = -even
            stays, total = null * probs[0], zero
            for here in range(states):
                arrived[here] += even
                after[here] = arrived[here] * probs[here] + before[here] * stays
                total += after[here]
            scale = one / total
            for here in range(states):
                after[here] *= scale
                probs[here] *= scale
            if after[0] < _NEGLIGIBLE:
                after[0] = zero

        for j in range(rows - 1, -1, -1):
            probs, before = all_probs[first + j * states :], alpha[j * width :]
            arrived, onward = arriving[j * width :], weighted[j * width :]
            stays, total, null_posterior = null * probs[0], zero, zero
            probs[0] = zero
            for there in range(states):
                onward[there] = probs[there] * beta[there]
                total += onward[there]
                null_posterior += before[there] * beta[there]
                probs[there] = arrived[there] * onward[there]
            probs[0] = stays * null_posterior
            onward[states] = zero
            _combine_rows((sums, 0), (onward, 0, 1), (mirrored_jumps, middle, -1), (states, states))
            for here in range(states):
                beta[here] = stays * beta[here] + scales[here] * sums[here] + even * total
        first += rows * states

        if counts_jumps:
            beyond = alpha[rows * width :]
            for here in range(states):
                beyond[here] = zero
                _combine_rows((sums, 0), (alpha, here, width), (weighted, 0, width), (rows, states))
                weights, from_here = jumps[middle - here :], counts[middle - here :]
                for there in range(states):
                    from_here[there] += sums[there] * (scales[here] * weights[there] + even)
