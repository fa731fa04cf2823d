import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError, train_ngram
from rnnlm_jax.cli.main import main
from rnnlm_jax.core.simplex import minimize
from rnnlm_jax.ngram import lookup, storage
from rnnlm_jax.ngram.config import SMOOTHINGS
from tests import slow_ngrams
from tests.helpers import zipf_text


def build(text, *settings, test=None, out="model", **options):
    Path("train").write_text(text)
    Path("test").write_text(test or text)
    data = DataConfig("train", "test", "test", max_oov=1)
    return train_ngram(data, NgramConfig(*settings), out, overwrite=True, **options)


def random_lines(generator, words, sentences):
    return [
        " ".join(generator.choice(words, generator.integers(1, 7)))
        for _ in range(generator.integers(1, sentences))
    ]


def next_word_probs(model, history):
    """Of the vocabulary and, unless that has <unk>, of all other words."""
    state = model.start(1)
    for word in (0, *model.vocabulary.encode(history)):
        state, log10_probs = model.advance(state, np.array([word]))
    other = next(rnnlm_jax.score(model, [" ".join([*history, "other"])])).log10_probs[-2]
    return 10 ** np.array([*log10_probs[0], *[other] * ("<unk>" not in model.vocabulary)], np.float64)


@pytest.fixture(params=[float("inf"), -1], ids=["interpreted", "compiled"])
def either_lookup(request, monkeypatch):
    monkeypatch.setattr(lookup, "_interpreted_lookups_left", request.param)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_random_models_equal_the_slow_twins(smoothing, either_lookup):
    generator = np.random.default_rng(SMOOTHINGS.index(smoothing))
    for order in (1, 2, 2, 3, 3, 4, 5, 9):
        words = ["a", "a", "b", "<unk>", *"cdefghijklmnop"][: generator.choice([2, 3, 6, 18])]
        lines, tests = random_lines(generator, words, 60), random_lines(generator, [*words, "new"], 12)
        result = build("\n".join(lines), order, smoothing, test="\n".join(tests))
        model = result.model
        known = [*(word for word in model.vocabulary.words if word != "<unk>"), "<unk>"]
        after = slow_ngrams.distributions(lines, known, order, smoothing, result.weights)
        assert sum(result.ngrams[1:]) == sum(len(key) > 1 for key in slow_ngrams.count(lines, order))
        for scored in rnnlm_jax.score(model, tests + lines[:5]):
            read = [word if word in known else "<unk>" for word in scored.words]
            expected = np.array([after(read[:at])[known.index(word)] for at, word in enumerate(read)])
            found = 10 ** np.array(scored.log10_probs)
            np.testing.assert_allclose(found[expected > 0], expected[expected > 0], rtol=2e-4, atol=3e-6)


@pytest.mark.parametrize("min_counts", [[1], [1, 2], [1, 3, 1, 2]])
@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_every_context_sums_to_one_and_agrees_with_scoring(smoothing, min_counts):
    generator = np.random.default_rng(len(min_counts))
    for words in (["a"], ["a", "b", "<unk>"], [*"aaabbcdefgh"]):
        lines = random_lines(generator, words, 40)
        model = build("\n".join(lines), 4, smoothing, min_counts).model
        assert "<s>" not in model.vocabulary
        for scored in rnnlm_jax.score(model, lines[:3] + random_lines(generator, [*words, "new"], 5)):
            for at, word in enumerate(model.vocabulary.encode(scored.words)):
                probs = next_word_probs(model, scored.words[:at])
                assert probs.sum() == pytest.approx(1, abs=2e-6) and probs.min() > 1e-30
                assert word < 0 or np.log10(probs[word]) == pytest.approx(scored.log10_probs[at], abs=1e-5)


# From SRILM 1.7.3 and, for the first, lmplz --discount_fallback, with the options in docs/ngrams.md.
@pytest.mark.parametrize(
    ("smoothing", "whole", "cut_off"),
    [
        ("modified_kneser_ney", 14.749740, 14.492299),
        ("kneser_ney", 14.1861, 13.91252),
        ("kneser_ney_backoff", 15.00654, 14.43047),
        ("witten_bell", 19.70036, 15.69618),
        ("good_turing", 19.71565, 19.16261),
        ("additive", 17.45489, 17.14426),
        ("absolute_discounting", 18.12983, 16.182),
    ],
)
def test_a_tiny_text_gives_the_peers_perplexities(smoothing, whole, cut_off):
    discount = 0.7 if smoothing == "absolute_discounting" else None
    for min_counts, expected in (([1], whole), ([1, 1, 2], cut_off)):
        result = build(zipf_text(30, 0), 4, smoothing, min_counts, discount, test=zipf_text(70, 2))
        assert result.test.perplexity == pytest.approx(expected, rel=1e-5)
    if smoothing == "modified_kneser_ney":
        assert result.test.perplexity_with_oov == pytest.approx(15.075043, rel=1e-5)


@pytest.mark.parametrize(
    ("smoothing", "tourist_3", "ptb_5"),
    [
        ("modified_kneser_ney", 3.34957, 141.1862),
        ("kneser_ney", 3.343954, 143.5144),
        ("kneser_ney_backoff", 3.415844, 165.9332),
        ("witten_bell", 3.515729, 209.2225),
        ("good_turing", 3.608246, 173.668),
        ("additive", 11.06393, 1494.27),
    ],
)
def test_real_texts_give_the_peers_perplexities(smoothing, tourist_3, ptb_5, real_data):
    for corpus, order, expected in (("tourist", 3, tourist_3), ("ptb", 5, ptb_5)):
        result = train_ngram(DataConfig(corpus=corpus), NgramConfig(order, smoothing), corpus)
        assert result.test.perplexity == pytest.approx(expected, rel=1e-5)


def test_a_context_with_nothing_left_stops_interpolating_as_in_srilm(real_data):
    result = train_ngram(DataConfig(corpus="tourist"), NgramConfig(5, "witten_bell"))
    assert result.test.perplexity == pytest.approx(3.499033, rel=1e-5)


def test_plain_add_delta_by_hand():
    model = build("a b\na c\na b", 3, "additive_plain", [1], None, 0.5).model
    (scored,) = rnnlm_jax.score(model, ["a b a a"])
    assert 10 ** np.array(scored.log10_probs) == pytest.approx(
        [3.5 / 5, 2.5 / 5, 0.5 / 4, 1 / 4, 1 / 4], 1e-5
    )


def test_jelinek_mercer_weights_are_the_best_on_the_validation_text():
    lines, valid = zipf_text(80, 0).splitlines(), zipf_text(20, 1)
    result = build("\n".join(lines), 3, "jelinek_mercer", test=valid)
    words = [*result.model.vocabulary.words, "<unk>"]

    def log10_prob(weights):
        after = slow_ngrams.distributions(lines, words, 3, "jelinek_mercer", weights)
        sentences = [[*line.split(), "</s>"] for line in valid.splitlines()]
        return sum(
            np.log10(after(s[:i])[words.index(w)]) for s in sentences for i, w in enumerate(s) if w in words
        )

    best = log10_prob(result.weights)
    assert best == pytest.approx(result.valid.log10_prob, rel=1e-5)
    for change in (*np.eye(3), *-np.eye(3)):
        assert log10_prob(np.clip(result.weights + 0.02 * change, 0, 0.9999)) <= best + 1e-4


def test_only_jelinek_mercer_holds_text_out(texts, result_of):
    data, tokens = DataConfig(str(texts / "train")), len((texts / "train").read_text().split()) + 600
    whole = train_ngram(data, out="whole")
    assert whole.model.vocabulary.counts.sum() == tokens and not {"valid", "test"} & set(result_of("whole"))
    fitted = train_ngram(data, NgramConfig(2, "jelinek_mercer"), "fitted")
    assert fitted.model.vocabulary.words == whole.model.vocabulary.words and fitted.valid.tokens < tokens / 10
    assert result_of("fitted")["valid"]["held_out"] and len(result_of("fitted")["weights"]) == 2


def test_the_simplex_finds_rosenbrocks_minimum():
    found = minimize(
        lambda p: (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2, np.array([-1.2, 1]), restarts=1
    )
    assert found == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize("smoothing", ["modified_kneser_ney", "kneser_ney", "good_turing"])
def test_discounts_fall_back_with_a_warning(smoothing, caplog):
    assert np.isfinite(build("a b\n" * 20, 3, smoothing, test="b a").test.perplexity)
    assert "discounts of order 3 cannot be estimated: 0, 0 and 0 of its 2 n-grams" in caplog.text


def test_the_text_is_read_as_the_trainer_reads_it(texts):
    text = (texts / "train").read_text()
    Path("messy").write_text(
        "\ufeff" + text.upper().replace(" ", " \t").replace("\n", " </s>\r\n\r\n"), newline=""
    )
    clean = train_ngram(DataConfig(str(texts / "train"), lowercase=True, max_vocabulary=20))
    messy = train_ngram(DataConfig("messy", lowercase=True, max_vocabulary=20))
    assert messy.model.fingerprint() == clean.model.fingerprint() and len(clean.model.vocabulary) == 20
    assert not any(next(rnnlm_jax.score(rnnlm_jax.load(messy.folder), ["W1 w2"])).oov)


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_a_borrowed_vocabulary_keeps_unseen_words_possible(smoothing, trained, caplog):
    model = build("w1 w2 zebra w1\nw2 w1\n" * 5, 3, smoothing, vocabulary=trained.model).model
    assert model.vocabulary.words == trained.model.vocabulary.words
    assert "5 of the 40 tokens are outside" in caplog.text
    for history in ([], ["w1"], ["w2", "zebra"], ["w9"]):
        probs = next_word_probs(model, history)
        assert probs.sum() == pytest.approx(1, abs=2e-6) and probs.min() > 1e-30


def test_a_saved_model_is_mapped_and_gives_the_same_scores(monkeypatch):
    built = []
    monkeypatch.setattr(
        "rnnlm_jax.ngram.run.save_ngram", lambda *a: built.append(a[0]) or storage.save_ngram(*a)
    )
    build(zipf_text(100, 0))
    shutil.move("model", "moved")
    loaded, lines = rnnlm_jax.load("moved"), zipf_text(20, 1).splitlines()
    assert list(rnnlm_jax.score(loaded, lines)) == list(rnnlm_jax.score(built[0], lines))
    assert all(isinstance(array.base, np.memmap) for array in loaded.trie[:-1])


def test_a_failed_save_leaves_the_old_model_and_a_good_one_replaces_it(monkeypatch):
    old = build("a b").test
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "write_manifest", lambda *_: 1 / 0)
        build("c d", test="a b")
    assert rnnlm_jax.evaluate(rnnlm_jax.load("model"), "test") == old
    assert "e" in build("e f").model.vocabulary and len(list(Path("model").glob("trie-*"))) == 1


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("words.npy", lambda data: data[:-8], "words.npy is damaged"),
        ("backoffs.npy", lambda data: b"", "backoffs.npy is damaged"),
        (
            "children.npy",
            lambda data: data[:128] + b"\x7f" * 4 + b"\0" * 4 + b"\x7e" * (len(data) - 136),
            "damaged",
        ),
        ("ngram.json", lambda data: data.replace(b'"w1"', b'"x1"'), "ngram.json is damaged"),
        ("ngram.json", lambda data: data.replace(b'"version": ', b'"version": 9'), "Upgrade"),
    ],
)
def test_a_damaged_model_is_named(name, damage, message, either_lookup):
    build(zipf_text(50, 0))
    (path,) = Path("model").rglob(name)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=message):
        rnnlm_jax.evaluate(rnnlm_jax.load("model"), "test")


def test_the_commands(result_of, capsys):
    name = "año 1, (b)=c"
    assert (
        main("ngram", ["ngram.order=3", "ngram.min_counts=[1, 1, 2]", f"out={name}", f"arpa={name}/lm.gz"])
        == 0
    )
    result = result_of(name)
    assert f"Test perplexity:       {result['test']['perplexity']:.3f}" in capsys.readouterr().out
    config = json.loads(Path(name, "ngram.json").read_text())["config"]
    assert (config["data"]["corpus"], config["ngram"]["min_counts"]) == ("demo", [1, 1, 2])
    assert main("sample", [f"lm={name}", "count=200"]) == 0
    Path("drawn").write_text(capsys.readouterr().out)
    assert main("eval", [f"lm={name}/lm.gz", "text=drawn", "out=scores"]) == 0
    assert result_of("scores")["perplexity"] < 1.2 * result["test"]["perplexity"]
    assert main("eval", [f"lm={name}", "text=drawn", f"out={name}"]) == 2 and result_of(name) == result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ngram.order=0", "between 1 and 64"),
        ("order=3", "Did you mean ngram.order?"),
        ("ngram.smoothing=kn", "be modified_kneser_ney"),
        ("ngram.min_counts=2", "data.min_count cuts"),
        ("ngram.min_counts=[1,x]", "ngram.min_counts"),
        ("ngram.min_counts=[]", "ngram.min_counts"),
        ("memory=2000", "with its unit"),
        ("memory=-1G", "with its unit"),
        ("memory=1M", "at least 32M"),
        ("ngram.delta=2", "only additive"),
        ("ngram.smoothing=kneser_ney ngram.discount=1", "below 1"),
        ("task=europal", "Choose from"),
        ("arpa=.", "is a folder"),
        ("arpa=./text", "would be lost"),
        ("arpa=text/model.arpa", "Give another arpa="),
        ("out=run", "holds a training run"),
        ("vocabulary=absent", "does not exist"),
        ("vocabulary=lower", "data.lowercase=true"),
        ("vocabulary=lower data.min_count=2", "fixes the words"),
    ],
)
def test_mistakes_get_a_message(arguments, message, capsys):
    Path("text").write_text("a b\n")
    Path("run").mkdir()
    Path("run/run.json").touch()
    train_ngram(DataConfig("text", lowercase=True), out="lower")
    assert main("ngram", ["data.train=text", *arguments.split()]) == 2
    assert message in capsys.readouterr().err and Path("text").read_text() == "a b\n"
