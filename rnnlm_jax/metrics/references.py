"""Reading reference translations, and noticing when they were prepared unlike the hypotheses."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.parallel import MAX_SENTENCE_WORDS
from rnnlm_jax.text.reading import empty_text_error, read_lines
from rnnlm_jax.text.transcripts import Transcripts, side_by_side, split_ids

log = logging.getLogger(__name__)

_ATTACHED_MARK = re.compile(r"\w[.,?!](\s|$)")
_SGML = re.compile(r"\s*<(\?xml|mteval|(tst|ref|src)set|doc |seg )", re.IGNORECASE)
# Kana and Han characters, eight in a row.
_UNSEGMENTED = re.compile("[\u3040-\u30ff\u3400-\u9fff]{8}")
_SEPARATE_MARK = re.compile(r"\s[.,?!](\s|$)")


class References(NamedTuple):
    """Each reference's lines, all of one length. `ids` are their utterances', if the files are keyed."""

    paths: Sequence[PathLike]
    files: list[list[str]]
    ids: list[str] | None
    may_be_keyed: bool

    def transcripts(self) -> list[Transcripts]:
        return [Transcripts(self.paths[0], lines, self.ids) for lines in self.files]


def read_sentences(path: PathLike, encoding: str, key: str = "data.encoding") -> list[str]:
    """Read every line. An empty one is a sentence too, since files are paired by line number."""
    lines = list(read_lines(path, encoding, key))
    if any(map(_SGML.match, lines[:5])):
        raise UserError(
            f"{path} is SGML or XML, whose tags would be scored. Give its sentences, one a line, as from: "
            "sed -n 's/.*<seg[^>]*>\\(.*\\)<\\/seg>.*/\\1/p' FILE"
        )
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
    """The number of lines, without the empty ones that editors leave at the end."""
    return next((number for number in range(len(lines), 0, -1) if lines[number - 1].strip()), 0)


def read_references(paths: Sequence[PathLike], encoding: str, options: MetricOptions) -> References:
    """Read the reference files, in `encoding` unless `options.refs_encoding` names another."""
    if not paths:
        raise UserError("refs=[] names no file. Give one or more, as refs=[ref.txt].")
    transcripts = []
    for path in paths:
        lines = read_sentences(path, options.refs_encoding or encoding, "refs_encoding")
        if not filled_lines(lines):
            raise empty_text_error(path)
        transcripts.append(split_ids(path, lines, options.keyed))
    files = same_length(paths, side_by_side(transcripts))
    columns = [_columns(path, lines, options.num_refs) for path, lines in zip(paths, files, strict=True)]
    return References(
        paths,
        [lines for file_columns in columns for lines in file_columns],
        transcripts[0].ids,
        options.keyed is None,
    )


def _columns(path: PathLike, lines: list[str], count: int) -> list[list[str]]:
    """The references of a file that has `count` on each line, with tabs between them."""
    if count == 1:
        widths = {len(line.strip().split("\t")) for line in lines if line.strip()}
        if len(widths) == 1 and (width := widths.pop()) > 1:
            log.warning(
                f"Each line of {path} has {width} fields between tabs, which are scored as one reference. "
                f"If each is a reference, add num_refs={width}"
            )
        return [lines]
    rows = [line.split("\t") if line.strip() else [""] * count for line in lines]
    for number, row in enumerate(rows, 1):
        if len(row) < count or any(map(str.strip, row[count:])):
            raise UserError(
                f"{path}, line {number}: there are {len(row)} fields between tabs, and num_refs={count}. "
                "Give each line that many references."
            )
    return [[row[column] for row in rows] for column in range(count)]


def same_length(paths: Sequence[PathLike], files: Sequence[list[str]]) -> list[list[str]]:
    """Cut the files' lines to the length of the shortest. It is an error if that loses any words."""
    length = min(map(len, files))
    if max(map(filled_lines, files)) > length:
        counts = ", ".join(f"{path} has {len(lines):,}" for path, lines in zip(paths, files, strict=True))
        raise UserError(f"The numbers of lines differ: {counts}. Give each sentence one line in each file.")
    return [lines[:length] for lines in files]


def warn_of_mismatch(hypotheses: Sequence[str], references: Sequence[str], options: MetricOptions) -> None:
    """Warn if the hypotheses and references differ in case, tokenisation or subword marks."""

    def differ(flags: Sequence[Sequence[bool]]) -> bool:
        rare, common = sorted(sum(side) / max(len(side), 1) for side in flags)
        return common > (0.2 if len(hypotheses) >= 50 else 0.5) and rare < common / 10

    sides = (hypotheses, references)
    if not options.lowercase and differ([[line != line.lower() for line in side] for side in sides]):
        log.warning(
            "Of the hypotheses and the references, only one side has capitals, which lowers the scores. "
            "Add lowercase=true, or restore the case."
        )
    punctuated = [[line for line in side if re.search("[.,?!]", line)] for side in sides]
    untokenised = [
        [bool(_ATTACHED_MARK.search(line)) and not _SEPARATE_MARK.search(line) for line in side]
        for side in punctuated
    ]
    if options.tokenize == "none" and all(punctuated) and differ(untokenised):
        log.warning(
            "Of the hypotheses and the references, only one side is tokenised, which lowers the scores. "
            "Add tokenize=13a, or tokenise both alike."
        )
    elif options.tokenize == "none" and all(2 * sum(side) > len(side) for side in untokenised):
        log.warning(
            "The texts are not tokenised, so punctuation counts as part of its word. For sacreBLEU's usual "
            "score, add tokenize=13a"
        )
    unsegmented = sum(bool(_UNSEGMENTED.search(line)) for line in references)
    if options.tokenize in ("none", "13a", "intl") and 2 * unsegmented > len(references):
        log.warning(
            "The references have no spaces between words, which makes these scores meaningless. Add "
            "tokenize=zh for Chinese, tokenize=ja-mecab for Japanese, or tokenize=char"
        )
    if differ([["@@ " in line or "▁" in line for line in side] for side in sides]):
        log.warning(
            "Of the hypotheses and the references, only one side has subword marks, which lowers the scores. "
            "Undo them; for an N-best list, add subwords=bpe or subwords=sentencepiece."
        )
