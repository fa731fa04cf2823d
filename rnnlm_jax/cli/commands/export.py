"""Write a model as an ARPA or a safetensors file, or a network for ONNX Runtime or Mikolov's rnnlm.

usage: rnnlm-export lm=MODEL [key=value ...]

  rnnlm-export lm=my-mixture format=arpa prune=1e-7 file=small.arpa.gz text=dev.txt
  rnnlm-export lm=my-run file=model.safetensors
  rnnlm-export lm=my-run file=lm.onnx tokens=tokens.txt

For ARPA, a mixture is merged into one model, and a network is approximated by sampling."""

from dataclasses import replace
from typing import Any

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.lm.perplexity import Perplexity
from rnnlm_jax.models.config import MODEL_FILES, ExportArguments
from rnnlm_jax.models.exporting import export
from rnnlm_jax.store.kinds import RESULT
from rnnlm_jax.store.manifests import read_manifest

Keys = ExportArguments


def run(keys: Keys) -> None:
    keys.check()
    printed = MODEL_FILES[str(keys.format)] if keys.file is None else RESULT.file
    with destination(keys.out, "export", printed) as out:
        path = export(**vars(replace(keys, out=out.folder)))
        if keys.format == "arpa":
            _summarise(read_manifest(out.folder, RESULT))
        out.show(
            {"arpa": "ARPA file:          ", "rnnlm": "rnnlm model:"}.get(str(keys.format), "Model file:"),
            path,
        )


def _summarise(result: dict[str, Any]) -> None:
    print(f"N-grams by order:    {' / '.join(f'{count:,}' for count in result['ngrams'])}")
    if result["prune"]:
        print(f"Pruning threshold:   {result['prune']:.4g}")
    if "original" in result:
        for name in ("original", "exported"):
            sums = (result[name][key] for key in ("tokens", "oovs", "log10_prob", "log10_prob_with_oov"))
            print(f"{name.capitalize()} perplexity: {Perplexity(*sums)}")
