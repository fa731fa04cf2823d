"""Tune the log-linear weights of a decoder's output against references.

usage: rnnlm-tune nbest=FILE | graphs=PATH refs=[FILE,...] [key=value ...]

  rnnlm-tune nbest=dev/nbest.txt "refs=[dev.ref]" out=tuned"""

from dataclasses import replace

import numpy as np

from rnnlm_jax.cli.commands.rescore import print_error_rates
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.hypotheses.weights import listed
from rnnlm_jax.rescoring.config import TuneArguments

Keys = TuneArguments


def run(keys: Keys) -> None:
    from rnnlm_jax.rescoring.tune import tune  # SciPy, Numba and Matplotlib are slow to import.

    with destination(keys.out, "tune") as out:
        result = tune(**vars(replace(keys, out=out.folder)))
        print(f"Hypotheses: {result.hypotheses:,} of {result.sentences:,} sentences")
        for name in ("total", *result.tuned):
            print(f"  {name}= {' '.join(f'{weight:.6g}' for weight in np.atleast_1d(result.weights[name]))}")
        if result.untuned:
            print(f"Not tuned:  {listed(result.untuned)}. To add one: features=[added,{result.untuned[-1]}]")
        if keys.config.objective != "bleu":
            print(f"Objective:  {result.objective_before:.2f} before, {result.objective:.2f} after")
        print(f"BLEU:       {result.bleu_before:.2f} before, {result.bleu:.2f} after ({result.signature})")
        print_error_rates(result, 12)
        if (gain := result.cross_validated_gain) is not None:
            print(f"Held out:   a gain of {gain:.2f} in {keys.config.objective}, by cross-validation")
        out.show("Weights:   ", result.folder)
