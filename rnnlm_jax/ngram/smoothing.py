"""What each smoothing leaves an n-gram of its context's probability. Equations are Peris's (2014)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.ngram.config import NgramConfig

# SRILM takes a smaller probability for 0.
NEGLIGIBLE = 3e-6
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_GOOD_TURING_LARGEST = 7


@dataclass(frozen=True, eq=False)
class Piece:
    """Some contexts, with all their n-grams."""

    counts: np.ndarray  # plain, or Kneser-Ney's
    parents: np.ndarray  # each n-gram's context
    contexts: int
    first_with_start: int  # the n-grams from here on begin with <s>

    def sum_by_context(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.parents, values, self.contexts).astype(np.float64, copy=False)

    @cached_property
    def totals(self) -> np.ndarray:
        """For each n-gram, the sum of the counts in its context."""
        return self.sum_by_context(self.counts)[self.parents]


# Each n-gram's share of its context's probability.
Shares = Callable[[Piece], np.ndarray]


@dataclass(frozen=True, eq=False)
class Order:
    """What a smoothing knows of a whole order."""

    n: int
    config: NgramConfig
    counts_of_counts: np.ndarray  # how many of its n-grams have each count
    vocabulary_size: int
    last_in_lmplz: tuple[int, int] | None = None  # that n-gram's plain count, and Kneser-Ney's
    weight: float = 1.0  # Jelinek-Mercer's
    warns: bool = True

    def fall_back(self, *discounts: float) -> Shares:
        if self.warns and self.counts_of_counts.any():
            ones, twos, threes = self.counts_of_counts[1:4]
            substitute = ", ".join(f"{d:g}" for d in discounts) or "one unseen word in each context"
            warn(
                f"The discounts of order {self.n} cannot be estimated: {ones:,}, {twos:,} and {threes:,} of "
                f"its {self.counts_of_counts[1:].sum():,} n-grams have counts of 1, 2 and 3. Falling back "
                f"to {substitute}. A tiny text, characters or a capped vocabulary can cause this; "
                "ngram.smoothing=witten_bell needs no discounts."
            )
        return _less(*discounts)


def counts_of_counts(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """How many n-grams have each count from 0 to the largest that matters, and then how many have more."""
    size = _GOOD_TURING_LARGEST + 3
    tallies = (np.bincount(np.minimum(counts, size - 1), minlength=size) for counts in blocks)
    return sum(tallies, np.zeros(size, np.int64))


def _less(*discounts: float) -> Shares:
    """Relative frequencies after `discounts` for counts of 1, 2, ...; the last holds for all others."""
    return lambda piece: (
        (piece.counts - np.array([0, *discounts]).take(piece.counts, mode="clip")) / piece.totals
    )


def _three_discounts(order: Order) -> Shares:
    """Chen and Goodman's modified Kneser-Ney."""
    n = order.counts_of_counts[:5].copy()
    if order.last_in_lmplz is not None:
        # lmplz tallies one n-gram by its plain count. On a small text that moves the perplexity.
        n += np.arange(5) == order.last_in_lmplz[0]
        n -= np.arange(5) == order.last_in_lmplz[1]
    if n[1:4].all():
        count = np.arange(1, 4)
        discounts = count - (count + 1) * n[1] / (n[1] + 2 * n[2]) * n[2:] / n[1:4]
        if (discounts > NEGLIGIBLE).all():
            return _less(*discounts)
    return order.fall_back(*_FALLBACK_DISCOUNTS)


def _one_discount(order: Order) -> Shares:
    """Absolute discounting and, on Kneser-Ney's counts, eq. 2.11."""
    if order.config.discount is not None:
        return _less(order.config.discount)
    ones, twos = order.counts_of_counts[1:3]
    return _less(ones / (ones + 2 * twos)) if ones and twos else order.fall_back(_FALLBACK_DISCOUNTS[0])


def _witten_bell(order: Order) -> Shares:
    return lambda piece: piece.counts / (piece.totals + piece.sum_by_context(piece.counts > 0)[piece.parents])


def _jelinek_mercer(order: Order) -> Shares:
    """Eq. 2.7."""
    return lambda piece: order.weight * piece.counts / piece.totals


def _good_turing(order: Order) -> Shares:
    """Katz's discounts. As in SRILM, unigrams, large counts and those whose discount is absurd keep all."""
    if order.n == 1:
        return _less()
    n = order.counts_of_counts[:-1]
    largest = int(max(np.flatnonzero(n), default=1)) - 1
    count = np.arange(1, largest + 1)
    with np.errstate(all="ignore"):
        turing = (count + 1) * n[count + 1] / (count * n[count])
        undiscounted = (largest + 1) * n[largest + 1] / n[1]
        kept = (turing - undiscounted) / (1 - undiscounted)
    usable = (kept > NEGLIGIBLE) & (kept < 1) & (turing <= 1)
    if not usable.any():
        return order.fall_back()
    return _less(*np.where(usable, count * (1 - kept), 0), 0)


def _additive(order: Order) -> Shares:
    delta = order.config.delta or 1.0
    added = delta * order.vocabulary_size
    return lambda piece: (piece.counts + delta * (piece.counts > 0)) / (piece.totals + added)


def _additive_plain(order: Order) -> Shares:
    """Eq. 2.6, which mixes the longest context with the uniform distribution. Shorter ones pass that on."""

    def shares_of(piece: Piece) -> np.ndarray:
        shares = piece.counts / (piece.totals + (order.config.delta or 1.0) * order.vocabulary_size)
        if order.n < order.config.order:
            shares[: piece.first_with_start] = 0
        return shares

    return shares_of


@dataclass(frozen=True)
class Smoothing:
    """The rest of a context's probability goes to all words if it `interpolates`, else to unseen ones."""

    shares: Callable[[Order], Shares]
    interpolates: bool
    kneser_ney_counts: bool = False
    # lmplz keeps a share for unknown words.
    follows_lmplz: bool = False
    # SRILM cuts off by Kneser-Ney's counts, and gives what it cuts to the unseen words alone.
    follows_srilm: bool = False


BY_NAME = {
    "modified_kneser_ney": Smoothing(_three_discounts, True, kneser_ney_counts=True, follows_lmplz=True),
    "kneser_ney": Smoothing(_one_discount, True, kneser_ney_counts=True, follows_srilm=True),
    "kneser_ney_backoff": Smoothing(_one_discount, False, kneser_ney_counts=True, follows_srilm=True),
    "witten_bell": Smoothing(_witten_bell, True, follows_srilm=True),
    "jelinek_mercer": Smoothing(_jelinek_mercer, True),
    "good_turing": Smoothing(_good_turing, False, follows_srilm=True),
    "absolute_discounting": Smoothing(_one_discount, True, follows_srilm=True),
    "additive": Smoothing(_additive, False, follows_srilm=True),
    "additive_plain": Smoothing(_additive_plain, True),
}
