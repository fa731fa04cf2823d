"""Hashed maximum-entropy n-gram features: further logits for the classes, and for one class's words.

A history of each length hashes to a place in one flat table, where its weights for all classes follow each
other. With a class, it hashes to another place, where those for the class's words do. The hash is rnnlm's,
so that models can be exchanged. rnnlm's unigram features are left to the biases.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.output.tiled import TILE
from rnnlm_jax.neural.output.word_layer import ExtraLogits
from rnnlm_jax.neural.windows import add_windows, take_windows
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


class MaxentPlan(NamedTuple):
    """Places in the table, for all of a step's tokens. On the host, arrays have an axis of steps in front."""

    class_places: Any  # [tokens, orders]
    chunk_places: Any  # [chunks, orders]
    first_chunks: Any  # [tokens]: where the chunks of each token's class begin


class Maxent:
    """`histories` [..., order - 1] are ids, latest first. A history with an unknown word has no features."""

    def __init__(self, size: int, order: int, classes: WordClasses, counts: np.ndarray, outputs: int) -> None:
        """`outputs` counts the class logits."""
        self._half, self._classes, self._outputs = size // 2, classes, outputs
        sizes = np.diff(classes.bounds)
        self._largest = int(sizes.max())
        # A tail keeps the last places' weights inside the table.
        self.length = size + max(self._largest + CHUNK, outputs)
        self._chunks = np.append((-(-sizes // CHUNK))[classes.of_word] * ~classes.alone, 0)
        weights = counts + 1.0
        self._mean_chunks = np.average(self._chunks[:-1], weights=weights)
        self._mean_square_chunks = np.average(self._chunks[:-1] ** 2, weights=weights)
        lengths, lags = np.ogrid[1:order, 1:order]
        picked = (lengths * _MULTIPLIERS[lags] + lags) % 2**32 % len(_MULTIPLIERS)
        self._factors = np.where(lags <= lengths, _MULTIPLIERS[picked], 0).T

    def class_places(self, histories: np.ndarray) -> np.ndarray:
        """[..., orders]."""
        return self._places(histories, _SEED, 0)

    def word_places(self, histories: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """[..., orders], for `classes` [...]."""
        return self._places(histories, _SEED * (classes[..., None].astype(np.int64) + 1), self._half)

    def unigram_weights(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What rnnlm reads from the table for each class, and for each word, whatever the history."""
        of_word = self._classes.of_word.astype(np.int64)
        firsts = _SEED * (of_word + 1) % self._half + self._half
        within_class = np.arange(len(of_word)) - self._classes.bounds[of_word]
        return table[_SEED % self._half + np.arange(self._outputs)], table[firsts + within_class]

    def plan(self, histories: np.ndarray, targets: np.ndarray) -> MaxentPlan:
        """From `histories` [steps, tokens, order - 1] and `targets` [steps, tokens], with -1 for none."""
        steps, tokens = targets.shape
        counts = self._chunks[targets]
        ends = counts.cumsum(axis=1)
        # An unusual step costs one more compilation.
        length = int(tokens * self._mean_chunks + 5 * math.sqrt(tokens * self._mean_square_chunks)) + 1
        while length < ends.max():
            length *= 2
        owner = np.repeat(np.arange(targets.size), counts.ravel())
        within_class = np.arange(len(owner)) - (counts.cumsum() - counts.ravel())[owner]
        firsts = self.word_places(histories, self._classes.of_word[targets]).reshape(targets.size, -1)
        places = np.full((steps, length, firsts.shape[1]), self.length, np.int32)
        places[owner // tokens, (ends - counts).ravel()[owner] + within_class] = (
            firsts[owner] + CHUNK * within_class[:, None]
        )
        return MaxentPlan(self.class_places(histories), places, (ends - counts).astype(np.int32))

    def class_logits(self, table: Array, places: Array) -> Array:
        """[tokens, classes], from `class_places`."""
        return take_windows(table, places, self._outputs).sum(axis=1)

    def planned_word_logits(self, table: Array, plan: MaxentPlan) -> ExtraLogits:
        """For the words of each token's class. The margins let a whole block of rows be read around them."""
        values = take_windows(table, plan.chunk_places, CHUNK).sum(axis=1).ravel()
        return ExtraLogits(jnp.pad(values, self._margin), self._margin + CHUNK * plan.first_chunks)

    def all_word_logits(self, table: Array, places: Array) -> Array:
        """[vocabulary, tokens], from the `word_places` [tokens, classes, orders] of every class."""
        of_word = self._classes.of_word
        within_class = np.arange(len(of_word)) - self._classes.bounds[of_word]
        return table.at[places[:, of_word] + within_class[:, None]].get(mode="fill", fill_value=0).sum(2).T

    def add(self, table: Array, plan: MaxentPlan, by_class: Array, by_word: Array) -> Array:
        """The transpose of `class_logits` and of `planned_word_logits`' values, added to `table`."""
        # Both parts go in together. XLA would copy the table for an update that only one of its reads led to.
        by_class = jnp.pad(by_class, ((0, 0), (0, -self._outputs % CHUNK)))
        class_places = plan.class_places[:, None] + np.arange(0, self._outputs, CHUNK)[:, None]
        places = jnp.concatenate([class_places.reshape(-1, len(self._factors)), plan.chunk_places])
        values = jnp.concatenate([by_class.ravel(), by_word[self._margin : -self._margin]]).reshape(-1, CHUNK)
        for of_one_order in places.T:
            table = add_windows(table, of_one_order, values)
        return table

    @property
    def _margin(self) -> int:
        """No tile is wider, nor a device's share of a full softmax."""
        return max(self._largest, TILE.rows)

    def _places(self, histories: np.ndarray, seed: np.ndarray | int, first: int) -> np.ndarray:
        places = (seed + (histories.astype(np.int64) + 1) @ self._factors) % self._half + first
        known = np.logical_and.accumulate(histories != OOV_ID, axis=-1)
        return np.where(known, places, self.length).astype(np.int32)
