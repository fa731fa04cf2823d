# The public API. Each name is imported when it is first used, so that a command pays only for what it needs.
from .benchmarking.config import BenchConfig as BenchConfig
from .benchmarking.throughput import BenchResult as BenchResult, bench as bench
from .cli.named_configs import (
    data_config as data_config,
    experiment_config as experiment_config,
    run_config as run_config,
)
from .core.errors import UserError as UserError
from .experiment.config import ExperimentConfig as ExperimentConfig
from .experiment.pipeline import ExperimentResult as ExperimentResult, run_experiment as run_experiment
from .hypotheses.config import DecoderOutput as DecoderOutput
from .lm.incremental import IncrementalModel as IncrementalModel
from .lm.perplexity import Perplexity as Perplexity
from .lm.protocols import (
    LanguageModel as LanguageModel,
    PairScorer as PairScorer,
    SentenceScorer as SentenceScorer,
)
from .metrics.config import MetricOptions as MetricOptions
from .metrics.run import TranslationScores as TranslationScores, score_translations as score_translations
from .models.exporting import export as export
from .models.inspection import (
    embeddings as embeddings,
    hidden_states as hidden_states,
    next_words as next_words,
)
from .models.loading import load as load
from .models.mixing import MixResult as MixResult, mix as mix
from .models.sampling import sample as sample
from .models.scoring import SentenceScore as SentenceScore, evaluate as evaluate, score as score
from .neural.cells.base import Cell as Cell, register_cell as register_cell
from .neural.cells.gated import GatedCell as GatedCell
from .neural.config import ModelConfig as ModelConfig
from .ngram.config import NgramConfig as NgramConfig
from .ngram.run import NgramResult as NgramResult, train_ngram as train_ngram
from .reports.runs_page import Report as Report, report as report
from .rescoring.config import SearchConfig as SearchConfig
from .rescoring.rescore import RescoreResult as RescoreResult, rescore as rescore
from .rescoring.tune import TuneResult as TuneResult, tune as tune
from .serving.translate_file import TranslateResult as TranslateResult, translate as translate
from .serving.translator import Translator as Translator
from .text.config import DataConfig as DataConfig, SourceConfig as SourceConfig
from .text.coverage import TextOptions as TextOptions
from .text.normalizer import Normalizer as Normalizer
from .text.vocabulary import Vocabulary as Vocabulary
from .training.callbacks import Validation as Validation
from .training.config import (
    DistributedConfig as DistributedConfig,
    OptimizerConfig as OptimizerConfig,
    RunConfig as RunConfig,
    TrainConfig as TrainConfig,
)
from .training.run import TrainResult as TrainResult, train as train
from .tuning.config import TuneConfig as TuneConfig

__version__: str
