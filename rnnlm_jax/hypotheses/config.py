"""Which of a decoder's output to read; docs/configuration.md describes each key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rnnlm_jax.core.errors import UserError, WrongType, require, require_range
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.sources import TAKES_LINES, Text, as_file, as_files

# The default and the largest number of distinct strings to draw from a word graph.
USUAL_PATHS = 200
MAX_PATHS = 100_000


@dataclass
class DecoderOutput:
    """The hypotheses that `rescore` and `tune` read: either N-best lists or word graphs.

    Attributes:
        nbest: N-best lists, each a path or a list of lines. Their format is recognised. Several are merged.
        graphs: A file or folder of word graphs, or a file's lines.
        sentences: The sentence ids to take. None is all.
        size: Distinct strings to draw from each graph, or hypotheses per sentence in OpenNMT's output.
            None draws 200, or 1 after rescoring whole graphs without a bidirectional model.
        subwords: The marks to undo before scoring: `bpe`, `sentencepiece` or `none`. `auto` follows the tuned
            weights, and otherwise undoes any marks that the models or the references lack.
        encoding: The encoding of the hypotheses, weights and references.
        refs_start: The sentence id of the references' first line. None tells it from their number of lines.
        acoustic_scale: That of Kaldi's lists or lattices. None recovers a list's from its ranks, and takes a
            lattice's costs as they are.
        strict_weights: Refuse weights that were made for other models or features, or that weigh totals which
            do not compare.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"], sentences=range(2))
        >>> result = rnnlm_jax.rescore(output, "rescored", lms=["my-ngram"])
        >>> result.sentences, result.hypotheses
        (2, 4)
    """

    nbest: Sequence[PathLike] = field(default=(), metadata={"type": Sequence[Text] | None})
    graphs: PathLike | None = field(default=None, metadata=TAKES_LINES)
    sentences: range | None = None
    size: int | None = None
    subwords: str = "auto"
    encoding: str = "utf-8"
    refs_start: int | None = None
    acoustic_scale: float | None = None
    strict_weights: bool = True

    def check(self) -> None:
        if isinstance(self.nbest, str):
            raise WrongType("nbest takes a list of paths: pass [path] for just one.")
        if bool(self.nbest) == (self.graphs is not None):
            raise UserError("Give either nbest=FILE or graphs=PATH; see --help.")
        require_range("size", self.size, 1, MAX_PATHS)
        require_range("refs_start", self.refs_start, 0)
        require_range("acoustic_scale", self.acoustic_scale, 0)
        kinds = ("auto", "none", "bpe", "sentencepiece")
        require(self.subwords in kinds, "subwords", self.subwords, "auto, none, bpe or sentencepiece")
        if (ids := self.sentences) is not None:
            usable = 0 <= ids.start < ids.stop and ids.step == 1
            require(usable, "sentences", f"{ids.start}:{ids.stop}", "FIRST:END, with END above FIRST")

    def with_files(self) -> "DecoderOutput":
        """A copy with files in the place of lists of lines."""
        nbest = as_files(self.nbest or (), "nbest", self.encoding)
        return replace(self, nbest=nbest, graphs=as_file(self.graphs, "graphs", self.encoding))

    def require_fit(self, problem: str) -> None:
        """Refuse weights that have this `problem`, unless the user has allowed it."""
        if self.strict_weights:
            raise UserError(f"{problem} To go on regardless, add strict_weights=false")
        warn(problem)

    def wants(self, sentence: int) -> bool:
        return self.sentences is None or sentence in self.sentences


def sentence_range(typed: str | None) -> range | None:
    """Parse `FIRST:END`, the value of the key `sentences`."""
    if typed is None:
        return None
    require(bool(re.fullmatch(r"\d{0,9}:\d{1,9}", typed)), "sentences", typed, "FIRST:END, such as 0:500")
    return range(*(int(end or 0) for end in typed.split(":")))
