"""An epoch's order of sentences, in pieces. A piece depends only on the seed, the epoch and the step."""

import math
from typing import Any

import numpy as np

from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.packing import pack, pair_sizes
from rnnlm_jax.text.pair_dataset import PairCorpus
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.training.device_corpus import DeviceCorpus
from rnnlm_jax.training.step.batches import Batcher, PairBatcher, Piece


class Epoch:
    """One pass over the text, cut into equal streams that are read side by side.

    With the state reset, sentences are shuffled. With it carried, their order matters, so the text is
    only rotated, which still moves the windows' edges.
    """

    def __init__(
        self, corpus: Corpus, batcher: Batcher, seed: tuple[int, int], on_devices: DeviceCorpus | None = None
    ) -> None:
        """`seed` is (the run's seed, the epoch's number). Without `on_devices`, the host cuts the pieces."""
        network = batcher.network
        self._batcher = batcher
        self._backward = network.config.direction == "backward"
        self._stream_length = math.ceil(corpus.tokens / batcher.streams)
        self.steps = math.ceil(self._stream_length / batcher.window)

        generator = np.random.default_rng(seed)
        if network.carries_state:
            order = np.roll(np.arange(corpus.sentences), generator.integers(corpus.sentences))
        else:
            order = generator.permutation(corpus.sentences)
        self._corpus = corpus.select(order)
        self._noise_seeds = generator.integers(2**32, size=(self.steps, 2), dtype=np.uint32)
        self._on_devices = on_devices.in_order_of(self._corpus) if on_devices else None
        self._id_of_type = None if on_devices else network.vocabulary.encode_as_known(corpus.types)

    def piece(self, first_step: int, steps: int) -> Piece:
        """The text of `steps` steps from `first_step`. Those past the epoch's end hold only padding."""
        window = self._batcher.window
        before, after = self._batcher.margins
        starts = np.arange(self._batcher.streams) * self._stream_length
        firsts = starts + first_step * window - before
        length = before + steps * window + after
        words: Any
        if self._id_of_type is not None:
            words = self._id_of_type.take(self._corpus.runs(firsts, length, self._backward).T)
        else:
            assert self._on_devices is not None
            words = self._on_devices.runs(firsts, length, self._backward)
        left = np.minimum(self._corpus.tokens - starts, self._stream_length) - first_step * window
        noise_seeds = self._noise_seeds.take(np.arange(first_step, first_step + steps), axis=0, mode="clip")
        return Piece(words, left.clip(0, steps * window).astype(np.int32), noise_seeds, first_step == 0)


class PairEpoch:
    """One pass over pairs of sentences. Each window is packed with whole pairs, and carries nothing on."""

    def __init__(self, corpus: PairCorpus, batcher: Batcher, seed: tuple[int, int]) -> None:
        assert isinstance(batcher, PairBatcher)
        self._lengths = batcher.source_window, batcher.window
        network, generator = batcher.network, np.random.default_rng(seed)
        self._batcher = batcher
        self._bitext = corpus.bitext
        self._ids_of_types = [network.vocabulary.encode_as_known(side.types) for side in corpus.bitext]
        self._packing = pack(pair_sizes(corpus.bitext), self._lengths, generator)
        self.steps = math.ceil(len(self._packing.counts) / batcher.streams)
        self._noise_seeds = generator.integers(2**32, size=(self.steps, 2), dtype=np.uint32)

    def piece(self, first_step: int, steps: int) -> Piece:
        streams = self._batcher.streams
        packing = self._packing.streams(first_step * streams, steps * streams)
        source, target = map(Sentences.renumbered, self._bitext.select(packing.order), self._ids_of_types)
        if self._batcher.network.config.direction == "backward":
            target = target.mirrored()
        in_order = packing._replace(order=np.arange(len(target)))
        words = np.hstack(
            [in_order.laid_out(*side)[0] for side in zip((source, target), self._lengths, strict=True)][::-1]
        )
        words = words.reshape(steps, streams, -1).swapaxes(1, 2).reshape(-1, streams)
        noise_seeds = self._noise_seeds.take(np.arange(first_step, first_step + steps), axis=0, mode="clip")
        return Piece(words, np.zeros(streams, np.int32), noise_seeds, fresh=True)
