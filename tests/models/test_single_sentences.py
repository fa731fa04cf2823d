"""A model's own `score`, as `kenlm.Model` has it."""

from itertools import product

import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, SentenceScorer, UserError
from rnnlm_jax.ngram import lookup
from tests.helpers import random_model, zipf_text

SENTENCES = ["", "w1 zebra <unk> w2", "w1 </s> w10", *zipf_text(20, 5).splitlines(), "w1 w10 " * 200]


@pytest.mark.parametrize("interpreted", [0, 10**6])
@pytest.mark.parametrize("order", [1, 2, 4])
def test_an_ngram_model_gives_kenlms_scores(order, interpreted, texts, monkeypatch):
    kenlm = pytest.importorskip("kenlm")
    monkeypatch.setattr(lookup, "_interpreted_lookups_left", interpreted)
    model = rnnlm_jax.train_ngram(DataConfig(str(texts / "train")), NgramConfig(order), arpa="lm.arpa").model
    theirs = kenlm.Model("lm.arpa")
    for sentence, bos, eos in product(SENTENCES[:2] + SENTENCES[3:], (True, False), (True, False)):
        assert model.score(sentence, bos, eos) == pytest.approx(theirs.score(sentence, bos, eos), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"name": "lstm"}, {"direction": "backward"}, {"direction": "both"}])
def test_a_network_scores_one_sentence_as_it_does_many(options):
    model = random_model("w1 w2 w3 w10", **options)
    expected = [scored.log10_prob for scored in rnnlm_jax.score(model, SENTENCES)]
    assert list(map(model.score, SENTENCES)) == pytest.approx(expected, rel=1e-5)


def test_a_mixture_scores_and_no_model_passes_for_a_scorer_of_lists(trained, texts):
    ngram = rnnlm_jax.train_ngram(DataConfig(str(texts / "train")), NgramConfig(3)).model
    mixture = rnnlm_jax.mix([trained.model, ngram], weights=[0.4, 0.6]).model
    for model, end in product((mixture, ngram), (True, False)):
        expected = [scored.log10_prob for scored in rnnlm_jax.score(model, SENTENCES, end=end)]
        assert [model.score(text, eos=end) for text in SENTENCES] == pytest.approx(expected, rel=1e-5)
        assert not isinstance(model, SentenceScorer)
    alone = rnnlm_jax.mix([ngram], weights=[1]).model
    assert alone.score("w1 w10", bos=False) == pytest.approx(ngram.score("w1 w10", bos=False))
    with pytest.raises(UserError, match="one string"):
        mixture.score(["w1"])
