"""What each smoothing leaves an n-gram of its context's probability. Equations are Peris's (2014)."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rnnlm_jax.ngram.config import NgramConfig
from rnnlm_jax.ngram.counting import Counts

log = logging.getLogger(__name__)

# SRILM takes a smaller probability for 0.
NEGLIGIBLE = 3e-6
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_GOOD_TURING_LARGEST = 7


@dataclass(frozen=True, eq=False)
class Order:
    """One order of a model, as a smoothing sees it."""

    n: int
    config: NgramConfig
    level: Counts
    counts: np.ndarray  # the level's own, or Kneser-Ney's
    contexts: int
    vocabulary_size: int
    first_with_start: int  # the n-grams from here on begin with <s>
    last_in_lmplz: int | None = None
    weight: float = 1.0  # Jelinek-Mercer's

    def sum_by_context(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.level.parents, values, self.contexts).astype(np.float64, copy=False)

    @cached_property
    def totals(self) -> np.ndarray:
        """For each n-gram, the sum of the counts in its context."""
        return self.sum_by_context(self.counts)[self.level.parents]

    def counts_of_counts(self, largest: int) -> np.ndarray:
        """How many n-grams have each count from 0 to `largest`."""
        return np.bincount(np.minimum(self.counts, largest + 1), minlength=largest + 2)[:-1]

    def less(self, *discounts: float) -> np.ndarray:
        """Relative frequencies after `discounts` for counts of 1, 2, ...; the last holds for all others."""
        return (self.counts - np.array([0, *discounts]).take(self.counts, mode="clip")) / self.totals

    def fall_back(self, *discounts: float) -> np.ndarray:
        if len(self.counts):
            ones, twos, threes = self.counts_of_counts(3)[1:]
            substitute = ", ".join(f"{d:g}" for d in discounts) or "one unseen word in each context"
            log.warning(
                f"The discounts of order {self.n} cannot be estimated: {ones:,}, {twos:,} and {threes:,} of "
                f"its {np.count_nonzero(self.counts):,} n-grams have counts of 1, 2 and 3. Falling back to "
                f"{substitute}. A tiny text, characters or a "
                "capped vocabulary can cause this; ngram.smoothing=witten_bell needs no discounts."
            )
        return self.less(*discounts)


def _three_discounts(order: Order) -> np.ndarray:
    """Chen and Goodman's modified Kneser-Ney."""
    having = order.counts_of_counts(4)
    if (last := order.last_in_lmplz) is not None:
        # lmplz tallies one n-gram by its plain count. On a small text that moves the perplexity.
        having += np.arange(5) == order.level.counts[last]
        having -= np.arange(5) == order.counts[last]
    if having[1:4].all():
        count = np.arange(1, 4)
        discounts = count - (count + 1) * having[1] / (having[1] + 2 * having[2]) * having[2:] / having[1:4]
        if (discounts > NEGLIGIBLE).all():
            return order.less(*discounts)
    return order.fall_back(*_FALLBACK_DISCOUNTS)


def _one_discount(order: Order) -> np.ndarray:
    """Absolute discounting and, on Kneser-Ney's counts, eq. 2.11."""
    if order.config.discount is not None:
        return order.less(order.config.discount)
    _, ones, twos = order.counts_of_counts(2)
    return order.less(ones / (ones + 2 * twos)) if ones and twos else order.fall_back(_FALLBACK_DISCOUNTS[0])


def _witten_bell(order: Order) -> np.ndarray:
    return order.counts / (order.totals + order.sum_by_context(order.counts > 0)[order.level.parents])


def _jelinek_mercer(order: Order) -> np.ndarray:
    """Eq. 2.7."""
    return order.weight * order.counts / order.totals


def _good_turing(order: Order) -> np.ndarray:
    """Katz's discounts. As in SRILM, unigrams, large counts and those whose discount is absurd keep all."""
    if order.n == 1:
        return order.less()
    having = order.counts_of_counts(_GOOD_TURING_LARGEST + 1)
    largest = int(max(np.flatnonzero(having), default=1)) - 1
    count = np.arange(1, largest + 1)
    with np.errstate(all="ignore"):
        turing = (count + 1) * having[count + 1] / (count * having[count])
        undiscounted = (largest + 1) * having[largest + 1] / having[1]
        kept = (turing - undiscounted) / (1 - undiscounted)
    usable = (kept > NEGLIGIBLE) & (kept < 1) & (turing <= 1)
    if not usable.any():
        return order.fall_back()
    return order.less(*np.where(usable, count * (1 - kept), 0), 0)


def _additive(order: Order) -> np.ndarray:
    delta = order.config.delta or 1.0
    return (order.counts + delta * (order.counts > 0)) / (order.totals + delta * order.vocabulary_size)


def _additive_plain(order: Order) -> np.ndarray:
    """Eq. 2.6, which mixes the longest context with the uniform distribution. Shorter ones pass that on."""
    shares = order.counts / (order.totals + (order.config.delta or 1.0) * order.vocabulary_size)
    if order.n < order.config.order:
        shares[: order.first_with_start] = 0
    return shares


@dataclass(frozen=True)
class Smoothing:
    """The rest of a context's probability goes to all words if it `interpolates`, else to unseen ones."""

    shares: Callable[[Order], np.ndarray]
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
