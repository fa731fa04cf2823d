"""Settings of an n-gram model."""

import re
from dataclasses import KW_ONLY

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.machine import free_memory
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.sources import Text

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


class NgramConfig(Settings, prefix="ngram."):
    """Settings of an n-gram model: the `ngram.*` keys.

    Example:
        >>> config = rnnlm_jax.NgramConfig(order=4, smoothing="witten_bell", min_counts=[1, 1, 2])
        >>> [config.min_count(order) for order in (1, 2, 3, 4)]
        [1, 1, 2, 2]
    """

    order: int = setting(5, "The longest n-gram.", low=1, high=MAX_ORDER)
    smoothing: str = setting("modified_kneser_ney", "How counts become probabilities.", choices=SMOOTHINGS)
    min_counts: list[int] = setting(
        [1], "The least count that is kept in each order. It begins with 1, and the last holds for the rest."
    )
    discount: float | None = setting(
        None,
        "For the smoothings with one discount. By default, it is estimated for each order.",
        above=0,
        below=1,
    )
    delta: float | None = setting(
        None, "What additive smoothing adds to a count, by default 1.", low=1e-9, high=10**9
    )

    def check(self) -> None:
        super().check()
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
        if self.delta is not None:
            users = "left out: only additive and additive_plain use it"
            require(self.smoothing.startswith("additive"), "ngram.delta", self.delta, users)

    def min_count(self, order: int) -> int:
        """The least count that an n-gram of this order needs to be kept."""
        return self.min_counts[min(order, len(self.min_counts)) - 1]


class NgramArguments(Arguments):
    data: DataConfig = section(DataConfig, "The texts, and how to read them.")
    ngram: NgramConfig = section(NgramConfig, "The order and smoothing.")
    out: PathLike | None = out_setting("the model")
    _: KW_ONLY
    arpa: PathLike | None = setting(None, "An ARPA file to write as well.")
    vocabulary: LanguageModel | Text | None = setting(
        None,
        "A list of the words to know, or a model whose words to use. By default, the text's.",
        is_input=True,
    )
    memory: str | int | None = setting(
        None,
        "The most to use for building, such as `500M` or `2G`, in powers of 1,024; at least `32M`. The "
        "rest is sorted on disk. By default, half of what is free.",
    )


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
