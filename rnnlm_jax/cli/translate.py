"""Translate text with the best system of a finished experiment, rescoring included.

usage: rnnlm-translate system=DIR text=FILE [key=value ...]

  system=             the folder of rnnlm-experiment
  text=               one sentence a line (.gz, .xz and /dev/stdin too)
  write_graphs=true   also write the first pass's word graphs
  data.encoding=      the text's encoding (default: utf-8)
  out=                where to write best.txt, with a line for each line of the text, and nbest.txt
                      (default: a new folder under outputs/)

The text is lower-cased and tokenised as the experiment's was."""

from dataclasses import dataclass, field

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.evaluate import TextKeys
from rnnlm_jax.cli.overrides import compose


@dataclass
class TranslateKeys:
    system: str | None = None
    text: str | None = None
    write_graphs: bool = False
    data: TextKeys = field(default_factory=TextKeys)
    out: str | None = None


def _run(arguments: list[str]) -> None:
    keys = compose("translate", TranslateKeys(), arguments)
    system, text = given(keys.system, "system=DIR"), given(keys.text, "text=FILE")
    from rnnlm_jax.experiment.translating import translate  # Numba is slow to import.

    result = translate(system, text, keys.out, write_graphs=keys.write_graphs, encoding=keys.data.encoding)
    print(f"Sentences:    {result.sentences:,}, with {result.system}")
    print(f"Translations: {result.best}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
