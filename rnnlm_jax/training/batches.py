"""An epoch's steps as arrays. A batch depends only on the seed, the epoch and the step."""

import math
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.neural.maxent import MaxentPlan
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.plans import Plan, for_each_device
from rnnlm_jax.neural.word_layer import WordLayer
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, following_words

PADDING = OOV_ID


class Batch(NamedTuple):
    """One device's input for one step. On the host, arrays have axes of devices and steps in front.

    A device's own tokens are numbered time first, and all tokens device first. The inputs of a second side
    follow the first side's in time: two windows of words, from the right.
    """

    input_rows: Any  # [rows]: the distinct input words among the device's rows, then rows past its last
    input_places: Any  # [time, own streams]: each input's index in all devices' `input_rows`, or -1
    keep: Any  # [time, own streams]: false where the state is reset
    targets: Any  # [own tokens]: PADDING after the text's end, and for unknown words
    target_classes: Any  # [own tokens]
    plan: Plan
    maxent: Any  # a `MaxentPlan`, if the network has such features
    noise_seeds: Any  # [2]: for dropout on the inputs and on the states


class Batcher:
    """Makes steps of `shape` (window, streams) for the devices of the layer's split."""

    def __init__(self, network: Network, layer: WordLayer, shape: tuple[int, int]) -> None:
        self.network, self.shape, self._layer = network, shape, layer
        # How many words it needs before its first target, and after its last.
        self.margins = (network.history_length, (network.sides - 1) * (shape[0] + 1))
        self._split = split = layer.layout.split
        counts, tokens = network.vocabulary.counts, (shape[0] + self.margins[1]) * shape[1]
        distinct = np.bincount(split.owner, -np.expm1(-tokens * counts / counts.sum())).max()
        self._most_rows = min(tokens + network.sides - 1, split.rows)
        self._usual_rows = min(int(distinct + 6 * math.sqrt(distinct)), self._most_rows)

    def batch(self, words: np.ndarray, scored: np.ndarray, noise_seeds: np.ndarray, fresh: bool) -> Batch:
        """`words` [time, streams] are the steps' targets with their `margins`, and -1 where unknown.

        Only the `scored` targets [steps * window, streams] count. `noise_seeds` is [steps, 2]. With `fresh`,
        the first step starts from the neutral state.
        """
        network, (window, streams), devices = self.network, self.shape, self._split.devices
        steps, before = len(noise_seeds), self.margins[0]

        def by_device(array: np.ndarray, **padding: Any) -> np.ndarray:
            """[devices, steps, time, own streams]. Streams that predict nothing make the shares equal."""
            array = np.pad(array, ((0, 0), (0, 0), (0, -streams % devices)), **padding)
            return np.moveaxis(array.reshape(*array.shape[:2], devices, -1), 2, 0)

        def by_step(array: np.ndarray) -> np.ndarray:
            return array[: len(scored)].reshape(steps, window, streams)

        def all_tokens(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(0, 1).reshape(steps, -1)

        inputs = by_step(words[before - 1 :])
        if network.sides > 1:
            times = window * np.arange(steps)[:, None] + np.arange(2 * window)[::-1]
            inputs = np.concatenate([inputs, following_words(words[before:])[times]], axis=1)
        keep = network.keeps_state(inputs)
        keep[0, 0] &= not fresh
        inputs = by_device(inputs, mode="edge")
        rows, places = self._distinct_rows(self._split.slots[inputs.clip(0)].reshape(devices, steps, -1))
        targets = np.where(by_step(scored), by_step(words[before:]), PADDING).astype(np.int32)
        targets = by_device(targets, constant_values=PADDING).reshape(devices, steps, -1)
        maxent = None
        if network.maxent:
            lagged = np.moveaxis(network.histories(words), 2, 0)
            histories = np.stack([all_tokens(by_device(by_step(lag))) for lag in lagged], axis=2)
            planned = network.maxent.plan(histories, all_tokens(targets))
            maxent = MaxentPlan(*(for_each_device(array, devices) for array in planned))
        return Batch(
            rows,
            np.where(inputs == OOV_ID, -1, places.reshape(inputs.shape)),
            keep=by_device(keep),
            targets=targets,
            target_classes=np.where(targets == PADDING, PADDING, network.classes.of_word[targets]),
            plan=self._layer.plan(all_tokens(targets)),
            maxent=maxent,
            noise_seeds=for_each_device(noise_seeds, devices),
        )

    def _distinct_rows(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`input_rows` and `input_places` from the inputs' `slots` [devices, steps, own tokens]."""
        devices, steps, _ = slots.shape
        table = self._split.rows
        distinct, inverse = np.unique(
            np.arange(steps)[:, None] * (devices * table) + slots, return_inverse=True
        )
        lists, row = np.divmod(distinct, table)
        step, owner = np.divmod(lists, devices)
        index = np.arange(len(lists)) - np.searchsorted(lists, np.arange(steps * devices))[lists]
        # Most steps use far fewer rows than tokens. One that does not costs one more compilation.
        length = self._usual_rows if index.max() < self._usual_rows else self._most_rows
        rows = np.tile(np.arange(table, table + length, dtype=np.int32), (devices, steps, 1))
        rows[owner, step, index] = row
        return rows, (owner * length + index).astype(np.int32)[inverse.reshape(slots.shape)]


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
        times = first_step * self._window + np.arange(-before, length + after)[:, None]
        positions = np.arange(self._streams) * self._stream_length + times
        real = (positions >= 0) & (positions < self._corpus.tokens)
        # Each stream's positions are near each other, which makes them quick to find.
        types = self._corpus.take((positions * real).T, self._backward).T
        scored = (real & (times < self._stream_length))[before : before + length]
        noise_seeds = self._noise_seeds.take(np.arange(first_step, first_step + steps), axis=0, mode="clip")
        words = np.where(real, self._id_of_type[types], END_ID)
        return self._batcher.batch(words, scored, noise_seeds, fresh=first_step == 0)
