"""Reading the classes that Brown clustering, mkcls and their like have written."""

import re
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.normalizer import canonical_form
from rnnlm_jax.text.reading import read_lines, split_words
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_FORMS = "Write each line as WORD CLASS (mkcls), BITS WORD COUNT (Brown) or CLASS PROBABILITY WORD (SRILM)."


def read_class_labels(path: Path, vocabulary: Vocabulary, encoding: str) -> np.ndarray:
    """A class label for each word. Words that the file lacks share one, and a missing `</s>` gets its own."""
    listed = _read_labels(path, encoding)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(listed.values()))}
    # The vocabulary's accents are composed, and the file's may not be.
    listed = {canonical_form(word): label for word, label in listed.items()} | listed
    labels = np.array([numbers[listed[word]] if word in listed else -1 for word in vocabulary.words])
    if labels[END_ID] < 0:
        labels[END_ID] = -2
    missing = np.flatnonzero(labels == -1)
    examples = " ".join(vocabulary.words[word] for word in missing[:5])
    if 2 * vocabulary.counts[missing].sum() > vocabulary.counts[1:].sum():
        raise UserError(
            f"{path} has no class for most of the training text, such as: {examples}. Make the classes "
            f"from the same text, with the same case and tokenisation. {_FORMS}"
        )
    if len(missing):
        warn(f"{path} lacks {len(missing):,} words, such as: {examples}. They share one more class.")
    return labels


def _read_labels(path: Path, encoding: str) -> dict[str, str]:
    """Each word's class, as the file names it."""
    lines = list(read_lines(path, encoding, keep_marks=True))
    # mkcls takes a byte-order mark for a word, or for part of one. Such a line yields to any other.
    marked = {number for number, line in enumerate(lines, 1) if line.startswith("\ufeff")}
    rows = [(number, split_words(line.removeprefix("\ufeff"))) for number, line in enumerate(lines, 1)]
    rows = [(number, fields) for number, fields in rows if len(fields) > (1 if number in marked else 0)]
    rows.sort(key=lambda row: row[0] in marked)
    if not rows:
        raise UserError(f"{path} is empty. {_FORMS}")
    _, first = rows[0]
    is_brown = len(first) == 3 and re.fullmatch("[01]+", first[0]) and first[2].isdecimal()
    if len(first) == 2:
        word_column, label_column = 0, 1
    elif is_brown:
        word_column, label_column = 1, 0
    else:
        word_column, label_column = 2, 0
    listed: dict[str, str] = {}
    for number, fields in rows:
        if len(fields) != len(first) or len(fields) not in (2, 3):
            raise UserError(f"{path}, line {number}: the number of fields is {len(fields)}. {_FORMS}")
        word, label = fields[word_column], fields[label_column]
        if listed.setdefault(word, label) != label and number not in marked:
            raise UserError(
                f"{path}, line {number}: {word!r} is given a second class. A word has one. {_FORMS}"
            )
    return listed
