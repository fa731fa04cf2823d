"""Any model as one back-off model: networks are approximated, mixtures merged, and the result pruned."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import temporary_folder
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.models.config import ExportArguments
from rnnlm_jax.models.drawing import draw_text
from rnnlm_jax.models.loading import name_of
from rnnlm_jax.models.mixture import Mixture
from rnnlm_jax.ngram.arpa.listing import entries_to_write
from rnnlm_jax.ngram.arpa.writing import require_arpa_words
from rnnlm_jax.ngram.config import NgramConfig, memory_budget
from rnnlm_jax.ngram.counting import marked
from rnnlm_jax.ngram.disk_counts import count_ngrams
from rnnlm_jax.ngram.estimation import estimate
from rnnlm_jax.ngram.kenlm_binary import KenlmModel
from rnnlm_jax.ngram.linked import as_trie, link
from rnnlm_jax.ngram.merging import Part, merge
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.pruning import importances, pruned, threshold_for
from rnnlm_jax.ngram.recasing import in_one_case
from rnnlm_jax.ngram.trie import require_room, start_id
from rnnlm_jax.ngram.trie_files import write_trie
from rnnlm_jax.ngram.workspace import Workspace
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary, reversal

log = logging.getLogger(__name__)

_ORDER = 4
_SAMPLES_PER_WORD = 5_000
_MOST_SAMPLES = 10_000_000
_BYTES_PER_SAMPLE = 40


class BackOff(NamedTuple):
    """A model that is ready for `write_arpa`."""

    model: NgramModel
    threshold: float  # of pruning, or 0
    sampled_words: int  # from all networks together


def as_back_off(model: IncrementalModel, config: ExportArguments) -> BackOff:
    """Exact for one n-gram model that is not pruned, and otherwise an approximation."""
    leaves = list(_leaves(model))
    _require_exportable(model, [leaf for leaf, _, _ in leaves], config)
    generator = np.random.default_rng(1 if config.seed is None else config.seed)
    parts = []
    sampled_words = 0
    for leaf, ids, weights in leaves:
        if not isinstance(leaf, NgramModel):
            leaf = _approximated(leaf, config, generator)
            sampled_words += int(leaf.vocabulary.counts.sum())
        parts.append(Part(leaf, ids, weights))
    levels = merge(parts, model.vocabulary) if parts[1:] else link(parts[0].model.trie)
    vocabulary = model.vocabulary
    if config.case:
        levels, vocabulary = in_one_case(levels, vocabulary, config.case)

    unknown_id = vocabulary.unknown_id
    threshold = float(config.prune or 0)
    if threshold or config.max_ngrams:
        values = importances(levels)
        if config.max_ngrams:
            threshold = threshold_for(levels, values, int(config.max_ngrams), unknown_id)
    if threshold:
        trie = pruned(levels, values, threshold, unknown_id)
    else:
        trie = as_trie(levels, entries_to_write(levels, [level.is_listed for level in levels], unknown_id))
    return BackOff(NgramModel(trie, vocabulary, model.normalizer), threshold, sampled_words)


def _leaves(model: IncrementalModel) -> Iterator[tuple[IncrementalModel, np.ndarray, np.ndarray]]:
    """Each model within that is no mixture, with its `ids` and `weights` as a `Part` of `model`."""
    if not isinstance(model, Mixture):
        words = len(model.vocabulary)
        yield model, np.append(np.arange(words, dtype=np.int32), OOV_ID), np.ones(words + 1)
        return
    for component, weight in zip(model.components, model.weights, strict=True):
        for leaf, ids, weights in _leaves(component.model):
            yield leaf, ids[component.ids], weight * 10**component.log10_shares * weights[component.ids]


def _require_exportable(
    model: IncrementalModel, leaves: list[IncrementalModel], config: ExportArguments
) -> None:
    if model.direction == "both":
        raise UserError(
            f"{name_of(model)} is bidirectional, so it gives sentences no probability that an ARPA file "
            "could hold. Export a forward or a backward network."
        )
    for leaf in leaves:
        if isinstance(leaf, KenlmModel):
            raise UserError(f"KenLM cannot list the n-grams of its binary {leaf.path}. Give its ARPA file.")
    if all(isinstance(leaf, NgramModel) for leaf in leaves):
        for key in ("order", "sample_words", "seed"):
            value = getattr(config, key)
            require(value is None, key, value, f"left out: {name_of(model)} has no network to sample from")
    require_arpa_words(model.vocabulary, name_of(model))
    least = start_id(model.vocabulary) + 1
    is_enough = (config.max_ngrams or math.inf) >= least
    require(is_enough, "max_ngrams", config.max_ngrams, f"at least {least:,}, since every word stays")


def _approximated(
    model: IncrementalModel, config: ExportArguments, generator: np.random.Generator
) -> NgramModel:
    """A modified Kneser-Ney model of text that `model` generates, with all its words."""
    vocabulary = model.vocabulary
    tokens = int(config.sample_words or min(_SAMPLES_PER_WORD * len(vocabulary), _MOST_SAMPLES))
    require_room(tokens, _BYTES_PER_SAMPLE * tokens, f"A sample of {tokens:,} words", "Lower sample_words=.")
    log.info(f"Sampling {tokens:,} words from {name_of(model)}")
    ids = draw_text(model, tokens, generator)
    if model.direction == "backward":
        ids = ids[reversal(ids)]
    if vocabulary.unknown_id != OOV_ID and vocabulary.unknown_id not in ids:
        # Only a bigram can show that <unk> is a word of the vocabulary.
        ids = np.append(ids, np.array([vocabulary.unknown_id, END_ID], np.int32))
    ngram = NgramConfig(config.order or _ORDER)
    counts = np.bincount(ids, minlength=len(vocabulary))
    with TemporaryDirectory(dir=temporary_folder()) as folder:
        space = Workspace(Path(folder), memory_budget(None))
        counted = count_ngrams(
            [marked(ids, vocabulary)], len(ids), start_id(vocabulary) + 1, ngram.order, space
        )
        # A large sample has no rare words, so the unigrams' discounts fall back, which is nothing to warn of.
        trie = write_trie(estimate(counted, ngram, len(vocabulary), space, warns=False), space.folder, space)
    return NgramModel(trie, Vocabulary(vocabulary.words, counts), model.normalizer)
