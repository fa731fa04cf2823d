"""The embedding table's sparse gradient: its norm, and the update of the rows in use."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.rows import add, copy, descend, squared_norm, step_size
from rnnlm_jax.neural.kernels.signatures import Mode

_TOKENS_AHEAD = 2


def embeddings_kernel(call: Call) -> None:
    """Sum each row's gradients in the order of the tokens. Rows outside the table are skipped."""
    rows, first_token, next_token, width = call.rows, call.first_token, call.next_token, call.width
    tokens, table_rows = len(rows), len(first_token)
    updating = call.mode == Mode.UPDATE.value
    # Only the lists in use are emptied, so the cost does not grow with the table.
    for token in range(tokens):
        if 0 <= rows[token] < table_rows:
            first_token[rows[token]] = -1
    for token in range(tokens - 1, -1, -1):
        if 0 <= rows[token] < table_rows:
            next_token[token] = first_token[rows[token]]
            first_token[rows[token]] = token

    total = 0.0
    for token in range(tokens):
        row = rows[token]
        if not 0 <= row < table_rows or first_token[row] != token:
            continue
        gradient, other = call.grads + token * width, next_token[token]
        if other >= 0:
            copy(call.grad_row, gradient, width)
            gradient = call.grad_row
        while other >= 0:
            add(gradient, call.grads + other * width, width)
            other = next_token[other]
        row_total = call.grad_scale * call.grad_scale * squared_norm(gradient, width)
        total += row_total
        if updating:
            step = call.grad_scale * step_size(call, row, row_total)
            descend(call, row, gradient, step, rows[min(token + _TOKENS_AHEAD, tokens - 1)])
    call.squared_norm[0] = total
