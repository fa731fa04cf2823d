"""Saving an n-gram model, and opening it memory-mapped. docs/formats.md gives the layout."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.checksums import crc32
from rnnlm_jax.core.files import NGRAM_FILE, read_versioned, reading, write_text
from rnnlm_jax.lm.fingerprints import fingerprint_from, fingerprint_of
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import Trie, start_id
from rnnlm_jax.text.normalizer_models import load_normalizer, save_normalizer
from rnnlm_jax.text.vocabulary import Vocabulary

FORMAT = "rnnlm-jax n-gram model"
VERSION = 3
ARRAY_FILES = "trie-*/*.npy"
_ARRAYS = {"words": "<i4", "log10_probs": "<f4", "backoffs": "<f4", "children": "<i4"}


def save_ngram(model: NgramModel, arrays: Path, folder: Path, config: dict[str, Any]) -> None:
    """Describe the model in a `folder` that holds no other, and move the folder of its `arrays` there."""
    checksums = _checksums(arrays, model.trie)
    fingerprint = fingerprint_from(model, list(checksums.values()))
    arrays.rename(_arrays_folder(folder, fingerprint))
    description = {
        "format": FORMAT,
        "version": VERSION,
        "config": config,
        "ngrams": model.trie.sizes,
        "fingerprint": fingerprint,
        "crc32": checksums,
        "vocabulary_fingerprint": fingerprint_of(model, []),
        "words": model.vocabulary.words,
        "counts": model.vocabulary.counts.tolist(),
        "normalizer": save_normalizer(model.normalizer, folder),
    }
    write_text(folder / NGRAM_FILE, json.dumps(description, ensure_ascii=False) + "\n")


def load_ngram(folder: Path) -> NgramModel:
    """Open a model memory-mapped. Its arrays are read whole only if they changed since their last check."""
    stored = read_versioned(folder / NGRAM_FILE, VERSION, ())
    with reading(folder / NGRAM_FILE):
        vocabulary = Vocabulary(stored["words"], stored["counts"])
        sizes = tuple(stored["ngrams"])
        if stored["format"] != FORMAT or sizes[0] != start_id(vocabulary) + 1:
            raise ValueError("its format or its number of words is wrong")
        arrays = _arrays_folder(folder, stored["fingerprint"])
        lengths = (sum(sizes), sum(sizes), sum(sizes[:-1]), sum(sizes[:-1]) + 1)
        mapped = {name: _mapped(arrays, name, length) for name, length in zip(_ARRAYS, lengths, strict=True)}
        trie = Trie(**mapped, sizes=sizes)
        normalizer = load_normalizer(stored["normalizer"], folder)
        model = NgramModel(trie, vocabulary, normalizer, folder.absolute(), stored["fingerprint"])
        if fingerprint_of(model, []) != stored["vocabulary_fingerprint"]:
            raise ValueError("its words do not match their fingerprint")
        checksums = _checksums(arrays, trie)
        recorded = dict(stored.get("crc32", {}))
    if fingerprint_from(model, list(checksums.values())) != stored["fingerprint"]:
        changed = (f"{name}.npy" for name, crc in checksums.items() if recorded.get(name, crc) != crc)
        with reading(arrays / next(changed, "")):
            raise ValueError(f"its checksum is not the one in {NGRAM_FILE}")
    return model


def _checksums(arrays: Path, trie: Trie) -> dict[str, int]:
    """The CRC-32 of each array's file without its header, which is what the model's fingerprint takes."""
    paths = {name: arrays / f"{name}.npy" for name in _ARRAYS}
    return {
        name: crc32(path, path.stat().st_size - 4 * len(getattr(trie, name))) for name, path in paths.items()
    }


def _arrays_folder(folder: Path, fingerprint: str) -> Path:
    return folder / f"trie-{int(fingerprint[:16], 16):016x}"


def _mapped(arrays: Path, name: str, length: int) -> np.ndarray:
    with reading(path := arrays / f"{name}.npy"):
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
        if array.shape != (length,) or array.dtype != _ARRAYS[name]:
            raise ValueError(f"it does not hold the {length:,} values that {NGRAM_FILE} describes")
    return array
