"""Tune the log-linear weights of a decoder's output by downhill simplex.

usage: rnnlm-tune nbest=FILE | graphs=PATH refs=[FILE,...] [key=value ...]

  rnnlm-tune nbest=dev/nbest.txt "refs=[dev.ref]" out=tuned

  nbest=, graphs=   and size=, sentences=, subwords=, lm= and tokenize= are as in rnnlm-rescore
  refs=             references, as [FILE,...]
  objective=        bleu (the default), bleu_nist (100 BLEU + 4 NIST), ter, wer or cer
  features=         added: those that rnnlm-rescore added, against the decoder's total. all: the
                    decoder's too. listed: all, without the total. Default: added if any, else all.
                    Or names, such as [added,GPT0]
  weights=          where to start (default: the decoder's ranking; for features=listed, at random)
  fixed=            features whose weights stay, as [NAME,...]; nonnegative= keeps some from going below 0
  restarts=         further searches, from seeded points (default: 20)
  max_rounds=       on graphs, the most rounds of tuning and drawing (default: 20)
  seed=             the random seed
  out=              the folder to give to rnnlm-rescore weights= (default: a new one under outputs/)
  overwrite=true    replace weights there that were tuned otherwise"""

from dataclasses import dataclass

import numpy as np

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.rescore import ListKeys, print_error_rates
from rnnlm_jax.hypotheses.weights import listed
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.coverage import TextOptions
from rnnlm_jax.tuning.config import TuneConfig


@dataclass
class TuneKeys(ListKeys, TuneConfig):
    pass


def _run(arguments: list[str]) -> None:
    keys = compose("tune", TuneKeys(), arguments)
    refs = given(keys.refs, "refs=[FILE]")
    from rnnlm_jax.rescoring.tune import tune  # SciPy, Numba and Matplotlib are slow to import.

    config, options = part_of(keys, TuneConfig), part_of(keys, MetricOptions)
    with destination(keys.out, "tune") as out:
        result = tune(
            keys.output(),
            refs,
            out.folder,
            config=config,
            lms=keys.lm,
            weights=keys.weights,
            options=options,
            lm_encoding=keys.data.lm_encoding,
            text_options=part_of(keys.data, TextOptions),
            overwrite=keys.overwrite,
        )
        print(f"Hypotheses: {result.hypotheses:,} of {result.sentences:,} sentences")
        for name in ("total", *result.tuned):
            print(f"  {name}= {' '.join(f'{weight:.6g}' for weight in np.atleast_1d(result.weights[name]))}")
        if result.untuned:
            print(f"Not tuned:  {listed(result.untuned)}. To add one: features=[added,{result.untuned[-1]}]")
        if keys.objective != "bleu":
            print(f"Objective:  {result.objective_before:.2f} before, {result.objective:.2f} after")
        print(f"BLEU:       {result.bleu_before:.2f} before, {result.bleu:.2f} after ({result.signature})")
        print_error_rates(result, 12)
        out.show("Weights:   ", result.folder)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
