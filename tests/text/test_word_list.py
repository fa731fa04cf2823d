"""`vocabulary=` as a plain list of words, for n-gram models and networks."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError
from rnnlm_jax.text.word_list import read_word_list
from tests.helpers import small_config

LISTED = ["w1", "w10", "w2", "never", "w3"]


@pytest.mark.parametrize(
    "content",
    [
        "a\nb\n3\n",
        "\ufeffa \r\n\r\n\tb\r\n3",
        "a b 3\n",
        "<s>\n</s>\na\nb\nA\n3\n",
        "a 17\nb\t5\n3 1\n",
    ],
)
def test_ways_of_listing_words(content):
    Path("words").write_bytes(content.encode())
    assert read_word_list("words", DataConfig(lowercase=True)) == ["a", "b", "3"]


@pytest.mark.parametrize(
    ("words", "message"),
    [([" "], "holds no words"), (["  7 w1", "  3 w2"], "begins with a number"), (["W1"], "No word of")],
)
def test_unusable_lists(words, message, texts):
    with pytest.raises(UserError, match=message):
        rnnlm_jax.train_ngram(small_config(texts).data, vocabulary=words)


def test_an_ngram_model_equals_one_of_the_text_with_other_words_replaced(texts):
    lines = (texts / "train").read_text().splitlines()
    replaced = [" ".join(word if word in LISTED else "<unk>" for word in line.split()) for line in lines]
    settings, seen = NgramConfig(3, "witten_bell"), [word for word in LISTED if word != "never"]
    listed = rnnlm_jax.train_ngram(DataConfig(lines), settings, vocabulary=seen).model
    plain = rnnlm_jax.train_ngram(DataConfig(replaced), settings).model
    assert rnnlm_jax.next_words(listed, "w1") == pytest.approx(rnnlm_jax.next_words(plain, "w1"))


def test_both_kinds_of_model_know_just_those_words(texts):
    config = replace(small_config(texts, max_epochs=1), vocabulary=LISTED)
    network = rnnlm_jax.train(config, "run").model
    ngram = rnnlm_jax.train_ngram(config.data, NgramConfig(2, "witten_bell"), vocabulary=LISTED).model
    for model in (network, ngram):
        distribution = rnnlm_jax.next_words(model, "w1")
        assert set(distribution) == {*LISTED, "<unk>", "</s>"} and list(distribution)[-1] == "never"
        assert np.isfinite(distribution["never"])
        assert sum(10**value for value in distribution.values()) == pytest.approx(1, abs=1e-5)

    config.train.max_epochs = 2
    for other in (LISTED[1:], None):
        with pytest.raises(UserError, match="vocabulary has changed"):
            rnnlm_jax.train(replace(config, vocabulary=other), "run", resume=True)
    assert len(rnnlm_jax.train(replace(config, vocabulary=LISTED[::-1]), "run", resume=True).epochs) == 2


def test_the_commands_take_a_list_or_a_models_words(texts, command):
    Path("words").write_text("\n".join(LISTED))
    data = f"data.train={texts}/train"
    command(f"ngram {data} ngram.order=2 vocabulary=words out=listed arpa=lm.arpa")
    command(f"ngram {data} ngram.order=2 vocabulary=lm.arpa out=again")
    command(f"train {data} model.hidden=4 train.max_steps=1 vocabulary=listed out=run")
    for name in ("listed", "again", "run"):
        assert set(rnnlm_jax.load(name).vocabulary.words) == {*LISTED, "</s>", "<unk>"}
    assert "is a model's file" in command(f"train {data} vocabulary=lm.arpa", 2)
