"""Refusing a text that a vocabulary does not cover, since unknown words are left out of a perplexity."""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import Settings, section, setting
from rnnlm_jax.text.config import check_field, field_setting
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.reading import END, UNKNOWN
from rnnlm_jax.text.sources import Text
from rnnlm_jax.text.text_files import TextFiles, open_text
from rnnlm_jax.text.vocabulary import Vocabulary

# A few unknown words say nothing about a text.
_LEAST_UNKNOWN = 5
# About the share of words that begin a sentence.
_CASE_SHARE = 0.03


class TextOptions(Settings, prefix="data."):
    """How to read a text, and what to do if it does not suit a model: the `data.*` keys for scoring.

    Example:
        >>> options = rnnlm_jax.TextOptions(match_case=True)
        >>> rnnlm_jax.evaluate(rnnlm_jax.load("my-ngram"), ["WE NEED A ROOM ."], options=options).oovs
        0
    """

    verbatim: bool = setting(
        False, "Take the lines, and the models, as they stand, even if the lines look like records."
    )
    max_oov: float = setting(
        0.5, "The largest share of the words that may be unknown. 1 also allows another case.", low=0, high=1
    )
    match_case: bool = setting(
        False, "Change the text to the model's case, if that knows only lower or upper case."
    )
    field: int | str | None = field_setting()
    source_field: int | str | None = field_setting("`source`", "data.source.field")

    def check(self) -> None:
        super().check()
        check_field(self.field, "data.field")
        check_field(self.source_field, "data.source.field")

    def text(self, text: Text, key: str, encoding: str) -> TextFiles:
        return open_text(
            text, key, encoding, self.source_field if key == "source" else self.field, self.verbatim
        )


def text_options_section() -> Any:
    return section(TextOptions, "How to read a text, and what to do if it does not suit a model.")


def too_many_unknown(source: PathLike, unknown: int, words: int, max_oov: float) -> str | None:
    """The message, if more of the `words` are `unknown` than `max_oov` allows."""
    if unknown < _LEAST_UNKNOWN or unknown <= max_oov * words:
        return None
    return (
        f"{source}: the model does not know {unknown / words:.0%} of the words, so its figures would "
        "mislead. Check that it was trained on their language, case and tokenisation. To go on "
        "regardless, add data.max_oov=1"
    )


def require_known(source: PathLike, unknown: int, words: int, max_oov: float) -> None:
    if problem := too_many_unknown(source, unknown, words, max_oov):
        raise UserError(problem)


def better_case(counts: Mapping[str, int], known: Container[str]) -> str | None:
    """`in lower case` or the like, if clearly more of the words with these `counts` are `known` so."""
    words = {word: count for word, count in counts.items() if word not in (END, UNKNOWN)}
    as_given = sum(count for word, count in words.items() if word in known)
    total = sum(words.values())
    # Where case explains few of the unknown words, the text is just from another domain.
    least = max(_CASE_SHARE * total, (total - as_given) / 3, 2)
    changes: dict[str, Callable[[str], str]] = {"in lower case": str.lower, "in upper case": str.upper}
    if all(word == word.lower() for word in words):
        changes["with a capital"] = lambda word: word if word in known else word.capitalize()
    for case, change in changes.items():
        if sum(count for word, count in words.items() if change(word) in known) - as_given >= least:
            return case
    return None


def wrong_case(source: PathLike, case: str, advice: str) -> UserError:
    return UserError(
        f"{source}: the model knows many of the words only {case}. {advice}; to take them for unknown words, "
        "add data.max_oov=1"
    )


def in_case_of(vocabulary: Vocabulary, normalizer: Normalizer) -> Normalizer:
    """The `normalizer`, changing text to lower or upper case if nearly all of the words are in that."""
    cased = [word for word in vocabulary.words if word[0] != "<" and word.lower() != word.upper()]
    if sum(map(str.islower, cased)) >= 0.95 * len(cased):
        return replace(normalizer, lowercase=True, truecaser=None)
    if sum(map(str.isupper, cased)) >= 0.95 * len(cased):
        return replace(normalizer, uppercase=True, truecaser=None)
    return normalizer


def word_changed_by(normalizer: Normalizer, vocabulary: Vocabulary) -> str | None:
    """The commonest word that the `normalizer` would change, unless the training text was prepared so."""
    has_counts = vocabulary.counts.any()
    counts = {
        word: count if has_counts else 1
        for word, count in zip(vocabulary.words, vocabulary.counts.tolist(), strict=True)
        if not word.startswith("<")
    }
    read = normalizer.sentences(counts)
    changed = [word for word, tokens in zip(counts, read, strict=True) if tokens != [word]]
    # Another tokeniser leaves a few words that ours would split, and those are mostly rare.
    allowed = (0.01 if has_counts else 0.1) * sum(counts.values())
    return max(changed, key=counts.__getitem__) if sum(map(counts.__getitem__, changed)) > allowed else None
