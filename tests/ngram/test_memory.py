import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError, train_ngram
from rnnlm_jax.ngram import config, trie
from rnnlm_jax.ngram.config import SMOOTHINGS, memory_budget
from rnnlm_jax.ngram.workspace import Workspace
from rnnlm_jax.text import corpus
from tests.helpers import zipf_text


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_any_budget_gives_the_same_model(smoothing, monkeypatch):
    seed = SMOOTHINGS.index(smoothing)
    Path("train").write_text(zipf_text(120, seed))
    Path("valid").write_text(zipf_text(20, 99))
    data = DataConfig("train", "valid", max_vocabulary=25 if seed % 2 else None)
    settings = [NgramConfig(4, smoothing), NgramConfig(1 + seed % 6, smoothing, [1, 3, 1, 2])]
    expected = [train_ngram(data, ngram).model.fingerprint() for ngram in settings]
    # Several chunks, windows and pieces, of which some are smaller than a context.
    monkeypatch.setattr(config, "_LEAST_MEMORY", 0)
    monkeypatch.setattr(corpus, "_BLOCK_TOKENS", 100)
    monkeypatch.setattr(Workspace, "piece", 20)
    monkeypatch.setattr("rnnlm_jax.ngram.disk_counts.BYTES_PER_TOKEN", 8)
    assert [
        train_ngram(data, ngram, "model", memory=2400, overwrite=True).model.fingerprint()
        for ngram in settings
    ] == expected
    assert not list(Path("model").glob("*work*"))


def test_the_budget_is_kept(real_data):
    data = DataConfig(corpus="ptb")
    train_ngram(data, NgramConfig(2), memory="32M")
    tracemalloc.start()
    try:
        result = train_ngram(data, memory="32M")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 32 << 20 and result.test.perplexity == pytest.approx(141.1862, rel=1e-5)


def test_sizes(monkeypatch):
    monkeypatch.setattr(config, "free_memory", lambda: 8 << 30)
    sizes = [memory_budget(size) for size in ("2G", "1.5g", "500 MB", "64MiB", 10**8, "1T", None)]
    assert sizes == [2 << 30, 3 << 29, 500 << 20, 64 << 20, 10**8, 4 << 30, 4 << 30]


def test_a_pipe_gives_the_files_model():
    Path("train").write_text(zipf_text(200, 0))
    program = Path(sys.executable).with_name("rnnlm-ngram")
    subprocess.run(
        [program, "data.train=-", "memory=32M", "out=piped"], input=Path("train").read_bytes(), check=True
    )
    assert rnnlm_jax.load("piped").fingerprint() == train_ngram(DataConfig("train")).model.fingerprint()


@pytest.mark.parametrize(("limit", "message"), [(100, "A text of"), (1500, "Lower ngram.order")])
def test_too_many_ngrams_are_refused(limit, message, monkeypatch):
    monkeypatch.setattr(trie, "MAX_NGRAMS", limit)
    Path("train").write_text(zipf_text(100, 0))
    with pytest.raises(UserError, match=message):
        train_ngram(DataConfig("train"), NgramConfig(6), "model")
    assert not Path("model").exists()
