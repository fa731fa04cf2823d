"""An attention network with its weights, as a `PairScorer`."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.core.threads import map_in_order
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.neural.attention.beam import BATCH_SENTENCES, beam_search
from rnnlm_jax.neural.attention.conditioned import ConditionedModel
from rnnlm_jax.neural.attention.scorer import LENGTHS, AttentionScorer, rounded_up
from rnnlm_jax.neural.model import scoring_placement
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.packing import pack, pair_sizes, require_few_subwords
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences, bounds_of, ranges
from rnnlm_jax.text.sources import checked_strings
from rnnlm_jax.text.vocabulary import OOV_ID, reversal

_CALL_TOKENS = {"cpu": LENGTHS[-1], "gpu": 32_768, "tpu": 32_768}
# With fewer hypotheses for each source, a tree's batches would be mostly padding.
_LEAST_HYPOTHESES = 8
_BEAM, _MAX_BEAM = 5, 100

# The pairs that it scores, and a function that gives their tokens' log10 probabilities.
_Job = tuple[np.ndarray, Callable[[], np.ndarray]]


class AttentionModel(PairModel):
    """It scores on one device: on a CPU, in a thread for each core."""

    def __init__(
        self,
        network: Network,
        normalizer: Normalizer,
        source_language: str | None,
        weights: Params | None,
        word_layer: str = "auto",
    ) -> None:
        """`weights` are on the host."""
        config = network.config
        self.network, self.vocabulary, self.normalizer = network, network.vocabulary, normalizer
        self.source_normalizer = normalizer.for_language(source_language)
        self.direction, self.channel = config.direction, config.channel
        self.name = "Back" * (config.direction == "backward") + (
            "ChannelTM" if config.channel else "AttentionTM"
        )
        self.placement = scoring_placement(network, jax.local_devices()[:1])
        self.weights = self.placement.put(weights)
        self._scorer = AttentionScorer(
            network, self.placement, _CALL_TOKENS[self.placement.platform], word_layer
        )
        self._projected: jax.Array | None = None
        self._threads = usable_cores() if self.placement.platform == "cpu" else 2

    def __copy__(self) -> "AttentionModel":
        model = object.__new__(type(self))
        vars(model).update(vars(self))
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Devices and compiled programs belong to a process, so a pickle holds the weights on the host."""
        weights = self.placement.fetch(self.weights)
        arguments = self.network, self.normalizer, self.source_normalizer.language, weights
        return type(self), arguments, {"path": self.path}

    def with_weights(self, weights: Params) -> "AttentionModel":
        """The same network with a copy of other weights on the host, sharing what has been compiled."""
        model = copy(self)
        model.weights, model.path = self.placement.put(jax.tree.map(np.array, weights)), None
        model._projected = None
        return model

    def fingerprint(self) -> str:
        weights = jax.tree.leaves(self.placement.fetch(self.weights))
        return fingerprint_of(self, [self.network.classes.of_word, *weights])

    def log10_probs_given(self, given: Sentences, owners: np.ndarray, predicted: Sentences) -> np.ndarray:
        require_few_subwords("The given text", given)
        require_few_subwords("The text to score", predicted)
        read = predicted.mirrored() if self.direction == "backward" else predicted
        shares = len(predicted) >= _LEAST_HYPOTHESES * len(given)
        jobs = (
            self._tree_jobs(given, owners, read) if shares else self._stream_jobs(given.select(owners), read)
        )
        ids, lengths = predicted.with_ends(), predicted.lengths + 1
        log10_probs, firsts = np.empty(len(ids), np.float32), bounds_of(lengths)
        for pairs, scores in map_in_order(lambda job: (job[0], job[1]()), jobs, self._threads):
            log10_probs[ranges(firsts[pairs], lengths[pairs])] = scores
        if self.direction == "backward":
            log10_probs = log10_probs[reversal(ids)]
        return np.where(ids == OOV_ID, np.float32(OOV_LOG10_PROB), log10_probs)

    def conditioned_on(self, sources: Sentences) -> ConditionedModel:
        require_few_subwords("The given text", given := self.in_subwords(sources))
        return ConditionedModel(self._scorer, self.weights, self._projected_words(), given)

    def _projected_words(self) -> jax.Array | None:
        if self._projected is None:
            self._projected = self._scorer.projected_words(self.weights)
        return self._projected

    def _stream_jobs(self, given: Sentences, predicted: Sentences) -> Iterator[_Job]:
        sizes = pair_sizes(bitext := Bitext(given, predicted))
        lengths = rounded_up(sizes.max(axis=1))
        for length in np.unique(lengths).tolist():
            pairs = np.flatnonzero(lengths == length)
            packing, streams = pack(sizes[pairs], [length] * 2), self._scorer.tokens // length
            packing = packing._replace(order=pairs[packing.order])
            for first in range(0, len(packing.counts), streams):
                part = packing.streams(first, streams)
                yield (
                    part.order,
                    partial(self._scorer.log10_probs_in_streams, self.weights, bitext, part, length),
                )

    def _tree_jobs(self, given: Sentences, owners: np.ndarray, predicted: Sentences) -> Iterator[_Job]:
        """Sources of about one length go together, so that their trees are about as deep."""
        by_length = np.argsort(given.lengths, kind="stable")
        order = np.argsort(np.argsort(by_length)[owners], kind="stable")
        bounds = bounds_of(np.bincount(owners, minlength=len(given))[by_length])
        score = partial(self._scorer.log10_probs_in_trees, self.weights, self._projected_words())
        blocks = self._blocks(given.lengths[by_length] + 1, np.diff(bounds), self._scorer.tokens)
        # The largest first, so that the threads end at about the same time.
        for block in reversed(list(blocks)):
            pairs = order[bounds[block.start] : bounds[block.stop]]
            sources, indices = np.unique(owners[pairs], return_inverse=True)
            if len(pairs):
                texts = given.select(sources), indices, predicted.select(pairs)
                yield pairs, partial(score, *texts)

    def _blocks(self, sizes: np.ndarray, counts: np.ndarray, most: int) -> Iterator[slice]:
        """Runs of sources that one call encodes. The `counts` of several sum to at `most` so many."""
        tokens, counted, first = bounds_of(sizes), bounds_of(counts), 0
        while first < len(sizes):
            limits = (tokens, self._scorer.tokens // 2), (counted, most)
            end = min(int(np.searchsorted(sums, sums[first] + limit, "right")) for sums, limit in limits) - 1
            yield slice(first, end := max(end, first + 1))
            first = end

    def translate(self, sources: Iterable[str], beam: int | None = None) -> list[str]:
        """The network's own translation of each source, by beam search. An empty line stays empty."""
        require(not self.channel, "model.channel", "true", "false for a model that is to translate")
        require_range("beam", beam, 1, _MAX_BEAM)
        text = self.encoded(checked_strings(sources, "sources"), self.source_normalizer)
        require_few_subwords("The text to translate", text)
        order = np.argsort(text.lengths, kind="stable")[(text.lengths == 0).sum() :]
        batches = [
            order[block]
            for block in self._blocks(text.lengths[order] + 1, np.ones(len(order), int), BATCH_SENTENCES)
        ]
        search = partial(beam_search, self._scorer, self.weights, beam=beam or _BEAM)
        translations = [""] * len(text)
        for batch, found in zip(
            batches, map_in_order(search, map(text.select, batches), self._threads), strict=True
        ):
            for index, ids in zip(batch.tolist(), found, strict=True):
                pieces = (
                    self.vocabulary.words[word] for word in ids[:: -1 if self.direction == "backward" else 1]
                )
                translations[index] = self.normalizer.readable(self.normalizer.joined(pieces))
        return translations
