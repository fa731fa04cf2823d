"""A line of an N-best list: parsing its words and features, and writing it again."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rnnlm_jax.text.marked_pieces import marks_in
from rnnlm_jax.text.subwords import joined_pieces

Features = dict[str, list[float]]

SEPARATOR = "|||"
_ESCAPED_SEPARATOR = "&#124;" * len(SEPARATOR)
# The name of values that stand before any label.
UNLABELLED = "F"
# What stands between a label and its value.
MOSES_STYLE = "= "
BARE_STYLE = ""
# Used when the weights, and not the user, ask for SentencePiece: the list may then hold whole words.
SENTENCEPIECE_IF_MARKED = "sentencepiece, if marked"
# Whichever marks a hypothesis has are undone.
ANY_MARKS = "any"
# Recorded in place of the marks where the decoder has undone them itself, and the tokenising too.
DETOKENIZED = "detokenized"
_PHRASE_MARK = re.compile(r"(?<!\S)\|\d+-\d+(?:,[^|]*)?\|(?!\S)")
_UNKNOWN_FACTORS = re.compile(r"(?:\|UNK)+(?!\S)")


@dataclass(slots=True)
class Entry:
    """A parsed line of a list. `fields` are its parts between separators; the total follows the features."""

    sentence: int
    text: str  # without marks and factors
    features: Features
    total: float
    fields: list[str]
    features_at: int = 2
    style: str = MOSES_STYLE
    tokens: str | None = None  # what the decoder chose, if the line has that detokenised

    @property
    def pieces(self) -> str:
        """As `text`, with any subwords as the list has them."""
        return plain_text(self.tokens or self.fields[1], "none")

    def set_total(self, total: float) -> None:
        self.total, self.fields = total, self.line(total=total).removesuffix("\n").split(SEPARATOR)

    def line(self, added: Iterable[tuple[str, str]] = (), total: float | None = None) -> str:
        """The line as it was read, plus the `added` (name, value) pairs in its style, and any new `total`."""
        fields = self.fields.copy()
        at = self.features_at
        style = self.style
        listed = kept = fields[at].rstrip()
        for name, value in added:
            if name not in self.features:
                listed += f" {name}{style}{value}" if style else f" {value}"
        fields[at] = listed + fields[at][len(kept) :]
        if total is not None:
            fields[at + 1] = fields[at + 1].replace(fields[at + 1].strip(), f"{total:.10g}")
        return SEPARATOR.join(fields) + "\n"


def in_moses_format(sentence: int, words: str, features: Features, total: float, subwords: str) -> Entry:
    """An entry that is written as a Moses line, for a hypothesis from a graph or another format."""
    if SEPARATOR in words:
        words = words.replace(SEPARATOR, _ESCAPED_SEPARATOR)
    listed = "".join(f" {name}= {' '.join(f'{v:.10g}' for v in values)}" for name, values in features.items())
    fields = [f"{sentence} ", f" {words} ", f"{listed} ", f" {total:.10g}"]
    return Entry(sentence, plain_text(words, subwords), features, total, fields)


def plain_text(words: str, subwords: str) -> str:
    """A hypothesis's words without phrase marks and factors, and with any `subwords` joined."""
    if "|" in words:
        tokens = _UNKNOWN_FACTORS.sub("|", _PHRASE_MARK.sub("", words)).split()
        if all("|" in token[1:] for token in tokens):
            words = " ".join(token[: token.index("|", 1)] for token in tokens)
        else:
            words = _UNKNOWN_FACTORS.sub("", _PHRASE_MARK.sub("", words))
    words = words.replace(_ESCAPED_SEPARATOR, SEPARATOR).strip(" \t")
    if "  " in words or "\t" in words:
        words = re.sub("[ \t]+", " ", words)
    if subwords == ANY_MARKS:
        subwords = marks_in(words)
    if subwords == "bpe":
        return words.replace("@@ ", "").removesuffix("@@")
    if subwords == "sentencepiece" or (subwords == SENTENCEPIECE_IF_MARKED and "▁" in words):
        return joined_pieces(words)
    return words


def finite(text: str, what: str = "score") -> float:
    """Parse a finite number, or raise a ValueError whose message calls it `what`."""
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"the {what} {text.strip()[:60]!r} is not a number") from None
    if not math.isfinite(value):
        raise ValueError(f"the {what} {text.strip()} is not finite")
    return value


def parse_features(field: str) -> tuple[Features, str | None]:
    """Parse features labelled as `a: 1 2`, `a= 1 2` or `a=1`, or not at all.

    Also returns what stands between a label and its value, which is None for an empty field.
    """
    features: Features = {}
    values, style = None, None
    for token in field.split():
        if token[-1] in "=:":
            values, style = features.setdefault(token[:-1], []), token[-1] + " "
            continue
        if "=" in token:
            name, _, token = token.rpartition("=")
            values, style = features.setdefault(name, []), "="
        elif values is None:
            values, style = features.setdefault(UNLABELLED, []), BARE_STYLE
        values.append(finite(token, "feature value"))
    if not all(features.values()):
        raise ValueError(f"the feature {next(name for name in features if not features[name])} has no value")
    return features, style
