"""An experiment's texts, as every stage reads them."""

import logging
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_output
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.parallel import (
    Bitext,
    paired_lines,
    read_tags,
    require_short,
    side_file,
    sides_of,
    usable_pairs,
)
from rnnlm_jax.text.reading import Normalizer, split_words
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.tasks import CORPORA, parallel_prefixes

log = logging.getLogger(__name__)

PARTS = ("train", "dev", "test")


@dataclass(frozen=True)
class Texts:
    """The corpus. Dictionaries are keyed by part. With another decoder's lists, the source is not read."""

    languages: list[str]
    sides: dict[str, list[Sentences]]
    files: dict[str, list[Path]]
    kept: np.ndarray  # whether each pair of the training files is used
    dropped: dict[str, int]
    lines: dict[str, int]  # the number in the files, before any are dropped
    references: dict[str, list[Sentences]]  # of dev and test: the target side, and any others
    tags: dict[str, Sentences | None]  # of the source words, if the user gives any
    metrics: MetricOptions
    utterances: dict[str, list[str] | None]  # the ids of a part's lines, if it is keyed
    data: DataConfig

    def measures(self, part: str) -> Measures:
        return Measures([list(text.texts()) for text in self.references[part]], self.metrics)

    def scoring(self, part: str) -> list[object]:
        """What a stage depends on if it scores translations."""
        return [self.metrics, *(text.fingerprint for text in self.references[part])]

    def translating(self, part: str) -> list[object]:
        """What a stage depends on if it reads the source."""
        return [text.fingerprint for text in (self.sides[part][0], self.tags[part]) if text is not None]

    def target(self, part: str) -> Sentences:
        return self.sides[part][-1]

    def write_target(self, part: str, path: Path) -> None:
        """Write it before lower-casing and tokenising, so that a model trained on it records those steps."""
        if self.data.normalizer() == Normalizer():
            return self.target(part).write(path)
        (lines,), _ = paired_lines(
            self.files[part][-1:], self.data.encoding, self.metrics.keyed, self.utterances[part]
        )
        used = compress(lines, self.kept) if part == "train" else islice(lines, len(self.target(part)))
        with open_output(path) as file:
            file.writelines(" ".join(split_words(line)) + "\n" for line in used)

    def bitext(self, part: str) -> Bitext:
        return Bitext(*self.sides[part])

    def statistics(self) -> list[Facts]:
        def word_counts(side: Sentences) -> dict[str, int]:
            return {
                word: count
                for word, count in zip(side.types, np.bincount(side.ids).tolist(), strict=False)
                if count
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


def read_texts(config: ExperimentConfig) -> Texts:
    prefixes = vars(config.parallel)
    languages = [config.source, config.target]
    if config.parallel.train is None:
        assert config.data.corpus is not None
        corpus = CORPORA[config.data.corpus]
        corpus_prefixes = dict(zip(PARTS, parallel_prefixes(config.data.corpus), strict=True))
        prefixes = {part: prefixes[part] or corpus_prefixes[part] for part in PARTS}
        languages = [config.source or corpus.source, config.target or corpus.target]
    names = [str(language) for language in (languages if config.decodes else languages[1:])]
    files = {part: [side_file(prefixes[part], language) for language in names] for part in PARTS}
    # The small texts go first, so that their faults show at once.
    sides, lines, references, utterances = {}, {}, {}, {}
    tags: dict[str, Sentences | None] = dict.fromkeys(PARTS)
    for part in PARTS[::-1]:
        paths = [*files[part], *map(Path, getattr(config.more_refs, part, []))]
        raw, utterances[part] = paired_lines(paths, config.data.encoding, config.metrics.keyed)
        read = sides_of(paths, raw, config.data.normalizer())
        lines[part] = len(read[0])
        used = slice(None if part == "train" else config.max_sentences)
        if config.tuples.tags:
            tags[part] = read_tags(
                side_file(prefixes[part], config.tuples.tags), read[0], config.data.encoding
            ).select(used)
        if part != "train":
            read = [side.select(used) for side in read]
            references[part] = read[len(names) - 1 :]
            for side, path in zip(read, paths, strict=True):
                require_short(side, path)
        sides[part] = read[: len(names)]

    kept, dropped = usable_pairs(sides["train"], config.max_words, config.max_ratio)
    reasons = (
        f"{dropped['empty']:,} with an empty side, {dropped['overlong']:,} with over "
        f"max_words={config.max_words}, "
        f"and {dropped['unequal']:,} with one side over max_ratio={config.max_ratio:g} times the other"
    )
    if not kept.any():
        raise UserError(f"No training pair is left: there are {reasons}. Check that the lines match.")
    if not kept.all():
        log.warning(f"Dropping {(~kept).sum():,} of the {len(kept):,} training pairs: {reasons}.")
    sides["train"] = [side.select(kept) for side in sides["train"]]
    if tags["train"] is not None:
        tags["train"] = tags["train"].select(kept)
    return Texts(
        names, sides, files, kept, dropped, lines, references, tags, config.metrics, utterances, config.data
    )
