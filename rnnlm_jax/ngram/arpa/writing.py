"""Writing a model as an ARPA file that KenLM and SRILM load."""

import re
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_output
from rnnlm_jax.ngram.arpa.kernels import format_entries
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.text.reading import START, UNKNOWN
from rnnlm_jax.text.spellings import spell
from rnnlm_jax.text.vocabulary import Vocabulary

_BLOCK_ENTRIES = 1 << 16


def require_arpa_words(vocabulary: Vocabulary, name: str) -> None:
    for word in vocabulary.words:
        # KenLM ends a word at the first five, and SRILM at all but NUL.
        if word in ("", START) or re.search(r"[ \t\r\n\x00\v\f]", word):
            raise UserError(
                f"{name} has the word {word!r}, which an ARPA file cannot hold. Train it on text without "
                f"{START}, whose words hold no spaces."
            )


def write_arpa(model: NgramModel, path: Path) -> None:
    """Write a model in which every n-gram has a probability, as in all that `estimate` and `as_trie` make."""
    require_arpa_words(model.vocabulary, "The model")
    trie = model.trie
    words = [*[*model.vocabulary.words, UNKNOWN][: trie.start_id], START]
    spellings = spell([word.encode() for word in words])
    # KenLM refuses a file without bigrams, and takes one whose list of them is empty.
    sizes = trie.sizes if len(trie.sizes) > 1 else (*trie.sizes, 0)
    bounds = np.cumsum([0, *sizes])
    with open_output(path, "wb") as stream:
        counts = "".join(f"ngram {order}={size}\n" for order, size in enumerate(sizes, 1))
        stream.write(f"\\data\\\n{counts}".encode())
        for order in range(1, len(sizes) + 1):
            stream.write(f"\n\\{order}-grams:\n".encode())
            for first in range(bounds[order - 1], bounds[order], _BLOCK_ENTRIES):
                nodes = np.arange(first, min(first + _BLOCK_ENTRIES, bounds[order]))
                backoffs = np.full(len(nodes), np.nan, np.float32)
                if order == 1:
                    # pyctcdecode takes only the lines with a back-off for words.
                    backoffs[:] = trie.backoffs[nodes] if trie.sizes[1:] else 0
                elif order < len(trie.sizes):
                    # SRILM drops the n-grams whose context has no back-off, so a context gets even one of 0.
                    is_needed = (trie.backoffs[nodes] != 0) | (
                        trie.children[nodes + 1] > trie.children[nodes]
                    )
                    np.copyto(backoffs, trie.backoffs[nodes], where=is_needed)
                rows = np.empty((len(nodes), order), np.int32)
                ancestors = nodes
                for column in reversed(range(order)):
                    rows[:, column] = trie.words[ancestors]
                    if column:
                        ancestors = _parents(trie.children, ancestors)
                stream.write(format_entries(rows, trie.log10_probs[nodes], backoffs, spellings).data)
        stream.write(b"\n\\end\\\n")


def _parents(children: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Of sorted `nodes` that lie close together."""
    first, last = np.searchsorted(children, nodes[[0, -1]].astype(children.dtype), "right") - 1
    bounds = children[first : last + 2].clip(nodes[0], nodes[-1] + 1)
    return np.repeat(np.arange(first, last + 1), np.diff(bounds))[nodes - nodes[0]]
