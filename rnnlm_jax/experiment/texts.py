"""An experiment's texts, as every stage reads them."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rnnlm_jax.errors import UserError
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts
from rnnlm_jax.text.parallel import Bitext, read_sides, require_short, side_file, usable_pairs
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.tasks import CORPORA, parallel_prefixes

log = logging.getLogger(__name__)

PARTS = ("train", "dev", "test")


@dataclass(frozen=True)
class Texts:
    """By part. With another decoder's output, the source side is not read."""

    languages: list[str]
    sides: dict[str, list[Sentences]]
    files: dict[str, list[Path]]
    kept: np.ndarray  # whether each pair of the training files is used
    dropped: dict[str, int]
    lines: dict[str, int]  # in the files

    def target(self, part: str) -> Sentences:
        return self.sides[part][-1]

    def bitext(self, part: str) -> Bitext:
        return Bitext(*self.sides[part])

    def statistics(self) -> list[Facts]:
        def words(side: Sentences) -> dict[str, int]:
            return {
                word: count
                for word, count in zip(side.types, np.bincount(side.ids).tolist(), strict=False)
                if count
            }

        known = [words(side) for side in self.sides["train"]]
        return [
            {
                "part": part,
                "language": language,
                "sentences": len(side),
                "words": len(side.ids),
                "vocabulary": len(own := words(side)),
                "unknown_words": sum(count for word, count in own.items() if word not in seen),
            }
            for part in PARTS
            for language, side, seen in zip(self.languages, self.sides[part], known, strict=True)
        ]


def read_texts(config: ExperimentConfig) -> Texts:
    prefixes, languages = vars(config.parallel), [config.source, config.target]
    if config.parallel.train is None:
        assert config.data.corpus is not None
        corpus = CORPORA[config.data.corpus]
        own = dict(zip(PARTS, parallel_prefixes(config.data.corpus), strict=True))
        prefixes = {part: prefixes[part] or own[part] for part in PARTS}
        languages = [config.source or corpus.source, config.target or corpus.target]
    names = [str(language) for language in (languages if config.decodes else languages[1:])]
    files = {part: [side_file(prefixes[part], language) for language in names] for part in PARTS}
    # The small texts go first, so that their faults show at once.
    sides = {
        part: read_sides(files[part], config.data.normalizer(), config.data.encoding) for part in PARTS[::-1]
    }
    lines = {part: len(sides[part][0]) for part in PARTS}
    for part in PARTS[1:]:
        sides[part] = [side.select(slice(config.max_sentences)) for side in sides[part]]
        for side, path in zip(sides[part], files[part], strict=True):
            require_short(side, path)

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
    return Texts(names, sides, files, kept, dropped, lines)
