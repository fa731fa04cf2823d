"""A softmax over each token's row of logits, with its gradient, in one visit to the row."""

import math

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.rows import add, clear
from rnnlm_jax.neural.kernels.vectors import (
    LANES,
    Span,
    compiled,
    exp,
    load,
    load_or,
    max_lane,
    maximum,
    splat,
    store,
    sum_lanes,
)


@compiled
def largest(logits: Span, size: int) -> float:
    best = splat(-math.inf)
    for at in range(0, size, LANES):
        best = maximum(best, load_or(logits + at, size - at, best))
    return max_lane(best)


@compiled
def exponentiate(logits: Span, size: int, max_logit: float) -> float:
    """Replace each logit by exp(logit - max_logit), and return their sum."""
    total = splat(0.0)
    for at in range(0, size, LANES):
        values = exp(load_or(logits + at, size - at, splat(-math.inf)) - splat(max_logit))
        store(logits + at, size - at, values)
        total = total + values
    return sum_lanes(total)


@compiled
def scale(row: Span, size: int, factor: float) -> None:
    for at in range(0, size, LANES):
        store(row + at, size - at, splat(factor) * load(row + at, size - at))


def softmax_kernel(call: Call) -> None:
    """Each row of logits is overwritten by the gradient of minus its target's log probability."""
    size = len(call.bias)
    clear(call.grad_bias, size)
    for token in range(len(call.targets)):
        row, target = call.out_logits + token * size, call.targets[token]
        if not 0 <= target < size:
            call.log_probs[token] = 0.0 if target < 0 else math.nan
            clear(row, size)
            continue
        add(row, call.bias, size)
        max_logit = largest(row, size)
        target_logit = row[target] - max_logit
        normalizer = exponentiate(row, size, max_logit)
        call.log_probs[token] = target_logit - math.log(normalizer)
        scale(row, size, 1 / normalizer)
        row[target] -= 1
        add(call.grad_bias, row, size)
