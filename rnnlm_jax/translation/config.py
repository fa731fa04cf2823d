"""Settings of the translator."""

from rnnlm_jax.core.errors import require
from rnnlm_jax.core.settings import Settings, setting

# A hypothesis's coverage past its first gap is held in 64 bits.
MAX_DISTORTION = 30
MAX_PHRASE_LENGTH = 30
# A jump can span two patterns.
MAX_PATTERN_LENGTH = MAX_DISTORTION // 2


class AlignConfig(Settings, prefix="align."):
    ibm1: int = setting(5, "Rounds of EM under IBM model 1.", low=1, high=1000)
    ibm2: int = setting(0, "Then, under IBM model 2.", low=0, high=1000)
    hmm: int = setting(5, "Then, under the HMM.", low=0, high=1000)
    file: str | None = setting(None, "Your word alignments, in their place.", is_input=True)


class PhraseConfig(Settings, prefix="phrases."):
    max_length: int = setting(7, "Words on either side of a phrase pair.", low=1, high=MAX_PHRASE_LENGTH)
    smoothing: str = setting(
        "kneser_ney", "Of the pairs' relative frequencies.", choices=("kneser_ney", "none")
    )
    table: str | None = setting(None, "Your phrase table, in Moses's format.", is_input=True)
    reordering_table: str | None = setting(None, "Its reordering table.", is_input=True)

    def check(self) -> None:
        super().check()
        usable = self.reordering_table is None or self.table is not None
        require(usable, "phrases.reordering_table", self.reordering_table, "left out without phrases.table")


class TupleConfig(Settings, prefix="tuples."):
    order: int = setting(4, "Of the n-grams of tuples and of words.", low=2, high=20)
    max_pattern: int = setting(8, "The most words in a reordering pattern.", low=1, high=MAX_PATTERN_LENGTH)
    min_share: float = setting(
        0.02,
        "A pattern is kept if its tags were reordered so in this share of their occurrences.",
        low=0,
        high=1,
    )
    classes: int = setting(50, "Word classes, which serve as the patterns' tags.", low=2, high=5000)
    tags: str | None = setting(None, "In their place, the suffix of your tags' files.")


class DecoderConfig(Settings, prefix="decoder."):
    beam: int = setting(100, "Hypotheses kept for each number of covered words.", low=1, high=100_000)
    distortion_limit: int = setting(
        6, "With phrases, the longest jump. 0 is monotone.", low=0, high=MAX_DISTORTION
    )
    options: int = setting(20, "Translations tried for each source phrase.", low=1, high=10_000)
