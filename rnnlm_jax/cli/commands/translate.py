"""Translate text with the best system of a finished experiment, or with an attention model alone.

usage: rnnlm-translate system=DIR text=FILE [key=value ...]

The text is lower-cased and tokenised as the experiment's was."""

from dataclasses import replace

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.errors import require
from rnnlm_jax.serving.config import TranslateArguments

Keys = TranslateArguments


def run(keys: Keys) -> None:
    for key, needed in (("history", "lm"), ("dynamic_rate", "corrections")):
        is_used = getattr(keys, needed) or getattr(keys, key) == getattr(Keys, key)
        require(is_used, key, getattr(keys, key), f"left out without {needed}=")
    from rnnlm_jax.serving.translate_file import BEST_FILE, translate  # Numba is slow to import.

    with destination(keys.out, "translate", BEST_FILE) as out:
        result = translate(**vars(replace(keys, out=out.folder)))
        print(f"Sentences:    {result.sentences:,}, with the weights of {result.system}")
        if result.bleu is not None:
            without = f"{result.bleu_static:.2f} without (p = {result.p_value:.3f})"
            print(f"BLEU:         {result.bleu:.2f} with learning, {without}")
        out.show("Translations:", result.best)
