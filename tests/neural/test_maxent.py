"""The 32-bit hash on the devices against rnnlm's formula in Python's integers."""

import jax
import numpy as np
import pytest

from rnnlm_jax.neural.output.maxent import Maxent
from rnnlm_jax.text.classes import frequency_classes
from tests.slow_networks import hashed_place


@pytest.mark.parametrize(("size", "order", "words"), [(1001, 2, 512), (2_000_000_000, 20, 300_000)])
def test_places_equal_the_exact_hash(size, order, words):
    generator, counts = np.random.default_rng(order), np.ones(words, np.int64)
    maxent = Maxent(size, order, frequency_classes(counts, 500), counts, 500)
    histories, labels = generator.integers(words, size=(30, order - 1)), generator.integers(500, size=30)
    histories[0], histories[1, order // 2 - 1] = words - 1, -1
    for places, classes in (
        (jax.jit(maxent.class_places)(histories), [None] * 30),
        (jax.jit(maxent.word_places)(histories, labels), labels.tolist()),
    ):
        assert places.tolist() == [
            [maxent.length if -1 in row[:n] else hashed_place(size, row[:n], label) for n in range(1, order)]
            for row, label in zip(histories.tolist(), classes, strict=True)
        ]
