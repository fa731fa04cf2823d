"""Settings of an n-gram model."""

import re
from dataclasses import dataclass, field

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.machine import free_memory

MAX_ORDER = 64
_LEAST_MEMORY = 32 << 20
SMOOTHINGS = (
    "modified_kneser_ney",
    "kneser_ney",
    "kneser_ney_backoff",
    "witten_bell",
    "jelinek_mercer",
    "good_turing",
    "absolute_discounting",
    "additive",
    "additive_plain",
)
_WITH_ONE_DISCOUNT = ("kneser_ney", "kneser_ney_backoff", "absolute_discounting")


@dataclass
class NgramConfig:
    """Settings of an n-gram model: the `ngram.*` keys.

    Attributes:
        order: The longest n-gram, from 1 to 64.
        smoothing: `modified_kneser_ney`, `kneser_ney`, `kneser_ney_backoff`, `witten_bell`, `jelinek_mercer`,
            `good_turing`, `absolute_discounting`, `additive` or `additive_plain`.
        min_counts: The least count that is kept in each order. It begins with 1; the last holds for the rest.
        discount: Between 0 and 1, for the smoothings with one discount. None estimates it for each order.
        delta: What the additive smoothings add to each count. None is 1.

    Example:
        >>> config = rnnlm_jax.NgramConfig(order=4, smoothing="witten_bell", min_counts=[1, 1, 2])
        >>> [config.min_count(order) for order in (1, 2, 3, 4)]
        [1, 1, 2, 2]
    """

    order: int = 5
    smoothing: str = "modified_kneser_ney"
    min_counts: list[int] = field(default_factory=lambda: [1])
    discount: float | None = None
    delta: float | None = None

    def check(self) -> None:
        require_range("ngram.order", self.order, 1, MAX_ORDER)
        known = self.smoothing in SMOOTHINGS
        require(known, "ngram.smoothing", self.smoothing, "one of " + ", ".join(SMOOTHINGS))
        require(
            list(self.min_counts[:1]) == [1] and min(self.min_counts) >= 1,
            "ngram.min_counts",
            self.min_counts,
            "a count of at least 1 for each order, such as [1,1,2], and begin with 1: "
            "data.min_count cuts rare words",
        )
        if self.discount is not None:
            users = f"left out: only {', '.join(_WITH_ONE_DISCOUNT)} use it"
            require(self.smoothing in _WITH_ONE_DISCOUNT, "ngram.discount", self.discount, users)
            require(0 < self.discount < 1, "ngram.discount", self.discount, "above 0 and below 1")
        if self.delta is not None:
            users = "left out: only additive and additive_plain use it"
            require(self.smoothing.startswith("additive"), "ngram.delta", self.delta, users)
            require_range("ngram.delta", self.delta, 1e-9, 10**9)

    def min_count(self, order: int) -> int:
        """The least count that an n-gram of this order needs to be kept."""
        return self.min_counts[min(order, len(self.min_counts)) - 1]


def memory_budget(memory: str | int | None) -> int:
    """The bytes that `memory=` stands for, but at most half of those that are free."""
    spare = max(free_memory() // 2, _LEAST_MEMORY)
    if memory is None:
        return spare
    size = memory
    if isinstance(memory, str):
        typed = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([KMGT])(?:I?B)?", memory.strip().upper(), re.ASCII)
        require(typed is not None, "memory", memory, "a size with its unit, such as 500M or 2G")
        assert typed is not None
        size = int(min(float(typed[1]) * 1024 ** (1 + "KMGT".index(typed[2])), 2**63))
    require(int(size) >= _LEAST_MEMORY, "memory", memory, "at least 32M")
    return min(int(size), spare)
