"""How translations and references become words."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.text.reading import check_encoding

# By tokeniser, what it needs beside sacreBLEU.
_PACKAGES = {"ja-mecab": "'sacrebleu[ja]'", "ko-mecab": "'sacrebleu[ko]'"}
# Sphinx's transcripts have these, and no recogniser is scored on them.
_MARKS = re.compile(r"(?<!\S)(?:</?s>|<sil>)(?!\S)")


@dataclass
class MetricOptions:
    """How translations and references are read and split into words for the metrics.

    Attributes:
        tokenize: Any of sacreBLEU's tokenisers, such as `none`, `13a`, `zh`, `ja-mecab` or `flores200`.
            `auto` chooses from the references: `none` if they are tokenised, `13a` if raw, and `zh` for
            Chinese.
        lowercase: Ignore case. None counts it, and refuses texts of which only one side has capitals.
        ignore_punctuation: Drop tokens that are only punctuation, after any tokenising.
        keyed: Whether each line has an utterance id. None decides from the lines.
        num_refs: How many references each line of a file holds, between tabs.
        refs_encoding: The references' encoding. None is that of the translations.
        verbatim: Score the lines even if they look like a table, JSON or XML, or only one side has subwords.

    Example:
        >>> options = rnnlm_jax.MetricOptions(tokenize="13a", lowercase=True, ignore_punctuation=True)
        >>> options.words("A quiet room, please.")
        ['a', 'quiet', 'room', 'please']
    """

    tokenize: str = "auto"
    lowercase: bool | None = None
    ignore_punctuation: bool = False
    keyed: bool | None = None
    num_refs: int = 1
    refs_encoding: str | None = None
    verbatim: bool = False

    def check(self) -> None:
        if self.tokenize not in ("auto", "none"):
            _tokenizer(self.tokenize)
        require_range("num_refs", self.num_refs, 1, 1000)
        check_encoding(self.refs_encoding or "utf-8", "refs_encoding")

    def words(self, line: str) -> list[str]:
        """Normalise a line and split it into words, at any Unicode space as sacreBLEU does."""
        line = composed(line.lower() if self.lowercase else line)
        words = (line if self.tokenize in ("auto", "none") else _tokenizer(self.tokenize)(line)).split()
        if self.ignore_punctuation:
            return [word for word in words if not all(unicodedata.category(c)[0] == "P" for c in word)]
        return words

    def characters(self, line: str, has_spaces: bool) -> str:
        """A line as the character error rate reads it: without the spaces that a tokeniser would add."""
        words = self.words(line) if self.ignore_punctuation else replace(self, tokenize="none").words(line)
        return (" " if has_spaces else "").join(words)


def composed(line: str) -> str:
    """With composed accents (NFC), and without sentence marks."""
    line = unicodedata.normalize("NFC", line).replace("\0", " ")
    return _MARKS.sub("", line) if "<" in line else line


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    from sacrebleu.metrics import BLEU  # It is slow to import.

    require(name in BLEU.TOKENIZERS, "tokenize", name, "auto, or one of " + ", ".join(BLEU.TOKENIZERS))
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
