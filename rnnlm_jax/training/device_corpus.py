"""The training text in the devices' memory, so that the host sends only each epoch's order."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rnnlm_jax.neural.sharding.memory import device_memory
from rnnlm_jax.neural.sharding.placement import Placement
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import END_ID
from rnnlm_jax.training import hosts
from rnnlm_jax.training.step.stepper import Stepper

# Positions are 32-bit integers, and may lie past the text's end.
MAX_TOKENS = 1 << 30


class CorpusArrays(NamedTuple):
    stored: Any  # [the file's tokens]: as in `Corpus`
    id_of_type: Any  # [the file's distinct words]
    starts: Any  # [sentences]: into `stored`
    ends: Any  # [sentences]: in the running text


class DeviceCorpus(NamedTuple):
    """A corpus that is replicated on every device."""

    arrays: CorpusArrays
    placement: Placement
    streams_spec: Any  # sharded, if each device cuts only its own streams

    def in_order_of(self, corpus: Corpus) -> "DeviceCorpus":
        order = (corpus.starts.astype(np.int32), corpus.lengths.cumsum().astype(np.int32))
        starts, ends = self.placement.replicate(order)
        return self._replace(arrays=self.arrays._replace(starts=starts, ends=ends))

    def runs(self, firsts: np.ndarray, length: int, backward: bool) -> Array:
        placed = self.placement.put_as(self.streams_spec, firsts.astype(np.int32))
        return take_runs(self.arrays, placed, length, backward)


def put_corpus(corpus: Corpus, stepper: Stepper) -> DeviceCorpus | None:
    """Copy the corpus to the devices. Returns None with the CPU kernels, for pairs, or if too large."""
    spare = device_memory(jax.local_devices()[0]) - stepper.bytes_on_each_device()
    fits = len(corpus.stored) <= MAX_TOKENS and corpus.stored.nbytes + 8 * corpus.sentences < spare / 2
    if stepper.uses_kernels or stepper.network.config.attends or not all(hosts.share(fits)):
        return None
    arrays = CorpusArrays(corpus.stored, stepper.network.vocabulary.encode_as_known(corpus.types), None, None)
    return DeviceCorpus(stepper.placement.replicate(arrays), stepper.placement, stepper.piece_specs.lengths)


@partial(jax.jit, static_argnums=(2, 3))
def take_runs(corpus: CorpusArrays, firsts: Array, length: int, backward: bool) -> Array:
    """The ids of the `length` words from each position in `firsts`: [length, runs]. See `Corpus.runs`."""
    positions = firsts[None] + jnp.arange(length, dtype=firsts.dtype)[:, None]
    ends = corpus.ends
    sentences = jnp.searchsorted(ends, positions, side="right", method="scan_unrolled")
    begins = jnp.where(sentences > 0, ends[sentences - 1], 0)
    offsets = positions - begins
    if backward:
        offsets = (-2 - offsets) % jnp.maximum(ends[sentences] - begins, 1)
    words = corpus.id_of_type[corpus.stored[corpus.starts[sentences] + offsets]]
    return jnp.where((positions >= 0) & (positions < ends[-1]), words, END_ID)
