"""The other model's probabilities, and the totals that rnnlm prints."""

import math
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.text.reading import existing_file, read_lines, split_words

_RULE = "It needs one probability for each word and each sentence's end, and none for an empty line."


class OtherModel:
    """An `-lm-prob` file: a probability at the start of each line. With no file, all are 0."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._taken = 0
        lines = [] if path is None else read_lines(existing_file(path))
        self._rows = ((n, fields[0]) for n, fields in enumerate(map(split_words, lines), 1) if fields)

    def take(self, count: int) -> np.ndarray:
        if self._path is None:
            return np.zeros(count)
        probabilities = np.array([self._probability(*row) for row in islice(self._rows, count)])
        self._taken += len(probabilities)
        if len(probabilities) < count:
            raise UserError(f"{self._path} has {self._taken:,} probabilities, too few for the text. {_RULE}")
        return probabilities

    def require_end(self) -> None:
        if left := sum(1 for _ in self._rows):
            raise UserError(
                f"{self._path} has {self._taken + left:,} probabilities for {self._taken:,} tokens. {_RULE}"
            )

    def _probability(self, number: int, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= 1:
            raise UserError(
                f"{self._path}, line {number}: {text!r} is no probability. Give them from 0 to 1, not logs."
            )
        return value


@dataclass
class Totals:
    weight: float | None  # the network's, if there is another model
    tokens: int = 0
    sums: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def add(self, net: np.ndarray, other: np.ndarray, mixed: np.ndarray) -> None:
        """Add the log10 probabilities of the tokens that count, under each model and under their mixture."""
        self.tokens += len(net)
        self.sums += [scores.sum(dtype=np.float64) for scores in (net, other, mixed)]

    def mixed(self, net: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The mixture's log10 probabilities, from the network's in log10 and the other model's plain."""
        if self.weight is None:
            return net
        return log10(self.weight * 10.0 ** net.astype(np.float64) + (1 - self.weight) * other)

    def summary(self) -> str:
        with np.errstate(over="ignore"):
            perplexities = 10 ** (-self.sums / self.tokens)
        net, other, mixed = self.sums
        if self.weight is None:
            return f"\ntest log probability: {net:f}\n\nPPL net: {perplexities[0]:f}"
        return (
            f"\ntest log probability: {net:f}\ntest log probability given by other lm: {other:f}\n"
            f"test log probability {self.weight:f}*rnn + {1 - self.weight:f}*other_lm: {mixed:f}\n"
            "\nPPL net: {:f}\nPPL other: {:f}\nPPL combine: {:f}".format(*perplexities)
        )


def log10(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log10(probabilities)
