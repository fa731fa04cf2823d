"""Measure a model's perplexity on a text, and score each line.

usage: rnnlm-eval lm=MODEL text=FILE [key=value ...]

  lm=              a run folder, an n-gram model, an ARPA file, a mixture, an rnnlm model or hf:NAME
  text=            one sentence a line (compressed too; - is standard input)
  task=            in its place, score this task's test text, or with split=valid its validation text
  columns=         what to give for each line: some of log10_prob (the default), tokens, oovs, perplexity,
                   perplexity_with_oov, cross_entropy, difference and text
  general_lm=      give each line's cross-entropy under lm= less that under this model (Moore and Lewis)
  per_word=true    also write each word's score to words.jsonl
  dynamic=true     learn from each sentence after scoring it, at dynamic_rate=; the saved model is unchanged
  devices=         split a network over this many devices (default: one, if it fits)
  data.encoding=   the text's encoding (default: utf-8); data.lm_encoding= is an ARPA file's
  data.match_case=true   change the text to the case of a model that knows only one
  data.max_oov=    the largest share of unknown words to accept (default: 0.5)
  out=             where to write result.json and sentences.txt, which has a line for each input line
                   (default: a new folder under outputs/); out=- prints those lines as they are scored

The text is lower-cased, tokenised and cut into subwords as the model's training text was."""

import sys
from dataclasses import dataclass, field
from functools import partial

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import ScoredTextKeys, text_of_task
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import STANDARD_STREAM
from rnnlm_jax.core.output import lasting_folder
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.models.line_scores import checked_columns
from rnnlm_jax.models.loading import load
from rnnlm_jax.models.pretrained import names_pretrained
from rnnlm_jax.models.scoring import evaluate
from rnnlm_jax.text.coverage import TextOptions
from rnnlm_jax.text.reading import existing_file


@dataclass
class EvalKeys:
    lm: str | None = None
    text: str | None = None
    task: str | None = None
    split: str | None = None
    columns: list[str] | None = None
    general_lm: str | None = None
    per_word: bool = False
    dynamic: bool = False
    dynamic_rate: float | None = None
    devices: int | None = None
    data: ScoredTextKeys = field(default_factory=ScoredTextKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("eval", EvalKeys(), arguments)
    lm = given(keys.lm, "lm=MODEL")
    if keys.task is None:
        require(keys.split is None, "split", keys.split, "left out without task=")
    else:
        keys.text, keys.data.encoding = text_of_task(keys.task, keys.split or "test", keys.text)
    text = existing_file(given(keys.text, "text=FILE"))
    checked_columns(keys.columns, keys.general_lm is not None)
    piped = keys.out == STANDARD_STREAM
    if piped and keys.per_word and (keys.columns or keys.general_lm):
        raise UserError(
            "With out=-, per_word=true prints JSON, not columns. Leave one out, or give out=FOLDER."
        )
    open_model = partial(load, devices=keys.devices, encoding=keys.data.lm_encoding)
    folder = None if piped else lasting_folder(keys.out, "eval")
    totals = evaluate(
        open_model(lm),
        text,
        folder,
        encoding=keys.data.encoding,
        per_word=keys.per_word,
        dynamic=keys.dynamic,
        dynamic_rate=keys.dynamic_rate,
        columns=keys.columns,
        general_lm=None if keys.general_lm is None else open_model(keys.general_lm),
        stream=sys.stdout if piped else None,
        options=part_of(keys.data, TextOptions),
    )
    label = spoken(totals.measure)
    if keys.dynamic:
        label = f"dynamic {label}"
    sink = sys.stderr if piped else sys.stdout
    is_pretrained = names_pretrained(lm)
    figures = (
        f"{totals.perplexity:.3f} ({totals.tokens:,} of the model's tokens)" if is_pretrained else totals
    )
    print(f"{label.capitalize()}:", figures, file=sink)
    if is_pretrained or totals.words != totals.tokens:
        print(
            f"Per word:   {totals.word_perplexity:.3f} ({totals.words:,} words and sentence ends)", file=sink
        )
    if folder:
        print(f"Scores:     {folder}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
