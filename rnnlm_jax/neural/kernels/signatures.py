"""The buffers that each kernel takes and gives, by name. Both JAX's side and Numba's read this."""

from enum import IntEnum
from typing import NamedTuple

# Floats in the widest vector, and in a row of the widest matmul tile, of any processor.
MAX_LANES = 16
MAX_TILE_COLUMNS = 64
TILE_ROWS = 6
# The most rows of the output table whose gradient is held at once.
WORD_BLOCK = 16 * TILE_ROWS
# The most queries whose attention weights are held at once.
QUERY_BLOCK = 8 * TILE_ROWS
# 32-bit values in a cache line.
LINE_INTS = 16


class Buffer(NamedTuple):
    dtype: str
    rank: int


INT, INTS = Buffer("int32", 0), Buffer("int32", 1)
FLOAT, FLOATS, MATRIX = Buffer("float32", 0), Buffer("float32", 1), Buffer("float32", 2)


class Signature(NamedTuple):
    """`name` is the FFI target's, and the symbol's in the object file. Results include scratch memory."""

    name: str
    operands: dict[str, Buffer]
    results: dict[str, Buffer]


class Mode(IntEnum):
    """How far a kernel goes. Buffers that a mode does not use are placeholders."""

    MEASURE = 0  # log probabilities
    DIFFERENTIATE = 1
    UPDATE = 2


class CellKind(IntEnum):
    ELMAN = 0
    LSTM = 1
    GRU = 2


# Of the memory through which devices meet: the address's low 31 bits, and the others.
_PEERS = {"address": INTS, "device": INT, "devices": INT}
_ROW_STEP = {"adaptive": INT, "rate": FLOAT, "decay": FLOAT, "floor": FLOAT}

WORDS = Signature(
    "rnnlm_words",
    operands={
        "table": MATRIX,
        "bias": FLOATS,
        "accumulators": FLOATS,
        "states": MATRIX,  # of this device's tokens
        "rows": INTS,  # of all devices' tokens
        "classes": INTS,
        "bounds": INTS,
        "extra_values": FLOATS,
        "extra_starts": INTS,
        "has_extra": INT,
        "mode": INT,
        "width": INT,
        "padded_width": INT,  # of the rows in scratch memory, so that each starts a cache line
        **_ROW_STEP,
        **_PEERS,
    },
    results={
        "log_probs": FLOATS,
        "grad_states": MATRIX,
        "grad_extra": FLOATS,
        "out_table": MATRIX,  # the gradient, or the table itself in an update
        "out_bias": FLOATS,
        "out_accumulators": FLOATS,
        "first_token": INTS,  # [classes]
        "next_token": INTS,  # [tokens]: of the same class
        "class_tokens": INTS,  # [tokens]: those of the class at hand
        "class_states": MATRIX,  # [tokens, padded_width]
        "class_grad_states": MATRIX,  # [tokens, padded_width]
        "max_logits": FLOATS,  # [tokens]
        "normalizers": FLOATS,  # [tokens]: sums of exp(logit - max_logit)
        "logits": FLOATS,  # at least one token's of the largest class, and all tokens' of a WORD_BLOCK
        "block_grad_rows": MATRIX,  # [WORD_BLOCK, padded_width]
        "block_grad_bias": FLOATS,  # [WORD_BLOCK]
        "block_steps": FLOATS,  # [WORD_BLOCK]
    },
)

LOOK_UP = Signature(
    "rnnlm_look_up",
    operands={"table": MATRIX, "slots": INTS, "table_rows": INT, "width": INT, **_PEERS},
    results={"embeddings": MATRIX},
)

SUM_EMBEDDINGS = Signature(
    "rnnlm_sum_embeddings",
    operands={"rows": INTS, "grads": MATRIX, "width": INT, **_PEERS},
    results={
        "used_rows": INTS,
        "sums": MATRIX,
        "squared_norms": FLOATS,
        "places": INTS,  # [table rows]: in used_rows
    },
)

UPDATE_EMBEDDINGS = Signature(
    "rnnlm_update_embeddings",
    operands={
        "table": MATRIX,
        "accumulators": FLOATS,
        "used_rows": INTS,
        "sums": MATRIX,
        "squared_norms": FLOATS,
        "grad_scale": FLOAT,
        "width": INT,
        **_ROW_STEP,
    },
    results={"out_table": MATRIX, "out_accumulators": FLOATS},
)

ALL_REDUCE = Signature("rnnlm_all_reduce", {"values": FLOATS, **_PEERS}, {"out_values": FLOATS})

RECURRENCE = Signature(
    "rnnlm_recurrence",
    operands={
        "matrix": MATRIX,
        "bias": FLOATS,
        "state": MATRIX,
        "keep": FLOATS,
        "gates": MATRIX,
        "outputs": MATRIX,  # this and the next two are for the backward pass
        "cells": MATRIX,
        "grad_outputs": MATRIX,
        "cell": INT,
        "backward": INT,
        "rounded": INT,
        "hidden": INT,
        "streams": INT,
        "stream_block": INT,
        "depth_block": INT,
    },
    results={
        "out_gates": MATRIX,
        "out_outputs": MATRIX,
        "out_cells": MATRIX,
        "previous": MATRIX,
        "grad_from_output": MATRIX,
        "grad_bias": FLOATS,
        "panels": FLOATS,  # the whole matrix, packed
        "products": FLOATS,  # [stream_block, columns]
        "carried": FLOATS,  # [stream_block, hidden]
        "rounded_rows": FLOATS,  # [stream_block, depth_block], and at least MAX_LANES rows
    },
)

MATMUL = Signature(
    "rnnlm_matmul",
    operands={
        "left": MATRIX,
        "right": MATRIX,
        "transpose_left": INT,
        "transpose_right": INT,
        "rows": INT,
        "columns": INT,
        "depth": INT,
        "row_block": INT,  # a multiple of TILE_ROWS
        "depth_block": INT,
        "rounded": INT,  # whether the factors are rounded to bfloat16
    },
    results={
        "out": MATRIX,
        "packed_left": FLOATS,  # [row_block * depth_block]
        "packed_right": FLOATS,  # [depth_block * MAX_TILE_COLUMNS]
        "rounded_rows": FLOATS,  # [MAX_LANES * depth_block]
    },
)

SOFTMAX = Signature(
    "rnnlm_softmax",
    operands={"logits": MATRIX, "bias": FLOATS, "targets": INTS},
    results={"log_probs": FLOATS, "out_logits": MATRIX, "grad_bias": FLOATS},
)

ATTENTION = Signature(
    "rnnlm_attention",
    operands={
        "queries": MATRIX,
        "keys": MATRIX,
        "values": MATRIX,
        "firsts": INTS,  # [queries]: the first row of the keys and values that each reads
        "lengths": INTS,
        "grad_contexts": MATRIX,
        "width": INT,
        "backward": INT,
    },
    results={
        "out": MATRIX,  # the contexts, or the queries' gradient
        "grad_keys": MATRIX,
        "grad_values": MATRIX,
        "weights": FLOATS,  # [QUERY_BLOCK * rows of the keys]
        "grad_weights": FLOATS,
    },
)

SIGNATURES = (
    WORDS,
    LOOK_UP,
    SUM_EMBEDDINGS,
    UPDATE_EMBEDDINGS,
    ALL_REDUCE,
    RECURRENCE,
    MATMUL,
    SOFTMAX,
    ATTENTION,
)
