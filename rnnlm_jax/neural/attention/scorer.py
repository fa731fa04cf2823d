"""The jitted programs that score pairs: packed side by side, or as a tree of prefixes for each source."""

from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.neural.attention.layers import AttentionLayers
from rnnlm_jax.neural.attention.memory import Memory
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.scorer import Scorer
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.neural.sharding.placement import REPLICATED, Placement
from rnnlm_jax.neural.tree_order import order_tree
from rnnlm_jax.text.packing import MAX_SUBWORDS, Packing, pack
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences, ranges
from rnnlm_jax.text.vocabulary import END_ID

# The lengths of streams, and of the stretch of memory that a node looks at. Each one is compiled.
LENGTHS = (128, 512, MAX_SUBWORDS)
_SPANS = (64, *LENGTHS)
# Without the CPU kernel, so many nodes of one source's tree share a copy of its memory.
_GROUP = 8


def rounded_up(sizes: Any, choices: tuple[int, ...] = LENGTHS) -> Any:
    return np.array(choices)[np.searchsorted(choices, sizes)]


class Encoded(NamedTuple):
    layers: list[tuple[Array, Array]]  # as in `Memory`
    firsts: np.ndarray  # [sources]
    lengths: np.ndarray  # [sources], with `</s>`


class AttentionScorer(Scorer):
    """For one device. Sentences have the vocabulary's ids, and no `</s>`. Threads may share a scorer."""

    def __init__(self, network: Network, placement: Placement, tokens: int, word_layer: str) -> None:
        super().__init__(network, placement, tokens, word_layer)
        self._layers = AttentionLayers(network.config, self._layer.matmul)
        self._group = 1 if self._layer.matmul.kernel else _GROUP
        self._score_streams = placement.jit(self._on_device_score_streams, REPLICATED, REPLICATED)
        self._encode = placement.jit(self._on_device_encode, REPLICATED, REPLICATED)
        self._score_tree = placement.jit(self._on_device_score_tree, REPLICATED, REPLICATED, donate_argnums=1)
        self._advance = placement.jit(self._on_device_advance, REPLICATED, REPLICATED)

    def log10_probs_in_streams(
        self, weights: Params, bitext: Bitext, packing: Packing, length: int
    ) -> np.ndarray:
        """Those of the target tokens of the packed pairs, in their order. The streams fill one call."""
        (sources, _), (targets, firsts) = (packing.laid_out(side, length) for side in bitext)
        inputs = np.pad(targets[:, :-1], ((0, 0), (1, 0)), constant_values=END_ID)
        args = self._targets(None, targets.T.ravel())
        log10_probs = np.asarray(self._score_streams(weights, np.hstack([inputs, sources]).T, args))
        by_stream = log10_probs.reshape(length, -1).T.ravel()
        return by_stream[ranges(firsts, bitext.target.lengths[packing.order] + 1)]

    def encoded(self, weights: Params, sources: Sentences) -> Encoded:
        """The `sources` may have half a call's tokens, or be a single one. Then they surely fit."""
        lengths = sources.lengths + 1
        length = int(rounded_up(lengths.max()))
        packing = pack(lengths[:, None], [length])
        assert len(packing.counts) <= self.tokens // length
        words, firsts = packing.streams(0, self.tokens // length).laid_out(sources, length)
        return Encoded(
            self._encode(weights, self._index, words.T), firsts[np.argsort(packing.order)], lengths
        )

    def log10_probs_in_trees(
        self, weights: Params, sources: Sentences, owners: np.ndarray, targets: Sentences
    ) -> np.ndarray:
        """Those of the `targets`' tokens. `owners` has each one's index among the `sources`."""
        encoded, network = self.encoded(weights, sources), self.network
        words, parents, nodes = prefix_tree(targets.with_ends(), targets.lengths + 1, owners - len(sources))
        # Each level is padded to whole batches.
        is_wide = len(words) >= self._tree_batch * (targets.lengths.max() + 1)
        batch = self._tree_batch // (2 if is_wide else 8)
        node_owners = np.empty(len(words), np.int64)
        node_owners[nodes] = np.repeat(owners, targets.lengths + 1)
        roots = np.zeros((len(sources), network.history_length), np.int32)
        # The least size of the buffer serves nearly all blocks, so that it is compiled once.
        tree = order_tree(
            network, words, words, parents, roots, batch, self.tokens, node_owners, self._group, 2
        )
        position_owners = np.full(len(tree.targets), -1)
        position_owners[tree.positions] = node_owners
        memory = self._memory(encoded, position_owners.reshape(-1, batch // self._group, self._group))
        rows = (np.arange(0, len(tree.targets), batch) % tree.buffer_rows).astype(np.int32)
        batches = (
            tree.inputs.reshape(-1, batch),
            tree.parent_rows.reshape(-1, batch),
            rows,
            memory.firsts,
            memory.lengths,
        )
        states = jnp.zeros((tree.buffer_rows, network.state_size), device=encoded.layers[0][0].sharding)
        scores = []
        for first in range(0, len(tree.targets), self.tokens):
            call = [array[first // batch :][: self.tokens // batch] for array in batches]
            args = self._targets(None, tree.targets[first : first + self.tokens])
            states, log10_probs = self._score_tree(
                weights, states, (memory.layers, memory.offsets), call, args
            )
            scores.append(np.asarray(log10_probs))
        return np.concatenate(scores)[tree.positions[nodes]]

    def advance(
        self, weights: Params, states: np.ndarray, words: np.ndarray, encoded: Encoded, owners: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `LanguageModel.advance`, for equally many hypotheses in a row for each of the `owners`."""
        memory = self._memory(encoded, owners[:, None].repeat(len(words) // len(owners), axis=1))
        args = states, words.astype(np.int32), memory
        states, log10_probs = self._advance(weights, self._index, args)
        return np.asarray(states), np.asarray(log10_probs)

    def _memory(self, encoded: Encoded, owners: np.ndarray) -> Any:
        """For queries of those sources. One of -1 reads nothing."""
        firsts, lengths = (np.append(array, 0).astype(np.int32)[owners] for array in encoded[1:])
        span = 1 if self._layer.matmul.kernel else rounded_up(encoded.lengths.max(), _SPANS)
        return Memory(encoded.layers, *cast(Any, (firsts, lengths, np.arange(span, dtype=np.int32))))

    def _apply(self, weights: Params, method: str, index: Any, words: Array, *args: Any) -> Any:
        rows = take_rows(weights.embedding_rows, index.slots_of(words))
        embeddings = self.network.with_class_vectors(weights.body, rows, index.classes_of(words))
        return cast(Any, self._layers.apply({"params": weights.body.cell}, embeddings, *args, method=method))

    def _on_device_score_streams(self, weights: Params, words: Array, targets: tuple[Any, ...]) -> Array:
        features = self._apply(weights, "__call__", targets[0], words, words, len(words) // 2)
        return self._on_device_score(weights, (features.reshape(self.tokens, -1), *targets))

    def _on_device_encode(self, weights: Params, index: Any, words: Array) -> Any:
        return self._apply(weights, "encode", index, words, words == END_ID)

    def _decode(
        self, weights: Params, index: Any, states: Array, words: Array, memory: Memory
    ) -> tuple[Array, Array]:
        features, after = self._apply(
            weights, "decode", index, words[None], states, words[None] != END_ID, memory
        )
        return after[0], features[0]

    def _on_device_score_tree(
        self, weights: Params, states: Array, sources: Any, batches: Any, targets: tuple[Any, ...]
    ) -> tuple[Array, Array]:
        def decode_batch(states: Array, batch: list[Array]) -> tuple[Array, Array]:
            words, parent_rows, first_row, firsts, lengths = batch
            memory = Memory(sources[0], firsts, lengths, sources[1])
            after, features = self._decode(weights, targets[0], states[parent_rows], words, memory)
            return lax.dynamic_update_slice_in_dim(states, after, first_row, 0), features

        states, features = lax.scan(decode_batch, states, batches)
        return states, self._on_device_score(weights, (features.reshape(self.tokens, -1), *targets))

    def _on_device_advance(self, weights: Params, index: Any, args: tuple[Any, ...]) -> tuple[Array, Array]:
        after, features = self._decode(weights, index, *args)
        return after, self._on_device_predict(weights, (features, None))
