"""Score translations: BLEU, NIST, TER, chrF, WER, CER, PER, SER and METEOR, with 95% intervals.

usage: rnnlm-metrics hyp=FILE refs=[FILE,...] [key=value ...]

  hyp=                      the translations, one a line; - is standard input
  refs=                     one or more files of references
  metrics=                  those to compute, such as [bleu,chrf] (default: all)
  baseline=                 other translations, for a paired test of each difference
  tokenize=                 none, 13a, zh or another of sacreBLEU's (default: chosen from the references)
  lowercase=true            ignore case
  ignore_punctuation=true   drop tokens that are only punctuation
  keyed=                    whether lines have utterance ids to pair them by (default: if they look so)
  num_refs=                 how many references each line of refs= holds, between tabs
  verbatim=true             score lines that look like a table, JSON or XML as they stand
  seed=                     for the 1,000 bootstrap resamples
  data.encoding=            the files' encoding (default: utf-8); refs_encoding= is the references' own
  out=                      where to write result.json (default: a new folder under outputs/); - prints it"""

from dataclasses import dataclass, field

from tabulate import tabulate

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import TextKeys
from rnnlm_jax.metrics.config import MetricOptions


@dataclass
class MetricsKeys(MetricOptions):
    hyp: str | None = None
    refs: list[str] | None = None
    metrics: list[str] | None = None
    baseline: str | None = None
    seed: int = 1
    data: TextKeys = field(default_factory=TextKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("metrics", MetricsKeys(), arguments)
    hyp, refs = given(keys.hyp, "hyp=FILE"), given(keys.refs, "refs=[FILE]")
    from rnnlm_jax.metrics.run import score_translations  # sacreBLEU is slow to import.

    with destination(keys.out, "metrics") as out:
        result = score_translations(
            hyp,
            refs,
            out.folder,
            baseline=keys.baseline,
            options=part_of(keys, MetricOptions),
            seed=keys.seed,
            encoding=keys.data.encoding,
            metrics=keys.metrics,
        )
        rows = []
        for name, score in result.scores.items():
            shown = "{:.4f}" if name == "nist" else "{:.2f}"
            row = {
                "metric": "chrF" if name == "chrf" else name.upper(),
                "score": shown.format(score),
                "95% interval": " to ".join(map(shown.format, result.intervals[name])),
            }
            if result.baseline:
                row |= {"baseline": shown.format(result.baseline[name]), "p": f"{result.p_values[name]:.3f}"}
            rows.append(row | {"settings": result.signatures[name]})
        print(tabulate(rows, "keys", disable_numparse=True))
        out.show("Scores:", out.folder)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
