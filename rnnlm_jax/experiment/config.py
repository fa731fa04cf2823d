"""Settings of an experiment; docs/configuration.md describes each key."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any

from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.core.files import absolute_path, user_path
from rnnlm_jax.hypotheses.config import MAX_PATHS
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.models.pretrained import PREFIX, local_folder, names_pretrained
from rnnlm_jax.ngram.config import SMOOTHINGS
from rnnlm_jax.text.sources import TAKES_LINES, Text, as_file
from rnnlm_jax.text.tasks import CORPORA
from rnnlm_jax.training.config import MAX_WINDOW, RunConfig
from rnnlm_jax.translation.config import AlignConfig, DecoderConfig, PhraseConfig, TupleConfig
from rnnlm_jax.tuning.config import TuneConfig

MAX_ORDER = 20
# The settings that a given network leaves unused.
TRAINING_SECTIONS = ("model", "train", "optimizer")


@dataclass
class ParallelConfig:
    """The paths of the parallel texts without a language's suffix, or of files that have both sides."""

    train: str | None = field(default=None, metadata=TAKES_LINES)
    dev: str | None = field(default=None, metadata=TAKES_LINES)
    test: str | None = field(default=None, metadata=TAKES_LINES)


@dataclass
class GivenOutput:
    """The paths of the user's own N-best lists or word graphs."""

    dev: str | None = field(default=None, metadata=TAKES_LINES)
    test: str | None = field(default=None, metadata=TAKES_LINES)


@dataclass
class MoreReferences:
    dev: list[str] = field(default_factory=list, metadata={"type": Sequence[Text]})
    test: list[str] = field(default_factory=list, metadata={"type": Sequence[Text]})


@dataclass
class TuningConfig:
    """The fields of a `TuneConfig` that an experiment lets the user set."""

    objective: str | None = None
    restarts: int = 8
    max_rounds: int = 12


@dataclass
class ExperimentConfig(RunConfig):
    """Settings of `run_experiment`, on top of those of a `RunConfig`.

    The inherited fields configure the networks, which read forward, reset at each sentence, and take neither
    `train.bptt` nor `init`. `data` names no files: it may name a corpus, and says how both sides are read.
    docs/configuration.md lists the keys of each section.

    Attributes:
        parallel: The paths `train`, `dev` and `test`, without a language's suffix; or files, or lists, with a
            pair on each line. `dev` and `test` are held out of `train` if they are None.
        source: The suffix of the source language's files.
        target: The suffix of the target language's files.
        more_refs: Files of further references, as the lists `dev` and `test`.
        metrics: How text is split into words, for tuning and scoring.
        max_words: A training pair is dropped if a side has more words.
        max_ratio: A training pair is dropped if one side is over this many times as long as the other.
        max_sentences: Use only the first so many of dev and of test. None is all.
        orders: The n-grams' orders, and the networks' BPTT steps or orders. None is 2-5, or 3-4 with tuples.
        min_counts: With tuples, the networks' values of `data.min_count`. None is 3 and 5.
        smoothing: The n-grams'. None is `modified_kneser_ney`, or `kneser_ney_backoff` with tuples.
        more_bptt: BPTT steps of further networks to compare.
        more_smoothings: Smoothings of further n-grams to compare.
        size: Distinct translations in each N-best list.
        translator: The first pass: `phrase` or `tuple`.
        align: Rounds of EM for word alignment, or a file of alignments.
        phrases: How phrase pairs are extracted and smoothed, or your own tables.
        tuples: The tuple translator's n-gram order and reordering patterns.
        decoder: The first pass's beam, distortion limit and translation options.
        tune: The `objective`, `restarts` and `max_rounds` of tuning, as in `TuneConfig`.
        write_tables: Also write the phrase and reordering tables in Moses's format.
        nbest: Your decoder's N-best lists for `dev` and `test`, in place of the first pass.
        graphs: Your decoder's word graphs for `dev` and `test`, likewise.
        lm_feature: The feature of that output which our models replace. None detects it; `"none"` keeps all.
        network: The path of a network that is trained already: a run folder, a sweep or an rnnlm model.
            It serves every order, and `model`, `train` and `optimizer` are then unused.
        lm: Pretrained models, as `hf:NAME` or `hf:FOLDER`. Each gets a further row, beside the best n-gram.
        columns: The source's and the target's in a file of pairs, from 1. None takes the only two that hold
            text.

    Example:
        >>> config = rnnlm_jax.ExperimentConfig(source="es", target="en", translator="tuple")
        >>> config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "test"
        >>> config.check()
        >>> config.all_orders, config.usual_smoothing
        ([3, 4], 'kneser_ney_backoff')
    """

    parallel: ParallelConfig = field(default_factory=ParallelConfig)
    source: str | None = None
    target: str | None = None
    more_refs: MoreReferences = field(default_factory=MoreReferences)
    metrics: MetricOptions = field(default_factory=MetricOptions)
    max_words: int = 100
    max_ratio: float = 9.0
    max_sentences: int | None = None
    orders: list[int] | None = None
    min_counts: list[int] | None = None
    smoothing: str | None = None
    more_bptt: list[int] = field(default_factory=list)
    more_smoothings: list[str] = field(default_factory=list)
    size: int = 200
    translator: str = "phrase"
    align: AlignConfig = field(default_factory=AlignConfig)
    phrases: PhraseConfig = field(default_factory=PhraseConfig)
    tuples: TupleConfig = field(default_factory=TupleConfig)
    decoder: DecoderConfig = field(default_factory=DecoderConfig)
    tune: TuningConfig = field(default_factory=TuningConfig)
    write_tables: bool = False
    nbest: GivenOutput = field(default_factory=GivenOutput)
    graphs: GivenOutput = field(default_factory=GivenOutput)
    lm_feature: str | None = None
    network: str | None = None
    lm: list[str] = field(default_factory=list)
    columns: list[int] | None = None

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
        path = user_path(text)
        return (
            path.exists()
            and not path.is_dir()
            and not any(path.parent.glob(glob.escape(f"{path.name}.{self.target}") + "*"))
        )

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
        return TuneConfig(
            objective, restarts=self.tune.restarts, max_rounds=self.tune.max_rounds, seed=self.seed
        )

    def check(self) -> None:
        super().check()
        for section in (self.align, self.phrases, self.tuples, self.decoder, self.metrics, self.tuning()):
            section.check()
        self._check_texts()
        require(self.translator in ("phrase", "tuple"), "translator", self.translator, "phrase or tuple")
        usable = self.min_counts is None or min(self.min_counts, default=0) >= 1
        require(usable, "min_counts", self.min_counts, "one or more of at least 1, such as [3,5]")
        usable = self.orders is None or (
            bool(self.orders) and 2 <= min(self.orders) <= max(self.orders) <= MAX_ORDER
        )
        require(usable, "orders", self.orders, f"one or more from 2 to {MAX_ORDER}, such as [3,5]")
        for steps in self.more_bptt:
            require_range("more_bptt", steps, 2, MAX_WINDOW - 1)
        for key, names in (("smoothing", [self.usual_smoothing]), ("more_smoothings", self.more_smoothings)):
            require(set(names) <= set(SMOOTHINGS), key, getattr(self, key), "among " + ", ".join(SMOOTHINGS))
        usable = self.columns is None or (
            len(set(self.columns)) == len(self.columns) == 2 and min(self.columns) > 0
        )
        require(usable, "columns", self.columns, "two numbers from 1 up, such as [2,3]")
        require_range("size", self.size, 1, MAX_PATHS)
        require_range("max_words", self.max_words, 1, 1000)
        require_range("max_ratio", self.max_ratio, 1)
        require_range("max_sentences", self.max_sentences, 1)
        require(self.train.bptt is None, "train.bptt", self.train.bptt, "left out: it follows orders=")
        require(self.init is None, "init", self.init, "left out: network= takes one that is trained already")
        require(
            self.model.direction == "forward", "model.direction", self.model.direction, "forward, to be mixed"
        )
        require(self.model.state == "reset", "model.state", self.model.state, "reset, as rescoring needs")
        self._refuse_changes(
            "more_refs.* and data.encoding serve here", "metrics.num_refs", "metrics.refs_encoding"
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

        def resolved(name: str, *keys: str) -> Any:
            section = getattr(self, name)
            return replace(section, **{key: path(getattr(section, key), f"{name}.{key}") for key in keys})

        def path(text: Any, key: str) -> str | None:
            return absolute_path(as_file(text, key, self.data.encoding))

        return replace(
            self,
            network=absolute_path(self.network),
            data=self.data.absolute(),
            lm=[f"{PREFIX}{folder}" if (folder := local_folder(name)) else name for name in self.lm],
            vocabulary=path(self.vocabulary, "vocabulary"),
            model=resolved("model", "class_file"),
            parallel=resolved("parallel", "train", "dev", "test"),
            align=resolved("align", "file"),
            phrases=resolved("phrases", "table", "reordering_table"),
            nbest=resolved("nbest", "dev", "test"),
            graphs=resolved("graphs", "dev", "test"),
            more_refs=MoreReferences(
                *(
                    [str(path(text, f"more_refs.{part}")) for text in texts]
                    for part, texts in vars(self.more_refs).items()
                )
            ),
        )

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
        unused = ("translator", "align", "phrases", "decoder", "write_tables")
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


def from_fields(default: Any, stored: dict[str, Any]) -> Any:
    """Rebuild a dataclass from what `asdict` made of it. What `stored` lacks keeps its value in `default`."""
    changes = {}
    for name in (declared.name for declared in fields(default) if declared.name in stored):
        section = getattr(default, name)
        changes[name] = from_fields(section, stored[name]) if is_dataclass(section) else stored[name]
    return replace(default, **changes)
