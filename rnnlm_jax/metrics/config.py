"""How translations and references become words."""

import unicodedata
from dataclasses import dataclass

from rnnlm_jax.errors import require
from rnnlm_jax.text.reading import tokenizer_13a


@dataclass
class MetricOptions:
    """The keys of these names; docs/configuration.md describes each."""

    tokenize: str = "none"
    lowercase: bool = False
    ignore_punctuation: bool = False

    def check(self) -> None:
        require(self.tokenize in ("none", "13a"), "tokenize", self.tokenize, "none or 13a")

    def words(self, line: str) -> list[str]:
        """Split at any Unicode space, as sacreBLEU does."""
        line = line.lower() if self.lowercase else line
        words = (tokenizer_13a()(line) if self.tokenize == "13a" else line).split()
        if self.ignore_punctuation:
            return [word for word in words if not all(unicodedata.category(c)[0] == "P" for c in word)]
        return words
