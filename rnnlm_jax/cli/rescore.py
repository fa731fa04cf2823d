"""Add language models' scores to a decoder's output, and rerank it.

usage: rnnlm-rescore nbest=FILE | graphs=PATH [key=value ...]

  rnnlm-rescore nbest=dev.nbest lm=my-run out=dev
  rnnlm-tune nbest=dev/nbest.txt "refs=[dev.ref]" out=tuned
  rnnlm-rescore nbest=test.nbest lm=my-run weights=tuned "refs=[test.ref]" out=test

  nbest=              a list of Moses, Joshua, cdec, Marian, Nematus, OpenNMT, fairseq or Thot, or [A,B];
                      or a folder of ESPnet's or Kaldi's N-best files
  graphs=             a file or folder of Thot graphs, Moses search graphs, or HTK or Kaldi lattices
  size=               distinct translations to draw from each graph (default: 200); OpenNMT's list size
  lm=                 a model, hf:NAME for a pretrained one, or [A,B] for a feature from each
  weights=            a folder of rnnlm-tune, a moses.ini, a joshua.config, or a file with a Thot header
  strict_weights=false   apply weights that do not fit these models, features or totals
  refs=               references, as [FILE,...], for BLEU and WER before, after and for the oracle
  sentences=          only these ids, such as 500:999, without the last
  subwords=           bpe or sentencepiece: undo those marks before scoring (default: as when tuning)
  tokenize=           for BLEU; also lowercase=, keyed= and the other keys of rnnlm-metrics
  whole_graph=true    let the models score every path of each graph, within the search.* bounds
  write_graphs=true   also write the graphs, in Thot's format or with graph_format=htk
  out=                for nbest.txt, best.txt, first.txt (the decoder's choices) and result.json"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rnnlm_jax.cli.app import part_of, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import ScoredTextKeys
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.config import DecoderOutput, sentence_range
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.rescoring.config import SearchConfig
from rnnlm_jax.text.coverage import TextOptions

if TYPE_CHECKING:
    from rnnlm_jax.metrics.error_rates import ErrorRates


@dataclass
class ListKeys(MetricOptions):
    nbest: list[str] = field(default_factory=list)
    graphs: str | None = None
    size: int | None = None
    sentences: str | None = None
    subwords: str = DecoderOutput.subwords
    refs_start: int | None = None
    acoustic_scale: float | None = None
    lm: list[str] = field(default_factory=list)
    weights: str | None = None
    strict_weights: bool = True
    refs: list[str] | None = None
    data: ScoredTextKeys = field(default_factory=ScoredTextKeys)
    out: str | None = None
    overwrite: bool = False

    def output(self) -> DecoderOutput:
        wanted = sentence_range(self.sentences)
        return DecoderOutput(
            self.nbest,
            self.graphs,
            wanted,
            self.size,
            self.subwords,
            self.data.encoding,
            self.refs_start,
            self.acoustic_scale,
            self.strict_weights,
        )


@dataclass
class RescoreKeys(ListKeys):
    write_graphs: bool = False
    graph_format: str = "thot"
    whole_graph: bool = False
    search: SearchConfig = field(default_factory=SearchConfig)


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


def _run(arguments: list[str]) -> None:
    keys = compose("rescore", RescoreKeys(), arguments)
    if keys.search != SearchConfig() and not keys.whole_graph:
        raise UserError("The search.* keys mean nothing without whole_graph=true. Add it, or leave them out.")
    # Not needed by rnnlm-tune, which imports this module.
    from rnnlm_jax.rescoring.rescore import BEST_FILE, rescore

    with destination(keys.out, "rescore", BEST_FILE) as out:
        result = rescore(
            keys.output(),
            out.folder,
            lms=keys.lm,
            weights=keys.weights,
            refs=keys.refs,
            options=part_of(keys, MetricOptions),
            write_graphs=keys.write_graphs,
            search=keys.search if keys.whole_graph else None,
            lm_encoding=keys.data.lm_encoding,
            graph_format=keys.graph_format,
            text_options=part_of(keys.data, TextOptions),
        )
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


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
