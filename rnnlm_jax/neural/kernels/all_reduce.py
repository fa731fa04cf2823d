"""Summing an array over the devices, in place."""

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.peers import meet, part, peer
from rnnlm_jax.neural.kernels.rows import add, copy

_PIECE = 2048


def all_reduce_kernel(call: Call) -> None:
    """Each device sums its share of the pieces and gives the others the result, so all have the same bits."""
    size = len(call.out_values)
    meet(call)
    for start in range(call.device * _PIECE, size, max(1, call.devices * _PIECE)):
        total, count = call.out_values + start, min(_PIECE, size - start)
        for offset in range(1, call.devices):
            add(total, peer(call, (call.device + offset) % call.devices).out_values + start, count)
        for offset in range(1, call.devices):
            copy(peer(call, (call.device + offset) % call.devices).out_values + start, total, count)
    part(call)
