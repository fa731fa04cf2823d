"""An experiment's texts, as every stage reads them."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import write_lines
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.experiment.config import ExperimentConfig, MoreReferences
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.preparation import chosen_options
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.dataset import require_words
from rnnlm_jax.text.moses import train_truecaser
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.pair_files import split_pairs
from rnnlm_jax.text.parallel import (
    NOISE_IN_TRAINING,
    Bitext,
    paired_lines,
    pairs_to_hold_out,
    read_tags,
    require_matching,
    require_short,
    side_files,
    sides_of,
    usable_pairs,
)
from rnnlm_jax.text.reading import split_words
from rnnlm_jax.text.scripts import unsegmented_script
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.sources import Text
from rnnlm_jax.text.tasks import news_prefixes, parallel_prefixes
from rnnlm_jax.text.text_files import open_text

log = logging.getLogger(__name__)

PARTS = ("train", "dev", "test")
_BY_PART = ("sides", "files", "lines", "references", "tags", "utterances", "used")


@dataclass(frozen=True)
class Texts:
    """The corpus. Dictionaries are keyed by part. Another decoder's lists may come without a source."""

    languages: list[str]
    sides: dict[str, list[Sentences]]
    files: dict[str, list[Path]]  # of each language, and then any further references
    kept: np.ndarray  # whether each pair of the training files is used
    dropped: dict[str, int]
    lines: dict[str, int]  # the number in the files, before any are dropped
    references: dict[str, list[Sentences]]  # of dev and test: the target side, and any others
    tags: dict[str, Sentences | None]  # of the source words, if the user gives any
    metrics: MetricOptions  # as they were chosen for the tokenised texts
    given_metrics: MetricOptions
    utterances: dict[str, list[str] | None]  # the ids of a part's lines, if it is keyed
    data: DataConfig
    used: dict[str, np.ndarray]  # the lines of a part's files that it has
    held_out: list[str]  # the parts that were taken from the training files
    normalizers: list[Normalizer]  # of each language

    @property
    def is_raw(self) -> bool:
        """Whether translations are detokenised, and test is scored against the references as they are."""
        return self.data.tokenize == "moses"

    @property
    def has_source(self) -> bool:
        return len(self.languages) == 2

    def readable(self, translations: Iterable[str]) -> list[str]:
        return list(map(self.normalizers[-1].readable, translations))

    def as_given(self, part: str, index: int) -> list[str]:
        """The part's lines before any tokenising, from that one of its `files`."""
        return list(self._given_lines(part, self.files[part][index]))

    def _given_lines(self, part: str, path: Path) -> Iterator[str]:
        (lines,), _ = paired_lines([path], self.data.encoding, self.metrics.keyed, self.utterances[part])
        mask = np.zeros(self.used[part].max() + 1, bool)
        mask[self.used[part]] = True
        return (" ".join(split_words(line)) for line in compress(lines, mask))

    def given_references(self, part: str) -> list[list[str]]:
        return [self.as_given(part, index) for index in range(len(self.languages) - 1, len(self.files[part]))]

    @cached_property
    def raw_options(self) -> MetricOptions:
        return raw_text_options(self.given_metrics, self.data, self.given_references("test"))

    def measures(self, part: str) -> Measures:
        if self.is_raw and part == "test":
            return Measures(self.given_references(part), self.raw_options)
        return Measures([list(text.texts()) for text in self.references[part]], self.metrics)

    def target(self, part: str) -> Sentences:
        return self.sides[part][-1]

    def write_target(self, part: str, path: Path) -> None:
        """Write it before lower-casing and tokenising, so that a model trained on it records those steps."""
        if self.data.normalizer() == Normalizer():
            return self.target(part).write(path)
        write_lines(path, self._given_lines(part, self.target_file(part)))

    def target_file(self, part: str) -> Path:
        return self.files[part][len(self.languages) - 1]

    def bitext(self, part: str) -> Bitext:
        return Bitext(*self.sides[part])

    def statistics(self) -> list[dict[str, str | int]]:
        def word_counts(side: Sentences) -> dict[str, int]:
            return {
                word: count for word, count in zip(side.types, side.counts().tolist(), strict=True) if count
            }

        known = [word_counts(side) for side in self.sides["train"]]
        return [
            {
                "part": part,
                "language": language,
                "sentences": len(side),
                "words": len(side.ids),
                "vocabulary": len(counts := word_counts(side)),
                "unknown_words": sum(count for word, count in counts.items() if word not in seen),
            }
            for part in PARTS
            for language, side, seen in zip(self.languages, self.sides[part], known, strict=True)
        ]


def raw_text_options(metrics: MetricOptions, data: DataConfig, references: list[list[str]]) -> MetricOptions:
    """For scoring detokenised translations: sacreBLEU's defaults, unless the user has chosen otherwise."""
    if metrics.tokenize == "auto" and not unsegmented_script(references[0]):
        metrics = replace(metrics, tokenize="13a")
    return chosen_options(
        replace(metrics, lowercase=metrics.lowercase or data.lowercase), references, prefix="metrics."
    )


def side_normalizers(config: ExperimentConfig) -> list[Normalizer]:
    """Of the source and the target, without their truecasers."""
    if config.data.tokenize != "moses":
        return [config.data.normalizer()] * 2
    return [replace(config.data, language=language).normalizer() for language in config.languages]


class _Read(NamedTuple):
    files: list[Path]
    texts: list[Sentences]  # of each file
    tags: Sentences | None
    utterances: list[str] | None


def read_texts(config: ExperimentConfig) -> Texts:
    prefixes = dict(vars(config.parallel))
    if config.parallel.train is None:
        assert config.data.corpus is not None
        corpus_prefixes = dict(zip(PARTS, parallel_prefixes(config.data.corpus), strict=True))
        prefixes = {part: prefixes[part] or corpus_prefixes[part] for part in PARTS}
    count = (
        2
        if config.decodes
        or (
            config.attention.models
            and all(_has_source(config, prefix) for prefix in prefixes.values() if prefix)
        )
        else 1
    )
    names = [name or side for name, side in zip(config.languages, ("source", "target"), strict=True)][-count:]
    normalizers = side_normalizers(config)[-count:]
    if config.data.tokenize == "moses" and not all(config.languages[-count:]):
        warn("Tokenising by the rules for English. For other languages, add such as source=de target=fr.")
    files = {part: _side_files(config, prefix, count) for part, prefix in prefixes.items() if prefix}
    # The small texts go first, so that their faults show at once.
    read = {
        part: _read_part(config, part, prefixes[part], files[part], normalizers) for part in list(files)[::-1]
    }

    kept, dropped = _training_pairs(config, read["train"].texts)
    held_out = [part for part in PARTS if part not in read]
    used = {part: np.arange(len(read[part].texts[0])) for part in read}
    if held_out:
        chosen, kept = pairs_to_hold_out(read["train"].texts[0], kept, len(held_out))
        warn(f"Holding out {len(chosen[0]):,} training pairs for {' and as many for '.join(held_out)}.")
        for part, lines in zip(held_out, chosen, strict=True):
            read[part], used[part] = read["train"], lines
    line_counts = {part: len(used[part]) for part in PARTS}
    used = {
        part: np.flatnonzero(kept) if part == "train" else used[part][: config.max_sentences]
        for part in PARTS
    }
    texts = {part: [text.select_corpus(used[part]) for text in read[part].texts] for part in PARTS}
    if config.data.truecases:
        normalizers, texts = _truecased(normalizers, texts)
    for part in PARTS[1:]:
        for text, path in zip(texts[part], read[part].files, strict=True):
            require_short(text, path)
    references = {part: texts[part][count - 1 :] for part in PARTS[1:]}
    metrics = replace(config.metrics, verbatim=config.data.verbatim)
    if config.data.tokenize == "moses" and metrics.tokenize == "auto":
        metrics = replace(metrics, tokenize="none")
    lines_of_references = [list(text.texts()) for part in references.values() for text in part]
    return Texts(
        languages=names,
        sides={part: texts[part][:count] for part in PARTS},
        files={part: read[part].files for part in PARTS},
        kept=kept,
        dropped=dropped,
        lines=line_counts,
        references=references,
        tags={part: None if (tags := read[part].tags) is None else tags.select(used[part]) for part in PARTS},
        metrics=chosen_options(metrics, lines_of_references, prefix="metrics."),
        given_metrics=config.metrics,
        utterances={part: read[part].utterances for part in PARTS},
        data=config.data,
        used=used,
        held_out=held_out,
        normalizers=normalizers,
    )


def read_news(config: ExperimentConfig, texts: Texts) -> Texts | None:
    """The `texts` with those of another domain as dev and test, if the user or the task has any."""
    prefixes = list(filter(None, vars(config.news).values()))
    if not prefixes and config.decodes and config.parallel.train is None:
        prefixes = news_prefixes(str(config.data.corpus))
    if not prefixes:
        return None
    config = replace(config, more_refs=MoreReferences())
    by_part: dict[str, Any] = {name: dict(getattr(texts, name)) for name in _BY_PART}
    for part, prefix in zip(PARTS[1:], prefixes, strict=True):
        read = _read_part(config, part, prefix, _side_files(config, prefix, 2), texts.normalizers)
        used = np.arange(len(read.texts[0]))[: config.max_sentences]
        sides = [text.select(used) for text in read.texts]
        for text, path in zip(sides, read.files, strict=True):
            require_short(text, path)
        tags = None if read.tags is None else read.tags.select(used)
        values = sides, read.files, len(read.texts[0]), sides[1:], tags, read.utterances, used
        for name, value in zip(_BY_PART, values, strict=True):
            by_part[name][part] = value
    return replace(texts, held_out=[], **by_part)


def _has_source(config: ExperimentConfig, prefix: str) -> bool:
    try:
        if config.is_one_file(prefix):
            return len(_side_files(config, prefix, 2)) == 2
        return bool(side_files(prefix, str(config.languages[0])))
    except UserError:
        return False


def _side_files(config: ExperimentConfig, prefix: str, count: int) -> list[Path]:
    if config.is_one_file(prefix):
        require(
            config.tuples.tags is None, "tuples.tags", config.tuples.tags, "left out with a file of pairs"
        )
        return split_pairs(config.data.text(prefix), config.columns, config.languages)[-count:]
    return [_plain_file(config, side_files(prefix, str(language))) for language in config.languages[-count:]]


def _plain_file(config: ExperimentConfig, text: Text, verbatim: bool = False) -> Path:
    """Any utterance ids stay, for `paired_lines`."""
    data = config.data
    verbatim |= data.verbatim or bool(config.metrics.keyed)
    return replace(
        open_text(text, "parallel", data.encoding, data.field, verbatim), keeps_ids=True
    ).as_plain_file()


def _read_part(
    config: ExperimentConfig, part: str, prefix: str, sides: list[Path], normalizers: list[Normalizer]
) -> _Read:
    paths = [*sides, *(_plain_file(config, text) for text in getattr(config.more_refs, part, []))]
    if part == "train":
        log.info(f"Reading {' and '.join(map(str, paths))}")
    lines, utterances = paired_lines(paths, config.data.encoding, config.metrics.keyed)
    if not config.data.verbatim:
        lines = [
            _checked(*pair, not config.decodes and config.data.subwords is not None)
            for pair in zip(paths, lines, strict=True)
        ]
    texts = sides_of(paths, lines, chain(normalizers, repeat(normalizers[-1])))
    if len(sides) == 2 and config.attention.models and not config.data.verbatim:
        require_matching(sides[0], sides[1], Bitext(*texts[:2]).lengths_in_characters(), NOISE_IN_TRAINING)
    tags = None
    if config.tuples.tags:
        file = _plain_file(config, side_files(prefix, config.tuples.tags), verbatim=True)
        tags = read_tags(file, texts[0], config.data.encoding)
    return _Read(paths, texts, tags, utterances)


def _checked(path: Path, lines: Iterable[str], cuts_words: bool) -> Iterator[str]:
    """The `lines`, unless they lack the spaces between their words."""
    unread = iter(lines)
    opening = list(islice(unread, 1000))
    require_words(path, opening, cuts_words)
    return chain(opening, unread)


def _training_pairs(config: ExperimentConfig, sides: list[Sentences]) -> tuple[np.ndarray, dict[str, int]]:
    kept, dropped = usable_pairs(sides, config.max_words, config.max_ratio)
    reasons = (
        f"{dropped['empty']:,} with an empty side, {dropped['overlong']:,} with over "
        f"max_words={config.max_words}, and {dropped['unequal']:,} with one side over "
        f"max_ratio={config.max_ratio:g} times the other"
    )
    if not kept.any():
        raise UserError(f"No training pair is left: there are {reasons}. Check that the lines match.")
    if not kept.all():
        warn(f"Dropping {(~kept).sum():,} of the {len(kept):,} training pairs: {reasons}.")
    return kept, dropped


def _truecased(
    normalizers: list[Normalizer], texts: dict[str, list[Sentences]]
) -> tuple[list[Normalizer], dict[str, list[Sentences]]]:
    """Learn each language's truecaser from the training pairs, and apply it to every part."""
    truecasers = [train_truecaser(map(split_words, side)) for side in texts["train"]]
    return [
        replace(one, truecaser=truecaser) for one, truecaser in zip(normalizers, truecasers, strict=True)
    ], {
        part: [
            Sentences.of_corpus(map(truecaser.truecase, map(split_words, text)))
            for text, truecaser in zip(files, chain(truecasers, repeat(truecasers[-1])), strict=False)
        ]
        for part, files in texts.items()
    }
