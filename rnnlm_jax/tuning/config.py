"""Settings of tuning; docs/configuration.md describes each key."""

import re
from dataclasses import dataclass, field

from rnnlm_jax.core.errors import require, require_range

OBJECTIVES = ("bleu", "bleu_nist", "ter", "wer", "cer")


@dataclass
class TuneConfig:
    """What `tune` optimises, and how it searches.

    Attributes:
        objective: `bleu`, `bleu_nist`, `ter`, `wer` or `cer`.
        features: Which to tune: `added`, `all`, `listed` (all, without the decoder's total), or names, as
            `"added,GPT0"`. `auto` is `added` if rescoring added any, and otherwise `all`.
        fixed: Features whose weights stay as they are.
        nonnegative: Features whose weights stay at 0 or above.
        restarts: Searches after the first, from random points near the best so far.
        max_rounds: On graphs, the most rounds of tuning and drawing.
        seed: The seed of the restarts and of any random weights.

    Example:
        >>> config = rnnlm_jax.TuneConfig(objective="wer", fixed=["Length0"], restarts=2)
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.tune(output, ["dev.ref"], "tuned", config=config, lms=["my-ngram"])
        >>> result.tuned, result.objective
        (['NgramLM0'], 0.0)
    """

    objective: str = "bleu"
    features: str = "auto"
    fixed: list[str] = field(default_factory=list)
    nonnegative: list[str] = field(default_factory=list)
    restarts: int = 20
    max_rounds: int = 20
    seed: int = 1

    @property
    def feature_names(self) -> list[str]:
        """The entries of `features`, which is a keyword or a name, or several as `A,B` or `[A,B]`."""
        return re.findall(r"""[^\s,\[\]'"]+""", str(self.features))

    def check(self) -> None:
        require(self.objective in OBJECTIVES, "objective", self.objective, "one of " + ", ".join(OBJECTIVES))
        require(bool(self.feature_names), "features", self.features, "auto, added, all, listed or [NAME,...]")
        require_range("restarts", self.restarts, 0)
        require_range("max_rounds", self.max_rounds, 1)
        require_range("seed", self.seed, 0)
