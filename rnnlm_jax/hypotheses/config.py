"""Which of a decoder's output to read."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rnnlm_jax.core.errors import UserError, require, require_type
from rnnlm_jax.core.files import STANDARD_STREAM, PathLike, user_path
from rnnlm_jax.core.settings import Settings, setting
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.config import encoding_setting
from rnnlm_jax.text.reading import existing_file
from rnnlm_jax.text.sources import as_file, as_files, rereadable

# The default and the largest number of distinct strings to draw from a word graph.
USUAL_PATHS = 200
MAX_PATHS = 100_000


def _sentence_range(typed: str) -> range:
    """Parse `FIRST:END`, the value of the key `sentences`."""
    require(bool(re.fullmatch(r"\d{0,9}:\d{1,9}", typed)), "sentences", typed, "FIRST:END, such as 0:500")
    return range(*(int(end or 0) for end in typed.split(":")))


def _are_hypotheses(items: Any) -> bool:
    """Whether they are one sentence's, and not the lines of a list in some toolkit's format."""
    if not isinstance(items, list):
        return False
    return not any(
        isinstance(item, str) and re.search(r"\|\|\||^[SH]-\d+\s|^\s*[\[{]+\s*(\"|$)", item) for item in items
    )


class DecoderOutput(Settings):
    """The hypotheses that `rescore` and `tune` read: either N-best lists or word graphs.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"], sentences=range(2))
        >>> result = rnnlm_jax.rescore(output, "rescored", lms=["my-ngram"])
        >>> result.sentences, result.hypotheses
        (2, 4)
        >>> output = rnnlm_jax.DecoderOutput(nbest=[["a room quiet", "a quiet room"], ["we need a room ."]])
        >>> rnnlm_jax.rescore(output, lms=["my-ngram"]).hypotheses
        3
    """

    nbest: Sequence[PathLike] = setting(
        (),
        "N-best lists, or a recogniser's folders. Their format is recognised, and several are merged. In "
        "Python, also a list of hypotheses for each sentence.",
        is_input=True,
    )
    graphs: PathLike | None = setting(None, "In their place, a file or folder of word graphs.", is_input=True)
    sentences: range | None = setting(
        None,
        "The sentence ids to take, as `FIRST:END`, without `END`. By default, all.",
        parse=_sentence_range,
    )
    size: int | None = setting(
        None,
        f"Distinct strings to draw from each graph: by default {USUAL_PATHS}, or 1 after rescoring whole "
        "graphs without a bidirectional model. Or the hypotheses for each sentence in a list without ids.",
        low=1,
        high=MAX_PATHS,
    )
    subwords: str = setting(
        "auto",
        "The marks to undo before scoring. `auto` follows the tuned weights, and otherwise undoes any "
        "marks that the models or the references lack.",
        choices=("auto", "none", "bpe", "sentencepiece"),
    )
    encoding: str = encoding_setting()
    refs_start: int | None = setting(
        None,
        "The sentence id of the references' first line. By default, their number of lines tells it.",
        low=0,
    )
    acoustic_scale: float | None = setting(
        None,
        "For Kaldi's files. By default, a list's is recovered from its ranks, and a lattice's is 1.",
        low=0,
    )
    strict_weights: bool = setting(
        True, "Refuse weights that do not fit the models, the features or the totals."
    )

    def check(self) -> None:
        self.nbest = () if self.nbest is None else self.nbest
        super().check()
        if bool(self.nbest) == (self.graphs is not None):
            raise UserError("Give either nbest=FILE or graphs=PATH; see --help.")
        if (ids := self.sentences) is not None:
            require_type("sentences", ids, range)
            usable = 0 <= ids.start < ids.stop and ids.step == 1
            require(usable, "sentences", f"{ids.start}:{ids.stop}", "FIRST:END, with END above FIRST")

    def with_files(self) -> "DecoderOutput":
        """A copy with files in the place of lists of lines."""
        given: list[Any] = [
            one if isinstance(one, str | os.PathLike) else list(one) for one in self.nbest or ()
        ]
        if self.size and all(
            isinstance(one, str) and not (one and os.path.lexists(user_path(one))) for one in given
        ):
            given = [given] if any(" " in one for one in given) else given
        if given and all(map(_are_hypotheses, given)) and not (self.size and len(given) == 1):
            given = [[json.dumps({"hypotheses": hypotheses}, default=float) for hypotheses in given]]
        nbest = as_files(given, "nbest", self.encoding)
        return replace(self, nbest=nbest, graphs=as_file(self.graphs, "graphs", self.encoding))

    def rereadable(self) -> "DecoderOutput":
        """A copy with files in the place of pipes."""

        def kept(path: PathLike) -> PathLike:
            is_pipe = (
                str(path) == STANDARD_STREAM or user_path(path).is_fifo() or user_path(path).is_char_device()
            )
            return rereadable(existing_file(path)) if is_pipe else path

        return replace(self, nbest=list(map(kept, self.nbest)), graphs=self.graphs and kept(self.graphs))

    def require_fit(self, problem: str) -> None:
        """Refuse weights that have this `problem`, unless the user has allowed it."""
        if self.strict_weights:
            raise UserError(f"{problem} To go on regardless, add strict_weights=false")
        warn(problem)

    def wants(self, sentence: int) -> bool:
        return self.sentences is None or sentence in self.sentences
