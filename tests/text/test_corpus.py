import gzip
from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax import DataConfig, UserError
from rnnlm_jax.text import corpus as corpus_module
from rnnlm_jax.text.corpus import load_corpus
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.text_files import open_text
from tests.helpers import zipf_text


def load(text, **options):
    Path("text").write_text(text)
    return load_corpus(open_text("text", "text"), Normalizer(**options))


def words_of(corpus):
    return [corpus.types[token] for block in corpus.blocks() for token in block]


@pytest.mark.parametrize("seed", range(5))
def test_any_selection_reads_back_in_blocks_and_by_position(seed, monkeypatch):
    monkeypatch.setattr(corpus_module, "_BLOCK_TOKENS", 17)
    monkeypatch.setattr(corpus_module, "_BLOCK_LINES", 7)
    lines = zipf_text(50, seed).splitlines()
    chosen = np.random.default_rng(seed).permutation(50)[:30]
    corpus = load("\n\n".join(lines)).select(chosen)
    expected = [word for index in chosen for word in [*lines[index].split(), "</s>"]]
    assert words_of(corpus) == expected
    assert all(block[-1] == 0 for block in corpus.blocks())
    assert [corpus.types[token] for token in corpus.take(np.arange(corpus.tokens))] == expected
    assert corpus.counts().tolist() == [expected.count(word) for word in corpus.types]


def test_a_file_is_encoded_once_and_memory_mapped(monkeypatch):
    load("Encoded just once\n")
    monkeypatch.setattr(Normalizer, "read", lambda *_: pytest.fail("read again"))
    corpus = load("Encoded just once\n")
    assert words_of(corpus) == ["Encoded", "just", "once", "</s>"]
    assert isinstance(corpus.stored.base, np.memmap)


def test_the_cache_follows_content_and_options():
    assert words_of(load("A b\n"))[0] == "A"
    assert words_of(load("C b\n"))[0] == "C"
    assert words_of(load("C b\n", lowercase=True))[0] == "c"


def test_a_truncated_cache_entry_is_made_again():
    Path(load("cut short here\n").stored.base.filename).write_bytes(b"\0" * 4)
    assert words_of(load("cut short here\n")) == ["cut", "short", "here", "</s>"]


def test_fingerprints_see_words_not_bytes():
    Path("other.gz").write_bytes(gzip.compress(b"a  b\r\n\r\nb a"))
    fingerprint = load_corpus(open_text("other.gz", "text"), Normalizer()).fingerprint()
    assert load("a b\nb a\n").fingerprint() == fingerprint
    assert fingerprint not in (load("a b\na b\n").fingerprint(), load("a c\nc a\n").fingerprint())


@pytest.mark.parametrize(("running_text", "held"), [(False, ["s19", "s39"]), (True, ["s38", "s39"])])
def test_held_out_text_stays_out_of_training_and_in_the_vocabulary(running_text, held, caplog):
    Path("text").write_text("".join(f"s{number}\n" for number in range(40)))
    dataset = load_dataset(DataConfig("text"), running_text)
    assert words_of(dataset.valid)[::2] == held
    assert dataset.train.sentences == 38
    assert not set(held) & set(words_of(dataset.train)) and set(held) < set(dataset.vocabulary.words)
    assert "holding out 2 of the 40" in caplog.text


def test_one_line_cannot_be_split():
    Path("text").write_text("only this\n")
    with pytest.raises(UserError, match=r"data\.valid"):
        load_dataset(DataConfig("text"))
