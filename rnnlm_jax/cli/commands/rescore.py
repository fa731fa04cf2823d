"""Add language models' scores to a decoder's output, and rerank it.

usage: rnnlm-rescore nbest=FILE | graphs=PATH [key=value ...]

  rnnlm-rescore nbest=dev.nbest lm=my-run out=dev
  rnnlm-tune nbest=dev/nbest.txt "refs=[dev.ref]" out=tuned
  rnnlm-rescore nbest=test.nbest lm=my-run weights=tuned "refs=[test.ref]" out=test

It reads the lists of Moses, Joshua, cdec, Marian, Nematus, OpenNMT, fairseq, Thot, ESPnet and Kaldi; lists as
JSON or plain lines; Thot's and Moses's graphs; and HTK's and Kaldi's lattices."""

from dataclasses import KW_ONLY, replace
from typing import TYPE_CHECKING

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.keys import part_of
from rnnlm_jax.core.settings import setting
from rnnlm_jax.rescoring.config import RescoreArguments, SearchConfig

if TYPE_CHECKING:
    from rnnlm_jax.metrics.error_rates import ErrorRates


class Keys(RescoreArguments):
    _: KW_ONLY
    whole_graph: bool = setting(
        False, "Let the models score every path of each graph, within the `search.*` bounds."
    )


def print_error_rates(result: "ErrorRates", indent: int) -> None:
    rates = vars(result)
    moments = (("_before", "before"), ("", "after"), ("_oracle", "for the oracle"))
    for name in ("cer",) if result.wer is None else ("wer", "cer"):
        figures = ", ".join(f"{rates[name + suffix]:.2f} {when}" for suffix, when in moments)
        print(f"{name.upper()}:".ljust(indent) + figures)
    edits = (
        f"{' / '.join(f'{n:,}' for n in rates['edits' + suffix].values())} {when}" for suffix, when in moments
    )
    print("Edits:".ljust(indent) + ", ".join(edits) + " (substitutions / insertions / deletions)")


def run(keys: Keys) -> None:
    if keys.search != SearchConfig() and not keys.whole_graph:
        raise UserError("The search.* keys mean nothing without whole_graph=true. Add it, or leave them out.")
    # Not needed by rnnlm-tune, which imports this module.
    from rnnlm_jax.rescoring.rescore import BEST_FILE, rescore

    with destination(keys.out, "rescore", BEST_FILE) as out:
        keys = replace(keys, out=out.folder, search=keys.search if keys.whole_graph else None)
        result = rescore(**vars(part_of(keys, RescoreArguments)))
        print(f"Hypotheses:     {result.hypotheses:,} of {result.sentences:,} sentences")
        print(f"Features added: {', '.join(result.features_added) or 'none'}")
        hint = "; give weights= to rerank" if keys.weights is None else ""
        print(f"New choices:    {result.changed:,}{hint}")
        if result.bleu is not None:
            print(
                f"BLEU:           {result.bleu_before:.2f} before, {result.bleu:.2f} after, "
                f"{result.bleu_oracle:.2f} for the oracle ({result.signature})"
            )
            print_error_rates(result, 16)
        if result.p_values:
            tests = (f"{p_value:.3f} for {name.upper()}" for name, p_value in result.p_values.items())
            print(f"Significance:   p = {', '.join(tests)}")
        out.show("Lists:         ", result.folder)
