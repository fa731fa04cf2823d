"""Reading N-best lists. docs/rescoring.md shows each toolkit's."""

import math
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import RESULT_FILE, RESULT_VERSION, PathLike, read_versioned
from rnnlm_jax.rescoring.config import DecoderOutput
from rnnlm_jax.rescoring.feature_parser import FeatureParser
from rnnlm_jax.rescoring.hypothesis import (
    BARE_STYLE,
    MOSES_STYLE,
    SEPARATOR,
    UNLABELLED,
    Hypothesis,
    finite,
    in_moses_format,
    plain_text,
)
from rnnlm_jax.rescoring.lines import Lines, files_of, gathered, thot_components, thot_header, whole_number

NBEST_FILE = "nbest.txt"
_FAIRSEQ_LINE = re.compile(r"([HP])-(\d+)(?:\s+(.*))?")
# fairseq's log comes first.
_OPENING_LINES = 200


def list_files(path: PathLike) -> list[Path]:
    """A list's one file, or Thot's file for each sentence."""
    written = Path(path).expanduser() / NBEST_FILE
    return [written] if written.is_file() else files_of(path, ".nbl")


def unlabelled_names(file: Path) -> list[str]:
    """A list without labels has nowhere to name what was added to it, so the result beside it does."""
    if file.name != NBEST_FILE or not (result := file.with_name(RESULT_FILE)).is_file():
        return []
    return list(read_versioned(result, RESULT_VERSION, ()).get("unlabelled_features", []))


class ListReader:
    """Yields the wanted hypotheses. Afterwards `ids` has those of all sentences, wanted or not."""

    def __init__(self, source: DecoderOutput) -> None:
        self._source = source
        self._widths: dict[str, int] = {}
        self.ids: set[int] = set()
        self.met_fairseq = False
        self.thot_files: dict[int, Path] = {}

    def read(self, path: PathLike) -> Iterator[Hypothesis]:
        files = list_files(path)
        for index, file in enumerate(files):
            lines = Lines(file, self._source.encoding)
            rest = iter(lines)
            opening = [(line, lines.number) for line in islice(rest, _OPENING_LINES)]
            if len(files) > 1 or ".nbl" in file.suffixes or (opening and _looks_like_thot(opening[0][0])):
                self.thot_files[index] = file
                parsed = self._thot(chain(_again(opening, lines), rest), index)
            elif any(re.match(r"[SH]-\d+\s", line) for line, _ in opening):
                self.met_fairseq = True
                parsed = self._fairseq(chain(_again(opening, lines), rest))
            else:
                parsed = self._moses(chain(_again(opening, lines), rest), unlabelled_names(file))
            hypothesis = None
            with lines.located():
                for hypothesis in parsed:
                    for name, values in hypothesis.features.items():
                        if (width := self._widths.setdefault(name, len(values))) != len(values):
                            raise ValueError(f"{name} has {len(values)} values, and had {width} before")
                    yield hypothesis
            if hypothesis is None and self.thot_files.get(index) == file and self._source.wants(index):
                raise UserError(f"{file}, the list of sentence {index}, has no hypotheses. Decode it again.")

    def _wants(self, sentence: int) -> bool:
        self.ids.add(sentence)
        return self._source.wants(sentence)

    def _moses(self, lines: Iterator[str], last_names: list[str]) -> Iterator[Hypothesis]:
        """Joshua's, cdec's and Marian's too."""
        style, parser = MOSES_STYLE, FeatureParser()
        for line in lines:
            fields = line.split(SEPARATOR)
            if len(fields) < 4:
                raise ValueError(
                    f"expected id ||| words ||| features ||| total, and found {len(fields)} field(s)"
                )
            if not self._wants(sentence := whole_number(fields[0], "sentence id")):
                continue
            # Marian puts alignments and word scores before the features.
            at = 2
            while (
                at + 2 < len(fields)
                and "=" in fields[at + 1]
                and "=" not in fields[at].replace("WordScores=", "")
            ):
                at += 1
            features, own_style = parser.parse(fields[at])
            style = style if own_style is None else own_style
            if style == BARE_STYLE:
                if len(features.get(UNLABELLED, ())) < len(last_names):
                    raise ValueError(f"the features {', '.join(last_names)} are missing")
                features |= reversed([(name, [features[UNLABELLED].pop()]) for name in reversed(last_names)])
            total = finite(fields[at + 1], "total")
            yield Hypothesis(
                sentence, plain_text(fields[1], self._source.subwords), features, total, fields, at, style
            )

    def _fairseq(self, lines: Iterator[str]) -> Iterator[Hypothesis]:
        """The total is H's score. Its one feature is the sum of P's, which is not divided by the length."""
        waiting: Hypothesis | None = None
        for match in filter(None, map(_FAIRSEQ_LINE.fullmatch, map(str.strip, lines))):
            kind, sentence, rest = match[1], whole_number(match[2], "sentence id"), match[3] or ""
            if kind == "H":
                if waiting:
                    yield waiting
                score, words = [*rest.split(maxsplit=1), "", ""][:2]
                waiting = in_moses_format(sentence, words, {}, finite(score), self._source.subwords)
                waiting = waiting if self._wants(sentence) else None
            elif waiting and waiting.sentence == sentence:
                waiting.add("P", math.fsum(map(finite, rest.split())))
        if waiting:
            yield waiting

    def _thot(self, lines: Iterator[str], sentence: int) -> Iterator[Hypothesis]:
        names: list[str] = []
        for line in lines if self._wants(sentence) else ():
            if line.lstrip().startswith("#"):
                names = [name for name, _ in thot_header(line)]
                continue
            if SEPARATOR not in line:
                raise ValueError("expected total ||| components ||| words")
            total, *middle, words = line.split(SEPARATOR)
            values = thot_components(middle[0], names) if middle and "->" not in middle[0] else []
            features = gathered(zip(names or [UNLABELLED] * len(values), values, strict=False))
            yield in_moses_format(
                sentence, words.strip(), features, finite(total, "total"), self._source.subwords
            )


def _looks_like_thot(line: str) -> bool:
    return bool(re.match(r"\s*(#|(-\d+|-?\d*\.\d+)(e[-+]\d+)?\s*\|\|\|)", line)) and line.count(SEPARATOR) < 4


def _again(opening: list[tuple[str, int]], lines: Lines) -> Iterator[str]:
    for line, lines.number in opening:
        yield line


def merged(lists: Iterator[Hypothesis]) -> Iterator[Hypothesis]:
    """By sentence, without those whose words and features have come before."""
    distinct: dict[tuple[int, str, str], Hypothesis] = {}
    for hypothesis in lists:
        distinct.setdefault(identity(hypothesis), hypothesis)
    return iter(sorted(distinct.values(), key=lambda hypothesis: hypothesis.sentence))


def identity(hypothesis: Hypothesis) -> tuple[int, str, str]:
    """Other features mean another derivation, which other weights may prefer."""
    return hypothesis.sentence, hypothesis.text, " ".join(sorted(map(repr, hypothesis.features.items())))
