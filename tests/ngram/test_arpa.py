import gzip
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError, train_ngram
from rnnlm_jax.ngram.arpa import kernels as arpa_kernels
from rnnlm_jax.ngram.arpa import parsing as arpa_parsing
from rnnlm_jax.ngram.config import SMOOTHINGS
from rnnlm_jax.text.spellings import spell
from tests.helpers import zipf_text
from tests.slow_ngrams import arpa_entries, arpa_log10_prob

ARPA = """\\data\\
ngram 1=5
ngram 2=4
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-0.75\t</s>
-0.5\ta\t-0.25
-1\t1.5\t-0.125
-2\t<unk>

\\2-grams:
-0.3\t<s> a\t-0.1
-0.2\ta 1.5\t-0.05
-0.6\t1.5 </s>
-0.9\ta a

\\3-grams:
-0.01\t<s> a 1.5
-0.02\ta 1.5 </s>

\\end\\
"""
BY_HAND = {
    "a 1.5": [-0.3, -0.01, -0.02],
    "a a 1.5 a": [-0.3, -0.1 - 0.9, -0.2, -0.05 - 0.125 - 0.5, -0.25 - 0.75],
    "1.5 zebra": [-0.5 - 1, -0.125 - 2, -0.75],
    "": [-0.5 - 0.75],
}


def load(text, name="model.arpa"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return rnnlm_jax.load(name)


def scores(model, lines):
    return [value for scored in rnnlm_jax.score(model, lines) for value in scored.log10_probs]


def slow_scores(text, lines):
    entries, found = arpa_entries(text), []
    for line in lines:
        words = ["<s>", *(word if (word,) in entries else "<unk>" for word in [*line.split(), "</s>"])]
        found += [arpa_log10_prob(entries, tuple(words[:end])) for end in range(2, len(words) + 1)]
    return found


@pytest.mark.parametrize("chunk_bytes", [64, 1 << 22])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"\t": " "},
        {"\t": " \t ", "\n": " \n  "},
        {"\n": "\r\n", "\\data": "\ufeff\\data"},
        {"\n\n": "\n"},
        {"\n": "\n\n"},
        {"\\end\\\n": "\\end\\"},
        {"\\end\\\n": "\\end\\\nMade on Monday.\n"},
        {"\\data": "Lines after \\data\\ hold\nngram 1=7\n\n\\data"},
        {"ngram ": "ngram  ", "=": "=       "},
        {"3=2\n": "3=2\nngram 4=0\nngram 5=0\n", "\\end": "\\4-grams:\n\n\\5-grams:\n\\end"},
        {"3=2\n": "3=2\nngram 4=0\n"},
        {"-0.3\t": "-3e-01\t", "-0.2\t": "-.2\t", "-0.6\t": "-0.06E1\t", "-0.9\ta a": "-0.9\ta a\t+0"},
        {"-99": "-inf"},
        {"-99": "0"},
        {"<unk>": "<UNK>"},
        {"a 1.5 </s>": "a 1.5 </s>\t-0.5"},
    ],
    ids=str,
)
def test_each_dialect_scores_as_by_hand(changes, chunk_bytes, monkeypatch):
    monkeypatch.setattr(arpa_parsing, "_CHUNK_BYTES", chunk_bytes)
    text = ARPA
    for old, new in changes.items():
        text = text.replace(old, new)
    for model in (load(text), load(gzip.compress(text.encode()), "model.gz")):
        assert model.vocabulary.words == ("</s>", "a", "1.5")
        assert scores(model, BY_HAND) == pytest.approx(np.concatenate(list(BY_HAND.values())))


def test_odd_numbers_and_a_missing_unknown_word(caplog):
    text = (
        ARPA.replace("1=5", "1=4").replace("-2\t<unk>\n", "").replace("-0.3", "0.002").replace("-0.9", "-99")
    )
    assert scores(load(text), ["a a zebra"]) == pytest.approx([0, -99.1, -7.25, -0.75])
    assert "line 13: a probability above 1" in caplog.text


def test_random_pruned_files_in_any_order_equal_the_slow_twin():
    generator = np.random.default_rng(0)
    words = ["</s>", "<s>", "a", "añ", "b\x01c", "-1"]
    for _ in range(20):
        orders = [[(word,) for word in words]]
        orders += [
            {tuple(generator.choice(words, n)) for _ in range(generator.integers(5**n))} for n in (2, 3, 4)
        ]
        text = "\\data\\\n" + "".join(f"ngram {n}={len(ngrams)}\n" for n, ngrams in enumerate(orders, 1))
        for n, ngrams in enumerate(orders, 1):
            text += f"\\{n}-grams:\n"
            for ngram in generator.permutation(sorted(ngrams)):
                backoff = f"{generator.normal():.3e}" * (n < 4 and generator.random() < 0.7)
                text += f"{-generator.random():.{generator.integers(1, 25)}f} {' '.join(ngram)} {backoff}\n"
        lines = [" ".join(generator.choice([*words[2:], "new"], 8)) for _ in range(20)]
        model = load(text + "\\end\\")
        assert scores(model, lines) == pytest.approx(slow_scores(text, lines), abs=1e-5)
        state, (scored,) = model.start(1), rnnlm_jax.score(model, [lines[0].replace("new", "a")])
        ids = model.vocabulary.encode(scored.words)
        for previous, word, expected in zip([0, *ids], ids, scored.log10_probs, strict=False):
            state, log10_probs = model.advance(state, np.array([previous]))
            assert log10_probs[0, word] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["europarl.lm", "mini.irstlm.en.3g.lm", "test_nounk.arpa", "turtle.lm"])
def test_real_files_equal_the_slow_twin(name, real_data, caplog):
    text = (real_data / "arpa" / name).read_text()
    ngrams = [[word for word in ngram if word not in ("<s>", "</s>")] for ngram in arpa_entries(text)]
    lines = [
        " ".join([*first, "zebra", *second, *first])
        for first, second in zip(ngrams[::-7], ngrams[::7], strict=True)
    ]
    model = rnnlm_jax.load(real_data / "arpa" / name)
    assert scores(model, lines) == pytest.approx(slow_scores(text, lines), abs=1e-5)
    assert ("has no </s>" in caplog.text) == ("irstlm" in name)
    if name == "europarl.lm":
        # SRILM and KenLM both give these.
        found = rnnlm_jax.evaluate(model, real_data / "eutrans/dev.en")
        assert (found.perplexity, found.oovs) == (pytest.approx(228.7814, rel=1e-6), 175)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ngram 2=4", "ngram 3=4", "line 3: expected ngram 2=COUNT"),
        ("\\end\\", "", r"no \\end"),
        ("ngram 3=2", "ngram 3=99999999999", "over the limit"),
        ("\\3-grams:", "\\4-grams:", r"line 19: expected \\3-grams: and found '\\4-grams:'"),
        ("-0.5\ta", "-0,5\ta", "line 9: expected the log10 .* found '-0,5'"),
        ("-0.6\t", "nan\t", "line 16: expected the log10"),
        ("-0.6\t", "-0.6e\t", "line 16: expected the log10"),
        ("-0.6\t", "-\t", "line 16: expected the log10"),
        ("-0.05", "inf", "line 15: expected the log10"),
        ("\ta a", "\ta", "line 17: expected a log10 probability, 2 words"),
        ("\ta a", "\ta a a", "line 17: expected the log10 .* found 'a'"),
        ("\ta a", "\ta aa", "line 17: the word 'aa' is not among the 1-grams"),
        ("\ta a", "\t<s> a", "line 17: '<s> a' is already listed on line 14"),
        ("-2\t<unk>", "-2\ta", "line 11: the 1-gram 'a' is listed twice"),
        ("<unk>", "a\xf1o", "line 11: .* not valid UTF-8.*iconv"),
        ("\n", "\r", "is no model.*LF or CRLF"),
        ("\\data", "iARPA\n\n\\data", "iARPA.*compile-lm --text=yes"),
        ("\\data", "mmap lm http://kheafield.com/code format version 5\n\0", "KenLM binary.*lmplz"),
    ],
)
def test_a_malformed_file_gets_its_line(old, new, message):
    with pytest.raises(UserError, match=f"model.arpa.*{message}"):
        load(ARPA.replace(old, new).encode("latin-1"))


def test_a_file_cut_anywhere_is_refused_with_its_last_line():
    for length in range(len("\\data\\\n"), len(ARPA) - 1):
        with pytest.raises(UserError, match=f"line {len(ARPA[:length].splitlines())}: "):
            load(ARPA[:length])
    with pytest.raises(UserError, match=r"not a whole \.gz file"):
        load(gzip.compress(ARPA.encode())[:-20], "model.gz")


@pytest.fixture
def kenlm():
    if sys.version_info >= (3, 13):
        pytest.skip("KenLM 0.3 does not build on this Python")
    import kenlm

    return kenlm


@pytest.mark.parametrize("smoothing", SMOOTHINGS)
@pytest.mark.parametrize(
    ("order", "min_counts", "max_vocabulary"),
    [(1, [1], None), (1, [1], 12), (3, [1], 12), (6, [1, 2, 1, 2], None)],
)
def test_kenlm_and_we_read_what_we_write(kenlm, smoothing, order, min_counts, max_vocabulary):
    Path("text").write_text(zipf_text(80, 0).replace("w3", "añ\x01o"))
    data = DataConfig("text", max_vocabulary=max_vocabulary)
    model = train_ngram(data, NgramConfig(order, smoothing, min_counts), arpa="model.arpa").model
    lines = [*zipf_text(30, 1).replace("w3", "añ\x01o").splitlines(), "w1 zebra w2 <unk> w1", ""]
    theirs, reread = kenlm.Model("model.arpa"), rnnlm_jax.load("model.arpa")
    expected = [log10_prob for line in lines for log10_prob, *_ in theirs.full_scores(line)]
    assert scores(model, lines) == pytest.approx(expected, abs=1e-5)
    assert scores(reread, lines) == pytest.approx(expected, abs=1e-5)
    assert set(reread.vocabulary.words) == set(model.vocabulary.words)


def test_orders_longer_than_every_sentence_are_empty(kenlm):
    Path("text").write_text("a\nb\n")
    result = train_ngram(DataConfig("text"), arpa="model.arpa")
    assert result.ngrams == [5, 4, 2, 0, 0]
    assert kenlm.Model("model.arpa").score("a b") == pytest.approx(sum(scores(result.model, ["a b"])))


def test_numbers_are_written_as_python_writes_them():
    generator = np.random.default_rng(0)
    values = generator.normal(size=500) * 10 ** generator.uniform(-9, 1.5, 500)
    values = np.array([*values, 0, -99, -10, 100, -9.99999999, -1e-9], np.float32)
    rows = np.zeros((len(values), 1), np.int32)
    text = arpa_kernels.format_entries(rows, values, np.nan * values, spell([b"w"])).tobytes().decode()
    assert text == "".join(f"{value:z.7f}".rstrip("0").rstrip(".") + "\tw\n" for value in values.tolist())


@pytest.mark.parametrize("count", [0, 3, 5])
def test_stale_counts_do_not_matter(count):
    model = load(ARPA.replace("ngram 2=4", f"ngram 2={count}").replace("ngram 1=5", f"ngram 1={count + 4}"))
    assert scores(model, BY_HAND) == pytest.approx([value for row in BY_HAND.values() for value in row])


def test_both_spellings_of_the_unknown_word_are_one_as_in_kenlm(kenlm):
    text = ARPA.replace("1=5", "1=6").replace("-2\t<unk>", "-2\t<unk>\n-1.5\t<UNK>\t-0.3")
    model = load(text.replace("-0.9\ta a", "-0.9\ta <UNK>"))
    lines = ["a <UNK> a", "a <unk>", "a zebra 1.5", "zebra"]
    theirs = kenlm.Model("model.arpa")
    assert scores(model, lines) == pytest.approx(
        [row[0] for line in lines for row in theirs.full_scores(line)]
    )
