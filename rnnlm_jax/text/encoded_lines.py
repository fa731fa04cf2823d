"""From blocks of text to a vocabulary's ids, by compiled code where the text is long and plain."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from rnnlm_jax.text.normalizer import Normalizer, canonical_form
from rnnlm_jax.text.reading import END, START
from rnnlm_jax.text.vocabulary import Vocabulary

# Python encodes this many characters in the time that it takes to hash one word of the vocabulary,
_CHARACTERS_PER_WORD = 2
# and this many in the time that Numba takes to start.
_CHARACTERS_PER_START = 30_000_000


class EncodedLines(NamedTuple):
    text: str  # the lines as they were read, joined by LF
    ids: np.ndarray  # [tokens]. A line that has words ends with `</s>`.
    lengths: np.ndarray  # [lines]: how many tokens
    tokens: list[list[str]] | None  # each line's, if they were asked for
    words: int  # between the spaces of `text`, and one more for each line that has any


def count_words(text: str) -> int:
    """As `EncodedLines.words`."""
    return sum(len(words) + 1 for words in Normalizer().running_text(text.split("\n")) if words)


def _plain_words(text: str, normalizer: Normalizer) -> bytes | None:
    """The lines' words as UTF-8, unless Python must read them for their marks or to give a warning."""
    text = normalizer.respelled(text)
    has_marks = "<" in text and (START in text or END in text)
    if has_marks or not (normalizer.canonical or canonical_form(text) == text):
        return None
    return f"{text}\n".encode(errors="surrogatepass")


def encode_blocks(
    blocks: Iterable[str],
    normalizer: Normalizer,
    vocabulary: Vocabulary,
    source: str,
    keep_tokens: bool = False,
) -> Iterator[EncodedLines]:
    """Encode each of the `blocks` from `read_blocks`. `source` names the text in warnings."""
    # One generator splits all the lines that Python takes, so that it gives each warning once.
    waiting = deque[tuple[int, str]]()
    split = normalizer.numbered_sentences(iter(waiting.popleft, None), source, is_running=True)
    may_compile = not keep_tokens and normalizer.keeps_words
    spellings = None
    first_line, characters = 1, 0
    for text in blocks:
        characters += len(text)
        start_cost = 0 if "numba" in sys.modules else _CHARACTERS_PER_START
        is_long = characters > start_cost + _CHARACTERS_PER_WORD * len(vocabulary)
        if may_compile and is_long and (plain := _plain_words(text, normalizer)) is not None:
            from rnnlm_jax.text.spellings import encode_lines, spell

            spellings = spellings or spell(list(map(str.encode, vocabulary.words)))
            ids, lengths = encode_lines(np.frombuffer(plain, np.uint8), spellings)
            encoded = EncodedLines(text, ids, lengths, None, len(ids))
        else:
            waiting.extend(enumerate(text.split("\n"), first_line))
            tokens = [[*words, END] if words else [] for words in islice(split, len(waiting))]
            ids = vocabulary.encode(chain.from_iterable(tokens))
            words = len(ids) if normalizer.keeps_words else count_words(text)
            lengths = np.array(list(map(len, tokens)))
            encoded = EncodedLines(text, ids, lengths, tokens if keep_tokens else None, words)
        first_line += len(encoded.lengths)
        yield encoded
