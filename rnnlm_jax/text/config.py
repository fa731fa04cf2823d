"""Settings that say which text to use and how to read it."""

import re
from dataclasses import dataclass, field, replace

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.files import absolute_path, user_path
from rnnlm_jax.text.moses import language_code
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import check_encoding
from rnnlm_jax.text.sources import TAKES_LINES, as_file
from rnnlm_jax.text.subwords import MAX_PIECES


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
        tokenize: `none` splits at spaces; `13a` applies sacreBLEU's default tokeniser; `moses`
            applies Moses's, and truecases unless `lowercase` is set.
        min_count: Words that occur less often in `train` become `<unk>`.
        max_vocabulary: The most words to keep, counting `</s>` and `<unk>`.
        language: The language whose rules `moses` follows, such as `fr`. None is English.
        truecaser: For `moses`, a truecasing model in Moses's format, or the folder of a model that has one.
            By default, one is learned from `train`.
        subwords: The size of a SentencePiece model to learn from `train`; or a `.model` file, or the folder
            of a model that has one.
        verbatim: Read the lines as text even if they look like JSON, XML, a table, transcripts with ids, or
            a script that has no spaces.
        max_oov: The largest share of the words of `valid` or `test` that `train` may lack. 1 also allows
            those texts to be in another case.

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
    language: str | None = None
    truecaser: str | None = None
    subwords: int | str | None = None
    verbatim: bool = False
    max_oov: float = 0.5

    def check(self) -> None:
        check_encoding(self.encoding)
        require(
            self.tokenize in ("none", "13a", "moses"), "data.tokenize", self.tokenize, "none, 13a or moses"
        )
        require_range("data.max_oov", self.max_oov, 0, 1)
        advice = "left out, or given with data.tokenize=moses and without data.lowercase"
        require(self.truecases or self.truecaser is None, "data.truecaser", self.truecaser, advice)
        require_range("data.subwords", self.subword_count, 4, MAX_PIECES)
        require_range("data.min_count", self.min_count, 1)
        require_range("data.max_vocabulary", self.max_vocabulary, 3)

    @property
    def truecases(self) -> bool:
        return self.tokenize == "moses" and not self.lowercase

    @property
    def subword_count(self) -> int | None:
        """The size of the SentencePiece model to learn, unless `subwords` is a path or None."""
        return int(str(self.subwords)) if re.fullmatch(r"-?[0-9]+", str(self.subwords)) else None

    def given_models(self) -> list[str]:
        """The paths in `truecaser` and `subwords`, and the models in any that is a folder."""
        subwords = self.subwords if self.subword_count is None else None
        paths = [user_path(str(path)) for path in (self.truecaser, subwords) if path is not None]
        return [str(file) for path in paths for file in (path, *path.glob("*.model"))]

    def normalizer(self) -> Normalizer:
        """Without the truecaser and the subwords, which are learned or read from files."""
        language = language_code(self.language) if self.language and self.tokenize == "moses" else None
        return Normalizer(self.lowercase, self.tokenize, language)

    def absolute(self) -> "DataConfig":
        """With paths that hold from any working folder, and with files in the place of lists of strings."""
        train, valid, test = (
            absolute_path(as_file(getattr(self, split), f"data.{split}", self.encoding))
            for split in ("train", "valid", "test")
        )
        subwords = self.subword_count or (self.subwords and absolute_path(str(self.subwords)))
        truecaser = absolute_path(self.truecaser)
        return replace(self, train=train, valid=valid, test=test, truecaser=truecaser, subwords=subwords)
