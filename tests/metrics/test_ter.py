"""The compiled search against sacreBLEU's own."""

import numpy as np
import pytest
from sacrebleu.metrics import TER
from sacrebleu.metrics.lib_ter import translation_edit_rate

from rnnlm_jax import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.ter import count_edits


def garbled(generator, reference, words):
    """With phrases moved, and words changed, lost and added."""
    phrases = np.split(reference, np.sort(generator.integers(len(reference) + 1, size=4)))
    found = np.concatenate([phrases[index] for index in generator.permutation(5)])
    found = np.where(generator.random(len(found)) < 0.2, generator.integers(words, size=len(found)), found)
    return np.repeat(found, generator.choice([0, 1, 1, 1, 1, 2], len(found))).astype(np.int32)


@pytest.mark.parametrize(("longest", "words", "cases"), [(6, 3, 400), (20, 8, 150), (45, 3, 4), (90, 60, 5)])
def test_edits_equal_sacrebleus(longest, words, cases):
    generator = np.random.default_rng(longest)
    for _ in range(cases):
        reference = generator.integers(words, size=generator.integers(longest // 3, longest), dtype=np.int32)
        hypothesis = garbled(generator, reference, words)
        assert count_edits(hypothesis, reference) == translation_edit_rate([*hypothesis], [*reference])[0]


@pytest.mark.parametrize(
    "lengths", [(0, 0), (0, 3), (3, 0), (1, 200), (3, 170), (7, 340), (130, 2), (80, 30)]
)
def test_sides_of_very_different_lengths_leave_the_beam_as_in_sacrebleu(lengths):
    generator = np.random.default_rng(lengths)
    sides = [generator.integers(30, size=length, dtype=np.int32) for length in lengths]
    assert count_edits(*sides) == translation_edit_rate(*map(list, sides))[0]


def test_a_corpus_has_sacrebleus_score_and_signature(texts):
    hypotheses, *references = (
        (texts / name).read_text().splitlines()[:60] for name in ("train", "valid", "test")
    )
    hypotheses = [line.upper() for line in hypotheses]
    measure, theirs = Measures(references, MetricOptions())["ter"], TER()
    sums = measure.statistics(np.arange(60), hypotheses).sum(axis=0)
    assert measure.score(sums) == pytest.approx(theirs.corpus_score(hypotheses, references).score)
    assert measure.signature == str(theirs.get_signature())
