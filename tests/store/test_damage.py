"""Damaged models are refused, damaged caches are rebuilt, and stored settings stay data."""

import json
import os
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.store import checksums
from rnnlm_jax.text.corpus import load_corpus
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.text_files import open_text
from tests.helpers import read_keys
from tests.stored import STORED


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("array", ["log10_probs", "backoffs", "words", "children"])
def test_a_damaged_ngram_array_is_refused(array, texts, command):
    command(f"ngram data.train={texts / 'train'} out=new")
    shutil.copytree(STORED / "ngram_v1", "old")
    for folder in ("new", "old"):
        zero_half(file := next(Path(folder).glob(f"trie-*/{array}.npy")))
        printed = command(f"eval lm={folder} text={texts / 'test'}", 2)
        assert "is damaged" in printed and (str(file) if folder == "new" else file.parent.name) in printed


def test_a_large_file_is_read_again_only_after_a_change(monkeypatch):
    monkeypatch.setattr(checksums, "_SETTLED_SECONDS", -1)
    (path := Path("large")).write_bytes(b"x" * 10_000_000)
    reads, read = [], checksums._read_crc32
    monkeypatch.setattr(checksums, "_read_crc32", lambda *given: reads.append(1) or read(*given))
    first, status = checksums.crc32(path), path.stat()
    assert checksums.crc32(path) == first and len(reads) == 1
    zero_half(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert checksums.crc32(path) != first


@pytest.mark.parametrize("part", ["tokens", "words"])
def test_a_damaged_corpus_is_encoded_again(part, texts, monkeypatch):
    monkeypatch.setenv("RNNLM_CACHE", "cache")
    expected = load_corpus(open_text(texts / "train", "text"), Normalizer()).fingerprint()
    if part == "tokens":
        zero_half(next(Path("cache/corpora").glob("*/*.int32")))
    else:
        index = next(Path("cache/corpora").glob("*/*.json"))
        index.write_text(index.read_text().replace('"w1"', '"x1"'))
    assert load_corpus(open_text(texts / "train", "text"), Normalizer()).fingerprint() == expected


@pytest.mark.parametrize("key", ["ngram", "phrases", "weights"])
@pytest.mark.parametrize("path", ["../outside", "stages/../../outside", "ABSOLUTE", "stages/link"])
def test_an_experiment_names_only_its_own_stages(key, path):
    root = Path(shutil.copytree(STORED / "experiment_v1", "system"))
    description = json.loads((root / "experiment.json").read_text())
    shutil.copytree(root / description["system"][key], "outside")
    (root / "stages/link").symlink_to("../../outside")
    description["system"][key] = path.replace("ABSOLUTE", str(Path("outside").absolute()))
    (root / "experiment.json").write_text(json.dumps(description))
    with pytest.raises(rnnlm_jax.UserError, match="none of its stages"):
        rnnlm_jax.Translator(root)


def test_stored_settings_do_not_read_the_environment(run_copy, command, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    stored, asked = json.loads((run_copy / "run.json").read_text()), "${oc.env:SECRET}"
    stored["config"]["data"]["encoding"] = asked
    stored["config"]["optimizer"]["options"] = {"deep": [asked]}
    (run_copy / "run.json").write_text(json.dumps(stored))
    keys = read_keys([f"out={run_copy}", "resume=true"])
    assert (keys.data.encoding, keys.optimizer.options) == (asked, {"deep": [asked]})

    Path("sweep").mkdir()
    for key, value in (("data.encoding", asked), ("hydra.launcher._target_", "builtins.print")):
        Path("sweep/sweep.json").write_text(json.dumps({"version": 1, "keys": {key: value}}))
        printed = command("train -m out=sweep resume=true", 2)
        assert "is not taken from its folder" in printed and "hidden" not in printed
