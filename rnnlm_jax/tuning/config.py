"""Settings of tuning; docs/configuration.md describes each key."""

import re
from dataclasses import dataclass, field

from rnnlm_jax.core.errors import require, require_range

OBJECTIVES = ("bleu", "bleu_nist", "ter", "wer")


@dataclass
class TuneConfig:
    """How `tune` searches."""

    objective: str = "bleu"
    features: str = "auto"
    fixed: list[str] = field(default_factory=list)
    nonnegative: list[str] = field(default_factory=list)
    restarts: int = 20
    max_rounds: int = 20
    seed: int = 1

    @property
    def feature_names(self) -> list[str]:
        """`features` is a keyword or a name, or several as `A,B` or `[A,B]`."""
        return re.findall(r"""[^\s,\[\]'"]+""", str(self.features))

    def check(self) -> None:
        require(self.objective in OBJECTIVES, "objective", self.objective, "one of " + ", ".join(OBJECTIVES))
        require(bool(self.feature_names), "features", self.features, "auto, added, all, listed or [NAME,...]")
        require_range("restarts", self.restarts, 0)
        require_range("max_rounds", self.max_rounds, 1)
        require_range("seed", self.seed, 0)
