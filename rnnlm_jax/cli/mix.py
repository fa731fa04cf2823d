"""Mix language models word by word. The mixture is a model like any other.

usage: rnnlm-mix lms=[A,B,...] text=FILE [key=value ...]

  rnnlm-mix "lms=[my-run,kn5]" text=dev.txt out=mixed
  rnnlm-eval lm=mixed text=test.txt

  lms=             run folders, n-gram models, ARPA files or other mixtures
  text=            validation text: the weights are those that give it the lowest perplexity
  task=            in its place, use this task's validation text
  weights=         give them instead, such as [0.7,0.3]; text= is then optional
  data.encoding=   the text's encoding (default: utf-8)
  out=             the mixture's folder (default: a new one under outputs/); overwrite=true replaces another

The mixture refers to its models and does not copy them. For two, lambda.png plots the perplexity."""

from dataclasses import dataclass, field

from rnnlm_jax.cli.app import given, part_of, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.cli.text_keys import ScoredTextKeys, text_of_task
from rnnlm_jax.text.coverage import TextOptions


@dataclass
class MixKeys:
    lms: list[str] | None = None
    text: str | None = None
    task: str | None = None
    weights: list[float] | None = None
    data: ScoredTextKeys = field(default_factory=ScoredTextKeys)
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("mix", MixKeys(), arguments)
    lms = given(keys.lms, "lms=[A,B]")
    if keys.task is not None:
        keys.text, keys.data.encoding = text_of_task(keys.task, "valid", keys.text)
    from rnnlm_jax.models.mixing import mix  # SciPy and Matplotlib are slow to import.

    with destination(keys.out, "mix") as out:
        result = mix(
            lms,
            keys.text,
            out.folder,
            weights=keys.weights,
            encoding=keys.data.encoding,
            lm_encoding=keys.data.lm_encoding,
            options=part_of(keys.data, TextOptions),
            overwrite=keys.overwrite,
        )
        alone = ": perplexity {perplexity:.3f} alone ({oovs:,} unknown and left out)" if result.mixed else ""
        for lm, weight, component in zip(lms, result.weights, result.components, strict=True):
            print(f"Weight {weight:.4f}: {lm}{alone.format(**component)}")
        if result.mixed is not None:
            print(f"Perplexity:    {result.mixed}")
        out.show("Mixture:      ", result.folder)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
