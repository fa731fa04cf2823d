"""How translations and references become words."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.text.reading import check_encoding

# By tokeniser, what it needs beside sacreBLEU.
_PACKAGES = {"ja-mecab": "'sacrebleu[ja]'", "ko-mecab": "'sacrebleu[ko]'"}


@dataclass
class MetricOptions:
    """How translations and references are read and split into words for the metrics.

    Attributes:
        tokenize: Any of sacreBLEU's tokenisers, such as `none`, `13a`, `zh`, `ja-mecab` or `flores200`.
        lowercase: Ignore case.
        ignore_punctuation: Drop tokens that are only punctuation, after any tokenising.
        keyed: Whether each line has an utterance id. None decides from the lines.
        num_refs: How many references each line of a file holds, between tabs.
        refs_encoding: The references' encoding. None is that of the translations.

    Example:
        >>> options = rnnlm_jax.MetricOptions(tokenize="13a", lowercase=True, ignore_punctuation=True)
        >>> options.words("A quiet room, please.")
        ['a', 'quiet', 'room', 'please']
    """

    tokenize: str = "none"
    lowercase: bool = False
    ignore_punctuation: bool = False
    keyed: bool | None = None
    num_refs: int = 1
    refs_encoding: str | None = None

    def check(self) -> None:
        if self.tokenize != "none":
            _tokenizer(self.tokenize)
        require_range("num_refs", self.num_refs, 1, 1000)
        check_encoding(self.refs_encoding or "utf-8", "refs_encoding")

    def words(self, line: str) -> list[str]:
        """Normalise a line and split it into words, at any Unicode space as sacreBLEU does."""
        line = line.lower() if self.lowercase else line
        words = (line if self.tokenize == "none" else _tokenizer(self.tokenize)(line)).split()
        if self.ignore_punctuation:
            return [word for word in words if not all(unicodedata.category(c)[0] == "P" for c in word)]
        return words


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    from sacrebleu.metrics import BLEU  # It is slow to import.

    require(name in BLEU.TOKENIZERS, "tokenize", name, "one of " + ", ".join(BLEU.TOKENIZERS))
    try:
        return BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError, OSError) as error:
        if name in _PACKAGES or isinstance(error, ImportError):
            advice = f"needs more packages: pip install {_PACKAGES.get(name, 'sentencepiece')}"
        else:
            advice = (
                f"needs a SentencePiece model, which sacreBLEU could not download or open ({error}). Copy it "
                "from another machine into ~/.sacrebleu/models, or $SACREBLEU/models."
            )
        raise UserError(f"tokenize={name} {advice}") from error
