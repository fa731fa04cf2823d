"""Settings of the translator; docs/configuration.md describes each key."""

from dataclasses import dataclass, field

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.text.sources import TAKES_LINES

# A hypothesis's coverage past its first gap is held in 64 bits.
MAX_DISTORTION = 30
MAX_PHRASE_LENGTH = 30
# A jump can span two patterns.
MAX_PATTERN_LENGTH = MAX_DISTORTION // 2
# For a model within the search.
IN_SEARCH_BEAM, IN_SEARCH_HISTORY = 80, 8


@dataclass
class AlignConfig:
    ibm1: int = 5
    ibm2: int = 0
    hmm: int = 5
    file: str | None = field(default=None, metadata=TAKES_LINES)

    def check(self) -> None:
        require_range("align.ibm1", self.ibm1, 1, 1000)
        require_range("align.ibm2", self.ibm2, 0, 1000)
        require_range("align.hmm", self.hmm, 0, 1000)


@dataclass
class PhraseConfig:
    max_length: int = 7
    smoothing: str = "kneser_ney"
    table: str | None = field(default=None, metadata=TAKES_LINES)
    reordering_table: str | None = field(default=None, metadata=TAKES_LINES)

    def check(self) -> None:
        require_range("phrases.max_length", self.max_length, 1, MAX_PHRASE_LENGTH)
        require(
            self.smoothing in ("kneser_ney", "none"),
            "phrases.smoothing",
            self.smoothing,
            "kneser_ney or none",
        )
        usable = self.reordering_table is None or self.table is not None
        require(usable, "phrases.reordering_table", self.reordering_table, "left out without phrases.table")


@dataclass
class TupleConfig:
    order: int = 4
    max_pattern: int = 8
    min_share: float = 0.02
    classes: int = 50
    tags: str | None = None

    def check(self) -> None:
        require_range("tuples.order", self.order, 2, 20)
        require_range("tuples.max_pattern", self.max_pattern, 1, MAX_PATTERN_LENGTH)
        require_range("tuples.min_share", self.min_share, 0, 1)
        require_range("tuples.classes", self.classes, 2, 5000)


@dataclass
class DecoderConfig:
    beam: int = 100
    distortion_limit: int = 6
    options: int = 20

    def check(self) -> None:
        require_range("decoder.beam", self.beam, 1, 100_000)
        require_range("decoder.distortion_limit", self.distortion_limit, 0, MAX_DISTORTION)
        require_range("decoder.options", self.options, 1, 10_000)
