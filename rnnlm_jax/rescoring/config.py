"""Settings for rescoring whole graphs; docs/configuration.md describes each key."""

from dataclasses import dataclass

from rnnlm_jax.core.errors import require_range

MAX_HISTORY = 100
GRAPH_SUFFIXES = {"thot": ".wg", "htk": ".slf"}


@dataclass
class SearchConfig:
    """The bounds on rescoring whole word graphs: the `search.*` keys.

    None lifts a bound. With all four lifted the result is exact, and may take exponential memory.

    Attributes:
        history: Paths into a state merge if this many last words agree, up to 100.
        beam: The most histories to keep for one state.
        width: A history is dropped if it is so far behind its state's best, in log10 at the models' weights.
        max_states: The most states of a graph once it is split by history.

    Example:
        >>> output, search = rnnlm_jax.DecoderOutput(graphs="lattice.slf"), rnnlm_jax.SearchConfig(beam=5)
        >>> result = rnnlm_jax.rescore(output, "out", lms=["my-ngram"], weights="weights.txt", search=search)
        >>> (result.folder / "first.txt").read_text(), (result.folder / "best.txt").read_text()
        ('we need a room quiet .\\n', 'we need a quiet room .\\n')
    """

    history: int | None = 20
    beam: int | None = 10
    width: float | None = 1.5
    max_states: int | None = 200_000

    def check(self) -> None:
        require_range("search.history", self.history, 1, MAX_HISTORY)
        require_range("search.beam", self.beam, 1, 10**9)
        require_range("search.width", self.width, 0)
        require_range("search.max_states", self.max_states, 1)
