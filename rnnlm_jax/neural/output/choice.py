"""Choosing the word layer's form, and how to multiply matrices, for a network and a kind of device."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from rnnlm_jax.neural.kernels import loading
from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.compiled import CompiledWordLayer
from rnnlm_jax.neural.output.full import FullSoftmax
from rnnlm_jax.neural.output.tiled import TiledWordLayer
from rnnlm_jax.neural.output.word_layer import Capacity, WordLayer
from rnnlm_jax.neural.sharding.row_split import RowSplit

# How many logits of a full softmax a device holds at a time.
_CPU_LOGITS = 1 << 22
_ACCELERATOR_LOGITS = 1 << 29
_ACCELERATOR_UNROLL = 16


def wants_kernels(platform: str, setting: str) -> bool:
    """Whether to use the compiled CPU kernels. `setting` is `train.word_layer`."""
    return platform == "cpu" and setting != "batched"


def make_word_layer(
    network: Network,
    split: RowSplit,
    tokens: int,
    platform: str,
    setting: str,
    precision: str = "float32",
    replicated: Any = False,
) -> WordLayer:
    """The within-class softmax for steps of `tokens` tokens. `setting` is `train.word_layer`."""
    kernels = wants_kernels(platform, setting) and loading.available()
    dtype = jnp.bfloat16 if precision == "bfloat16" else None
    unroll = 1 if platform == "cpu" else _ACCELERATOR_UNROLL
    matmul = Matmul(dtype, kernel=kernels, unroll=unroll)
    if len(network.classes) == 1:
        most_logits = _CPU_LOGITS if platform == "cpu" else _ACCELERATOR_LOGITS
        return FullSoftmax(network.classes, split, matmul, most_logits)
    if kernels:
        return CompiledWordLayer(network.classes, split, matmul)
    return TiledWordLayer(network.classes, split, matmul, network.vocabulary.counts, tokens, replicated)


def capacity_for(network: Network, layer: WordLayer, tokens: int, class_counts: np.ndarray) -> Capacity:
    """The padded lengths that fit steps of `tokens` tokens, with `class_counts` [steps, classes] targets."""
    chunks = network.maxent.chunks_for(tokens, class_counts) if network.maxent else 0
    return Capacity(layer.tiles_for(class_counts), chunks)
