"""Recurrent language models for machine translation. The names in `__all__` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rnnlm_jax.benchmarking.throughput import BenchConfig, BenchResult, bench
    from rnnlm_jax.core.errors import UserError
    from rnnlm_jax.experiment.config import ExperimentConfig
    from rnnlm_jax.experiment.pipeline import ExperimentResult, run_experiment
    from rnnlm_jax.experiment.report import Report, report
    from rnnlm_jax.experiment.translating import TranslateResult, translate
    from rnnlm_jax.experiment.translator import Translator
    from rnnlm_jax.language_model import LanguageModel, Perplexity
    from rnnlm_jax.lm.exporting import export
    from rnnlm_jax.lm.loading import load
    from rnnlm_jax.lm.mixing import MixResult, mix
    from rnnlm_jax.lm.sampling import sample
    from rnnlm_jax.lm.scoring import SentenceScore, evaluate, score
    from rnnlm_jax.metrics.config import MetricOptions
    from rnnlm_jax.metrics.run import TranslationScores, score_translations
    from rnnlm_jax.neural.config import ModelConfig
    from rnnlm_jax.ngram.config import NgramConfig
    from rnnlm_jax.ngram.run import NgramResult, train_ngram
    from rnnlm_jax.rescoring.config import DecoderOutput, SearchConfig, TuneConfig
    from rnnlm_jax.rescoring.rescore import RescoreResult, rescore
    from rnnlm_jax.rescoring.tune import TuneResult, tune
    from rnnlm_jax.text.config import DataConfig
    from rnnlm_jax.training.config import DistributedConfig, OptimizerConfig, RunConfig, TrainConfig
    from rnnlm_jax.training.run import TrainResult, train

__all__ = [
    "BenchConfig",
    "BenchResult",
    "DataConfig",
    "DecoderOutput",
    "DistributedConfig",
    "ExperimentConfig",
    "ExperimentResult",
    "LanguageModel",
    "MetricOptions",
    "MixResult",
    "ModelConfig",
    "NgramConfig",
    "NgramResult",
    "OptimizerConfig",
    "Perplexity",
    "Report",
    "RescoreResult",
    "RunConfig",
    "SearchConfig",
    "SentenceScore",
    "TrainConfig",
    "TrainResult",
    "TranslateResult",
    "TranslationScores",
    "Translator",
    "TuneConfig",
    "TuneResult",
    "UserError",
    "bench",
    "evaluate",
    "export",
    "load",
    "mix",
    "report",
    "rescore",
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
    "language_model": ("LanguageModel", "Perplexity"),
    "neural.config": ("ModelConfig",),
    "ngram.config": ("NgramConfig",),
    "training.config": ("DistributedConfig", "OptimizerConfig", "RunConfig", "TrainConfig"),
    "lm.loading": ("load",),
    "lm.sampling": ("sample",),
    "lm.scoring": ("SentenceScore", "evaluate", "score"),
    "metrics.config": ("MetricOptions",),
    "rescoring.config": ("DecoderOutput", "SearchConfig", "TuneConfig"),
    "experiment.config": ("ExperimentConfig",),
    "training.run": ("TrainResult", "train"),
    "ngram.run": ("NgramResult", "train_ngram"),
    "lm.exporting": ("export",),
    "lm.mixing": ("MixResult", "mix"),
    "metrics.run": ("TranslationScores", "score_translations"),
    "rescoring.rescore": ("RescoreResult", "rescore"),
    "rescoring.tune": ("TuneResult", "tune"),
    "experiment.pipeline": ("ExperimentResult", "run_experiment"),
    "experiment.translating": ("TranslateResult", "translate"),
    "experiment.translator": ("Translator",),
    "experiment.report": ("Report", "report"),
    "benchmarking.throughput": ("BenchConfig", "BenchResult", "bench"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    for module, names in _ON_DEMAND.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
