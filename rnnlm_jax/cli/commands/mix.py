"""Mix language models word by word. The mixture is a model like any other.

usage: rnnlm-mix lms=[A,B,...] text=FILE [key=value ...]

  rnnlm-mix "lms=[my-run,kn5]" text=dev.txt out=mixed
  rnnlm-eval lm=mixed text=test.txt"""

from dataclasses import KW_ONLY, replace

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.task_texts import text_of_task
from rnnlm_jax.core.keys import part_of
from rnnlm_jax.core.settings import setting
from rnnlm_jax.models.config import MixArguments


class Keys(MixArguments):
    _: KW_ONLY
    task: str | None = setting(None, "In place of `text`, use this task's validation text.")


def run(keys: Keys) -> None:
    if keys.task is not None:
        keys.text, keys.encoding = text_of_task(keys.task, "valid", keys.text)
    from rnnlm_jax.models.mixing import mix  # SciPy and Matplotlib are slow to import.

    with destination(keys.out, "mix") as out:
        result = mix(**vars(replace(part_of(keys, MixArguments), out=out.folder)))
        alone = ": perplexity {perplexity:.3f} alone ({oovs:,} unknown and left out)" if result.mixed else ""
        for lm, weight, component in zip(keys.lms, result.weights, result.components, strict=True):
            print(f"Weight {weight:.4f}: {lm}{alone.format(**component)}")
        if result.mixed is not None:
            print(f"Perplexity:    {result.mixed}")
        out.show("Mixture:      ", result.folder)
