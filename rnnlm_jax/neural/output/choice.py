"""Choosing the word layer's form, and how to multiply matrices, for a network and a kind of device."""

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
_CPU_LOGITS, _ACCELERATOR_LOGITS = 1 << 22, 1 << 29
_ACCELERATOR_UNROLL = 16


def wants_kernels(platform: str, setting: str) -> bool:
    """`setting` is `train.word_layer`. The kernels run on a CPU only."""
    return platform == "cpu" and setting != "batched"


def make_word_layer(
    network: Network, split: RowSplit, tokens: int, platform: str, setting: str, precision: str = "float32"
) -> WordLayer:
    """For steps of `tokens` tokens. `setting` is `train.word_layer`, and `precision` `train.precision`."""
    kernels = wants_kernels(platform, setting) and loading.available()
    dtype = jnp.bfloat16 if precision == "bfloat16" else None
    matmul = Matmul(dtype, kernels and dtype is None, 1 if platform == "cpu" else _ACCELERATOR_UNROLL)
    if len(network.classes) == 1:
        most_logits = _CPU_LOGITS if platform == "cpu" else _ACCELERATOR_LOGITS
        return FullSoftmax(network.classes, split, matmul, most_logits)
    if kernels:
        return CompiledWordLayer(network.classes, split, matmul)
    return TiledWordLayer(network.classes, split, matmul, network.vocabulary.counts, tokens)


def capacity_for(network: Network, layer: WordLayer, tokens: int, class_counts: np.ndarray) -> Capacity:
    """For steps of `tokens` tokens, with so many targets in each class: [steps, classes]."""
    chunks = network.maxent.chunks_for(tokens, class_counts) if network.maxent else 0
    return Capacity(layer.tiles_for(class_counts), chunks)
