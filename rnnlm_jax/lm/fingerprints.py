"""Fingerprints, by which mixtures and tuned weights recognise their models."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.text.vocabulary import Vocabulary


def fingerprint_of(model: LanguageModel, arrays: Iterable[Any]) -> str:
    """A SHA-256 of a model's words, its normalizer, and the `arrays` that decide its scores."""
    return fingerprint_from(model, [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays])


def fingerprint_from(model: LanguageModel, checksums: list[int]) -> str:
    """As `fingerprint_of`, from the arrays' CRC-32s."""
    normalizer = model.normalizer
    described = [normalizer.lowercase, normalizer.tokenize, checksums]
    # Only where they are set, so that the fingerprints that earlier releases stored still hold.
    described += [normalizer.language] if normalizer.language else []
    described += [part.digest for part in (normalizer.truecaser, normalizer.subwords) if part]
    # One JSON list, which begins with the words.
    return hashlib.sha256(f"[{_as_json(model.vocabulary)}, {json.dumps(described)[1:]}".encode()).hexdigest()


@lru_cache(1)
def _as_json(vocabulary: Vocabulary) -> str:
    """Opening an n-gram model checks two fingerprints, and this takes most of the time."""
    return json.dumps(vocabulary.words)
