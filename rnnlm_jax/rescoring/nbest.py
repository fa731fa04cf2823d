"""Reading N-best lists. docs/rescoring.md shows each toolkit's."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import RESULT_FILE, RESULT_VERSION, PathLike, read_versioned, user_path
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
from rnnlm_jax.text.transcripts import looks_like_id

NBEST_FILE = "nbest.txt"
_FAIRSEQ_LINE = re.compile(r"([HP])-(\d+)(?:\s+(.*))?")
_NUMBERS = re.compile(r"\s*(?:-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?(?:\s+|$))+")
_FORMATS = (
    "`id ||| words ||| features ||| total` from Moses, Joshua, cdec or Marian, and the lists of Nematus, "
    "OpenNMT, fairseq and Thot. Give a word graph as graphs="
)
# fairseq's log comes first.
_OPENING_LINES = 200


def list_files(path: PathLike) -> list[Path]:
    """A list's one file, or Thot's file for each sentence."""
    written = user_path(path) / NBEST_FILE
    return [written] if written.is_file() else files_of(path, ".nbl")


def earlier_result(file: Path) -> dict[str, Any]:
    """The result beside a list that rescoring wrote, which records what the list has no place for."""
    if file.name != NBEST_FILE or not (result := file.with_name(RESULT_FILE)).is_file():
        return {}
    return read_versioned(result, RESULT_VERSION, ())


class ListReader:
    """Yields the wanted hypotheses. Afterwards `ids` has those of all sentences, wanted or not.

    Where sentences are named by utterance, `utterances` numbers them.
    """

    def __init__(self, source: DecoderOutput, subwords: str) -> None:
        self._source, self._subwords = source, subwords
        self._widths: dict[str, int] = {}
        self.ids: set[int] = set()
        self.utterances: dict[str, int] = {}
        self.met_fairseq = False
        self.thot_files: dict[int, Path] = {}

    def read(self, path: PathLike) -> Iterator[Hypothesis]:
        files = list_files(path)
        for index, file in enumerate(files):
            lines, hypothesis = Lines(file, self._source.encoding), None
            with lines.located():
                for hypothesis in self._parsed(lines, index, len(files) > 1):
                    for name, values in hypothesis.features.items():
                        if (width := self._widths.setdefault(name, len(values))) != len(values):
                            raise ValueError(f"{name} has {len(values)} values, and had {width} before")
                    yield hypothesis
            if hypothesis is None and self.thot_files.get(index) == file and self._source.wants(index):
                raise UserError(f"{file}, the list of sentence {index}, has no hypotheses. Decode it again.")

    def _parsed(self, lines: Lines, index: int, is_one_of_several: bool) -> Iterator[Hypothesis]:
        opening = lines.peek(_OPENING_LINES)
        first = opening[0] if opening else ""
        fields = first.split(SEPARATOR)
        is_thots = is_one_of_several or ".nbl" in lines.path.suffixes
        if not is_thots and len(fields) == 2 and _NUMBERS.fullmatch(fields[0]):
            return self._opennmt(lines)
        if is_thots or _looks_like_thot(first):
            self.thot_files[index] = lines.path
            return self._thot(iter(lines), index)
        if any(re.match(r"[SH]-\d+\s", line) for line in opening):
            self.met_fairseq = True
            return self._fairseq(iter(lines))
        if len(fields) == 3 and fields[0].strip().isdecimal() and _NUMBERS.fullmatch(fields[2]):
            return self._nematus(iter(lines))
        if opening and not any(line.count(SEPARATOR) >= 3 for line in opening[:1] + opening[-1:]):
            raise lines.unknown_format("N-best list", _FORMATS)
        earlier = earlier_result(lines.path)
        named = {number: utterance for utterance, number in earlier.get("utterances", {}).items()}
        return self._moses(
            iter(lines), earlier.get("unlabelled_features", []), looks_like_id(fields[0].strip()), named
        )

    def _wants(self, sentence: int) -> bool:
        self.ids.add(sentence)
        return self._source.wants(sentence)

    def _nematus(self, lines: Iterator[str]) -> Iterator[Hypothesis]:
        """There is a cost from each model, or in some releases a log probability."""
        signs = set()
        for line in lines:
            if len(fields := line.split(SEPARATOR)) != 3 or not fields[2].strip():
                raise ValueError("expected id ||| words ||| costs, as in the first line")
            if self._wants(sentence := whole_number(fields[0], "sentence id")):
                values = [finite(cost, "cost") for cost in fields[2].split()]
                signs |= {value > 0 for value in values if value}
                if len(signs) > 1:
                    raise ValueError("the scores have both signs, so are neither costs nor log probabilities")
                scores = [-abs(value) for value in values]
                features = {UNLABELLED: scores}
                yield in_moses_format(sentence, fields[1].strip(), features, sum(scores), self._subwords)

    def _opennmt(self, lines: Lines) -> Iterator[Hypothesis]:
        """No line names its sentence. Without a `size` it is one sentence's list, as Thot writes them."""
        size, previous, number = self._source.size, math.inf, -1
        if size is None:
            self.thot_files[0] = lines.path
        for number, line in enumerate(lines):
            score, separator, words = line.partition(SEPARATOR)
            if not separator:
                raise ValueError("expected score ||| words")
            total = finite(score)
            if total > previous and (size is None or number % size):
                raise UserError(
                    f"{lines.path}, line {lines.number}: the score rises, so another sentence begins, as in "
                    "OpenNMT's output. Give the number of hypotheses that each sentence has as size=N."
                )
            previous = total
            if self._wants(sentence := number // size if size else 0):
                yield in_moses_format(sentence, words.strip(), {}, total, self._subwords)
        if size and (number + 1) % size:
            raise UserError(
                f"{lines.path} has {number + 1:,} hypotheses, no multiple of size={size}. Correct it."
            )

    def _moses(
        self, lines: Iterator[str], last_names: list[str], is_keyed: bool, named: dict[int, str]
    ) -> Iterator[Hypothesis]:
        """The ids are utterances' if `is_keyed`, or stand for those that are `named`."""
        style, parser = MOSES_STYLE, FeatureParser()
        for line in lines:
            fields = line.split(SEPARATOR)
            if len(fields) < 4:
                raise ValueError(
                    f"expected id ||| words ||| features ||| total, and found {len(fields)} field(s)"
                )
            if is_keyed:
                sentence = self.utterances.setdefault(fields[0].strip(), len(self.utterances))
            else:
                sentence = whole_number(fields[0], "sentence id")
                if sentence in named:
                    # Lists that are merged may have numbered their utterances differently.
                    number = sentence if len(self._source.nbest) == 1 else len(self.utterances)
                    sentence = self.utterances.setdefault(named[sentence], number)
                    fields[0] = f"{sentence} "
            if not self._wants(sentence):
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
                sentence, plain_text(fields[1], self._subwords), features, total, fields, at, style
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
                waiting = in_moses_format(sentence, words, {}, finite(score), self._subwords)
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
            yield in_moses_format(sentence, words.strip(), features, finite(total, "total"), self._subwords)


def _looks_like_thot(line: str) -> bool:
    return bool(re.match(r"\s*(#|(-\d+|-?\d*\.\d+)(e[-+]\d+)?\s*\|\|\|)", line)) and line.count(SEPARATOR) < 4


def merged(lists: Iterator[Hypothesis]) -> Iterator[Hypothesis]:
    """By sentence, without those whose words and features have come before."""
    distinct: dict[tuple[int, str, str], Hypothesis] = {}
    for hypothesis in lists:
        distinct.setdefault(identity(hypothesis), hypothesis)
    return iter(sorted(distinct.values(), key=lambda hypothesis: hypothesis.sentence))


def identity(hypothesis: Hypothesis) -> tuple[int, str, str]:
    """Other features mean another derivation, which other weights may prefer."""
    return hypothesis.sentence, hypothesis.text, " ".join(sorted(map(repr, hypothesis.features.items())))
