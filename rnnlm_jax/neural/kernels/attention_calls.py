"""The attention kernel as a JAX function that can be differentiated. It runs in float32."""

import jax
from jax import Array

from rnnlm_jax.neural.kernels.calls import check_shapes, run_kernel
from rnnlm_jax.neural.kernels.signatures import ATTENTION, QUERY_BLOCK

_NAMES = ("queries", "keys", "values", "firsts", "lengths", "grad_contexts")


def _run(*arrays: Array) -> dict[str, Array]:
    operands = dict(zip(_NAMES, arrays, strict=False))
    (count, width), rows, backward = arrays[0].shape, len(arrays[1]), "grad_contexts" in operands
    check_shapes(operands, keys=(rows, width), values=(rows, width), grad_contexts=(count, width))
    check_shapes(operands, firsts=(count,), lengths=(count,))
    shapes = {"out": (count, width), "weights": (QUERY_BLOCK * rows,)}
    if backward:
        shapes |= {
            "grad_keys": (rows, width),
            "grad_values": (rows, width),
            "grad_weights": shapes["weights"],
        }
    return run_kernel(ATTENTION, operands | {"width": width, "backward": backward}, shapes)


@jax.custom_vjp
def attend(queries: Array, keys: Array, values: Array, firsts: Array, lengths: Array) -> Array:
    """softmax(query @ keys.T) @ values for each query, over `lengths` rows from its entry in `firsts`."""
    return _run(queries, keys, values, firsts, lengths)["out"]


def _backward(arrays: tuple[Array, ...], grad_contexts: Array) -> tuple[Array | None, ...]:
    out = _run(*arrays, grad_contexts)
    return out["out"], out["grad_keys"], out["grad_values"], None, None


attend.defvjp(lambda *arrays: (attend(*arrays), arrays), _backward)
