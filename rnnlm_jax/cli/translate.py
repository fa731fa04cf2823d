"""Translate text with the best system of a finished experiment, rescoring included.

usage: rnnlm-translate system=DIR text=FILE [key=value ...]

  system=             the folder of rnnlm-experiment
  text=               one sentence a line (compressed too; - is standard input)
  lm=                 a model to use within the search, in place of rescoring
  beam=               how many hypotheses it scores for each number of covered words
  corrections=        a corrected translation of each line, which lm= learns before the next line
  tags=               the text's tags, if the experiment had tuples.tags=
  write_graphs=true   also write the search's word graphs
  data.encoding=      the files' encoding (default: utf-8)
  out=                where to write best.txt, with a line for each line of the text, and nbest.txt
                      (default: a new folder under outputs/)

The text is lower-cased and tokenised as the experiment's was."""

from dataclasses import dataclass, field

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import TextAndModelKeys
from rnnlm_jax.core.errors import require
from rnnlm_jax.models.scoring import DYNAMIC_RATE
from rnnlm_jax.translation.config import IN_SEARCH_BEAM, IN_SEARCH_HISTORY


@dataclass
class TranslateKeys:
    system: str | None = None
    text: str | None = None
    lm: str | None = None
    beam: int = IN_SEARCH_BEAM
    history: int | None = IN_SEARCH_HISTORY
    corrections: str | None = None
    dynamic_rate: float = DYNAMIC_RATE
    tags: str | None = None
    write_graphs: bool = False
    data: TextAndModelKeys = field(default_factory=TextAndModelKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("translate", TranslateKeys(), arguments)
    system, text = given(keys.system, "system=DIR"), given(keys.text, "text=FILE")
    for key, needed in (("beam", "lm"), ("history", "lm"), ("dynamic_rate", "corrections")):
        is_used = getattr(keys, needed) or getattr(keys, key) == getattr(TranslateKeys, key)
        require(is_used, key, getattr(keys, key), f"left out without {needed}=")
    from rnnlm_jax.serving.translate_file import BEST_FILE, translate  # Numba is slow to import.

    with destination(keys.out, "translate", BEST_FILE) as out:
        result = translate(
            system,
            text,
            out.folder,
            lm=keys.lm,
            beam=keys.beam,
            history=keys.history,
            dynamic_rate=keys.dynamic_rate,
            tags=keys.tags,
            corrections=keys.corrections,
            write_graphs=keys.write_graphs,
            encoding=keys.data.encoding,
            lm_encoding=keys.data.lm_encoding,
        )
        print(f"Sentences:    {result.sentences:,}, with the weights of {result.system}")
        if result.bleu is not None:
            without = f"{result.bleu_static:.2f} without (p = {result.p_value:.3f})"
            print(f"BLEU:         {result.bleu:.2f} with learning, {without}")
        out.show("Translations:", result.best)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
