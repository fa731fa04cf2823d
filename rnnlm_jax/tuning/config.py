"""Settings of tuning."""

import re

from rnnlm_jax.core.errors import require
from rnnlm_jax.core.settings import Settings, setting

OBJECTIVES = ("bleu", "bleu_nist", "chrf", "ter", "wer", "cer")
METHODS = ("expected", "simplex")


class TuneConfig(Settings):
    """What `tune` optimises, and how it searches.

    Example:
        >>> config = rnnlm_jax.TuneConfig(objective="wer", fixed=["Length0"])
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.tune(output, ["dev.ref"], "tuned", config=config, lms=["my-ngram"])
        >>> result.tuned, result.objective
        (['NgramLM0'], 0.0)
    """

    objective: str = setting(
        "bleu", "What to optimise. `bleu_nist` is 100 BLEU + 4 NIST.", choices=OBJECTIVES
    )
    features: str = setting(
        "auto",
        "Which to tune: `added` by rescoring, `all`, `listed` (all, without the decoder's total), or "
        "names, as `[added,GPT0]`. `auto` is `added` if there are any, and else `all`.",
    )
    fixed: list[str] = setting([], "Features whose weights stay as they are.")
    nonnegative: list[str] = setting([], "Features whose weights stay at 0 or above.")
    restarts: int = setting(
        20, "The simplex's searches after the first, from near the best point so far.", low=0
    )
    max_rounds: int = setting(20, "On graphs, the most rounds of tuning and drawing.", low=1)
    seed: int = setting(1, "For the simplex's restarts and any random start.", low=0)
    method: str = setting(
        "expected",
        "`expected` follows the gradient of the objective's expectation over each list, and draws nothing at "
        "random. `simplex` searches the objective itself.",
        choices=METHODS,
    )

    @property
    def feature_names(self) -> list[str]:
        """The entries of `features`, which is a keyword or a name, or several as `A,B` or `[A,B]`."""
        return re.findall(r"""[^\s,\[\]'"]+""", str(self.features))

    def check(self) -> None:
        super().check()
        require(bool(self.feature_names), "features", self.features, "auto, added, all, listed or [NAME,...]")
