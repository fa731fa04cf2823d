"""One translation with its features, and its line in an N-best list."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

Features = dict[str, list[float]]

SEPARATOR = "|||"
_ESCAPED_SEPARATOR = "&#124;" * len(SEPARATOR)
# The name of values that stand before any label.
UNLABELLED = "F"
# What stands between a label and its value.
MOSES_STYLE, BARE_STYLE = "= ", ""
# For a setting that comes from the weights, and not from the user: this list may hold plain words.
SENTENCEPIECE_IF_MARKED = "sentencepiece, if marked"
_PHRASE_MARK = re.compile(r"(?<!\S)\|\d+-\d+(?:,[^|]*)?\|(?!\S)")
_UNKNOWN_FACTORS = re.compile(r"(?:\|UNK)+(?!\S)")


@dataclass(slots=True)
class Hypothesis:
    """`text` has no marks. `fields` are the parts of the line, where the total follows the features."""

    sentence: int
    text: str
    features: Features
    total: float
    fields: list[str]
    features_at: int = 2
    style: str = MOSES_STYLE

    def add(self, name: str, value: float) -> None:
        """The value is rounded as it is written, so that the written list ranks as this one does."""
        rounded, written = _as_written(name, value, self.style)
        self.features[name] = [rounded]
        before = self.fields[self.features_at]
        listed = before.rstrip()
        self.fields[self.features_at] = f"{listed}{written}{before[len(listed) :]}"

    def line(self, total: float | None = None) -> str:
        fields = self.fields
        if total is not None:
            fields, old = list(fields), fields[self.features_at + 1]
            fields[self.features_at + 1] = old.replace(old.strip(), f"{total:.10g}")
        return SEPARATOR.join(fields) + "\n"


# Lengths recur throughout a list, and scores wherever two derivations have the same words.
@lru_cache(maxsize=1024)
def _as_written(name: str, value: float, style: str) -> tuple[float, str]:
    digits = f"{value:.4f}".rstrip("0").rstrip(".")
    return float(digits), f" {style and name + style}{digits}"


def in_moses_format(sentence: int, words: str, features: Features, total: float, subwords: str) -> Hypothesis:
    """For sources that have no line of that shape."""
    if SEPARATOR in words:
        words = words.replace(SEPARATOR, _ESCAPED_SEPARATOR)
    listed = "".join(f" {name}= {' '.join(f'{v:.10g}' for v in values)}" for name, values in features.items())
    fields = [f"{sentence} ", f" {words} ", f"{listed} ", f" {total:.10g}"]
    return Hypothesis(sentence, plain_text(words, subwords), features, total, fields)


def plain_text(words: str, subwords: str) -> str:
    """Without phrase marks, factors and, if asked, subword marks."""
    if "|" in words:
        tokens = _UNKNOWN_FACTORS.sub("|", _PHRASE_MARK.sub("", words)).split()
        if all("|" in token[1:] for token in tokens):
            words = " ".join(token[: token.index("|", 1)] for token in tokens)
        else:
            words = _UNKNOWN_FACTORS.sub("", _PHRASE_MARK.sub("", words))
    words = words.replace(_ESCAPED_SEPARATOR, SEPARATOR).strip(" \t")
    if "  " in words or "\t" in words:
        words = re.sub("[ \t]+", " ", words)
    if subwords == "bpe":
        return words.replace("@@ ", "").removesuffix("@@")
    if subwords == "sentencepiece" or (subwords == SENTENCEPIECE_IF_MARKED and "▁" in words):
        return words.replace(" ", "").replace("▁", " ").strip()
    return words


def finite(text: str, what: str = "score") -> float:
    """Raises ValueError, with a message for the user."""
    try:
        value = float(text)
    except ValueError:
        raise ValueError(f"the {what} {text.strip()[:60]!r} is not a number") from None
    if not math.isfinite(value):
        raise ValueError(f"the {what} {text.strip()} is not finite")
    return value


def parse_features(field: str) -> tuple[Features, str | None]:
    """Labels as `a: 1 2`, `a= 1 2` or `a=1`, or none. Also gives that style, if the field has anything."""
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
