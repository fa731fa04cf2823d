"""The memory and disk that an experiment will need, estimated before its first stage.

The constants were fitted to Europarl. A text that repeats itself more needs less.
"""

import logging
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts, Stages
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.translation.lexicon import estimate_slots

log = logging.getLogger(__name__)

# An estimate may be too high by this factor. Beyond it the run is refused, and within it there is a warning.
_MARGIN = 1.5
# Python, JAX and Numba.
_BASE_MEMORY = 0.6e9
_MAX_TOKENS = 2**31 - 1


class Need(NamedTuple):
    """Of one stage, in bytes."""

    stage: str
    memory: float
    disk: float  # what it keeps
    scratch: float  # what it needs besides while it runs
    advice: str


def check_resources(config: ExperimentConfig, texts: Texts, stages: Stages) -> list[Facts]:
    """Show the needs of the stages that have not been made, and refuse a run that they would stop."""
    needs = [need._replace(memory=need.memory + _BASE_MEMORY) for need in _needs(config, texts)]
    if waiting := [need for need in needs if not stages.was_finished(need.stage)]:
        largest = max(waiting, key=lambda need: need.memory)
        disk = sum(need.disk - stages.bytes_of(need.stage) for need in waiting)
        disk = max(disk + max(need.scratch for need in waiting), 0)
        # This process holds the base already.
        memory_free, disk_free = free_memory() + _BASE_MEMORY, shutil.disk_usage(stages.folder).free
        log.info(
            f"Estimated needs: {largest.memory / 1e9:,.1f} GB of memory, for {largest.stage}, and "
            f"{disk / 1e9:,.1f} GB of disk. Free: {memory_free / 1e9:,.1f} GB and {disk_free / 1e9:,.1f} GB."
        )
        _require(largest.memory, memory_free, f"The stage {largest.stage}", "memory", largest.advice)
        advice = max(waiting, key=lambda need: need.disk + need.scratch).advice
        _require(disk, disk_free, "The experiment", f"disk in {stages.folder}", f"{advice} Or make room.")
    return [
        {"stage": need.stage, "memory": round(need.memory), "disk": round(need.disk + need.scratch)}
        for need in needs
    ]


def _require(needed: float, free: float, subject: str, what: str, advice: str) -> None:
    message = (
        f"{subject} needs about {needed / 1e9:,.1f} GB of {what}, and {free / 1e9:,.1f} GB is free. {advice}"
    )
    if needed > _MARGIN * free:
        raise UserError(message)
    if needed > free:
        warn(message)


def _needs(config: ExperimentConfig, texts: Texts) -> Iterator[Need]:
    if config.decodes and config.phrases.table is None:
        yield from _translator_needs(config, texts)
    target = texts.target("train")
    tokens = len(target.ids) + len(target)
    yield Need("text-train", 0, 6 * tokens, 0, "Use less text.")
    orders = [config.tuples.order] if config.by_tuples else config.all_orders
    for order in orders:
        ngrams = 0.45 * (order - 1) * tokens
        for smoothing in dict.fromkeys([config.usual_smoothing, *config.more_smoothings]):
            # It fits itself to the memory that there is.
            yield Need(f"ngram-{order}-{smoothing}", 0, 12 * ngrams, 24 * ngrams, "Use lower orders=.")
        if config.decodes:
            hypotheses = 100 * (config.tune.max_rounds + 1) * len(texts.target("dev"))
            yield Need(f"translator-{order}", 700 * hypotheses, 0, 150 * hypotheses, "Lower max_sentences.")
            for part in ("dev", "test"):
                words = len(texts.sides[part][0].ids)
                memory, disk = 100 * config.size * words, (2500 + 15 * config.size) * words
                yield Need(f"lists-{order}-{part}", memory, disk, 0, "Lower max_sentences or size.")
    if config.network is None:
        yield from _network_needs(config, texts)


def _translator_needs(config: ExperimentConfig, texts: Texts) -> Iterator[Need]:
    bitext = texts.bitext("train")
    tokens = max(len(side.ids) for side in bitext)
    if tokens > _MAX_TOKENS:
        raise UserError(f"A side of the training text has over {_MAX_TOKENS:,} words. Use fewer pairs.")
    slots = 0 if config.align.file and not config.by_tuples else estimate_slots(bitext)
    # A slot has its word, two probabilities and two counts. The checkpoint is replaced by the next.
    lexicon = 28 * slots
    if not config.align.file:
        yield Need("alignment", lexicon, 5 * tokens, 16 * slots, "Lower max_words, or give align.file.")
    if config.by_tuples:
        yield Need("tuples", lexicon + 250 * tokens, 40 * tokens, 0, "Use translator=phrase, or less text.")
        return
    spans = config.phrases.max_length * tokens
    advice = "Lower phrases.max_length."
    yield Need("phrases", 10 * tokens + 3 * spans, 34 * spans, 19 * spans, advice)
    if config.write_tables:
        yield Need("moses", 0, 30 * spans, 0, "Leave out write_tables.")


def _network_needs(config: ExperimentConfig, texts: Texts) -> Iterator[Need]:
    counts = texts.target("train").counts()
    words = min(int((counts >= config.data.min_count).sum()), config.data.max_vocabulary or len(counts))
    if isinstance(config.data.subwords, int):
        words = config.data.subwords
    model = config.model
    per_word = (model.embedding or model.hidden) + (0 if model.tied else model.hidden)
    weights = 4 * (words * per_word + model.maxent_size) * (2 if config.train.averaging else 1)
    advice = "Lower model.hidden or data.max_vocabulary."
    for order in dict.fromkeys([*config.all_orders, *config.more_bptt]):
        # The weights, two copies on their way to a checkpoint, and the best and the latest checkpoint.
        yield Need(f"network-{order}", 4 * weights, 2 * weights, weights, advice)
