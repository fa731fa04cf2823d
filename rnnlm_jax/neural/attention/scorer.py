"""The jitted programs that score pairs: packed side by side, or as a tree of prefixes for each source."""

from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.neural.attention.layers import AttentionLayers
from rnnlm_jax.neural.attention.memory import Memory
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.scorer import Scorer, TreeCall
from rnnlm_jax.neural.sharding.collectives import take_rows
from rnnlm_jax.neural.sharding.placement import REPLICATED, Placement
from rnnlm_jax.neural.tree_order import order_tree
from rnnlm_jax.text.packing import MAX_SUBWORDS, Packing, pack
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences, ranges
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

# The lengths of streams, and of the stretch of memory that a node looks at. Each one is compiled.
LENGTHS = (128, 512, MAX_SUBWORDS)
_SPANS = (64, *LENGTHS)
# Without the CPU kernel, so many nodes of one source's tree share a copy of its memory.
_GROUP = 8
_SEARCH_TOKENS = 512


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
        # A search scores few words at a time, and would only pad a whole call.
        self.for_search = Scorer(network, placement, _SEARCH_TOKENS, word_layer)
        self._group = 1 if self._layer.matmul.kernel else _GROUP
        self._score_streams = placement.jit(self._on_device_score_streams, REPLICATED, REPLICATED)
        self._encode = placement.jit(self._on_device_encode, REPLICATED, REPLICATED)
        self._score_tree = placement.jit(self._on_device_score_tree, REPLICATED, REPLICATED, donate_argnums=2)
        self._project = placement.jit(self._on_device_project, REPLICATED, REPLICATED)
        self._extend = placement.jit(
            lambda weights, index, args: self._decode(weights, index, *args), REPLICATED, REPLICATED
        )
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
        """One call surely holds sources of half its tokens. Each number of calls costs a compilation."""
        lengths = sources.lengths + 1
        length = int(rounded_up(lengths.max()))
        packing, streams = pack(lengths[:, None], [length]), self.tokens // length
        calls = -(-len(packing.counts) // streams)
        words, firsts = packing.streams(0, calls * streams).laid_out(sources, length)
        parts = [self._encode(weights, self._index, part.T) for part in np.split(words, calls)]
        layers = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts) if parts[1:] else parts[0]
        return Encoded(layers, firsts[np.argsort(packing.order)], lengths)

    def projected_words(self, weights: Params) -> Array | None:
        """Every word's input to the first layer's gates, which saves a quarter of a tree's matmuls.

        The last row is that of an unknown word. Only the built-in cells with gates take such inputs.
        """
        if self.network.config.cell_name not in ("lstm", "gru"):
            return None
        words = np.append(np.arange(len(self.network.vocabulary)), OOV_ID).astype(np.int32)
        return cast(Array, self._project(weights, self._index, words))

    def log10_probs_in_trees(
        self,
        weights: Params,
        projected: Array | None,
        sources: Sentences,
        owners: np.ndarray,
        targets: Sentences,
    ) -> np.ndarray:
        """Those of the `targets`' tokens. `owners` has each one's index among the `sources`."""
        encoded, network = self.encoded(weights, sources), self.network
        words, parents, nodes = prefix_tree(targets.with_ends(), targets.lengths + 1, owners - len(sources))
        # A level that is narrower than a batch is padded.
        is_wide = len(words) >= self._tree_batch * (targets.lengths.max() + 1)
        batch = self._tree_batch // (2 if is_wide else 8)
        node_owners = np.empty(len(words), np.int64)
        node_owners[nodes] = np.repeat(owners, targets.lengths + 1)
        roots = np.zeros((len(sources), network.history_length), np.int32)
        tree = order_tree(network, words, parents, roots, batch, self.tokens, node_owners, self._group)
        position_owners = np.full(tree.inputs.size, -1)
        position_owners[tree.positions] = node_owners
        memory = self._memory(encoded, position_owners.reshape(-1, batch // self._group, self._group))
        states = jnp.zeros((tree.buffer_rows, network.state_size), device=encoded.layers[0][0].sharding)
        program = partial(self._score_tree, weights, (memory.layers, memory.offsets, projected))
        return self._run_tree(program, states, tree, words, (tree.inputs, memory.firsts, memory.lengths))[
            nodes
        ]

    def extend(
        self,
        weights: Params,
        projected: Array | None,
        states: np.ndarray,
        words: np.ndarray,
        encoded: Encoded,
        owners: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The states and the features after one more word each. `owners` has each one's source."""
        args = states, words.astype(np.int32), self._memory(encoded, owners[:, None]), projected
        states, features = self._extend(weights, self._index, args)
        return np.asarray(states), np.asarray(features)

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

    def _on_device_project(self, weights: Params, index: Any, words: Array) -> Array:
        return cast(Array, self._apply(weights, "project", index, words))

    def _decode(
        self,
        weights: Params,
        index: Any,
        states: Array,
        words: Array,
        memory: Memory,
        projected: Array | None = None,
    ) -> tuple[Array, Array]:
        words = words[None]
        from_input = None if projected is None else projected[words]
        features, after = self._apply(
            weights, "decode", index, words, states, words != END_ID, memory, from_input
        )
        return after[0], features[0]

    def _on_device_score_tree(
        self, weights: Params, tables: Any, states: Array, call: TreeCall
    ) -> tuple[Array, Array]:
        layers, offsets, projected = tables

        def step(before: Array, inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            words, firsts, lengths = inputs
            memory = Memory(layers, firsts, lengths, offsets)
            return self._decode(weights, call.targets[0], before, words, memory, projected)

        return self._on_device_tree(weights, states, call, step)

    def _on_device_advance(self, weights: Params, index: Any, args: tuple[Any, ...]) -> tuple[Array, Array]:
        after, features = self._decode(weights, index, *args)
        return after, self._on_device_predict(weights, (features, None))
