"""Measure a model's perplexity on a text, and score each line.

usage: rnnlm-eval lm=MODEL text=FILE [key=value ...]

  lm=              a run folder, an n-gram model, an ARPA file, a mixture or an rnnlm model
  text=            one sentence a line (compressed, or /dev/stdin, too)
  per_word=true    also write each word's score to words.jsonl
  dynamic=true     learn from each sentence after scoring it, at dynamic_rate=; the saved model is unchanged
  devices=         split a network over this many devices (default: one, if it fits)
  data.encoding=   the text's encoding (default: utf-8); data.lm_encoding= is an ARPA file's
  out=             where to write result.json and sentences.txt, which has one log10 probability
                   for each input line (default: a new folder under outputs/)

The text is lower-cased and tokenised as the model's training text was."""

from dataclasses import dataclass, field

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.destination import lasting_folder
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.models.loading import load
from rnnlm_jax.models.scoring import evaluate
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.reading import existing_file


@dataclass
class TextKeys:
    encoding: str = DataConfig.encoding


@dataclass
class TextAndModelKeys(TextKeys):
    lm_encoding: str = DataConfig.encoding


@dataclass
class EvalKeys:
    lm: str | None = None
    text: str | None = None
    per_word: bool = False
    dynamic: bool = False
    dynamic_rate: float | None = None
    devices: int | None = None
    data: TextAndModelKeys = field(default_factory=TextAndModelKeys)
    out: str | None = None


def _run(arguments: list[str]) -> None:
    keys = compose("eval", EvalKeys(), arguments)
    lm, text = given(keys.lm, "lm=MODEL"), existing_file(given(keys.text, "text=FILE"))
    model = load(lm, devices=keys.devices, encoding=keys.data.lm_encoding)
    folder = lasting_folder(keys.out, "eval")
    totals = evaluate(
        model,
        text,
        folder,
        encoding=keys.data.encoding,
        per_word=keys.per_word,
        dynamic=keys.dynamic,
        dynamic_rate=keys.dynamic_rate,
    )
    label = spoken(totals.measure)
    if keys.dynamic:
        label = f"dynamic {label}"
    print(f"{label.capitalize()}:", totals)
    print(f"Scores:     {folder}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
