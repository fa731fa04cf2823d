"""Classes from a file, and learned ones."""

import json
from collections import Counter
from itertools import pairwise, product
from math import log
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.text import clustering
from rnnlm_jax.text.class_file import read_class_labels
from rnnlm_jax.text.classes import grouped
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.text.vocabulary import Vocabulary
from rnnlm_jax.training.origin import find_origin
from tests.helpers import small_arguments, small_config

VOCABULARY = Vocabulary(["</s>", "the", "cat", "1", "dog", "rare"], [9, 8, 5, 4, 3, 1])


def members(vocabulary, classes):
    return [list(vocabulary.words[first:end]) for first, end in pairwise(classes.bounds)]


@pytest.mark.parametrize(
    "text",
    [
        "cat\t7\nthe\t2\ndog\t7\n1\t2\nunseen\t4\n",
        "\ufeffcat   7\r\n\r\nthe 2 \r\ndog 7\r\ndog 7\r\n1 2",
        "0\t1\t4\n0\tthe\t8\n00\tcat\t5\n00\tdog\t3\n",
        "CLASS-00001 0.3 1\nCLASS-00001 0.7 the\nCLASS-00002 0.6 cat\nCLASS-00002 0.4 dog\n",
    ],
)
def test_each_tools_file_gives_the_same_classes(text, caplog):
    Path("classes").write_bytes(text.encode())
    vocabulary, classes = grouped(VOCABULARY, read_class_labels(Path("classes"), VOCABULARY, "utf-8"))
    assert members(vocabulary, classes) == [["</s>"], ["the", "1"], ["cat", "dog"], ["rare"]]
    assert vocabulary.counts.tolist() == [9, 8, 4, 5, 3, 1] and "such as: rare" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("cat\n", "line 1: the number of fields is 1"),
        ("cat 1\n\nthe big 2\n", "line 3: the number of fields is 3"),
        ("cat 1\ncat 2\n", "line 2: 'cat' is given a second class"),
        ("THE 1\nCAT 2\ndog 2\n", "no class for most of the training text, such as: the cat"),
    ],
)
def test_a_bad_class_file_is_explained(text, message):
    Path("classes").write_text(text)
    with pytest.raises(UserError, match=message):
        read_class_labels(Path("classes"), VOCABULARY, "utf-8")


def test_a_run_keeps_its_classes_when_the_file_is_gone(texts, result_of):
    Path("odd, even").write_text("".join(f"w{word} {word % 2}\n" for word in range(40)))
    assert (
        main(
            "train", [*small_arguments(texts), "model.class_file=odd, even", "train.max_epochs=1", "out=run"]
        )
        == 0
    )
    Path("odd, even").unlink()
    assert main("train", ["out=run", "resume=true", "train.max_epochs=2"]) == 0
    stored = json.loads(Path("run/vocabulary.json").read_text())
    assert stored["classes"] == [0, *(2 - int(word[1:]) % 2 for word in stored["words"][1:])]
    found = rnnlm_jax.evaluate(rnnlm_jax.load("run"), texts / "test").perplexity
    assert found == pytest.approx(result_of("run")["test"]["perplexity"]) and found < 15


def slow_likelihood(ids, labels):
    """Of the text under a class bigram model, from its definition."""
    pairs, words = Counter(pairwise(labels[[0, *ids]])), Counter(ids)
    sizes = Counter(labels[ids])
    of_classes = sum(count * log(count / sizes[before]) for (before, _), count in pairs.items())
    return of_classes + sum(count * log(count / sizes[labels[word]]) for word, count in words.items())


@pytest.mark.parametrize("classes", [1, 2, 3, 7])
@pytest.mark.parametrize("cost", [0, 0.1])
def test_no_single_move_improves_learned_classes(classes, cost, texts, monkeypatch):
    monkeypatch.setattr(clustering, "_MAX_PASSES_WITH_COST", 20)
    dataset = load_dataset(DataConfig(str(texts / "valid"), str(texts / "test"), min_count=2))
    labels = clustering.learn_class_labels(
        clustering.count_bigrams(dataset.train, dataset.vocabulary), classes, cost
    )
    ids = dataset.vocabulary.encode_as_known(
        (texts / "valid").read_text().replace("\n", " </s> ").split()
    ).tolist()
    assert set(labels) == set(range(classes))

    def objective(labels):
        return slow_likelihood(ids, labels) - cost * np.bincount(labels)[labels[ids]].sum()

    best = objective(labels)
    for word, label in product(range(1, len(labels)), range(1, classes)):
        assert objective(np.where(np.arange(len(labels)) == word, label, labels)) < best + 1e-5


def test_learning_finds_parts_of_speech(texts):
    parts = [["the", "a"], ["cat", "dog", "fox"], ["ran", "sat", "ate", "hid"]]
    Path("text").write_text("".join(" ".join(words) + "\n" for words in product(*parts)))
    config = small_config(texts)
    config.data, config.model.classes, config.model.learn_classes = DataConfig("text", "text"), 4, True
    network = find_origin(config, None).network
    assert members(network.vocabulary, network.classes) == [["</s>"], *parts]
