"""Write any model as an ARPA file, or an Elman network as a model file for Mikolov's rnnlm.

usage: rnnlm-export lm=MODEL [key=value ...]

  rnnlm-export lm=my-mixture format=arpa prune=1e-7 file=small.arpa.gz text=dev.txt

  lm=             the model: for rnnlm, a run folder, or an rnnlm model to convert between text and binary
  format=         rnnlm or arpa (default: by the suffix of file=, and else rnnlm)
  file=           the file to write (default: model.rnnlm or model.arpa in out=)
  overwrite=true  replace another model in file=
  binary=true     rnnlm's binary format, in place of text
  out=            where to write result.json (default: a new folder under outputs/);
                  out=- prints the model or, with file=, the result

With format=arpa, a mixture is merged into one model, and a network is approximated by sampling:

  prune=          entropy pruning with this threshold, as SRILM's -prune
  max_ngrams=     or prune to this many n-grams
  order=          the order of a network's n-grams (default: 4)
  sample_words=   how many words to draw from it (default: up to 10 million), with seed=
  text=           compare the model's perplexity on this text with the file's
  data.encoding=  the text's encoding (default: utf-8); data.lm_encoding= is an ARPA file's"""

import json
from dataclasses import dataclass, field
from typing import Any

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import ScoredTextKeys
from rnnlm_jax.core.files import RESULT_FILE
from rnnlm_jax.lm.perplexity import Perplexity
from rnnlm_jax.models.exporting import MODEL_FILES, export, format_for
from rnnlm_jax.text.coverage import TextOptions


@dataclass
class ExportKeys:
    lm: str | None = None
    format: str | None = None
    file: str | None = None
    binary: bool = False
    prune: float | None = None
    max_ngrams: int | None = None
    order: int | None = None
    sample_words: int | None = None
    seed: int | None = None
    text: str | None = None
    data: ScoredTextKeys = field(default_factory=ScoredTextKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("export", ExportKeys(), arguments)
    lm = given(keys.lm, "lm=MODEL")
    keys.format = format_for(keys.format, keys.file)
    printed = MODEL_FILES.get(keys.format) if keys.file is None else RESULT_FILE
    with destination(keys.out, "export", printed) as out:
        path = export(
            lm,
            out.folder,
            file=keys.file,
            binary=keys.binary,
            format=keys.format,
            prune=keys.prune,
            max_ngrams=keys.max_ngrams,
            order=keys.order,
            sample_words=keys.sample_words,
            seed=keys.seed,
            text=keys.text,
            encoding=keys.data.encoding,
            lm_encoding=keys.data.lm_encoding,
            options=part_of(keys.data, TextOptions),
            overwrite=keys.overwrite,
        )
        if keys.format == "arpa":
            _summarise(json.loads((out.folder / RESULT_FILE).read_bytes()))
        out.show("ARPA file:          " if keys.format == "arpa" else "rnnlm model:", path)


def _summarise(result: dict[str, Any]) -> None:
    print(f"N-grams by order:    {' / '.join(f'{count:,}' for count in result['ngrams'])}")
    if result["prune"]:
        print(f"Pruning threshold:   {result['prune']:.4g}")
    if "original" in result:
        for name in ("original", "exported"):
            sums = (result[name][key] for key in ("tokens", "oovs", "log10_prob", "log10_prob_with_oov"))
            print(f"{name.capitalize()} perplexity: {Perplexity(*sums)}")


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
