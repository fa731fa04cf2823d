"""How perplexity is counted."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from rnnlm_jax.lm.protocols import LanguageModel, direction_of
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

if TYPE_CHECKING:
    from rnnlm_jax.text.corpus import Corpus

Block = TypeVar("Block")


def measure_for(direction: str) -> str:
    """The figure's name. A bidirectional model's word probabilities do not multiply to the sentence's."""
    return "pseudo_perplexity" if direction == "both" else "perplexity"


def spoken(measure: str) -> str:
    """A measure's name as it is written in prose."""
    return measure.replace("_", "-")


@dataclass(frozen=True)
class Perplexity:
    """A text's total log probability, and from it the perplexity per token. Each `</s>` is a token.

    Attributes:
        tokens: All words, known or not, and one `</s>` for each sentence.
        oovs: The tokens outside the model's vocabulary.
        log10_prob: The sum of the log10 probabilities of all tokens but the `oovs`.
        log10_prob_with_oov: The sum over all tokens.
        measure: `perplexity`, or `pseudo_perplexity` for a bidirectional model.
        words: From `evaluate`, the words between the raw text's spaces, and one more for each sentence.
        perplexity: 10 ** (-log10_prob / (tokens - oovs)).
        perplexity_with_oov: 10 ** (-log10_prob_with_oov / tokens).
        word_perplexity: 10 ** (-log10_prob_with_oov / words), by which models of any units compare.

    Example:
        >>> totals = rnnlm_jax.Perplexity(tokens=5, oovs=1, log10_prob=-8.0, log10_prob_with_oov=-15.0)
        >>> totals.perplexity, totals.perplexity_with_oov
        (100.0, 1000.0)
    """

    tokens: int = 0
    oovs: int = 0
    log10_prob: float = 0.0
    log10_prob_with_oov: float = 0.0
    measure: str = "perplexity"
    words: int = field(default=0, compare=False)

    @property
    def perplexity(self) -> float:
        return _power_of_ten(-self.log10_prob / (self.tokens - self.oovs))

    @property
    def perplexity_with_oov(self) -> float:
        return _power_of_ten(-self.log10_prob_with_oov / self.tokens)

    @property
    def word_perplexity(self) -> float | None:
        return _power_of_ten(-self.log10_prob_with_oov / self.words) if self.words else None

    def plus(self, ids: np.ndarray, log10_probs: np.ndarray, words: int = 0) -> "Perplexity":
        """These totals with more tokens counted in."""
        known = ids != OOV_ID
        return Perplexity(
            self.tokens + len(ids),
            self.oovs + int((~known).sum()),
            self.log10_prob + float(log10_probs[known].sum(dtype=np.float64)),
            self.log10_prob_with_oov + float(log10_probs.sum(dtype=np.float64)),
            self.measure,
            self.words + words,
        )

    def as_dict(self) -> dict[str, float]:
        names = ("perplexity", "perplexity_with_oov", "tokens", "oovs", "log10_prob", "log10_prob_with_oov")
        return {name.replace("perplexity", self.measure): getattr(self, name) for name in names}

    def __str__(self) -> str:
        if not self.oovs:
            return f"{self.perplexity:.3f} ({self.tokens:,} tokens with </s>, none unknown)"
        return (
            f"{self.perplexity:.3f} ({self.tokens:,} tokens with </s>, {self.oovs:,} unknown and left out; "
            f"{self.perplexity_with_oov:.3f} with them)"
        )


def score_blocks(
    model: LanguageModel, blocks: Iterable[Block], ids_of: Callable[[Block], np.ndarray]
) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
    """Yield each block of text with its ids and their log10 probabilities."""
    # Not itertools.tee, which holds on to dozens of blocks.
    waiting: deque[tuple[Block, np.ndarray]] = deque()

    def encoded() -> Iterator[np.ndarray]:
        for block in blocks:
            waiting.append((block, ids_of(block)))
            yield waiting[-1][1]

    for log10_probs in model.log10_probs(encoded()):
        yield *waiting.popleft(), log10_probs


def as_counted(model: LanguageModel, ids: np.ndarray) -> np.ndarray:
    """The `ids`, with each `</s>` as an unknown word if the model lacks it."""
    return ids if getattr(model, "knows_end", True) else np.where(ids == END_ID, OOV_ID, ids)


def corpus_perplexity(model: LanguageModel, corpus: "Corpus") -> Perplexity:
    totals = Perplexity(measure=measure_for(direction_of(model)))
    for _, ids, log10_probs in score_blocks(
        model, corpus.blocks(), model.vocabulary.encode(corpus.types).take
    ):
        totals = totals.plus(as_counted(model, ids), log10_probs)
    return totals


def _power_of_ten(exponent: float) -> float:
    return math.inf if exponent > 300 else 10.0**exponent
