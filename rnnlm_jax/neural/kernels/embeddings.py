"""The embedding table: looking rows up, summing their gradients, and updating those in use."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.peers import meet, part, peer
from rnnlm_jax.neural.kernels.rows import add, clear, copy, descend, prefetch_row, squared_norm, step_size
from rnnlm_jax.neural.kernels.vectors import Span, compiled

_ROWS_AHEAD = 2


@compiled
def _row_of_slot(call: Call, slot: int) -> Span:
    return peer(call, slot // call.table_rows).table + slot % call.table_rows * call.width


def look_up_kernel(call: Call) -> None:
    """Each slot's row, from whichever device holds it. A slot outside the tables gives zeros."""
    slots, width, all_rows = call.slots, call.width, call.devices * call.table_rows
    meet(call)
    for token in range(len(slots)):
        upcoming = slots[min(token + _ROWS_AHEAD, len(slots) - 1)]
        if 0 <= upcoming < all_rows:
            prefetch_row(_row_of_slot(call, upcoming), width)
        if 0 <= slots[token] < all_rows:
            copy(call.embeddings + token * width, _row_of_slot(call, slots[token]), width)
        else:
            clear(call.embeddings + token * width, width)
    part(call)


def sum_embeddings_kernel(call: Call) -> None:
    """Sum each row's gradients in the order of the tokens. Rows outside the table are skipped."""
    rows, places, width = call.rows, call.places, call.width
    local_tokens = len(rows) // call.devices
    # Only the places in use are emptied, so the cost does not grow with the table.
    for token in range(len(rows)):
        call.used_rows[token] = -1
        if 0 <= rows[token] < len(places):
            places[rows[token]] = -1
    used = 0
    meet(call)
    for device in range(call.devices):
        grads = peer(call, device).grads
        for token in range(local_tokens):
            row = rows[device * local_tokens + token]
            if not 0 <= row < len(places):
                continue
            if places[row] < 0:
                places[row], call.used_rows[used] = used, row
                copy(call.sums + used * width, grads + token * width, width)
                used += 1
            else:
                add(call.sums + places[row] * width, grads + token * width, width)
    part(call)
    for place in range(len(rows)):
        call.squared_norms[place] = squared_norm(call.sums + place * width, width) if place < used else 0.0


def update_embeddings_kernel(call: Call) -> None:
    rows, scale = call.used_rows, call.grad_scale
    for place in range(len(rows)):
        if 0 <= rows[place] < len(call.accumulators):
            step = scale * step_size(call, rows[place], scale * scale * call.squared_norms[place])
            upcoming = rows[min(place + _ROWS_AHEAD, len(rows) - 1)]
            descend(call, rows[place], call.sums + place * call.width, step, upcoming)
