import numpy as np
import pytest

from rnnlm_jax.text import sentences
from rnnlm_jax.text.sentences import Sentences, block_cuts
from tests.helpers import zipf_text


@pytest.mark.parametrize("in_memory", [30, 10**6])
def test_a_corpus_on_disk_equals_one_in_memory(in_memory, monkeypatch):
    for name, value in (("_TOKENS_IN_MEMORY", in_memory), ("_BLOCK", 7), ("_BLOCK_LINES", 3)):
        monkeypatch.setattr(sentences, name, value)
    lines = [*[""] * 4, *zipf_text(50, 0).splitlines(), ""]
    corpus = Sentences.of_corpus(map(str.split, lines))
    assert list(corpus) == lines and isinstance(corpus.ids.base, np.memmap) == (in_memory == 30)
    assert corpus.counts().tolist() == [" ".join(lines).split().count(word) for word in corpus.types]
    assert list(corpus.select_corpus(np.arange(54, 0, -2))) == lines[54:0:-2]
    for span in (slice(5, 9), slice(50, 99), slice(9, 5), slice(-3), slice(None, None, 2)):
        assert list(corpus.select(span)) == lines[span]


def test_blocks_cover_everything():
    assert block_cuts(np.array([0, 3, 2, 20, 1, 0]), 5) == [slice(0, 3), slice(3, 4), slice(4, 6)]
