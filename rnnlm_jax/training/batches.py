"""An epoch's steps as arrays. A batch depends only on the seed, the epoch and the step."""

import math
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.word_layer import Capacity, WordLayer
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import OOV_ID, following_words

PADDING = OOV_ID


class Batch(NamedTuple):
    """One step's input, which every device gets whole. On the host, arrays have an axis of steps in front.

    Tokens are numbered by device, then time, then stream. The inputs of a second side follow the first
    side's in time: two windows of words, from the right.
    """

    inputs: Any  # [devices, time, own streams]: word ids, and -1 for unknown words
    targets: Any  # [devices, window, own streams]: PADDING after the text's end, and for unknown words
    fresh: Any  # whether the streams start from the neutral state
    maxent: Any  # a `MaxentPlan`, if the network has such features
    noise_seeds: Any  # [2]: for dropout on the inputs and on the states
    capacity: Capacity


class Batcher:
    """Makes steps of `shape` (window, streams) for the devices of the layer's split."""

    def __init__(self, network: Network, layer: WordLayer, shape: tuple[int, int]) -> None:
        self.network, self.shape, self._layer = network, shape, layer
        # How many words it needs before its first target, and after its last.
        self.margins = (network.history_length, (network.sides - 1) * (shape[0] + 1))

    def batch(self, words: np.ndarray, scored: np.ndarray, noise_seeds: np.ndarray, fresh: bool) -> Batch:
        """`words` [time, streams] are the steps' targets with their `margins`, and -1 where unknown.

        Only the `scored` targets [steps * window, streams] count. `noise_seeds` is [steps, 2]. With `fresh`,
        the first step starts from the neutral state.
        """
        network, (window, streams), devices = self.network, self.shape, self._layer.split.devices
        steps, before = len(noise_seeds), self.margins[0]
        words = np.ascontiguousarray(words, np.int32)

        def by_device(array: np.ndarray) -> np.ndarray:
            """[steps, devices, time, own streams]. Streams that predict nothing make the shares equal."""
            array = np.pad(array, ((0, 0), (0, 0), (0, -streams % devices)), constant_values=PADDING)
            return array.reshape(*array.shape[:2], devices, -1).swapaxes(1, 2)

        def by_step(array: np.ndarray) -> np.ndarray:
            return array[: len(scored)].reshape(steps, window, streams)

        inputs = by_step(words[before - 1 :])
        if network.sides > 1:
            times = window * np.arange(steps)[:, None] + np.arange(2 * window)[::-1]
            inputs = np.concatenate([inputs, following_words(words[before:])[times]], axis=1)
        targets = by_device(np.where(by_step(scored), by_step(words[before:]), PADDING))
        all_targets, maxent = targets.reshape(steps, -1), None
        if network.maxent:
            lagged = np.moveaxis(network.histories(words), 2, 0)
            histories = np.stack([by_device(by_step(lag)).reshape(steps, -1) for lag in lagged], axis=2)
            maxent = network.maxent.plan(histories, all_targets)
        is_fresh = (np.arange(steps) == 0) & fresh
        return Batch(
            by_device(inputs), targets, is_fresh, maxent, noise_seeds, self._layer.capacity(all_targets)
        )


class Epoch:
    """One pass over the text, cut into `streams` equal pieces that are read side by side.

    With the state reset, sentences are shuffled. With it carried, their order matters, so the text is
    only rotated, which still moves the windows' edges.
    """

    def __init__(self, corpus: Corpus, batcher: Batcher, seed: tuple[int, int]) -> None:
        """`seed` is (the run's seed, the epoch's number)."""
        network = batcher.network
        self._batcher, self._backward = batcher, network.config.direction == "backward"
        self._window, self._streams = batcher.shape
        self._stream_length = math.ceil(corpus.tokens / self._streams)
        self.steps = math.ceil(self._stream_length / self._window)

        generator = np.random.default_rng(seed)
        if network.carries_state:
            order = np.roll(np.arange(corpus.sentences), generator.integers(corpus.sentences))
        else:
            order = generator.permutation(corpus.sentences)
        self._corpus = corpus.select(order)
        self._noise_seeds = generator.integers(2**32, size=(self.steps, 2), dtype=np.uint32)
        self._id_of_type = network.vocabulary.encode_as_known(corpus.types)

    def batch(self, first_step: int, steps: int) -> Batch:
        """`steps` steps from `first_step`. Those past the epoch's end hold only padding."""
        (before, after), length = self._batcher.margins, steps * self._window
        first_time, stream_starts = first_step * self._window, np.arange(self._streams) * self._stream_length
        types = self._corpus.runs(
            stream_starts + first_time - before, before + length + after, self._backward
        )
        stream_lengths = np.minimum(self._corpus.tokens - stream_starts, self._stream_length)
        scored = first_time + np.arange(length)[:, None] < stream_lengths
        noise_seeds = self._noise_seeds.take(np.arange(first_step, first_step + steps), axis=0, mode="clip")
        return self._batcher.batch(self._id_of_type.take(types).T, scored, noise_seeds, fresh=first_step == 0)
