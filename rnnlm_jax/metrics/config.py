"""How translations and references become words."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.text.reading import check_encoding

TOKENIZERS = ("none", "13a", "intl", "zh", "char")


@dataclass
class MetricOptions:
    """The keys of these names; docs/configuration.md describes each."""

    tokenize: str = "none"
    lowercase: bool = False
    ignore_punctuation: bool = False
    keyed: bool | None = None
    num_refs: int = 1
    refs_encoding: str | None = None

    def check(self) -> None:
        require(self.tokenize in TOKENIZERS, "tokenize", self.tokenize, "one of " + ", ".join(TOKENIZERS))
        require_range("num_refs", self.num_refs, 1, 1000)
        check_encoding(self.refs_encoding or "utf-8", "refs_encoding")

    def words(self, line: str) -> list[str]:
        """Split at any Unicode space, as sacreBLEU does."""
        line = line.lower() if self.lowercase else line
        words = (line if self.tokenize == "none" else _tokenizer(self.tokenize)(line)).split()
        if self.ignore_punctuation:
            return [word for word in words if not all(unicodedata.category(c)[0] == "P" for c in word)]
        return words


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    from sacrebleu.metrics import BLEU  # It is slow to import.

    return BLEU(tokenize=name).tokenizer
