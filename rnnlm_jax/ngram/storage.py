"""Saving an n-gram model, and opening it memory-mapped. docs/formats.md gives the layout."""

from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.files import reading
from rnnlm_jax.lm.fingerprints import fingerprint_from
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import Trie, start_id
from rnnlm_jax.store.checksums import crc32
from rnnlm_jax.store.kinds import NGRAM
from rnnlm_jax.store.manifests import read_manifest, verify, write_manifest
from rnnlm_jax.store.migrations import Manifest
from rnnlm_jax.text.normalizer_models import load_normalizer, save_normalizer
from rnnlm_jax.text.vocabulary import Vocabulary

ARRAY_FILES = "trie-*/*.npy"
_ARRAYS = {"words": "<i4", "log10_probs": "<f4", "backoffs": "<f4", "children": "<i4"}


def save_ngram(model: NgramModel, arrays: Path, folder: Path, config: dict[str, Any]) -> Manifest:
    """Describe the model in a `folder` that holds no other, and move the files of its `arrays` there."""
    files = {name: arrays / f"{name}.npy" for name in _ARRAYS}
    # Read from the files, since mapped pages would count as this process's memory.
    checksums = [
        crc32(file, file.stat().st_size - getattr(model.trie, name).nbytes) for name, file in files.items()
    ]
    fingerprint = fingerprint_from(model, checksums)
    (target := _arrays_folder(folder, fingerprint)).mkdir()
    fields = {
        "config": config,
        "ngrams": model.trie.sizes,
        "fingerprint": fingerprint,
        "words": model.vocabulary.words,
        "counts": model.vocabulary.counts.tolist(),
        "normalizer": save_normalizer(model.normalizer, folder),
    }
    moved = [file.replace(target / file.name) for file in files.values()]
    return write_manifest(folder, NGRAM, fields, [*moved, *folder.glob("*.model")])


def load_ngram(folder: Path) -> NgramModel:
    """Open a model memory-mapped. Its arrays are read whole only if they changed since their last check."""
    verify(folder, manifest := read_manifest(folder, NGRAM))
    return mapped_ngram(folder, manifest)


def mapped_ngram(folder: Path, manifest: Manifest) -> NgramModel:
    with reading(folder / NGRAM.file):
        vocabulary = Vocabulary(manifest["words"], manifest["counts"])
        sizes = tuple(manifest["ngrams"])
        if sizes[0] != start_id(vocabulary) + 1:
            raise ValueError("its number of words is wrong")
        arrays = _arrays_folder(folder, manifest["fingerprint"])
        lengths = (sum(sizes), sum(sizes), sum(sizes[:-1]), sum(sizes[:-1]) + 1)
        mapped = {name: _mapped(arrays, name, length) for name, length in zip(_ARRAYS, lengths, strict=True)}
        normalizer = load_normalizer(manifest["normalizer"], folder)
    return NgramModel(
        Trie(**mapped, sizes=sizes), vocabulary, normalizer, folder.absolute(), manifest["fingerprint"]
    )


def _arrays_folder(folder: Path, fingerprint: str) -> Path:
    return folder / f"trie-{int(fingerprint[:16], 16):016x}"


def _mapped(arrays: Path, name: str, length: int) -> np.ndarray:
    with reading(path := arrays / f"{name}.npy"):
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
        if array.shape != (length,) or array.dtype != _ARRAYS[name]:
            raise ValueError(f"it does not hold the {length:,} values that {NGRAM.file} describes")
    return array
