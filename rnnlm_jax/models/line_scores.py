"""The figures that `rnnlm-eval` can give for each line of a text."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import require
from rnnlm_jax.text.encoded_lines import EncodedLines
from rnnlm_jax.text.vocabulary import OOV_ID

COLUMNS = (
    "log10_prob",
    "tokens",
    "oovs",
    "perplexity",
    "perplexity_with_oov",
    "cross_entropy",
    "difference",
    "text",
)


class LineScores:
    """A block of lines under one model. An empty line's means are infinite, so that it sorts last."""

    def __init__(self, lines: EncodedLines, log10_probs: np.ndarray) -> None:
        self.lines = lines
        self.log10_probs = log10_probs

    @cached_property
    def log10_prob(self) -> np.ndarray:
        return self._sums(self.log10_probs)

    @property
    def tokens(self) -> np.ndarray:
        return self.lines.lengths

    @cached_property
    def oovs(self) -> np.ndarray:
        return self._sums(self.lines.ids == OOV_ID).astype(np.int64)

    @property
    def perplexity(self) -> np.ndarray:
        known = self._sums(np.where(self.lines.ids == OOV_ID, 0, self.log10_probs))
        return 10 ** _mean(-known, self.tokens - self.oovs)

    @property
    def perplexity_with_oov(self) -> np.ndarray:
        return 10 ** _mean(-self.log10_prob, self.tokens)

    @property
    def cross_entropy(self) -> np.ndarray:
        """In bits per token, with unknown words."""
        return _mean(-self.log10_prob, self.tokens) / math.log10(2)

    def _sums(self, per_token: np.ndarray) -> np.ndarray:
        return np.bincount(self._line_of_token, per_token, len(self.tokens)).astype(np.float64)

    @cached_property
    def _line_of_token(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.tokens)), self.tokens)


def checked_columns(columns: Sequence[str] | None, has_general_lm: bool) -> list[str]:
    if columns is None:
        return ["difference" if has_general_lm else "log10_prob"]
    shown = f"[{','.join(columns)}]"
    require(
        len(columns) > 0 and set(columns) <= set(COLUMNS), "columns", shown, f"some of {', '.join(COLUMNS)}"
    )
    advice = (
        "a list with difference, to use general_lm="
        if has_general_lm
        else "without difference, or come with general_lm="
    )
    require(("difference" in columns) == has_general_lm, "columns", shown, advice)
    return list(columns)


def formatted_lines(columns: Sequence[str], scores: LineScores, general: LineScores | None) -> Iterator[str]:
    """A line of output for each line of the block, with tabs between the `columns`."""

    def column(name: str) -> Iterator[str]:
        if name == "text":
            return iter(scores.lines.text.split("\n"))
        if name == "difference":
            assert general is not None
            values = np.full(len(scores.tokens), np.inf)
            has_words = (scores.tokens > 0) & (general.tokens > 0)
            np.subtract(scores.cross_entropy, general.cross_entropy, out=values, where=has_words)
        else:
            values = getattr(scores, name)
        shown: Callable[[Any], str] = "{:.6f}".format if values.dtype.kind == "f" else str
        return map(shown, values.tolist())

    return ("\t".join(row) + "\n" for row in zip(*map(column, columns), strict=True))


def _mean(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(totals, counts, out=np.full(len(totals), np.inf), where=counts > 0)
