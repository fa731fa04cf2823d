"""A vocabulary that is fixed by the user's list of words."""

import json
import re
from collections.abc import Sequence

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, reading, user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.store.kinds import NGRAM, VOCABULARY_FILE
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.normalizer import Normalizer, canonical_form
from rnnlm_jax.text.reading import END, START, UNKNOWN, read_lines, split_words
from rnnlm_jax.text.records import is_number
from rnnlm_jax.text.vocabulary import Vocabulary

# Kaldi's empty word and disambiguation symbols, and fairseq's padding.
_PLACEHOLDER = re.compile(r"<eps>|#\d+|#nonterm\S*|<pad>|madeupword\d+")
# CMUdict's mark for a further pronunciation, and Kaldi's for a phone's place in its word.
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_WORD_POSITION = re.compile("_[BIES]$", re.IGNORECASE)


def require_no_cutoffs(data: DataConfig) -> None:
    if data.min_count > 1 or data.max_vocabulary is not None:
        raise UserError("vocabulary= fixes the words. Leave out data.min_count and data.max_vocabulary.")


def read_word_list(path: PathLike, data: DataConfig) -> list[str]:
    """The distinct words of a file, without sentence marks.

    Of a symbol table, a list with counts or scores, or a pronunciation lexicon, only the words are taken.
    The folder of a network or an n-gram model gives that model's words.
    """
    for file in (user_path(path) / name for name in (VOCABULARY_FILE, NGRAM.file)):
        if file.is_file():
            with reading(file):
                spaced = canonical_form(" ".join(json.loads(file.read_bytes())["words"]))
            return [word for word in dict.fromkeys(split_words(spaced)) if word != END]
    lines = map(Normalizer(data.lowercase).respelled, read_lines(path, data.encoding))
    rows = list(filter(None, map(split_words, lines)))
    if ["\\data\\"] in rows or rows[:1] == [["version:", "10"]]:
        raise UserError(
            f"{path} is a model's file, not a list of words. Give vocabulary= a file with one word a line, "
            "or the folder of a network or an n-gram model."
        )
    numbered = [row for row in rows if len(row) > 1 and all(map(_is_figure, row[1:]))]
    # A table may have a line of headings, or a comment.
    if numbered and numbered in (rows, rows[1:]) and len(numbered) >= min(len(rows), 2):
        rows = [row[:1] for row in numbered if not _PLACEHOLDER.fullmatch(row[0])]
    elif ["<eps>"] in rows:
        rows = [row for row in rows if not _PLACEHOLDER.fullmatch(row[0])]
    elif _is_lexicon(rows):
        rows = [[_VARIANT.sub("", row[0])] for row in rows if not row[0].startswith(";;;")]
    elif len(rows) > 1 and all(len(row) == 2 and row[0].isdecimal() for row in rows):
        raise UserError(
            f"Each line of {path} begins with a number. Keep the words alone: awk '{{print $2}}' FILE"
        )
    words = list(dict.fromkeys(word for row in rows for word in row if word not in (START, END)))
    if not words:
        raise UserError(f"{path} is empty: it holds no words. Give vocabulary= a file with one word a line.")
    return words


def _is_figure(field: str) -> bool:
    return is_number(field) or field == "#fairseq:overwrite"


def _is_lexicon(rows: list[list[str]]) -> bool:
    """Whether each line is a word and then its phones, perhaps with a probability between."""
    if not rows or min(map(len, rows)) < 2:
        return False
    # HTK has the word as it is output in brackets, and a transcription in IPA has slashes or brackets.
    if all(row[1][0] in "[/" for row in rows):
        return True
    phones = [len(_WORD_POSITION.sub("", field)) for row in rows for field in row[1:] if not is_number(field)]
    # In a plain list, or in a text, the first word of a line is no longer than the others.
    first_words = np.mean([len(row[0]) for row in rows])
    return bool(phones and np.quantile(phones, 0.9) <= 3 and first_words > 1.5 * np.mean(phones))


def vocabulary_of_list(words: Sequence[str], train: Corpus) -> Vocabulary:
    """`</s>` and those words by falling count, with `<unk>` if the text has any other word."""
    counts = dict.fromkeys((word for word in words if word not in (START, END)), 0)
    ends, *seen = train.counts().tolist()
    outside = 0
    for word, count in zip(train.types[1:], seen, strict=True):
        if word in counts:
            counts[word] = count
        else:
            outside += count
    if not any(count for word, count in counts.items() if word != UNKNOWN):
        raise UserError(
            "No word of vocabulary= is in the training text. Check its language, case and tokenising."
        )
    if outside:
        warn_of_other_words(outside, train)
        counts[UNKNOWN] = counts.get(UNKNOWN, 0) + outside
    # Ties are broken by spelling, so that the list's order does not matter.
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return Vocabulary([END, *ranked], np.array([ends, *map(counts.__getitem__, ranked)]))


def warn_of_other_words(tokens: int, train: Corpus) -> None:
    warn(f"{tokens:,} of the {train.tokens:,} tokens are outside vocabulary=, and count as {UNKNOWN}.")
