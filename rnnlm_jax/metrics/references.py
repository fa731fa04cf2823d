"""Reading reference translations, and noticing when they were prepared unlike the hypotheses."""

import logging
import re
from collections.abc import Sequence

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import PathLike
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.parallel import MAX_SENTENCE_WORDS
from rnnlm_jax.text.reading import empty_text_error, read_lines

log = logging.getLogger(__name__)

_ATTACHED_MARK = re.compile(r"\w[.,?!](\s|$)")
_SEPARATE_MARK = re.compile(r"\s[.,?!](\s|$)")


def read_sentences(path: PathLike, encoding: str) -> list[str]:
    """Every line. An empty one is a sentence, since lines go by their numbers."""
    lines = list(read_lines(path, encoding))
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_SENTENCE_WORDS and len(line.split()) > MAX_SENTENCE_WORDS:
            raise UserError(
                f"{path}, line {number}: over the limit of {MAX_SENTENCE_WORDS:,} words. Put one sentence "
                "on each line."
            )
    if not lines:
        raise empty_text_error(path)
    return lines


def filled_lines(lines: Sequence[str]) -> int:
    """How many there are without the empty ones that editors leave at the end."""
    return next((number for number in range(len(lines), 0, -1) if lines[number - 1].strip()), 0)


def read_references(paths: Sequence[PathLike], encoding: str) -> list[list[str]]:
    """Each file's lines, all of one length."""
    if isinstance(paths, str):
        raise TypeError("refs takes a list of paths: pass [path] for just one.")
    if not paths:
        raise UserError("refs=[] names no file. Give one or more, as refs=[ref.txt].")
    files = [read_sentences(path, encoding) for path in paths]
    for path, lines in zip(paths, files, strict=True):
        if not filled_lines(lines):
            raise empty_text_error(path)
    return same_length(paths, files)


def same_length(paths: Sequence[PathLike], files: Sequence[list[str]]) -> list[list[str]]:
    """Cut to the shortest, if only empty lines are lost."""
    length = min(map(len, files))
    if max(map(filled_lines, files)) > length:
        counts = ", ".join(f"{path} has {len(lines):,}" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"The numbers of lines differ: {counts}. Give each sentence one line in each file.")
    return [lines[:length] for lines in files]


def warn_of_mismatch(hypotheses: Sequence[str], references: Sequence[str], options: MetricOptions) -> None:
    def differ(found: Sequence[Sequence[bool]]) -> bool:
        rare, common = sorted(sum(side) / max(len(side), 1) for side in found)
        return common > (0.2 if len(hypotheses) >= 50 else 0.5) and rare < common / 10

    sides = (hypotheses, references)
    if not options.lowercase and differ([[line != line.lower() for line in side] for side in sides]):
        log.warning(
            "Of the hypotheses and the references, only one side has capitals, which lowers the scores. "
            "Add lowercase=true, or restore the case."
        )
    marks = [[line for line in side if re.search("[.,?!]", line)] for side in sides]
    raw = [[bool(_ATTACHED_MARK.search(x)) and not _SEPARATE_MARK.search(x) for x in side] for side in marks]
    if options.tokenize == "none" and all(marks) and differ(raw):
        log.warning(
            "Of the hypotheses and the references, only one side is tokenised, which lowers the scores. "
            "Add tokenize=13a, or tokenise both alike."
        )
    if differ([["@@ " in line or "▁" in line for line in side] for side in sides]):
        log.warning(
            "Of the hypotheses and the references, only one side has subword marks, which lowers the scores. "
            "Undo them; for an N-best list, add subwords=bpe or subwords=sentencepiece."
        )
