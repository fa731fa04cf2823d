"""Reading the classes that Brown clustering, mkcls and their like have written."""

import logging
import re
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.text.reading import read_lines, split_words
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

log = logging.getLogger(__name__)

_FORMS = "Write each line as WORD CLASS (mkcls), BITS WORD COUNT (Brown) or CLASS PROBABILITY WORD (SRILM)."


def read_class_labels(path: Path, vocabulary: Vocabulary, encoding: str) -> np.ndarray:
    """A number for each word. The words that the file lacks share one, and `</s>` has its own if lacking."""
    listed = _listed(path, encoding)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(listed.values()))}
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
        log.warning(f"{path} lacks {len(missing):,} words, such as: {examples}. They share one more class.")
    return labels


def _listed(path: Path, encoding: str) -> dict[str, str]:
    lines = list(read_lines(path, encoding, keep_marks=True))
    # mkcls takes a byte-order mark for a word, or for part of one. Such a line yields to any other.
    marked = {number for number, line in enumerate(lines, 1) if line.startswith("\ufeff")}
    rows = [(number, split_words(line.removeprefix("\ufeff"))) for number, line in enumerate(lines, 1)]
    rows = sorted((row for row in rows if len(row[1]) > (row[0] in marked)), key=lambda row: row[0] in marked)
    if not rows:
        raise UserError(f"{path} is empty. {_FORMS}")
    first = rows[0][1]
    is_brown = len(first) == 3 and re.fullmatch("[01]+", first[0]) and first[2].isdecimal()
    word, label = (0, 1) if len(first) == 2 else (1, 0) if is_brown else (2, 0)
    listed: dict[str, str] = {}
    for number, fields in rows:
        if len(fields) != len(first) or len(fields) not in (2, 3):
            raise UserError(f"{path}, line {number}: the number of fields is {len(fields)}. {_FORMS}")
        if listed.setdefault(fields[word], fields[label]) != fields[label] and number not in marked:
            raise UserError(
                f"{path}, line {number}: {fields[word]!r} is given a second class. A word has one. {_FORMS}"
            )
    return listed
