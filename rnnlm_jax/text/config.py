"""Settings that say which text to use and how to read it."""

from dataclasses import dataclass, field, replace

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.files import absolute_path
from rnnlm_jax.text.reading import Normalizer, check_encoding
from rnnlm_jax.text.sources import TAKES_LINES, as_file


@dataclass
class DataConfig:
    """Which texts to use, and how to read them: the `data.*` keys. A file has one sentence a line.

    A list of strings may take the place of any file.

    Attributes:
        train: The training file.
        valid: The validation file. Where one is needed and this is None, part of `train` is held out.
        test: The test file, if any.
        corpus: A named corpus, such as `demo` or `ptb`, to use when `train` is None.
        encoding: Any of Python's text encodings, or `utf-8-mac`, which composes accents.
        lowercase: Lower-case the text.
        tokenize: `none` splits at spaces and tabs; `13a` applies sacreBLEU's default tokeniser.
        min_count: Words that occur less often in `train` become `<unk>`.
        max_vocabulary: The most words to keep, counting `</s>` and `<unk>`.

    Example:
        >>> data = rnnlm_jax.DataConfig(train="train.txt", max_vocabulary=5)
        >>> rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(2, "witten_bell")).model.vocabulary.words
        ('</s>', '<unk>', 'a', 'room', '.')
    """

    train: str | None = field(default=None, metadata=TAKES_LINES)
    valid: str | None = field(default=None, metadata=TAKES_LINES)
    test: str | None = field(default=None, metadata=TAKES_LINES)
    corpus: str | None = None
    encoding: str = "utf-8"
    lowercase: bool = False
    tokenize: str = "none"
    min_count: int = 1
    max_vocabulary: int | None = None

    def check(self) -> None:
        check_encoding(self.encoding)
        require(self.tokenize in ("none", "13a"), "data.tokenize", self.tokenize, "none or 13a")
        require_range("data.min_count", self.min_count, 1)
        require_range("data.max_vocabulary", self.max_vocabulary, 3)

    def normalizer(self) -> Normalizer:
        return Normalizer(self.lowercase, self.tokenize)

    def absolute(self) -> "DataConfig":
        """With paths that hold from any working folder, and with files in the place of lists of strings."""
        train, valid, test = (
            absolute_path(as_file(getattr(self, split), f"data.{split}", self.encoding))
            for split in ("train", "valid", "test")
        )
        return replace(self, train=train, valid=valid, test=test)
