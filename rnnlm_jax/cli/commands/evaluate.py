"""Measure a model's perplexity on a text, and score each line.

usage: rnnlm-eval lm=MODEL text=FILE [key=value ...]

The text is lower-cased, tokenised and cut into subwords as the model's training text was."""

import sys
from dataclasses import KW_ONLY
from functools import partial

from rnnlm_jax.cli.task_texts import source_of_task, text_of_task
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import STANDARD_STREAM
from rnnlm_jax.core.keys import part_of
from rnnlm_jax.core.settings import setting
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.lm.protocols import PairScorer
from rnnlm_jax.models.config import EvaluateArguments
from rnnlm_jax.models.loading import load
from rnnlm_jax.models.pretrained import names_pretrained
from rnnlm_jax.models.scoring import evaluate
from rnnlm_jax.store.output import lasting_folder
from rnnlm_jax.text.config import lm_encoding_setting
from rnnlm_jax.text.shards import shards_of


class Keys(EvaluateArguments):
    _: KW_ONLY
    task: str | None = setting(
        None, "In place of `text`, score this task's, with its source if the model reads one."
    )
    split: str | None = setting(
        None, "Which of the task's texts, by default `test`.", choices=("valid", "test")
    )
    devices: int | None = setting(None, "Split a network over so many. By default one, if it fits.")
    lm_encoding: str = lm_encoding_setting()


def run(keys: Keys) -> None:
    if keys.task is None:
        require(keys.split is None, "split", keys.split, "left out without task=")
    else:
        keys.text, keys.encoding = text_of_task(keys.task, keys.split or "test", keys.text)
    keys.check()
    shards_of(str(keys.text))
    piped = keys.out == STANDARD_STREAM
    if piped and keys.per_word and (keys.columns or keys.general_lm):
        raise UserError(
            "With out=-, per_word=true prints JSON, not columns. Leave one out, or give out=FOLDER."
        )
    lm = str(keys.model)
    open_model = partial(load, devices=keys.devices, encoding=keys.lm_encoding)
    keys.model, keys.general_lm = open_model(lm), keys.general_lm and open_model(str(keys.general_lm))
    if keys.task and any(isinstance(model, PairScorer) for model in (keys.model, keys.general_lm)):
        keys.source = keys.source or source_of_task(keys.task, keys.split or "test")
    keys.out = folder = None if piped else lasting_folder(keys.out, "eval")
    keys.stream = sys.stdout if piped else None
    totals = evaluate(**vars(part_of(keys, EvaluateArguments)))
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
