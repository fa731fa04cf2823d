"""Fingerprints, by which mixtures and tuned weights recognise their models."""

import hashlib
import json
import zlib
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary


class _Model(Protocol):
    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def normalizer(self) -> Normalizer: ...


def fingerprint_of(model: _Model, arrays: Iterable[Any]) -> str:
    """A SHA-256 of a model's words, its normalizer, and the `arrays` that decide its scores."""
    return fingerprint_from(model, [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays])


def fingerprint_from(model: _Model, checksums: list[int]) -> str:
    """As `fingerprint_of`, from the arrays' CRC-32s."""
    normalizer = model.normalizer
    described = [model.vocabulary.words, normalizer.lowercase, normalizer.tokenize, checksums]
    # Mixtures and weights store fingerprints, so whatever is added here must count only where it is set.
    described += [normalizer.language] if normalizer.language else []
    described += [part.digest for part in (normalizer.truecaser, normalizer.subwords) if part]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()
