"""Random text whose words follow Zipf's law, for measuring speed without a corpus."""

import numpy as np

from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_BLOCK_TOKENS = 1 << 20
SENTENCE_TOKENS = 25


def zipf_vocabulary(size: int) -> Vocabulary:
    """The word of rank r is 1/r times as common as the first, and `</s>` is every 25th token."""
    counts = 1000 * size // np.arange(1, size)
    words = [END, *(f"w{rank}" for rank in range(1, size))]
    return Vocabulary(words, np.concatenate([[counts.sum() // (SENTENCE_TOKENS - 1)], counts]))


def random_corpus(vocabulary: Vocabulary, tokens: int, seed: int) -> Corpus:
    """Words drawn independently by their counts."""
    generator = np.random.default_rng(seed)
    probabilities = vocabulary.counts / vocabulary.counts.sum()
    stored = np.empty(tokens, np.int32)
    for block in np.split(stored, range(_BLOCK_TOKENS, tokens, _BLOCK_TOKENS)):
        block[:] = generator.choice(len(vocabulary), len(block), p=probabilities)
    stored[-1] = END_ID
    ends = np.flatnonzero(stored == END_ID) + 1
    lengths = np.diff(ends, prepend=0)
    return Corpus(list(vocabulary.words), stored, ends - lengths, lengths)
