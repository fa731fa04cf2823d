"""How translations and references become words."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from functools import cache
from typing import Any

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import Settings, required, section, setting
from rnnlm_jax.text.config import check_field, encoding_setting, field_setting
from rnnlm_jax.text.reading import check_encoding
from rnnlm_jax.text.sources import Text
from rnnlm_jax.text.text_files import Keys, TextFiles, open_text

# By tokeniser, what it needs beside sacreBLEU.
_PACKAGES = {"ja-mecab": "'sacrebleu[ja]'", "ko-mecab": "'sacrebleu[ko]'"}
# Sphinx's transcripts have these, and no recogniser is scored on them.
_MARKS = re.compile(r"(?<!\S)(?:</?s>|<sil>)(?!\S)")


class MetricOptions(Settings):
    """How translations and references are read and split into words for the metrics.

    Example:
        >>> options = rnnlm_jax.MetricOptions(tokenize="13a", lowercase=True, ignore_punctuation=True)
        >>> options.words("A quiet room, please.")
        ['a', 'quiet', 'room', 'please']
    """

    tokenize: str = setting(
        "auto",
        "One of sacreBLEU's tokenisers, such as `none`, `13a` or `zh`. `auto` chooses from the references: "
        "`none` if they are tokenised, `13a` if raw, and `zh` for Chinese.",
    )
    lowercase: bool | None = setting(
        None, "Ignore case. By default it counts, and texts of which only one side has capitals are refused."
    )
    ignore_punctuation: bool = setting(False, "Drop tokens that are only punctuation, after any tokenising.")
    keyed: bool | None = setting(
        None, "Whether each line has an utterance id. By default, if the lines look so."
    )
    num_refs: int = setting(
        1, "How many references each line of a file holds, between tabs.", low=1, high=1000
    )
    refs_encoding: str | None = setting(
        None, "The references' encoding. By default, that of the other files."
    )
    verbatim: bool = setting(
        False, "Score the lines even if they look like records, or only one side has subwords."
    )
    refs_field: int | str | None = field_setting("the references, if `data.field` is not theirs too,")

    def check(self) -> None:
        super().check()
        if self.tokenize not in ("auto", "none"):
            _tokenizer(self.tokenize)
        check_encoding(self.refs_encoding or "utf-8", "refs_encoding")
        check_field(self.refs_field, "refs_field")

    def text(self, text: Text, key: str, encoding: str, field: int | str | None) -> TextFiles:
        """The text of the setting `key`. Its lines keep any utterance ids, and any several references."""
        keys = Keys(verbatim="verbatim")
        as_it_stands = self.verbatim or bool(self.keyed)
        if key.startswith("refs"):
            keys = Keys("refs_encoding", "refs_field", "verbatim")
            encoding, field = self.refs_encoding or encoding, self.refs_field or field
            as_it_stands |= self.num_refs > 1
        return replace(open_text(text, key, encoding, field, as_it_stands), keeps_ids=True, keys=keys)

    def references(self, refs: Sequence[Text], encoding: str, field: int | str | None) -> list[TextFiles]:
        return [self.text(text, f"refs[{index}]", encoding, field) for index, text in enumerate(refs)]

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


def metric_options_section(prefix: str = "") -> Any:
    return section(MetricOptions, "How lines are split into words for the metrics.", prefix)


class MetricsArguments(Arguments):
    hyp: Text = required("FILE", "The translations, one a line.")
    refs: Sequence[Text] = required("[FILE]", "The references. Each text has one for each translation.")
    out: PathLike | None = out_setting("result.json and any sentences.tsv")
    _: KW_ONLY
    baseline: Text | None = setting(None, "Another system's translations, for a paired test.", is_input=True)
    options: MetricOptions = metric_options_section()
    seed: int = setting(1, "For the bootstrap resamples.", low=0)
    encoding: str = encoding_setting()
    metrics: Sequence[str] | None = setting(
        None,
        "Those to compute, such as `[bleu,chrf]`. By default all but `chrfpp`, and no WER or PER for a "
        "script without spaces.",
    )
    field: int | str | None = field_setting(key="data.field")
    per_sentence: bool = setting(False, "Also give each sentence's scores, in sentences.tsv.")

    def check(self) -> None:
        super().check()
        check_field(self.field, "data.field")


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
