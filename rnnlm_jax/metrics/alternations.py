"""sclite's alternations in a reference, such as `{ the / a }` and `{ uh / @ }`, where `@` is no word."""

import re
from collections.abc import Sequence
from itertools import chain

from rnnlm_jax.metrics.config import MetricOptions

_ALTERNATION = re.compile(r"(?<!\S)\{([^{}]*/[^{}]*)\}(?!\S)")

# A reading's word errors, and its text so far.
_Reading = tuple[int, tuple[str, ...]]


def has_alternations(lines: Sequence[str], is_keyed: bool) -> bool:
    """In a text without utterance ids, a few lines may have such braces for another reason."""
    count = sum("{" in line and _ALTERNATION.search(line) is not None for line in lines)
    return count > (0 if is_keyed else len(lines) / 10)


def nearest_reading(reference: str, hypothesis: str, options: MetricOptions) -> str:
    """The `reference` with those alternatives that leave the `hypothesis` the fewest word errors."""
    if not has_alternations([reference], is_keyed=True):
        return reference
    words = options.words(hypothesis)
    # A row of the table of edit distances: the best reading for each number of the hypothesis's words.
    row: list[_Reading] = [(errors, ()) for errors in range(len(words) + 1)]
    for index, part in enumerate(_ALTERNATION.split(reference)):
        texts = [text.replace("@", "") for text in part.split("/")] if index % 2 else [part]
        rows = [_extended(row, text, words, options) for text in texts]
        row = [min(cells, key=lambda cell: cell[0]) for cells in zip(*rows, strict=True)]
    return " ".join(chain.from_iterable(map(str.split, row[-1][1])))


def _extended(row: list[_Reading], text: str, words: list[str], options: MetricOptions) -> list[_Reading]:
    for token in options.words(text):
        previous, row = row, [(row[0][0] + 1, row[0][1])]
        for word, diagonal, above in zip(words, previous, previous[1:], strict=False):
            steps = ((diagonal[0] + (word != token), diagonal[1]), (above[0] + 1, above[1]))
            row.append(min(*steps, (row[-1][0] + 1, row[-1][1]), key=lambda cell: cell[0]))
    return [(errors, (*texts, text)) for errors, texts in row]
