import numpy as np
import pytest

from rnnlm_jax import DataConfig, UserError
from rnnlm_jax.text.classes import frequency_classes
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.text.vocabulary import build_vocabulary

WORDS, COUNTS = ["</s>", "rare", "the", "cat", "dog", "unseen"], np.array([2, 1, 9, 3, 3, 0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"</s>": 2, "the": 9, "cat": 3, "dog": 3, "rare": 1}),
        ({"max_size": 5}, {"</s>": 2, "the": 9, "cat": 3, "dog": 3, "rare": 1}),
        ({"max_size": 4}, {"</s>": 2, "the": 9, "<unk>": 4, "cat": 3}),
        ({"min_count": 3}, {"</s>": 2, "the": 9, "cat": 3, "dog": 3, "<unk>": 1}),
    ],
)
def test_order_minimum_count_and_cap(options, expected):
    vocabulary = build_vocabulary(WORDS, COUNTS, **options)
    assert list(zip(vocabulary.words, vocabulary.counts, strict=True)) == list(expected.items())


def test_rare_words_join_a_literal_unk():
    vocabulary = build_vocabulary(["</s>", "<unk>", "a", "b"], np.array([1, 2, 5, 1]), min_count=2)
    assert vocabulary.words == ("</s>", "a", "<unk>")
    assert vocabulary.counts.tolist() == [1, 5, 3]
    assert vocabulary.encode(["<unk>", "b"]).tolist() == [2, -1]


def test_a_minimum_count_that_leaves_nothing():
    with pytest.raises(UserError, match="occurs 9 times"):
        build_vocabulary(WORDS, COUNTS, min_count=10)


def test_classes_by_hand():
    # The masses are 1/16, 9/16, 4/16, 1/16, 1/16 by count, and 1/8, 3/8, 2/8, 1/8, 1/8 by root.
    counts = np.array([1, 9, 4, 1, 1])
    assert frequency_classes(counts, 2, square_root=False).of_word.tolist() == [0, 0, 1, 1, 1]
    assert frequency_classes(counts, 2).of_word.tolist() == [0, 0, 0, 1, 1]
    assert frequency_classes(counts, 1).of_word.tolist() == [0] * 5
    assert len(frequency_classes(counts, 5)) == 4


@pytest.mark.parametrize("seed", range(20))
def test_classes_are_runs_and_never_empty(seed):
    generator = np.random.default_rng(seed)
    counts = np.sort(generator.zipf(1.3, generator.integers(2, 300)))[::-1]
    wanted = generator.integers(1, len(counts) + 1)
    classes = frequency_classes(counts, wanted, square_root=bool(seed % 2))
    assert classes.of_word[0] == 0 and set(np.diff(classes.of_word)) <= {0, 1}
    assert len(classes) <= wanted and classes.totals(counts).sum() == counts.sum()


def test_counts_and_classes_equal_those_that_rnnlm_wrote(real_data):
    folder = real_data / "rnnlm-model"
    table = (folder / "model").read_text().split("Vocabulary:\n")[1].split("\n\n")[0]
    rows = [line.split() for line in table.splitlines()]
    vocabulary = load_dataset(DataConfig(str(folder / "train"), str(folder / "valid"))).vocabulary
    counts = vocabulary.counts.copy()
    counts[0] += 19  # rnnlm counts a </s> for each empty line.
    assert dict(zip(vocabulary.words, counts, strict=True)) == {row[2]: int(row[1]) for row in rows}
    assert frequency_classes(counts, 200).of_word.tolist() == [int(row[3]) for row in rows]
