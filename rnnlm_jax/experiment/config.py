"""Settings of an experiment."""

import glob
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, is_dataclass, replace
from operator import attrgetter
from typing import Any

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.hypotheses.config import MAX_PATHS
from rnnlm_jax.metrics.config import MetricOptions, metric_options_section
from rnnlm_jax.models.pretrained import absolute_name, names_pretrained
from rnnlm_jax.neural.config import ATTENTION, MAX_HIDDEN, MAX_LAYERS, ModelConfig
from rnnlm_jax.ngram.config import SMOOTHINGS
from rnnlm_jax.text.config import number_or_name
from rnnlm_jax.text.shards import is_glob, listed_paths, matches
from rnnlm_jax.text.sources import Text, with_absolute_paths
from rnnlm_jax.text.subwords import MAX_PIECES
from rnnlm_jax.text.tasks import CORPORA
from rnnlm_jax.training.config import MAX_WINDOW, RunConfig, accelerator_setting
from rnnlm_jax.translation.config import AlignConfig, DecoderConfig, PhraseConfig, TupleConfig
from rnnlm_jax.tuning.config import METHODS, OBJECTIVES, TuneConfig

MAX_ORDER = 20
# The settings that a given network leaves unused.
TRAINING_SECTIONS = ("model", "train", "optimizer")


class ParallelConfig(Settings, prefix="parallel."):
    train: str | None = setting(
        None,
        "A file of pairs; or a path without a language's suffix, to which the files may add `.gz`, `.xz`, "
        "`.bz2` or `.zst`; or a list or a glob of either. By default, the task's.",
        is_input=True,
    )
    dev: str | None = setting(None, "Likewise. By default, it is held out of training.", is_input=True)
    test: str | None = setting(None, "Likewise.", is_input=True)


class GivenOutput(Settings):
    dev: str | None = setting(
        None, "Your decoder's output for dev, in place of the first pass.", is_input=True
    )
    test: str | None = setting(None, "The same for test.", is_input=True)


class MoreReferences(Settings, prefix="more_refs."):
    dev: list[str] = setting([], "Further references for dev.", is_input=True)
    test: list[str] = setting([], "The same for test.", is_input=True)


class SystemTuning(Settings, prefix="tune."):
    """The fields of a `TuneConfig` that an experiment lets the user set."""

    objective: str | None = setting(
        None, "By default `bleu`, or `bleu_nist` with tuples.", choices=OBJECTIVES
    )
    restarts: int = setting(8, "The simplex's searches after the first.", low=0)
    max_rounds: int = setting(12, "The most times that the translator decodes dev and is tuned again.", low=1)
    method: str = setting("expected", "How to search. The thesis used `simplex`.", choices=METHODS)


class AttentionConfig(Settings, prefix="attention."):
    models: list[str] = setting(
        ["forward", "backward", "channel"],
        "The attention models of the rows `translation`, which `[]` leaves out.",
        choices=("forward", "backward", "channel"),
    )
    hidden: int = setting(ModelConfig.hidden, "Their `model.hidden`.", low=2, high=MAX_HIDDEN)
    layers: int = setting(1, "Their `model.layers`.", low=1, high=MAX_LAYERS)
    subwords: int | None = setting(None, "Their `data.subwords`.", low=4, high=MAX_PIECES)
    max_epochs: int | None = setting(None, "Their `train.max_epochs`.", low=1)
    max_steps: int | None = setting(None, "Their `train.max_steps`.", low=1)
    max_length: int | None = setting(None, "Their `train.max_length`.", low=2, high=MAX_WINDOW)
    beam: int | None = setting(
        80,
        "How many hypotheses the forward one scores for each number of covered words, in a second decoding. "
        "With none, the models only rescore.",
        low=1,
        high=100_000,
    )

    def check(self) -> None:
        super().check()
        require(self.hidden % 2 == 0, "attention.hidden", self.hidden, "even")


class NewsConfig(Settings, prefix="news."):
    dev: str | None = setting(
        None,
        "Pairs of another domain, given like `parallel.dev`, on which every system is tuned again. By "
        "default, the task's if it has any.",
        is_input=True,
    )
    test: str | None = setting(None, "Those on which it is then tested, for `news_bleu`.", is_input=True)

    def check(self) -> None:
        super().check()
        if (self.dev is None) != (self.test is None):
            raise UserError("Give both news.dev and news.test, or neither.")


class ExperimentConfig(RunConfig):
    """Settings of `run_experiment`, on top of those of a `RunConfig`.

    The inherited fields configure the networks, which read forward, reset at each sentence, and take neither
    `train.bptt` nor `init`. `data` names no files: it may name a corpus, and says how both sides are read.

    Example:
        >>> config = rnnlm_jax.ExperimentConfig(source="es", target="en", translator="tuple")
        >>> config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "test"
        >>> config.check()
        >>> config.all_orders, config.usual_smoothing
        ([3, 4], 'kneser_ney_backoff')
    """

    parallel: ParallelConfig = section(ParallelConfig, "The texts `train`, `dev` and `test`.")
    source: str | None = setting(
        None, "The source language, which is its files' suffix. By default, the task's."
    )
    target: str | None = setting(None, "The same for the target.")
    more_refs: MoreReferences = section(MoreReferences, "Further references, as the lists `dev` and `test`.")
    metrics: MetricOptions = metric_options_section("metrics.")
    max_words: int = setting(100, "A training pair is dropped if a side has more words.", low=1, high=1000)
    max_ratio: float = setting(9.0, "Or if one side is over this many times as long as the other.", low=1)
    max_sentences: int | None = setting(None, "Use only the first so many of dev and of test.", low=1)
    orders: list[int] | None = setting(
        None,
        "The networks' steps of BPTT or orders and, with phrases, the n-grams' orders. By default "
        "`[2,3,4,5]`, or `[3,4]` with tuples.",
        low=2,
        high=MAX_ORDER,
    )
    min_counts: list[int] | None = setting(
        None, "With tuples, the networks' values of `data.min_count`, by default `[3,5]`.", low=1
    )
    smoothing: str | None = setting(
        None,
        "The n-grams'. By default `modified_kneser_ney`, or `kneser_ney_backoff` with tuples.",
        choices=SMOOTHINGS,
    )
    more_bptt: list[int] = setting([], "Steps of BPTT of further networks.", low=2, high=MAX_WINDOW - 1)
    more_smoothings: list[str] = setting([], "Of further n-grams.", choices=SMOOTHINGS)
    size: int = setting(200, "Distinct translations in each N-best list.", low=1, high=MAX_PATHS)
    translator: str = setting(
        "phrase", "The first pass. Keys of the other one are refused.", choices=("phrase", "tuple")
    )
    align: AlignConfig = section(AlignConfig, "Rounds of EM for word alignment, or a file of alignments.")
    phrases: PhraseConfig = section(
        PhraseConfig, "How phrase pairs are extracted and smoothed, or your own tables."
    )
    tuples: TupleConfig = section(TupleConfig, "The tuple translator's n-gram order and reordering patterns.")
    decoder: DecoderConfig = section(
        DecoderConfig, "The first pass's beam, distortion limit and translation options."
    )
    tune: SystemTuning = section(
        SystemTuning, "The `objective`, `restarts`, `max_rounds` and `method`, as in `TuneConfig`."
    )
    write_tables: bool = setting(False, "Also write the phrase and reordering tables in Moses's format.")
    nbest: GivenOutput = section(GivenOutput, "Your decoder's N-best lists for `dev` and `test`.", "nbest.")
    graphs: GivenOutput = section(GivenOutput, "Or its word graphs.", "graphs.")
    lm_feature: str | None = setting(
        None,
        "The feature of that output which our models replace. By default it is recognised, and `none` keeps "
        "all.",
    )
    network: str | None = setting(
        None,
        "A network that is trained already, for every order: a run folder, a sweep or an rnnlm model.",
        is_input=True,
    )
    lm: list[str] = setting(
        [], "Pretrained models, as `hf:NAME` or `hf:FOLDER`, for a further row each.", is_input=True
    )
    columns: list[int | str] | None = setting(
        None,
        "The source's and the target's in a file of pairs, as `[2,3]` or `[es,en]`. By default, those named "
        "for the languages, or the only two with text.",
    )
    attention: AttentionConfig = section(AttentionConfig, "Which models see the source, and their sizes.")
    news: NewsConfig = section(NewsConfig, "A `dev` and a `test` text of another domain.")

    @property
    def languages(self) -> list[str | None]:
        """The source's and the target's suffix, which may be the task's."""
        corpus = None if self.parallel.train else CORPORA.get(self.data.corpus or "")
        if corpus is None:
            return [self.source, self.target]
        return [self.source or corpus.source, self.target or corpus.target]

    def is_one_file(self, text: Text) -> bool:
        """Whether that value of `parallel` has both sides, rather than being a path without a suffix."""
        if not isinstance(text, str | os.PathLike):
            return True
        first = next(iter(listed_paths(text)), "")
        pattern = str(user_path(first)) if is_glob(first) else glob.escape(str(user_path(first)))
        return bool(matches(first)) and not glob.glob(f"{pattern}.{self.target}*")  # noqa: PTH207

    @property
    def decodes(self) -> bool:
        """Whether the experiment runs its own first pass, rather than reading the user's lists or graphs."""
        return self.nbest == self.graphs == GivenOutput()

    @property
    def all_orders(self) -> list[int]:
        return sorted(set(self.orders or ([3, 4] if self.by_tuples else [2, 3, 4, 5])))

    @property
    def by_tuples(self) -> bool:
        return self.translator == "tuple"

    @property
    def usual_smoothing(self) -> str:
        return self.smoothing or ("kneser_ney_backoff" if self.by_tuples else "modified_kneser_ney")

    def tuning(self) -> TuneConfig:
        objective = self.tune.objective or ("bleu_nist" if self.by_tuples else "bleu")
        settings: dict[str, Any] = vars(self.tune) | {"objective": objective, "seed": self.seed}
        return TuneConfig(**settings)

    def check(self) -> None:
        super().check()
        self._check_texts()
        for key in ("orders", "min_counts"):
            require(getattr(self, key) not in ([], ()), key, [], "one or more, such as [3,5]")
        if self.columns is not None:
            self.columns = [number_or_name(str(column)) for column in self.columns]
            usable = len(set(self.columns)) == len(self.columns) == 2
            usable &= all(isinstance(column, str) or column > 0 for column in self.columns)
            require(usable, "columns", self.columns, "two names, or two numbers from 1 up, such as [2,3]")
        advice = "left out: the translator reads words. data.subwords= gives the models smaller units"
        require(self.data.tokenize != "char", "data.tokenize", "char", advice)
        require(self.train.bptt is None, "train.bptt", self.train.bptt, "left out: it follows orders=")
        require(self.init is None, "init", self.init, "left out: network= takes one that is trained already")
        require(
            self.model.direction == "forward", "model.direction", self.model.direction, "forward, to be mixed"
        )
        require(self.model.state == "reset", "model.state", self.model.state, "reset, as rescoring needs")
        self._refuse_changes(
            "more_refs.* and data.encoding serve here",
            "metrics.num_refs",
            "metrics.refs_encoding",
            "metrics.refs_field",
        )
        self.data.require_no_source("parallel.train, .dev and .test give the texts")
        require(
            not self.model.attends, "model.name", ATTENTION, "a language model's: attention.* has the others"
        )
        self._refuse_changes("data.verbatim serves here", "metrics.verbatim")
        self._check_first_pass()
        self._check_translator()
        self._check_network()
        self._refuse_changes("source= and target= give the languages", "data.language")
        self._refuse_changes("Each language's is learned from the training pairs", "data.truecaser")
        if self.data.subwords is not None:
            self._refuse_changes(
                "data.subwords decides the models' tokens", "translator", "vocabulary", "network"
            )
        for name in self.lm:
            require(names_pretrained(name), "lm", name, "hf:NAME or hf:FOLDER; network= takes one of ours")

    def absolute(self) -> "ExperimentConfig":
        """A copy with absolute paths, and with files in the place of lists of lines."""
        lm = list(map(absolute_name, self.lm))
        return replace(with_absolute_paths(self, self.data.encoding), lm=lm)

    def _check_texts(self) -> None:
        for split in ("train", "valid", "test"):
            path = getattr(self.data, split)
            require(
                path is None, f"data.{split}", path, "left out: parallel.train, .dev and .test give the texts"
            )
        corpus = CORPORA.get(self.data.corpus or "")
        if self.parallel.train is not None or corpus is None or corpus.source is None:
            given = {f"parallel.{split}": path for split, path in vars(self.parallel).items()}
            # A decoder's output and further references go with texts that the user has chosen.
            needed = {
                key: path
                for key, path in given.items()
                if not self.decodes or getattr(self.more_refs, key.removeprefix("parallel."), True)
            }
            if self.parallel.train is None or not all(
                self.is_one_file(text) for text in given.values() if text
            ):
                needed |= {"target": self.target} | ({"source": self.source} if self.decodes else {})
            if missing := [f"{key}=" for key, value in needed.items() if value is None]:
                raise UserError(
                    f"The parallel text needs {', '.join(missing)}. For train.es and train.en, write "
                    "parallel.train=train source=es target=en. Or give a TSV file that exists, or use a "
                    "task that has parallel text, such as task=tourist."
                )
        elif {self.source, self.target} != {None}:
            languages = {corpus.source, corpus.target}
            require(
                {self.source, self.target} == languages,
                "source",
                self.source,
                f"left out, or with target= one of {' and '.join(sorted(languages))} each",
            )

    def _check_first_pass(self) -> None:
        if self.decodes:
            require(
                self.lm_feature is None, "lm_feature", self.lm_feature, "left out without nbest.* or graphs.*"
            )
            aligns = self.phrases.table is None or self.align.file is None
            require(aligns, "align.file", self.align.file, "left out with phrases.table")
            return
        for split in ("dev", "test"):
            if (getattr(self.nbest, split) is None) == (getattr(self.graphs, split) is None):
                raise UserError(
                    f"Give your decoder's output for {split} too, as either nbest.{split} or graphs.{split}."
                )
        unused = ("translator", "align", "phrases", "decoder", "write_tables", "news")
        self._refuse_changes("With nbest.* or graphs.* nothing is decoded", *unused)

    def _check_translator(self) -> None:
        unused = ["tuples", "min_counts"]
        if self.by_tuples:
            unused = [
                "phrases",
                "write_tables",
                "more_bptt",
                "more_smoothings",
                "decoder.distortion_limit",
                "vocabulary",
            ]
        self._refuse_changes(f"The {self.translator} translator has no use for it", *unused)

    def _check_network(self) -> None:
        if self.network is not None:
            is_path = isinstance(self.network, str | os.PathLike)
            require(is_path, "network", type(self.network).__name__, "the path of a saved network")
            self._refuse_changes(
                "It compares networks that it trains, and network= trains none", "translator", "more_bptt"
            )

    def _refuse_changes(self, reason: str, *keys: str) -> None:
        for key in keys:
            if (value := attrgetter(key)(self)) != attrgetter(key)(ExperimentConfig()):
                typed = f"{key}.*" if is_dataclass(value) else key
                raise UserError(f"Leave out {typed}. {reason}.")


class ExperimentArguments(Arguments):
    config: ExperimentConfig = section(
        ExperimentConfig, "The texts, the first pass and the models to compare."
    )
    out: PathLike | None = out_setting(
        "the experiment. Stages that are there are reused if their inputs are the same"
    )
    require_accelerator: bool = accelerator_setting()
    _: KW_ONLY
    reuse: Sequence[PathLike] = setting(
        (),
        "Other experiments, which are only read. A stage of theirs with the same inputs is copied.",
        is_input=True,
    )
    resume: bool = setting(False, "Go on with the experiment in `out`, or add rows to it.")
