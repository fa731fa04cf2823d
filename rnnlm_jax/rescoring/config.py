"""Settings for rescoring whole graphs; docs/configuration.md describes each key."""

from dataclasses import dataclass

from rnnlm_jax.core.errors import require_range

MAX_HISTORY = 100


@dataclass
class SearchConfig:
    """The bounds on rescoring a whole graph. None lifts one."""

    history: int | None = 20
    beam: int | None = 10
    width: float | None = 1.5
    max_states: int | None = 200_000

    def check(self) -> None:
        require_range("search.history", self.history, 1, MAX_HISTORY)
        require_range("search.beam", self.beam, 1, 10**9)
        require_range("search.width", self.width, 0)
        require_range("search.max_states", self.max_states, 1)
