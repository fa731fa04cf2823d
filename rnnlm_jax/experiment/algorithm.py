"""The systems that an experiment compares: those of Peris (2014), or with tuples Khalilov et al. (2008)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from rnnlm_jax.experiment.attention_models import attention_models
from rnnlm_jax.experiment.attention_search import FORWARD, run_second_pass
from rnnlm_jax.experiment.comparison import Comparison
from rnnlm_jax.experiment.first_pass import (
    TranslationModels,
    cut_tuples,
    phrase_table,
    run_first_pass,
    word_alignment,
)
from rnnlm_jax.experiment.given_lists import given_lists
from rnnlm_jax.experiment.inputs import SourceText
from rnnlm_jax.experiment.language_models import LanguageModels
from rnnlm_jax.experiment.systems import (
    MIXTURE,
    NETWORK,
    NGRAM,
    PRETRAINED,
    TRANSLATION,
    TUPLE_NETWORK,
    Row,
    System,
)
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.models.pretrained import AnyPretrained

_PAPERS_MIN_COUNTS = (3, 5)


def compare_on_phrases(systems: Comparison, lms: LanguageModels) -> None:
    """Algorithm 2 of the thesis. Each `add` rescores the lists, tunes on dev, and reranks test."""
    stages, config, texts = systems.stages, systems.config, systems.texts
    usual = config.usual_smoothing
    phrases = phrase_table(stages, config, texts) if config.decodes else None
    first_passes = {}
    for order in config.all_orders:
        ngram = lms.ngram(order, usual)
        if phrases:
            lists = run_first_pass(
                stages, config, texts, TranslationModels({"phrases": phrases, "ngram": ngram}), order
            )
        else:
            lists = given_lists(stages, config, texts)
        first_passes[order] = lists
        systems.add(Row("ngram", order, smoothing=usual), lists, {NGRAM: ngram})
        network = lms.network(order)
        systems.add(Row(lms.kind, order, order), lists, {NETWORK: network})
        systems.add(Row("mixture", order, order, usual), lists, {MIXTURE: lms.mixture(network, order, usual)})
        systems.add(Row(f"ngram+{lms.kind}", order, order, usual), lists, {NGRAM: ngram, NETWORK: network})
        for other in config.more_smoothings:
            systems.add(Row("ngram", order, smoothing=other), lists, {NGRAM: lms.ngram(order, other)})
            systems.add(
                Row("mixture", order, order, other), lists, {MIXTURE: lms.mixture(network, order, other)}
            )
    for bptt in config.more_bptt:
        order = systems.best_ngram().row.order
        mixture = lms.mixture(lms.network(bptt), order, usual)
        systems.add(Row("mixture", order, bptt, usual), first_passes[order], {MIXTURE: mixture})


def compare_on_tuples(systems: Comparison, lms: LanguageModels) -> None:
    """Networks of words and of tuples, each as a further feature beside the n-gram."""
    stages, config, texts = systems.stages, systems.config, systems.texts
    order, smoothing = config.tuples.order, config.usual_smoothing
    alignment = word_alignment(stages, config, texts)
    tuples = cut_tuples(stages, alignment, SourceText(texts, "train"), config.tuples, config.align.ibm1)
    tuple_lms = LanguageModels(stages, config, texts, tuples=tuples)
    ngram = lms.ngram(order, smoothing)
    models = TranslationModels(
        {"tuples": tuples, "tuple_ngram": tuple_lms.ngram(order, smoothing), "ngram": ngram}
    )
    lists = run_first_pass(stages, config, texts, models, order)
    systems.add(Row("ngram", order, smoothing=smoothing), lists, {NGRAM: ngram})
    min_counts = sorted(set(config.min_counts or _PAPERS_MIN_COUNTS))
    for units, own_lms, feature in (("words", lms, NETWORK), ("tuples", tuple_lms, TUPLE_NETWORK)):
        for min_count, network_order in product(min_counts, config.all_orders):
            row = Row(lms.kind, network_order, min_count=min_count, units=units)
            systems.add(row, lists, {NGRAM: ngram, feature: own_lms.network(network_order, min_count)})


def add_attention(systems: Comparison) -> None:
    """The models that see the source, as features beside those of the best system so far."""
    if systems.config.attention.models and systems.texts.has_source:
        best = systems.best_rescored()
        ngram = systems.baseline_of(best) or best
        models = ngram.models | best.models | attention_models(systems.stages, systems.config, systems.texts)
        row = Row(TRANSLATION, ngram.row.order, smoothing=ngram.row.smoothing)
        _add_search(systems, systems.add(row, best.first_pass, models))


def _add_search(systems: Comparison, rescored: System) -> None:
    """The same models again, on lists that a search with the forward attention model has extended."""
    config = systems.config
    if config.decodes and config.attention.beam and FORWARD in rescored.models:
        second_pass = run_second_pass(systems.stages, config, systems.texts, rescored)
        row = replace(rescored.row, beam=config.attention.beam)
        systems.add(row, rescored.first_pass, rescored.models, second_pass)


def compare_on_news(systems: Comparison, news: Texts) -> Comparison:
    """The same systems, with their models as they are and all weights tuned on another domain."""
    others = systems.on(systems.stages.prefixed("news-"), news)
    for system in (system for system in systems if not system.second_pass):
        order = (systems.baseline_of(system) or system).row.order
        lists = run_first_pass(others.stages, others.config, news, system.first_pass.models, order)
        _add_search(others, others.add(system.row, lists, system.models))
    return others


def add_pretrained(systems: Comparison, models: Sequence[AnyPretrained]) -> None:
    """Each as a feature beside the best n-gram."""
    best = systems.best_ngram()
    for number, model in enumerate(models, 1):
        row = Row(
            f"ngram+pretrained{number if models[1:] else ''}", best.row.order, smoothing=best.row.smoothing
        )
        systems.add(
            row, best.first_pass, {**best.models, PRETRAINED: systems.scorer.stage_for(model, number)}
        )
