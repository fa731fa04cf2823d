from collections import Counter

import numpy as np
import pytest

from rnnlm_jax import sample
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary


class Bigram:
    vocabulary = Vocabulary(["</s>", "a", "b", "c"], [1] * 4)
    normalizer = Normalizer(lowercase=True)
    table = np.array([[0, 0.8, 0.2, 0], [1, 0, 0, 0], [0.4, 0, 0, 0.6], [1, 0, 0, 0]])

    def start(self, batch):
        return None

    def advance(self, state, words):
        with np.errstate(divide="ignore"):
            return state, np.log10(self.table[words])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"a": 0.8, "b": 0.08, "b c": 0.12}),
        ({"temperature": 2}, {"a": 2 / 3, "b": 0.1498, "b c": 0.1835}),
        ({"temperature": 0}, {"a": 1}),
        ({"temperature": 1e-9}, {"a": 1}),
        ({"prefix": "Zebra B"}, {"zebra b": 0.4, "zebra b c": 0.6}),
        ({"max_words": 1}, {"a": 0.8, "b": 0.2}),
    ],
)
def test_sentences_come_with_the_models_frequencies(options, expected):
    found = Counter(sample(Bigram(), 8000, **options))
    assert {sentence: count / 8000 for sentence, count in found.items()} == pytest.approx(expected, abs=0.02)


def test_a_seed_fixes_the_sentences(trained):
    first = list(sample(trained.model, 20, seed=3))
    assert list(sample(trained.model, 40, seed=3))[:20] == first
    assert list(sample(trained.model, 20, seed=4)) != first
    assert len(set(first)) > 10
