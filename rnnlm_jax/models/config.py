"""The arguments of the functions that use a model of any kind."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TextIO

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import COMPRESSION_SUFFIXES, PathLike, format_suffix
from rnnlm_jax.core.settings import Settings, required, setting
from rnnlm_jax.lm.protocols import ModelSource, ScorerSource
from rnnlm_jax.models.line_scores import checked_columns
from rnnlm_jax.ngram.config import MAX_ORDER
from rnnlm_jax.text.config import encoding_setting, lm_encoding_setting, source_setting
from rnnlm_jax.text.coverage import TextOptions, text_options_section
from rnnlm_jax.text.sources import Text

DYNAMIC_RATE = 0.07
# By format, the file that `export` writes in `out`.
MODEL_FILES = {name: f"model.{name}" for name in ("rnnlm", "arpa", "onnx", "safetensors")}
_BY_SUFFIX = {".lm": "arpa"} | {f".{name}": name for name in MODEL_FILES}
# The keys of `export` that only one format takes.
_FORMAT_KEYS = {
    "rnnlm": ("binary",),
    "arpa": ("prune", "max_ngrams", "order", "sample_words", "seed", "text", "case"),
    "onnx": ("tokens", "streaming"),
}
_ANY_MODEL = "A run folder, a sweep, an n-gram model, a mixture, or an ARPA, KenLM, rnnlm or safetensors file"


class EvaluateArguments(Arguments):
    model: ScorerSource = required("MODEL", f"{_ANY_MODEL}, or `hf:NAME`.", key="lm")
    text: Text = required("FILE", "The text to score, with one sentence a line.")
    out: PathLike | None = out_setting("result.json and sentences.txt, which has a line for each input line")
    _: KW_ONLY
    encoding: str = encoding_setting()
    per_word: bool = setting(False, "Also write each token's log10 probability, to words.jsonl.")
    dynamic: bool = setting(False, "Let a copy of the network learn from each sentence after scoring it.")
    dynamic_rate: float | None = setting(None, f"The learning rate for that, by default {DYNAMIC_RATE}.")
    columns: Sequence[str] | None = setting(
        None,
        "What to give for each line: some of `log10_prob` (the default), `tokens`, `oovs`, `perplexity`, "
        "`perplexity_with_oov`, `cross_entropy`, `difference` and `text`.",
    )
    general_lm: ModelSource | None = setting(
        None,
        "A model of general text. The default column is then `difference`: the line's cross-entropy under "
        "the first model less that under this one, as in Moore and Lewis's data selection.",
        is_input=True,
    )
    stream: TextIO | None = setting(
        None,
        "An open file that gets the lines of sentences.txt, or with `per_word` those of words.jsonl, as "
        "soon as they are scored.",
        key=None,
    )
    options: TextOptions = text_options_section()
    source: Text | None = source_setting()

    def check(self) -> None:
        super().check()
        checked_columns(self.columns, self.general_lm is not None)
        is_used = self.dynamic or self.dynamic_rate is None
        require(is_used, "dynamic_rate", self.dynamic_rate, "left out without dynamic=true")


class SampleArguments(Settings):
    model: ModelSource = required("MODEL", f"{_ANY_MODEL}; not a bidirectional one.", key="lm")
    count: int = setting(10, "How many sentences to draw.", low=1)
    _: KW_ONLY
    seed: int = setting(1, "Under one seed, a larger count begins with the same sentences.", low=0)
    temperature: float = setting(
        1.0, "Words are drawn in proportion to `P(word) ** (1 / temperature)`. 0 takes the likeliest.", low=0
    )
    prefix: str = setting("", "The words that each sentence starts with. A backward model takes none.")
    max_words: int = setting(200, "A sentence is cut after this many drawn words.", low=1)


class MixArguments(Arguments):
    lms: Sequence[ModelSource] = required("[A,B]", "The models. All must read forward, or all backward.")
    text: Text | None = setting(
        None, "The text to fit the weights to, and to measure the perplexity on.", is_input=True
    )
    out: PathLike | None = out_setting("the mixture, which refers to its models and does not copy them")
    _: KW_ONLY
    weights: Sequence[float] | None = setting(
        None, "One for each model, in place of fitting. A sum within 0.01 of 1 is scaled to 1."
    )
    encoding: str = encoding_setting()
    lm_encoding: str = lm_encoding_setting()
    options: TextOptions = text_options_section()


class ExportArguments(Arguments):
    lm: ModelSource = required("MODEL", "A model that the format can hold.")
    out: PathLike | None = out_setting("result.json")
    _: KW_ONLY
    file: PathLike | None = setting(None, "The file to write. By default, model.FORMAT in `out`.")
    binary: bool = setting(False, "Write rnnlm's binary format, in place of text.")
    format: str | None = setting(
        None,
        "By default the file's suffix, with .lm for `arpa`; and else `rnnlm`.",
        choices=tuple(MODEL_FILES),
    )
    prune: float | None = setting(
        None,
        "For ARPA, drop each n-gram whose loss raises the perplexity by less than this share, such as 1e-8.",
        low=0,
    )
    max_ngrams: int | None = setting(
        None, "Or prune to at most so many n-grams, of all orders together.", low=1
    )
    order: int | None = setting(
        None, "The order of the n-grams that approximate a network, by default 4.", low=1, high=MAX_ORDER
    )
    sample_words: int | None = setting(
        None,
        "How many words to draw from a network. By default 5,000 for each word of its vocabulary, up to 10 "
        "million.",
        low=1,
    )
    seed: int | None = setting(None, "For drawing them, by default 1.", low=0)
    text: Text | None = setting(
        None, "A text on which to compare the model's perplexity with the ARPA file's.", is_input=True
    )
    encoding: str = encoding_setting()
    lm_encoding: str = lm_encoding_setting()
    options: TextOptions = text_options_section()
    case: str | None = setting(
        None,
        "For ARPA, put the words in that case, which must be the recogniser's.",
        choices=("lower", "upper"),
    )
    tokens: PathLike | None = setting(
        None, "For ONNX, the recogniser's tokens.txt, whose ids the file then takes.", is_input=True
    )
    streaming: bool = setting(False, "For ONNX, go step by step with a state, in place of whole sentences.")

    def check(self) -> None:
        super().check()
        file = Path(self.file or "")
        self.format = self.format or _BY_SUFFIX.get(format_suffix(file), "rnnlm")
        for name, keys in _FORMAT_KEYS.items():
            for key in keys if name != self.format else ():
                value = getattr(self, key)
                advice = f"left out, or given with format={name}"
                if (key, self.format) == ("binary", "arpa"):
                    advice = "left out with format=arpa: KenLM's build_binary converts the file"
                require(value is None or value is False, key, "true" if value is True else value, advice)
        is_compressed = file.suffix.lower() in COMPRESSION_SUFFIXES
        usable = self.format in ("rnnlm", "arpa") or not is_compressed
        require(usable, "file", self.file, f"without {file.suffix}: format={self.format} is not compressed")
        both = self.prune is not None and self.max_ngrams is not None
        require(not both, "prune", self.prune, "left out: max_ngrams= finds the threshold")
