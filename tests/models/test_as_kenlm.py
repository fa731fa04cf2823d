"""Our models in KenLM's place, KenLM's binaries in ours, and ARPA files in a recogniser's case."""

import lzma
import math
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from datatrove.utils.perplexity import KenlmModel
from sentencepiece import SentencePieceProcessor

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError
from tests.helpers import random_model, zipf_text

FILES = Path(__file__).parents[1] / "kenlm_files"
SENTENCES = [*zipf_text(20, 7).splitlines(), "", "w1 other w10 <unk> w1"]


@pytest.fixture
def kenlm():
    return pytest.importorskip("kenlm")


@pytest.fixture
def binaries(kenlm):
    for file in FILES.glob("*.xz"):
        Path(file.stem).write_bytes(lzma.decompress(file.read_bytes()))


@pytest.mark.parametrize("name", ["lm.arpa", "probing.bin", "trie.bin"])
def test_the_methods_equal_kenlms(name, kenlm, binaries):
    ours, theirs = pickle.loads(pickle.dumps(rnnlm_jax.load(name))), kenlm.Model("lm.arpa")
    for sentence in SENTENCES:
        assert ours.perplexity(sentence) == pytest.approx(theirs.perplexity(sentence), rel=1e-5)
        for marks in ((True, True), (False, True), (True, False), (False, False)):
            found, expected = (list(model.full_scores(sentence, *marks)) for model in (ours, theirs))
            np.testing.assert_allclose(np.array(found, float), np.array(expected, float), atol=1e-5)
    assert [word in ours for word in ("w1", "other", "<unk>")] == [True, False, False]


def test_a_networks_methods_agree_with_its_scores():
    model = random_model("a b")
    (expected,) = rnnlm_jax.score(model, ["a c b"])
    log10_probs, lengths, unknown = zip(*model.full_scores("a c b"), strict=True)
    assert log10_probs == pytest.approx(expected.log10_probs) and list(unknown) == expected.oov
    assert lengths == (2, 3, 4, 5) and model.perplexity("a c b") == pytest.approx(
        10 ** (-sum(log10_probs) / 4)
    )


def test_datatroves_filter_takes_our_models(kenlm):
    text = ["the boat left the harbour", "the farmers left the market", "two boats came to the harbour"]
    rnnlm_jax.train_ngram(DataConfig(text, subwords=35), NgramConfig(3, "witten_bell"), "lm", arpa="lm.arpa")
    found = []
    for model in (kenlm.Model("lm.arpa"), rnnlm_jax.load("lm"), rnnlm_jax.load("lm.arpa")):
        scorer = KenlmModel("", "")
        scorer._model, scorer.tokenizer._model = model, SentencePieceProcessor("lm/subwords.model")
        found.append(
            [scorer.get_perplexity(one) for one in ("The boat left the market", "Trams hum, a bulb went")]
        )
    assert found[0] == found[1] == found[2] and found[0][0] < found[0][1]


def test_a_binary_serves_wherever_its_arpa_file_does(binaries, trained):
    def figures(lm):
        lists = rnnlm_jax.DecoderOutput([SENTENCES[:10], SENTENCES[10:]])
        rescored = (rnnlm_jax.rescore(lists, lms=[lm]).folder / "nbest.txt").read_text()
        mixed = rnnlm_jax.load(rnnlm_jax.mix([lm, trained.folder], SENTENCES).folder)
        totals = rnnlm_jax.evaluate(lm, SENTENCES)
        scores = [float(line.split("LM0=")[1].split()[0]) for line in rescored.splitlines()]
        return [
            totals.perplexity,
            totals.oovs,
            mixed.score("w1 w2"),
            rnnlm_jax.next_words(rnnlm_jax.load(lm), "w1")["w10"],
            *scores,
        ]

    assert figures("trie.bin") == pytest.approx(figures("lm.arpa"), rel=1e-4)
    with pytest.raises(UserError, match="Give its ARPA file"):
        rnnlm_jax.export("trie.bin", format="arpa")
    Path("cut.bin").write_bytes(Path("trie.bin").read_bytes()[:2000])
    with pytest.raises(UserError, match="cannot open"):
        rnnlm_jax.load("cut.bin")


def test_a_file_in_the_recognisers_case_has_a_back_off_for_every_word(texts, command, result_of):
    """pyctcdecode takes only such lines for words."""
    model = rnnlm_jax.train_ngram(DataConfig(texts / "train", lowercase=True), NgramConfig(3), "lm").model
    command(f"export lm=lm file=upper.arpa case=upper text={texts / 'test'} out=out")
    result = result_of("out")
    assert result["exported"] == pytest.approx(result["original"]) and not result["warnings"]
    assert rnnlm_jax.load("upper.arpa").score("W1 W10") == pytest.approx(model.score("w1 w10"))
    command("export lm=lm file=small.arpa max_ngrams=50")
    unigrams = Path("small.arpa").read_text().split("\\1-grams:\n")[1].split("\n\n")[0].splitlines()
    assert {line.count("\t") for line in unigrams} == {2}


@pytest.mark.parametrize("smoothing", ["modified_kneser_ney", "witten_bell"])
def test_words_that_differ_only_in_case_are_merged(smoothing):
    generator = np.random.default_rng(0)
    lines = [
        " ".join(word.upper() if generator.random() < 0.3 else word for word in line.split())
        for line in zipf_text(400, 0).splitlines()
    ]
    cased, lower = (
        rnnlm_jax.train_ngram(DataConfig(lines, lowercase=one), NgramConfig(3, smoothing)).model
        for one in (False, True)
    )
    merged = rnnlm_jax.load(rnnlm_jax.export(cased, file="lower.arpa", case="lower"))
    assert set(merged.vocabulary.words) == set(lower.vocabulary.words)

    # A bigram adds over its word's forms, and averages over its context's.
    expected, weights = (
        defaultdict(float),
        {word: 10 ** cased.score(word, False, False) for word in ("w1", "W1")},
    )
    for context, weight in weights.items():
        for word in cased.vocabulary.words[1:]:
            after = cased.score(f"{context} {word}", False, False) - math.log10(weight)
            expected[word.lower()] += 10**after * weight / sum(weights.values())
    found = {word: 10 ** list(merged.full_scores(f"w1 {word}", False))[1][0] for word in expected}
    assert found == pytest.approx(expected, rel=1e-3)
    for prefix in ("", "w1", "w1 w10", "w3 w24"):
        assert sum(10**value for value in rnnlm_jax.next_words(merged, prefix).values()) == pytest.approx(
            1, abs=0.01
        )
    ours, retrained = (rnnlm_jax.evaluate(model, SENTENCES).perplexity for model in (merged, lower))
    assert ours == pytest.approx(retrained, rel=0.1)
