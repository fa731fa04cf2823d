"""Settings of rescoring and tuning; docs/configuration.md describes each key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.core.files import PathLike

USUAL_PATHS, MAX_PATHS = 200, 100_000
MAX_HISTORY = 100
OBJECTIVES = ("bleu", "bleu_nist", "ter", "wer")


@dataclass
class DecoderOutput:
    """N-best lists, which are merged if there are several, or else word graphs."""

    nbest: Sequence[PathLike] = ()
    graphs: PathLike | None = None
    sentences: range | None = None
    size: int | None = None
    subwords: str = "auto"
    encoding: str = "utf-8"

    def check(self) -> None:
        if isinstance(self.nbest, str):
            raise TypeError("nbest takes a list of paths: pass [path] for just one.")
        if bool(self.nbest) == (self.graphs is not None):
            raise UserError("Give either nbest=FILE or graphs=PATH; see --help.")
        require_range("size", self.size, 1, MAX_PATHS)
        kinds = ("auto", "none", "bpe", "sentencepiece")
        require(self.subwords in kinds, "subwords", self.subwords, "auto, none, bpe or sentencepiece")
        if (ids := self.sentences) is not None:
            usable = 0 <= ids.start < ids.stop and ids.step == 1
            require(usable, "sentences", f"{ids.start}:{ids.stop}", "FIRST:END, with END above FIRST")

    def wants(self, sentence: int) -> bool:
        return self.sentences is None or sentence in self.sentences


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


def sentence_range(typed: str | None) -> range | None:
    if typed is None:
        return None
    require(bool(re.fullmatch(r"\d{0,9}:\d{1,9}", typed)), "sentences", typed, "FIRST:END, such as 0:500")
    return range(*(int(end or 0) for end in typed.split(":")))


@dataclass
class TuneConfig:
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
