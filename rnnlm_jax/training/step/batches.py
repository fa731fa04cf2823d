"""Cutting a step's batch from a piece of the text, on the device."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.maxent import MaxentPlan
from rnnlm_jax.neural.output.word_layer import Capacity, WordIndex
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, following_words

PADDING = OOV_ID


class Piece(NamedTuple):
    """The text of several consecutive steps. A device has all its streams, or only its own."""

    words: Any  # [steps * window + both margins, streams]: word ids, and -1 for unknown words
    lengths: Any  # [streams]: how many targets each stream has; any others are padding
    noise_seeds: Any  # [steps, 2]
    fresh: Any  # whether the first step starts from the initial hidden state


class Batch(NamedTuple):
    """One step's input. Tokens are numbered by device, then time, then stream.

    The inputs of a second side follow the first side's in time: two windows of words, from the right. So do
    the sources of an attention model.
    """

    inputs: Array  # [devices, time, local streams]: word ids, and -1 for unknown words
    targets: Array  # [devices, window, local streams]: PADDING after the text's end, and for unknown words
    fresh: Array
    maxent: Any  # a `MaxentPlan`, if the network has such features
    noise_seeds: Array  # [2]: for dropout on the inputs and on the states
    capacity: Capacity

    @staticmethod
    def of_device(by_device: Array, device: Array | int) -> Array:
        """That device's part, which is the only one if the piece was sharded."""
        return jnp.asarray(by_device)[device if len(by_device) > 1 else 0]


@dataclass(frozen=True)
class Batcher:
    network: Network
    window: int
    streams: int
    devices: int  # whose streams are in the piece that a device sees

    @property
    def margins(self) -> tuple[int, int]:
        """How many words a piece needs before its first target, and after its last."""
        return self.network.history_length, (self.network.sides - 1) * (self.window + 1)

    def batch(self, piece: Piece, step: Array | int, index: WordIndex, capacity: Capacity) -> Batch:
        network, window = self.network, self.window
        before, after = self.margins
        words = lax.dynamic_slice_in_dim(piece.words, step * window, before + window + after)
        inputs = words[before - 1 :][:window]
        if network.sides > 1:
            inputs = jnp.concatenate([inputs, following_words(words[before:])[: 2 * window][::-1]])
        targets = self._by_device(self._mask_padding(words[before:][:window], piece.lengths - step * window))
        plan: MaxentPlan | None = None
        if network.maxent:
            histories = jax.vmap(self._by_device, 2, 3)(network.histories(words)[:window])
            plan = network.maxent.plan(
                histories.reshape(targets.size, -1), index.classes_of(targets.ravel()), capacity.chunks
            )
        fresh = piece.fresh & (step == 0)
        noise_seeds = piece.noise_seeds[step]
        return Batch(self._by_device(inputs), targets, fresh, plan, noise_seeds, capacity)

    def class_counts(self, piece: Piece, index: WordIndex) -> Array:
        """[steps, classes]: how many targets each step has in each class."""
        steps, classes = len(piece.noise_seeds), len(self.network.classes)
        places = (jnp.arange(steps)[:, None], index.classes_of(self._targets(piece)).reshape(steps, -1))
        return jnp.zeros((steps, classes), jnp.int32).at[places].add(1, wrap_negative_indices=False)

    def _targets(self, piece: Piece) -> Array:
        words = piece.words[self.margins[0] :][: len(piece.noise_seeds) * self.window]
        return self._mask_padding(words, piece.lengths)

    def _mask_padding(self, words: Array, lengths: Array) -> Array:
        times = jnp.arange(len(words), dtype=lengths.dtype)
        return jnp.where(times[:, None] < lengths[None], words, PADDING)

    def _by_device(self, array: Array) -> Array:
        """Split [time, streams] into [devices, time, local streams], with streams of padding to even out."""
        array = jnp.pad(array, ((0, 0), (0, -self.streams % self.devices)), constant_values=PADDING)
        return array.reshape(len(array), self.devices, -1).swapaxes(0, 1)


@dataclass(frozen=True)
class PairBatcher(Batcher):
    """For streams of whole pairs. For each step, a piece has a window of targets and one of sources."""

    source_window: int

    def batch(self, piece: Piece, step: Array | int, index: WordIndex, capacity: Capacity) -> Batch:
        length = self.window + self.source_window
        targets, sources = jnp.split(
            lax.dynamic_slice_in_dim(piece.words, step * length, length), [self.window]
        )
        inputs = jnp.concatenate([jnp.full_like(targets[:1], END_ID), targets[:-1], sources])
        return Batch(
            self._by_device(inputs),
            self._by_device(targets),
            piece.fresh,
            None,
            piece.noise_seeds[step],
            capacity,
        )

    def _targets(self, piece: Piece) -> Array:
        return piece.words.reshape(len(piece.noise_seeds), -1, piece.words.shape[1])[:, : self.window]
