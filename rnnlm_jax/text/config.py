"""Settings that say which text to use and how to read it."""

import re
from typing import Any

from rnnlm_jax.core.errors import require, require_range
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.core.keys import key_values
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.text.moses import language_code
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import check_encoding
from rnnlm_jax.text.subwords import MAX_PIECES
from rnnlm_jax.text.text_files import TextFiles, open_text


def number_or_name(typed: str) -> int | str:
    return int(typed) if re.fullmatch(r"-?[0-9]+", typed) else typed


def encoding_setting() -> Any:
    return setting(
        "utf-8",
        "The files' encoding: any of Python's, or `utf-8-mac`, which composes accents.",
        key="data.encoding",
    )


def lm_encoding_setting() -> Any:
    return setting("utf-8", "The encoding of an ARPA or rnnlm file.", key="data.lm_encoding")


def field_setting(whose: str = "the text", key: str = "") -> Any:
    return setting(
        None,
        f"The field or column of {whose} in a file of records: its name, or its number from 1. By default, "
        "the one that can only be meant.",
        parse=number_or_name,
        key=key,
    )


def check_field(field: int | str | None, key: str) -> None:
    require(not isinstance(field, int) or field > 0, key, field, "a name, or a column's number from 1 up")


def source_setting() -> Any:
    return setting(None, "The source sentences, one a line, for a model that reads them.", is_input=True)


class SourceConfig(Settings, prefix="data.source."):
    """The source side of an attention model's texts: the `data.source.*` keys. Its lines match the target's.

    Example:
        >>> source = rnnlm_jax.SourceConfig(train="train.es", valid="dev.es")
        >>> rnnlm_jax.DataConfig(train="train.en", valid="dev.en", source=source).source.train
        'train.es'
    """

    train: str | None = setting(None, "For `model=attention`, the source of `data.train`.", is_input=True)
    valid: str | None = setting(None, "That of `data.valid`.", is_input=True)
    test: str | None = setting(None, "That of `data.test`.", is_input=True)
    language: str | None = setting(None, "Whose rules `moses` follows in them. By default, English.")
    field: int | str | None = field_setting("the source")


class DataConfig(Settings, prefix="data."):
    """Which texts to use, and how to read them: the `data.*` keys.

    A text is a file, a glob, a folder, a list of files, or a list of its sentences.

    Example:
        >>> data = rnnlm_jax.DataConfig(train="train.txt", max_vocabulary=5)
        >>> rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(2, "witten_bell")).model.vocabulary.words
        ('</s>', '<unk>', 'a', 'room', '.')
    """

    train: str | None = setting(None, "The training text.", is_input=True)
    valid: str | None = setting(
        None,
        "The validation text. Where one is needed, it is by default held out of training.",
        is_input=True,
    )
    test: str | None = setting(None, "The test text.", is_input=True)
    corpus: str | None = setting(
        None, "A named corpus, such as `ptb`, to use without a training text. Tasks set it."
    )
    encoding: str = encoding_setting()
    lowercase: bool = setting(False, "Lower-case the text.")
    tokenize: str = setting(
        "none",
        "The tokeniser for raw text: sacreBLEU's; Moses's, which also truecases; or one into characters.",
        choices=("none", "13a", "moses", "char"),
    )
    min_count: int = setting(1, "Rarer words become `<unk>`.", low=1)
    max_vocabulary: int | None = setting(None, "The most words to keep, counting `</s>` and `<unk>`.", low=3)
    language: str | None = setting(
        None, "Whose rules `moses` follows, such as `fr` or `en-US`. By default, English."
    )
    truecaser: str | None = setting(
        None,
        "For `moses`, a truecasing model or a model's folder. By default, one is learned.",
        is_input=True,
    )
    subwords: int | str | None = setting(
        None,
        "How many subwords to learn; or a SentencePiece model, subword-nmt's codes or a model's folder. "
        "Automatic for `attention`.",
        is_input=True,
        parse=number_or_name,
    )
    verbatim: bool = setting(
        False, "Take the lines as they stand, even if they look like records or have no spaces."
    )
    max_oov: float = setting(
        0.5,
        "The largest share of the validation or test words that the training text may lack. 1 also allows "
        "another case.",
        low=0,
        high=1,
    )
    source: SourceConfig = section(SourceConfig, "The source side, for an attention model.")
    field: int | str | None = field_setting()

    def check(self) -> None:
        super().check()
        check_encoding(self.encoding)
        advice = "left out, or given with data.tokenize=moses and without data.lowercase"
        require(self.truecases or self.truecaser is None, "data.truecaser", self.truecaser, advice)
        require_range("data.subwords", self.subword_count, 4, MAX_PIECES)
        is_cut_twice = self.tokenize == "char" and self.subwords is not None
        require(not is_cut_twice, "data.subwords", self.subwords, "left out with data.tokenize=char")
        check_field(self.field, "data.field")
        check_field(self.source.field, "data.source.field")

    def text(self, path: PathLike) -> TextFiles:
        return open_text(path, "data", self.encoding, self.field, self.verbatim)

    def require_no_source(self, reason: str) -> None:
        for key, value in key_values(self.source).items():
            require(value is None, key, value, f"left out: {reason}")

    @property
    def truecases(self) -> bool:
        return self.tokenize == "moses" and not self.lowercase

    @property
    def subword_count(self) -> int | None:
        """The size of the SentencePiece model to learn, unless `subwords` is a path or None."""
        return size if isinstance(size := number_or_name(str(self.subwords)), int) else None

    def given_models(self) -> list[str]:
        """The paths in `truecaser` and `subwords`, and the models in any that is a folder."""
        subwords = self.subwords if self.subword_count is None else None
        paths = [user_path(str(path)) for path in (self.truecaser, subwords) if path is not None]
        return [str(file) for path in paths for file in (path, *path.glob("*.model"))]

    def normalizer(self) -> Normalizer:
        """Without the truecaser and the subwords, which are learned or read from files."""
        language = language_code(self.language) if self.language and self.tokenize == "moses" else None
        return Normalizer(self.lowercase, self.tokenize, language)
