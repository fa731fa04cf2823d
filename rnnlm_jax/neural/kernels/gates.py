"""One stream's time step of an Elman, LSTM or GRU layer, after its matmul. The formulas are those in `cells`.

Forward, a row of `gates` goes from the input's pre-activations to the gates' values; backward, from those to
the pre-activations' gradient. An Elman layer's one gate is its output, so backward it starts as the output's
gradient. `index` is the stream's place in the scratch memory.
"""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.rows import add
from rnnlm_jax.neural.kernels.signatures import CellKind
from rnnlm_jax.neural.kernels.vectors import LANES, Span, compiled, fma, load, sigmoid, splat, store, tanh


@compiled
def _before(call: Call, row: int, window: Span, offset: int) -> Span:
    """The `window`'s row of the time step before, which at first is in the state, at that `offset`."""
    if row < call.streams:
        return call.state + (row * (len(call.state) // call.streams) + offset)
    return window + (row - call.streams) * call.hidden


@compiled
def forward_through_gates(call: Call, row: int, index: int) -> None:
    hidden, width, kept = call.hidden, len(call.bias), splat(call.keep[row])
    gates, products, half = call.out_gates + row * width, call.products + index * width, splat(0.5)
    if call.cell == CellKind.ELMAN.value:
        for at in range(0, hidden, LANES):
            n = hidden - at
            total = fma(kept, load(products + at, n), load(gates + at, n) + load(call.bias + at, n))
            store(gates + at, n, half * tanh(half * total))
        return
    outputs, cells = call.out_outputs + row * hidden, call.out_cells + row * hidden
    # In loops of their own, the activations' long chains of operations overlap.
    is_lstm = call.cell == CellKind.LSTM.value
    for start in range(0, width if is_lstm else 2 * hidden, max(1, hidden)):
        for at in range(start, start + hidden, LANES):
            n = start + hidden - at
            total = fma(kept, load(products + at, n), load(gates + at, n) + load(call.bias + at, n))
            store(gates + at, n, tanh(total) if start == 2 * hidden else sigmoid(total))
    second, third = gates + hidden, gates + 2 * hidden
    before = (
        _before(call, row, call.out_cells, hidden) if is_lstm else _before(call, row, call.out_outputs, 0)
    )
    for at in range(0, hidden, LANES):
        n = hidden - at
        previous = kept * load(before + at, n)
        if is_lstm:
            cell = fma(load(second + at, n), previous, load(gates + at, n) * load(third + at, n))
            store(cells + at, n, cell)
            store(outputs + at, n, load(third + (hidden + at), n) * tanh(cell))
        else:
            recurrent = kept * load(products + (2 * hidden + at), n)
            from_input = load(third + at, n) + load(call.bias + (2 * hidden + at), n)
            candidate = tanh(fma(load(gates + at, n), recurrent, from_input))
            store(cells + at, n, recurrent)
            store(third + at, n, candidate)
            store(outputs + at, n, fma(load(second + at, n), previous - candidate, candidate))


@compiled
def _backward_through_lstm(call: Call, row: int, index: int, next_kept: Span) -> None:
    hidden, kept, one = call.hidden, splat(call.keep[row]), splat(1.0)
    gates, before = call.out_gates + row * 4 * hidden, _before(call, row, call.cells, hidden)
    for at in range(0, hidden, LANES):
        n, own, scratch = hidden - at, row * hidden + at, index * hidden + at
        grad = fma(next_kept, load(call.products + scratch, n), load(call.grad_outputs + own, n))
        admit, forget = load(gates + at, n), load(gates + (hidden + at), n)
        candidate, emit = load(gates + (2 * hidden + at), n), load(gates + (3 * hidden + at), n)
        squashed = tanh(load(call.cells + own, n))
        grad_cell = fma(grad * emit, one - squashed * squashed, load(call.carried + scratch, n))
        grad_previous = grad_cell * forget * kept
        store(call.carried + scratch, n, grad_previous)
        store(gates + at, n, grad_cell * candidate * admit * (one - admit))
        store(gates + (hidden + at), n, grad_previous * load(before + at, n) * (one - forget))
        store(gates + (2 * hidden + at), n, grad_cell * admit * (one - candidate * candidate))
        store(gates + (3 * hidden + at), n, grad * squashed * emit * (one - emit))


@compiled
def _backward_through_gru(call: Call, row: int, index: int, next_kept: Span) -> None:
    hidden, kept, one = call.hidden, splat(call.keep[row]), splat(1.0)
    gates, from_output = call.out_gates + row * 3 * hidden, call.grad_from_output + row * 3 * hidden
    for at in range(0, hidden, LANES):
        n, own, scratch = hidden - at, row * hidden + at, index * hidden + at
        grad = fma(next_kept, load(call.products + scratch, n), load(call.grad_outputs + own, n))
        grad = grad + load(call.carried + scratch, n)
        reset, update = load(gates + at, n), load(gates + (hidden + at), n)
        candidate = load(gates + (2 * hidden + at), n)
        grad_candidate = grad * (one - update) * (one - candidate * candidate)
        grad_reset = grad_candidate * load(call.cells + own, n) * reset * (one - reset)
        grad_update = grad * (load(call.previous + own, n) - candidate) * update * (one - update)
        store(call.carried + scratch, n, grad * update * kept)
        store(gates + at, n, grad_reset)
        store(from_output + at, n, grad_reset)
        store(gates + (hidden + at), n, grad_update)
        store(from_output + (hidden + at), n, grad_update)
        store(gates + (2 * hidden + at), n, grad_candidate)
        store(from_output + (2 * hidden + at), n, grad_candidate * reset)


@compiled
def backward_through_gates(call: Call, row: int, index: int) -> None:
    """`products` has the gradient that the next time step's matmul sends back, and `carried` any other."""
    hidden, width, kept = call.hidden, len(call.bias), splat(call.keep[row])
    next_kept = splat(call.keep[min(row + call.streams, len(call.keep) - 1)])
    gates, before = call.out_gates + row * width, _before(call, row, call.outputs, 0)
    for at in range(0, hidden, LANES):
        store(call.previous + (row * hidden + at), hidden - at, kept * load(before + at, hidden - at))
    if call.cell == CellKind.LSTM.value:
        _backward_through_lstm(call, row, index, next_kept)
    elif call.cell == CellKind.GRU.value:
        _backward_through_gru(call, row, index, next_kept)
    else:
        for at in range(0, hidden, LANES):
            n = hidden - at
            grad = fma(next_kept, load(call.products + (index * hidden + at), n), load(gates + at, n))
            output = load(call.outputs + (row * hidden + at), n)
            store(gates + at, n, grad * (splat(0.25) - output * output))
    add(call.grad_bias, gates, width)
