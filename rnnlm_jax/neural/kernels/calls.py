"""The kernels as JAX functions, for float32 and int32 arrays on a CPU. Call `loading.available()` first.

They run inside jit, shard_map and loops, each on the calling device's thread. None can be differentiated.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rnnlm_jax.neural.kernels.signatures import (
    EMBEDDINGS,
    MATMUL,
    MAX_LANES,
    MAX_TILE_COLUMNS,
    SOFTMAX,
    TILE_ROWS,
    WORD_BLOCK,
    WORDS,
    Mode,
    Signature,
)

# A class with more (token, word) pairs than this has its logits computed again in the backward pass.
_KEPT_LOGITS = 1 << 20
_MAX_ROW_BLOCK, _MAX_DEPTH_BLOCK = 240, 400


class Targets(Protocol):
    """The word that each token predicts.

    A token is skipped, and gives zeros, if its class is negative or has fewer than two rows. It gives a NaN
    log probability and no gradient if an index points outside its class or array.
    """

    @property
    def rows(self) -> ArrayLike:
        """[tokens]: the target's row of the table."""

    @property
    def classes(self) -> ArrayLike:
        """[tokens]: the target's class."""

    @property
    def bounds(self) -> ArrayLike:
        """[classes + 1]: class c holds the rows from bounds[c] up to bounds[c + 1]."""


class Extra(Protocol):
    """Token t's logit for the j-th word of its class has values[starts[t] + j] added."""

    @property
    def values(self) -> ArrayLike: ...

    @property
    def starts(self) -> ArrayLike: ...


class RowStep(NamedTuple):
    """The update of each used row by its summed gradient g: row = row * (1 - decay) - step * g.

    If `adaptive`, the row's accumulator grows by mean(g * g), and step = rate / sqrt(accumulator + floor).
    Otherwise step = rate. A row's bias takes the same step, without decay.
    """

    adaptive: bool
    rate: ArrayLike
    decay: ArrayLike
    floor: float


class WordGradients(NamedTuple):
    """The summed loss in nats, and its gradients."""

    loss: Array
    grad_states: Array
    grad_extra: Array | None
    grad_table: Array
    grad_bias: Array


class WordUpdate(NamedTuple):
    """The summed loss in nats and its gradients, all at the old weights, and the new weights."""

    loss: Array
    grad_states: Array
    grad_extra: Array | None
    table: Array
    bias: Array
    accumulators: Array


class Softmax(NamedTuple):
    """Each target's log probability in nats, and the gradients of minus their sum."""

    log_probs: Array
    grad_logits: Array
    grad_bias: Array


_NO_STEP = RowStep(adaptive=False, rate=0.0, decay=0.0, floor=0.0)


def _call(
    signature: Signature, operands: dict[str, Any], shapes: dict[str, tuple[int, ...]], in_place: bool = False
) -> dict[str, Array]:
    """Run a kernel. Arrays that `operands` or the results' `shapes` leave out are placeholders.

    If `in_place`, each result out_x is the operand x, overwritten.
    """
    # A placeholder has one element, as an empty operand inside shard_map crashes the compiler of JAX 0.11.2.
    arrays = {
        name: jnp.asarray(operands.get(name, np.zeros((1,) * rank)), dtype)
        for name, (dtype, rank) in signature.operands.items()
    }
    for name, (_, rank) in signature.operands.items():
        if arrays[name].ndim != rank:
            raise ValueError(f"{name} must have {rank} axes, but has shape {arrays[name].shape}.")
    reused = {f"out_{name}": name for name in arrays if in_place and f"out_{name}" in signature.results}
    shapes = shapes | {result: arrays[operand].shape for result, operand in reused.items()}
    results = [
        jax.ShapeDtypeStruct(shapes.get(name, (1,) * rank), dtype)
        for name, (dtype, rank) in signature.results.items()
    ]
    aliases = {list(arrays).index(old): list(signature.results).index(new) for new, old in reused.items()}
    values = jax.ffi.ffi_call(signature.name, results, input_output_aliases=aliases)(*arrays.values())
    return dict(zip(signature.results, values, strict=True))


def _check_shapes(operands: dict[str, Any], **expected: tuple[int, ...]) -> None:
    """The kernels check indices, but rely on shapes that agree."""
    for name, shape in expected.items():
        if name in operands and np.shape(operands[name]) != shape:
            raise ValueError(f"{name} must have shape {shape}, but has {np.shape(operands[name])}.")


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _words(
    mode: Mode, weights: dict[str, Array], states: Array, targets: Targets, extra: Extra | None, step: RowStep
) -> dict[str, Array]:
    rows, width = weights["table"].shape
    tokens = len(states)
    padded_width = _round_up(width, MAX_LANES)
    operands: dict[str, Any] = weights | step._asdict()
    operands |= {"states": states, "rows": targets.rows, "classes": targets.classes, "bounds": targets.bounds}
    operands |= {
        "mode": int(mode),
        "width": width,
        "padded_width": padded_width,
        "has_extra": extra is not None,
    }
    if extra is not None:
        operands |= {"extra_values": extra.values, "extra_starts": extra.starts}
    _check_shapes(operands, bias=(rows,), accumulators=(rows,), states=(tokens, width))
    _check_shapes(operands, rows=(tokens,), classes=(tokens,), extra_starts=(tokens,))

    per_token = ("log_probs", "next_token", "class_tokens", "max_logits", "normalizers")
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(per_token, (tokens,))
    shapes["first_token"] = (np.size(targets.bounds) - 1,)
    shapes["class_states"] = (tokens, padded_width)
    shapes["logits"] = (min(tokens * rows, max(_KEPT_LOGITS, rows, tokens * WORD_BLOCK)),)
    if mode != Mode.MEASURE:
        shapes |= {"grad_states": (tokens, width), "class_grad_states": (tokens, padded_width)}
        shapes |= {"out_table": (rows, width), "out_bias": (rows,)}
        shapes |= {"block_grad_bias": (WORD_BLOCK,), "block_steps": (WORD_BLOCK,)}
        shapes["block_grad_rows"] = (WORD_BLOCK, padded_width)
        if extra is not None:
            shapes["grad_extra"] = np.shape(extra.values)
    return _call(WORDS, operands, shapes, in_place=mode == Mode.UPDATE)


def word_log_probs(table: Array, bias: Array, states: Array, targets: Targets, extra: Extra | None) -> Array:
    """Each target's log probability within its class [tokens], in nats.

    `table` is [rows, hidden], `bias` [rows] and `states` [tokens, hidden]. A token's value does not depend,
    to the bit, on the tokens that are scored with it.
    """
    return _words(Mode.MEASURE, {"table": table, "bias": bias}, states, targets, extra, _NO_STEP)["log_probs"]


def word_gradients(
    table: Array, bias: Array, states: Array, targets: Targets, extra: Extra | None
) -> WordGradients:
    """Minus the sum of `word_log_probs`, and its dense gradients, each shaped like its argument."""
    out = _words(Mode.DIFFERENTIATE, {"table": table, "bias": bias}, states, targets, extra, _NO_STEP)
    grad_extra = None if extra is None else out["grad_extra"]
    loss = -out["log_probs"].sum()
    return WordGradients(loss, out["grad_states"], grad_extra, out["out_table"], out["out_bias"])


def update_words(
    table: Array,
    bias: Array,
    accumulators: Array,
    states: Array,
    targets: Targets,
    extra: Extra | None,
    step: RowStep,
) -> WordUpdate:
    """As `word_gradients`, but update `table`, `bias` and `accumulators` [rows] in place.

    The used rows are all those of each class that has a token which is not skipped.
    """
    weights = {"table": table, "bias": bias, "accumulators": accumulators}
    out = _words(Mode.UPDATE, weights, states, targets, extra, step)
    grad_extra = None if extra is None else out["grad_extra"]
    updated = out["out_table"], out["out_bias"], out["out_accumulators"]
    return WordUpdate(-out["log_probs"].sum(), out["grad_states"], grad_extra, *updated)


def _embeddings(mode: Mode, operands: dict[str, Any], table_rows: int, step: RowStep) -> dict[str, Array]:
    tokens, width = operands["grads"].shape
    _check_shapes(operands, rows=(tokens,), table=(table_rows, width), accumulators=(table_rows,))
    operands = operands | step._asdict() | {"mode": int(mode), "width": width}
    sizes = {"squared_norm": 1, "first_token": table_rows, "next_token": tokens, "grad_row": width}
    shapes: dict[str, tuple[int, ...]] = {name: (size,) for name, size in sizes.items()}
    return _call(EMBEDDINGS, operands, shapes, in_place=mode == Mode.UPDATE)


def embedding_squared_norm(rows: Array, grads: Array, table_rows: int) -> Array:
    """The squared norm of a table's gradient, given as `grads` [n, width] for `rows` [n], which may repeat.

    Rows outside the table, such as -1, are skipped.
    """
    operands = {"rows": rows, "grads": grads, "grad_scale": 1.0}
    return _embeddings(Mode.MEASURE, operands, table_rows, _NO_STEP)["squared_norm"][0]


def update_embeddings(
    table: Array, accumulators: Array, rows: Array, grads: Array, grad_scale: ArrayLike, step: RowStep
) -> tuple[Array, Array]:
    """Update `table` [table rows, width] and `accumulators` [table rows] in place, and return them.

    The gradient is `grad_scale` times the one that `embedding_squared_norm` describes.
    """
    operands = {"table": table, "accumulators": accumulators, "rows": rows, "grads": grads}
    out = _embeddings(Mode.UPDATE, operands | {"grad_scale": grad_scale}, len(table), step)
    return out["out_table"], out["out_accumulators"]


def softmax(logits: Array, bias: Array, targets: Array) -> Softmax:
    """A softmax over each row of `logits` [tokens, size] plus `bias` [size]. A target of -1 gives zeros."""
    operands = {"logits": logits, "bias": bias, "targets": targets}
    _check_shapes(operands, logits=(len(targets), len(bias)))
    out = _call(SOFTMAX, operands, {"log_probs": targets.shape, "grad_bias": bias.shape}, in_place=True)
    return Softmax(out["log_probs"], out["out_logits"], out["grad_bias"])


def _even_block(size: int, largest: int, multiple: int) -> int:
    """The size of about equal blocks, as few as `largest` allows."""
    blocks = -(-size // largest)
    return _round_up(-(-size // blocks), multiple)


def matmul(left: Array, right: Array, transpose_left: bool = False, transpose_right: bool = False) -> Array:
    """left [rows, depth] @ right [depth, columns], on one thread. Either may be given transposed."""
    rows, depth = left.shape[::-1] if transpose_left else left.shape
    columns = right.shape[0 if transpose_right else 1]
    _check_shapes({"right": right}, right=(columns, depth) if transpose_right else (depth, columns))
    if 0 in (rows, columns, depth):
        return jnp.zeros((rows, columns), jnp.float32)
    row_block = _even_block(rows, _MAX_ROW_BLOCK, TILE_ROWS)
    depth_block = _even_block(depth, _MAX_DEPTH_BLOCK, MAX_LANES)
    operands: dict[str, Any] = {
        "left": left,
        "right": right,
        "rows": rows,
        "columns": columns,
        "depth": depth,
    }
    operands |= {"transpose_left": transpose_left, "transpose_right": transpose_right}
    operands |= {"row_block": row_block, "depth_block": depth_block}
    shapes = {"out": (rows, columns), "packed_right": (depth_block * MAX_TILE_COLUMNS,)}
    if transpose_left:
        shapes["packed_left"] = (row_block * depth_block,)
    return _call(MATMUL, operands, shapes)["out"]
