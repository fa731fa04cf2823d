"""Characters as units, and subword-nmt's codes."""

import io
import pickle
from pathlib import Path

import pytest
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, Normalizer, UserError
from rnnlm_jax.text.normalizer_models import read_subwords
from tests.helpers import write_files

BIGRAMS = NgramConfig(2, "witten_bell")
TEXT = ["the lower towers are lowest", "the newest tower is wider", "lowering the widest newer one"] * 2


@pytest.mark.parametrize(
    ("line", "tokens", "joined"),
    [
        ("a  cafe\u0301", "a ▁ c a f é", "a café"),
        ("a ▁ c a f é", "a ▁ c a f é", "a café"),
        ("<s> go <unk> </s>", "g o ▁ <unk>", "go <unk>"),
        ("他 在 2019 年 来 。", "他 在 2 0 1 9 年 来 。", "他在2019年来。"),
        ("去New York了", "去 N e w ▁ Y o r k 了", "去New York了"),
    ],
)
def test_characters(line, tokens, joined):
    (found,) = (normalizer := Normalizer(tokenize="char")).sentences([line])
    assert found == tokens.split() and normalizer.joined(found) == joined


def test_a_model_of_characters_equals_one_of_text_with_spaces_between_them():
    text = ["他每天骑车去图书馆。", "她今天去看书。"]
    model = rnnlm_jax.load(rnnlm_jax.train_ngram(DataConfig(text, tokenize="char"), BIGRAMS).folder)
    spaced = rnnlm_jax.train_ngram(DataConfig(list(map(" ".join, text))), BIGRAMS).model
    assert model.score("他今天 去图书馆。") == spaced.score(" ".join("他今天去图书馆。"))
    assert " " not in next(rnnlm_jax.sample(model, 1))


@pytest.fixture
def codes():
    learn_bpe(io.StringIO("\n".join(TEXT)), learned := io.StringIO(), 15)
    return learned.getvalue()


def test_codes_cut_as_subword_nmt_does(codes):
    write_files(codes=codes)
    model = rnnlm_jax.load(rnnlm_jax.train_ngram(DataConfig(TEXT, subwords="codes"), BIGRAMS).folder)
    Path("codes").unlink()
    line = "the lowest one is towering"
    cut = BPE(io.StringIO(codes)).process_line(line)
    for normalizer in (model.normalizer, pickle.loads(pickle.dumps(model.normalizer))):
        assert "@@" in cut and list(normalizer.sentences([line, cut])) == [cut.split()] * 2
    assert model.normalizer.joined(cut.split()) == line and not any(
        oov for *_, oov in model.full_scores(line)
    )


def test_codes_as_they_are_saved(codes):
    counted = "".join(f"{line} 7\n" for line in codes.splitlines()[1:])
    write_files(
        clean=codes,
        windows="\ufeff" + codes.replace("\n", "\r\n\r\n").replace(" ", "\t"),
        counted=counted,
        words="low 5\n",
    )
    assert read_subwords("clean") == read_subwords("windows") == read_subwords("counted")
    with pytest.raises(UserError, match="line 1 is no merge"):
        read_subwords("words")
