"""Recurrent language models for machine translation. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rnnlm_jax.benchmarking.throughput import BenchConfig, BenchResult, bench
    from rnnlm_jax.cli.named_configs import data_config, experiment_config, run_config
    from rnnlm_jax.core.errors import UserError
    from rnnlm_jax.experiment.config import ExperimentConfig
    from rnnlm_jax.experiment.pipeline import ExperimentResult, run_experiment
    from rnnlm_jax.hypotheses.config import DecoderOutput
    from rnnlm_jax.lm.incremental import IncrementalModel
    from rnnlm_jax.lm.perplexity import Perplexity
    from rnnlm_jax.lm.protocols import LanguageModel, SentenceScorer
    from rnnlm_jax.metrics.config import MetricOptions
    from rnnlm_jax.metrics.run import TranslationScores, score_translations
    from rnnlm_jax.models.exporting import export
    from rnnlm_jax.models.inspection import embeddings, hidden_states, next_words
    from rnnlm_jax.models.loading import load
    from rnnlm_jax.models.mixing import MixResult, mix
    from rnnlm_jax.models.sampling import sample
    from rnnlm_jax.models.scoring import SentenceScore, evaluate, score
    from rnnlm_jax.neural.cells.base import Cell
    from rnnlm_jax.neural.cells.gated import GatedCell
    from rnnlm_jax.neural.cells.registry import register_cell
    from rnnlm_jax.neural.config import ModelConfig
    from rnnlm_jax.ngram.config import NgramConfig
    from rnnlm_jax.ngram.run import NgramResult, train_ngram
    from rnnlm_jax.reports.runs_page import Report, report
    from rnnlm_jax.rescoring.config import SearchConfig
    from rnnlm_jax.rescoring.rescore import RescoreResult, rescore
    from rnnlm_jax.rescoring.tune import TuneResult, tune
    from rnnlm_jax.serving.translate_file import TranslateResult, translate
    from rnnlm_jax.serving.translator import Translator
    from rnnlm_jax.text.config import DataConfig
    from rnnlm_jax.text.coverage import TextOptions
    from rnnlm_jax.text.normalizer import Normalizer
    from rnnlm_jax.text.vocabulary import Vocabulary
    from rnnlm_jax.training.config import DistributedConfig, OptimizerConfig, RunConfig, TrainConfig
    from rnnlm_jax.training.run import TrainResult, train
    from rnnlm_jax.tuning.config import TuneConfig

__all__ = [
    "BenchConfig",
    "BenchResult",
    "Cell",
    "DataConfig",
    "DecoderOutput",
    "DistributedConfig",
    "ExperimentConfig",
    "ExperimentResult",
    "GatedCell",
    "IncrementalModel",
    "LanguageModel",
    "MetricOptions",
    "MixResult",
    "ModelConfig",
    "NgramConfig",
    "NgramResult",
    "Normalizer",
    "OptimizerConfig",
    "Perplexity",
    "Report",
    "RescoreResult",
    "RunConfig",
    "SearchConfig",
    "SentenceScore",
    "SentenceScorer",
    "TextOptions",
    "TrainConfig",
    "TrainResult",
    "TranslateResult",
    "TranslationScores",
    "Translator",
    "TuneConfig",
    "TuneResult",
    "UserError",
    "Vocabulary",
    "bench",
    "data_config",
    "embeddings",
    "evaluate",
    "experiment_config",
    "export",
    "hidden_states",
    "load",
    "mix",
    "next_words",
    "register_cell",
    "report",
    "rescore",
    "run_config",
    "run_experiment",
    "sample",
    "score",
    "score_translations",
    "train",
    "train_ngram",
    "translate",
    "tune",
]


# Every command imports this package, and should pay only for the modules that it uses.
_ON_DEMAND = {
    "core.errors": ("UserError",),
    "text.config": ("DataConfig",),
    "lm.protocols": ("LanguageModel", "SentenceScorer"),
    "lm.incremental": ("IncrementalModel",),
    "lm.perplexity": ("Perplexity",),
    "text.vocabulary": ("Vocabulary",),
    "text.coverage": ("TextOptions",),
    "text.normalizer": ("Normalizer",),
    "neural.cells.base": ("Cell",),
    "neural.cells.gated": ("GatedCell",),
    "neural.cells.registry": ("register_cell",),
    "neural.config": ("ModelConfig",),
    "ngram.config": ("NgramConfig",),
    "training.config": ("DistributedConfig", "OptimizerConfig", "RunConfig", "TrainConfig"),
    "models.loading": ("load",),
    "models.inspection": ("embeddings", "hidden_states", "next_words"),
    "models.sampling": ("sample",),
    "models.scoring": ("SentenceScore", "evaluate", "score"),
    "metrics.config": ("MetricOptions",),
    "hypotheses.config": ("DecoderOutput",),
    "tuning.config": ("TuneConfig",),
    "rescoring.config": ("SearchConfig",),
    "experiment.config": ("ExperimentConfig",),
    "training.run": ("TrainResult", "train"),
    "ngram.run": ("NgramResult", "train_ngram"),
    "models.exporting": ("export",),
    "models.mixing": ("MixResult", "mix"),
    "metrics.run": ("TranslationScores", "score_translations"),
    "rescoring.rescore": ("RescoreResult", "rescore"),
    "rescoring.tune": ("TuneResult", "tune"),
    "experiment.pipeline": ("ExperimentResult", "run_experiment"),
    "serving.translate_file": ("TranslateResult", "translate"),
    "serving.translator": ("Translator",),
    "reports.runs_page": ("Report", "report"),
    "benchmarking.throughput": ("BenchConfig", "BenchResult", "bench"),
    "cli.named_configs": ("data_config", "experiment_config", "run_config"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "__version__"})


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("rnnlm-jax")
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
