"""The kernels as JAX functions, for float32 and int32 arrays on a CPU. Call `loading.available()` first.

They run inside jit, shard_map and loops, each on the calling device's thread. None can be differentiated.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rnnlm_jax.neural.kernels.signatures import (
    ALL_REDUCE,
    LOOK_UP,
    MATMUL,
    MAX_LANES,
    MAX_TILE_COLUMNS,
    RECURRENCE,
    SOFTMAX,
    SUM_EMBEDDINGS,
    TILE_ROWS,
    UPDATE_EMBEDDINGS,
    WORD_BLOCK,
    WORDS,
    CellKind,
    Mode,
    Signature,
)

# A class with more (token, word) pairs than this has its logits computed again in the backward pass.
_KEPT_LOGITS = 1 << 20
_MAX_ROW_BLOCK, _MAX_DEPTH_BLOCK = 240, 400
_MAX_STREAM_BLOCK = 132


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


class Peers(NamedTuple):
    """The devices that make a call together, and read each other's arrays. See `peers`."""

    address: ArrayLike  # [2]: from `new_meeting_address`
    device: ArrayLike
    devices: int


ALONE = Peers(np.zeros(2), 0, 1)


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


class EmbeddingSums(NamedTuple):
    """A table's gradient, with an entry for each row in use. After those, `used_rows` has -1."""

    used_rows: Array
    sums: Array
    squared_norms: Array


class Recurrence(NamedTuple):
    """What both passes through a recurrent layer take."""

    matrix: Array  # [hidden, gates * hidden]
    bias: Array  # [gates * hidden]
    state: Array  # [streams, state_size]
    keep: Array  # [time, streams]: 0 where the state is reset, and else 1


class Activations(NamedTuple):
    outputs: Array  # [time, streams, hidden]
    cells: Array  # likewise: an LSTM's cells, or the recurrent part of a GRU's candidate
    gates: Array  # [time * streams, gates * hidden]


class RecurrenceGradients(NamedTuple):
    """The matrix's gradient is `previous`, transposed, times `from_output`."""

    from_input: Array  # [time, streams, gates * hidden]
    from_output: Array  # [time * streams, gates * hidden]
    previous: Array  # [time * streams, hidden]
    bias: Array


class Softmax(NamedTuple):
    """Each target's log probability in nats, and the gradients of minus their sum."""

    log_probs: Array
    grad_logits: Array
    grad_bias: Array


_NO_STEP = RowStep(adaptive=False, rate=0.0, decay=0.0, floor=0.0)


def run_kernel(
    signature: Signature,
    operands: dict[str, Any],
    shapes: dict[str, tuple[int, ...]],
    in_place: Sequence[str] = (),
) -> dict[str, Array]:
    """Run a kernel. Arrays that `operands` or the results' `shapes` leave out are placeholders.

    For each operand x that is changed `in_place`, the result is out_x.
    """
    # A placeholder has one element, as an empty operand inside shard_map crashes the compiler of JAX 0.11.2.
    arrays = {
        name: jnp.asarray(operands.get(name, np.zeros((1,) * rank)), dtype)
        for name, (dtype, rank) in signature.operands.items()
    }
    for name, (_, rank) in signature.operands.items():
        if arrays[name].ndim != rank:
            raise ValueError(f"{name} must have {rank} axes, but has shape {arrays[name].shape}.")
    reused = {f"out_{name}": name for name in in_place}
    shapes = shapes | {result: arrays[operand].shape for result, operand in reused.items()}
    results = [
        jax.ShapeDtypeStruct(shapes.get(name, (1,) * rank), dtype)
        for name, (dtype, rank) in signature.results.items()
    ]
    aliases = {list(arrays).index(old): list(signature.results).index(new) for new, old in reused.items()}
    values = jax.ffi.ffi_call(signature.name, results, input_output_aliases=aliases)(*arrays.values())
    return dict(zip(signature.results, values, strict=True))


def check_shapes(operands: dict[str, Any], **expected: tuple[int, ...]) -> None:
    """The kernels check indices, but rely on shapes that agree."""
    for name, shape in expected.items():
        if name in operands and np.shape(operands[name]) != shape:
            raise ValueError(f"{name} must have shape {shape}, but has {np.shape(operands[name])}.")


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _words(
    mode: Mode,
    weights: dict[str, Array],
    states: Array,
    targets: Targets,
    extra: Extra | None,
    step: RowStep,
    peers: Peers = ALONE,
) -> dict[str, Array]:
    rows, width = weights["table"].shape
    tokens = len(states) * peers.devices
    padded_width = _round_up(width, MAX_LANES)
    operands: dict[str, Any] = weights | step._asdict() | peers._asdict()
    operands |= {"states": states, "rows": targets.rows, "classes": targets.classes, "bounds": targets.bounds}
    operands |= {
        "mode": int(mode),
        "width": width,
        "padded_width": padded_width,
        "has_extra": extra is not None,
    }
    if extra is not None:
        operands |= {"extra_values": extra.values, "extra_starts": extra.starts}
    check_shapes(operands, bias=(rows,), accumulators=(rows,), states=(len(states), width))
    check_shapes(operands, rows=(tokens,), classes=(tokens,), extra_starts=(tokens,))

    per_token = ("log_probs", "next_token", "class_tokens", "max_logits", "normalizers")
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(per_token, (tokens,))
    shapes["first_token"] = (np.size(targets.bounds) - 1,)
    shapes["class_states"] = (tokens, padded_width)
    shapes["logits"] = (min(tokens * rows, max(_KEPT_LOGITS, rows, tokens * WORD_BLOCK)),)
    if mode != Mode.MEASURE:
        shapes |= {"grad_states": states.shape, "class_grad_states": (tokens, padded_width)}
        shapes |= {"out_table": (rows, width), "out_bias": (rows,)}
        shapes |= {"block_grad_bias": (WORD_BLOCK,), "block_steps": (WORD_BLOCK,)}
        shapes["block_grad_rows"] = (WORD_BLOCK, padded_width)
        if extra is not None:
            shapes["grad_extra"] = np.shape(extra.values)
    return run_kernel(WORDS, operands, shapes, in_place=list(weights) if mode == Mode.UPDATE else ())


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
    peers: Peers = ALONE,
) -> WordUpdate:
    """As `word_gradients`, but update `table`, `bias` and `accumulators` [rows] in place.

    The used rows are all those of each class that has a token which is not skipped. The `targets` are those
    of all `peers`' states, and the loss is that of this device's classes.
    """
    weights = {"table": table, "bias": bias, "accumulators": accumulators}
    out = _words(Mode.UPDATE, weights, states, targets, extra, step, peers)
    grad_extra = None if extra is None else out["grad_extra"]
    updated = out["out_table"], out["out_bias"], out["out_accumulators"]
    return WordUpdate(-out["log_probs"].sum(), out["grad_states"], grad_extra, *updated)


def look_up(table: Array, slots: Array, peers: Peers = ALONE) -> Array:
    """The rows [n, width] at those `slots` of all `peers`' tables laid end to end, and zeros for -1."""
    table_rows, width = table.shape
    operands = {"table": table, "slots": slots, "table_rows": table_rows, "width": width, **peers._asdict()}
    return run_kernel(LOOK_UP, operands, {"embeddings": (len(slots), width)})["embeddings"]


def sum_embeddings(rows: Array, grads: Array, table_rows: int, peers: Peers = ALONE) -> EmbeddingSums:
    """Sum all `peers`' `grads` [n, width] by their `rows` of this device's table. A row of -1 is skipped."""
    tokens, width = len(grads) * peers.devices, grads.shape[1]
    operands = {"rows": rows, "grads": grads, "width": width, **peers._asdict()}
    check_shapes(operands, rows=(tokens,))
    shapes = {
        "used_rows": (tokens,),
        "sums": (tokens, width),
        "squared_norms": (tokens,),
        "places": (table_rows,),
    }
    out = run_kernel(SUM_EMBEDDINGS, operands, shapes)
    return EmbeddingSums(*map(out.__getitem__, EmbeddingSums._fields))


def update_embeddings(
    table: Array, accumulators: Array, gradient: EmbeddingSums, grad_scale: ArrayLike, step: RowStep
) -> tuple[Array, Array]:
    """Update `table` [rows, width] and `accumulators` [rows] in place, by the scaled `gradient`."""
    table_rows, width = table.shape
    operands = {"table": table, "accumulators": accumulators, "grad_scale": grad_scale, "width": width}
    operands |= gradient._asdict() | step._asdict()
    check_shapes(operands, accumulators=(table_rows,), sums=(len(gradient.used_rows), width))
    out = run_kernel(UPDATE_EMBEDDINGS, operands, {}, in_place=("table", "accumulators"))
    return out["out_table"], out["out_accumulators"]


def all_reduce(values: Array, peers: Peers) -> Array:
    return run_kernel(ALL_REDUCE, {"values": values, **peers._asdict()}, {}, in_place=["values"])[
        "out_values"
    ]


def _recurrence(
    kind: CellKind, layer: Recurrence, arrays: dict[str, Array], results: dict[str, int], rounded: bool
) -> dict[str, Array]:
    """`arrays` have a row for each token, and so have the `results`, of those widths."""
    hidden, width = layer.matrix.shape
    streams, tokens, backward = layer.keep.shape[1], layer.keep.size, "outputs" in arrays
    depth, columns = (width, hidden) if backward else (hidden, width)
    stream_block = _even_block(streams, _MAX_STREAM_BLOCK, TILE_ROWS)
    depth_block = _depth_block(depth, rounded)
    operands: dict[str, Any] = layer._asdict() | {"keep": layer.keep.ravel()}
    operands |= {name: array.reshape(tokens, -1) for name, array in arrays.items()}
    operands |= {"cell": int(kind), "backward": backward, "rounded": rounded, "hidden": hidden}
    operands |= {"streams": streams, "stream_block": stream_block, "depth_block": depth_block}
    gates, parts = {CellKind.ELMAN: (1, 1), CellKind.LSTM: (4, 2), CellKind.GRU: (3, 1)}[kind]
    check_shapes(operands, matrix=(hidden, gates * hidden), bias=(width,), gates=(tokens, width))
    check_shapes(operands, state=(streams, parts * hidden), grad_outputs=(tokens, hidden))
    sizes = {"panels": depth * _round_up(columns, MAX_TILE_COLUMNS), "products": stream_block * columns}
    sizes |= {"rounded_rows": max(stream_block, MAX_LANES) * depth_block} if rounded else {}
    sizes |= {"carried": stream_block * hidden, "grad_bias": width} if backward else {}
    shapes: dict[str, tuple[int, ...]] = {name: (size,) for name, size in sizes.items()}
    shapes |= {name: (tokens, size) for name, size in results.items()}
    return run_kernel(RECURRENCE, operands, shapes, in_place=["gates"])


def recur(kind: CellKind, layer: Recurrence, from_input: Array, rounded: bool = False) -> Activations:
    """Run the layer on the inputs' pre-activations [time, streams, gates * hidden], which lack the bias."""
    hidden = len(layer.matrix)
    names = ["out_gates"] * 2 if kind is CellKind.ELMAN else ["out_outputs", "out_cells"]
    out = _recurrence(kind, layer, {"gates": from_input}, dict.fromkeys(names, hidden), rounded)
    outputs, cells = (out[name].reshape(*layer.keep.shape, hidden) for name in names)
    return Activations(outputs, cells, out["out_gates"])


def recur_backward(
    kind: CellKind, layer: Recurrence, activations: Activations, grad_outputs: Array, rounded: bool = False
) -> RecurrenceGradients:
    hidden, width = layer.matrix.shape
    arrays = activations._asdict() | {"grad_outputs": grad_outputs}
    if kind is CellKind.ELMAN:
        arrays = {"outputs": activations.outputs, "gates": grad_outputs}
    from_output = "grad_from_output" if kind is CellKind.GRU else "out_gates"
    out = _recurrence(kind, layer, arrays, {"previous": hidden, from_output: width}, rounded)
    from_input = out["out_gates"].reshape(*layer.keep.shape, width)
    return RecurrenceGradients(from_input, out[from_output], out["previous"], out["grad_bias"])


def softmax(logits: Array, bias: Array, targets: Array) -> Softmax:
    """A softmax over each row of `logits` [tokens, size] plus `bias` [size]. A target of -1 gives zeros."""
    operands = {"logits": logits, "bias": bias, "targets": targets}
    check_shapes(operands, logits=(len(targets), len(bias)))
    out = run_kernel(
        SOFTMAX, operands, {"log_probs": targets.shape, "grad_bias": bias.shape}, in_place=["logits"]
    )
    return Softmax(out["log_probs"], out["out_logits"], out["grad_bias"])


def _even_block(size: int, largest: int, multiple: int) -> int:
    """The size of about equal blocks, as few as `largest` allows."""
    blocks = -(-size // largest)
    return _round_up(-(-size // blocks), multiple)


def _depth_block(depth: int, rounded: bool) -> int:
    return _even_block(depth, _MAX_DEPTH_BLOCK * (2 if rounded else 1), MAX_LANES)


def matmul(
    left: Array,
    right: Array,
    transpose_left: bool = False,
    transpose_right: bool = False,
    rounded: bool = False,
) -> Array:
    """left [rows, depth] @ right [depth, columns], on one thread. Either may be given transposed.

    If `rounded`, both are rounded to bfloat16.
    """
    rows, depth = left.shape[::-1] if transpose_left else left.shape
    columns = right.shape[0 if transpose_right else 1]
    check_shapes({"right": right}, right=(columns, depth) if transpose_right else (depth, columns))
    if 0 in (rows, columns, depth):
        return jnp.zeros((rows, columns), jnp.float32)
    row_block = _even_block(rows, _MAX_ROW_BLOCK, TILE_ROWS)
    depth_block = _depth_block(depth, rounded)
    operands: dict[str, Any] = {
        "left": left,
        "right": right,
        "rows": rows,
        "columns": columns,
        "depth": depth,
    }
    operands |= {"transpose_left": transpose_left, "transpose_right": transpose_right}
    operands |= {"row_block": row_block, "depth_block": depth_block, "rounded": rounded}
    shapes = {"out": (rows, columns), "packed_right": (depth_block * MAX_TILE_COLUMNS,)}
    if rounded:
        shapes["rounded_rows"] = (MAX_LANES * depth_block,)
    if transpose_left or rounded:
        shapes["packed_left"] = (row_block * depth_block,)
    return run_kernel(MATMUL, operands, shapes)["out"]
