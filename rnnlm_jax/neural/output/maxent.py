"""Hashed maximum-entropy n-gram features: extra logits for the classes, and for one class's words.

A history of each length hashes to a place in one flat table, where its weights for all classes follow each
other. With a class, it hashes to another place, where those for the class's words do. The hash is rnnlm's,
so that models can be exchanged. rnnlm's unigram features are left to the biases.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rnnlm_jax.neural.output.tiled import TILE
from rnnlm_jax.neural.output.windows import add_windows, take_windows
from rnnlm_jax.neural.output.word_layer import ExtraLogits
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.vocabulary import OOV_ID

_MULTIPLIERS = np.array([
    108641969, 116049371, 125925907, 133333309, 145678979, 175308587, 197530793, 234567803, 251851741,
    264197411, 330864029, 399999781, 407407183, 459258997, 479012069, 545678687, 560493491, 607407037,
    629629243, 656789717, 716048933, 718518067, 725925469, 733332871, 753085943, 755555077, 782715551,
    790122953, 812345159, 814814293, 893826581, 923456189, 940740127, 953085797, 985184539, 990122807,
], np.int64)  # fmt: skip
# rnnlm takes this product, and the one that picks a multiplier, in 32 bits.
_SEED = int(_MULTIPLIERS[0] * _MULTIPLIERS[1] % 2**32)
# Classes are unequal, so their words' weights are listed in chunks of one size.
CHUNK = 16
_DIGIT_BITS = 9


class MaxentPlan(NamedTuple):
    """Where in the hash table the weights lie for all of a step's tokens."""

    class_places: Any  # [tokens, orders]
    chunk_places: Any  # [chunks, orders]
    first_chunks: Any  # [tokens]: where the chunks of each token's class begin


class Maxent:
    """Hashes n-gram histories to offsets in the table of weights, and gathers and scatters there.

    `histories` [..., order - 1] are word ids, latest first. A history with an unknown word has no features.
    """

    def __init__(self, size: int, order: int, classes: WordClasses, counts: np.ndarray, outputs: int) -> None:
        """`size` is the hash table's, and `outputs` the number of class logits."""
        self._half = size // 2
        self._classes = classes
        self._outputs = outputs
        sizes = np.diff(classes.bounds)
        self._largest = int(sizes.max())
        # A tail keeps the last places' weights inside the table.
        self.length = size + max(self._largest + CHUNK, outputs)
        self._chunks = np.where(sizes > 1, -(-sizes // CHUNK), 0)
        weights = classes.totals(counts + 1)
        self._mean_chunks = np.average(self._chunks, weights=weights)
        self._mean_square_chunks = np.average(self._chunks**2, weights=weights)
        lengths, lags = np.ogrid[1:order, 1:order]
        picked = (lengths * _MULTIPLIERS[lags] + lags) % 2**32 % len(_MULTIPLIERS)
        factors = np.where(lags <= lengths, _MULTIPLIERS[picked], 0).T
        # Devices compute in 32 bits, so the hash's 64-bit products are looked up, digit by digit of the id.
        shifts = np.arange(0, len(counts).bit_length(), _DIGIT_BITS)
        digits = (np.arange(2**_DIGIT_BITS) << shifts[:, None]) % self._half
        self._products = (factors[:, None, None] * digits[..., None] % self._half).astype(np.uint32)
        self._class_seeds = (_SEED * np.arange(1, len(classes) + 1) % self._half).astype(np.uint32)

    def class_places(self, histories: Array) -> Array:
        """The offset of the class weights for each order of history: [..., orders]."""
        return self._places(histories, _SEED % self._half, 0)

    def word_places(self, histories: Array, classes: Array) -> Array:
        """The offset of the weights of the words in `classes` [...], for each order: [..., orders]."""
        return self._places(histories, jnp.asarray(self._class_seeds)[classes, None], self._half)

    def unigram_weights(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What rnnlm reads from the table for each class, and for each word, whatever the history."""
        of_word = self._classes.of_word.astype(np.int64)
        firsts = _SEED * (of_word + 1) % self._half + self._half
        within_class = np.arange(len(of_word)) - self._classes.bounds[of_word]
        return table[_SEED % self._half + np.arange(self._outputs)], table[firsts + within_class]

    def chunks_for(self, tokens: int, class_counts: np.ndarray) -> int:
        """How many chunks fit any step of `tokens` tokens, with `class_counts` [steps, classes] targets."""
        chunks = int(tokens * self._mean_chunks + 5 * math.sqrt(tokens * self._mean_square_chunks)) + 1
        # An unusual step costs one more compilation.
        while chunks < (class_counts @ self._chunks).max():
            chunks *= 2
        return chunks

    def plan(self, histories: Array, classes: Array, chunks: int) -> MaxentPlan:
        """Locate the weights for `histories` [tokens, order - 1] and target `classes` [tokens], or -1."""
        counts = jnp.where(classes < 0, 0, jnp.asarray(self._chunks, jnp.int32)[classes])
        ends = counts.cumsum()
        numbers = jnp.arange(chunks, dtype=jnp.int32)
        owners = jnp.repeat(jnp.arange(len(classes)), counts, total_repeat_length=chunks)
        firsts = self.word_places(histories, classes) - CHUNK * (ends - counts)[:, None]
        places = jnp.where(
            (numbers < ends[-1])[:, None], firsts[owners] + CHUNK * numbers[:, None], self.length
        )
        return MaxentPlan(self.class_places(histories), places, ends - counts)

    def class_logits(self, table: Array, places: Array) -> Array:
        """The extra class logits [tokens, classes], from the offsets that `class_places` gives."""
        return take_windows(table, places, self._outputs).sum(axis=1)

    def planned_word_logits(self, table: Array, plan: MaxentPlan) -> ExtraLogits:
        """The extra logits of the words in each target's class, padded so that whole tiles can be read."""
        values = take_windows(table, plan.chunk_places, CHUNK).sum(axis=1).ravel()
        return ExtraLogits(jnp.pad(values, self._margin), self._margin + CHUNK * plan.first_chunks)

    def all_word_logits(self, table: Array, places: Array) -> Array:
        """Every word's extra logit [vocabulary, tokens], from `word_places` [tokens, classes, orders]."""
        of_word = self._classes.of_word
        within_class = np.arange(len(of_word)) - self._classes.bounds[of_word]
        word_places = places[:, of_word] + within_class[None, :, None].astype(np.int32)
        return table.at[word_places].get(mode="fill", fill_value=0).sum(2).T

    def add(self, table: Array, plan: MaxentPlan, class_values: Array, word_values: Array) -> Array:
        """Scatter-add into `table`: the transpose of `class_logits` and `planned_word_logits`."""
        # Both parts go in together. XLA would copy the table for an update that only one of its reads led to.
        class_values = jnp.pad(class_values, ((0, 0), (0, -self._outputs % CHUNK)))
        chunk_starts = np.arange(0, self._outputs, CHUNK, dtype=np.int32)
        class_places = plan.class_places[:, None] + chunk_starts[None, :, None]
        places = jnp.concatenate([class_places.reshape(-1, len(self._products)), plan.chunk_places])
        values = jnp.concatenate([class_values.ravel(), word_values[self._margin : -self._margin]]).reshape(
            -1, CHUNK
        )
        for order_places in places.T:
            table = add_windows(table, order_places, values)
        return table

    @property
    def _margin(self) -> int:
        """The padding around the extra word logits: as wide as any tile, or any shard of a full softmax."""
        return max(self._largest, TILE.rows)

    def _places(self, histories: Array, seeds: Array | int, first: int) -> Array:
        """(seed + the sum of each word's id + 1 times its factor) modulo half the table's size."""
        lags, digits = np.ogrid[: len(self._products), : self._products.shape[1]]
        shifts = np.expand_dims(_DIGIT_BITS * digits, tuple(range(histories.ndim - 1))).astype(
            histories.dtype
        )
        values = ((histories[..., None] + 1) >> shifts) & (2**_DIGIT_BITS - 1)
        products = jnp.asarray(self._products)[lags, digits, values]
        axes = (histories.ndim - 1, histories.ndim)
        sums = lax.reduce(products, np.uint32(0), lambda a, b: (a + b) % np.uint32(self._half), axes)
        places = ((sums + seeds) % np.uint32(self._half)).astype(jnp.int32) + first
        return jnp.where(jnp.cumsum(histories == OOV_ID, axis=-1) == 0, places, self.length)
