import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from rnnlm_jax import MetricOptions, UserError, score_translations
from rnnlm_jax.cli.main import main
from rnnlm_jax.metrics import measures
from rnnlm_jax.metrics.measures import Measures
from tests.helpers import zipf_text


def corpus_score(measure, hypotheses):
    return measure.score(measure.statistics(np.arange(len(hypotheses)), hypotheses).sum(axis=0))


def slow_nist(hypotheses, files):
    def ngrams(line):
        words = line.split()
        return Counter(tuple(words[i : i + n]) for n in range(1, 6) for i in range(len(words) - n + 1))

    pooled = sum((ngrams(line) for lines in files for line in lines), Counter())
    words = sum(len(line.split()) for lines in files for line in lines)
    matched, counts = np.zeros(5), np.zeros(5)
    for hypothesis, *references in zip(hypotheses, *files, strict=True):
        for ngram, count in ngrams(hypothesis).items():
            counts[len(ngram) - 1] += count
            if hits := min(count, max(ngrams(reference)[ngram] for reference in references)):
                before = words if ngram[:-1] in ((), ("0",)) else pooled[ngram[:-1]]
                matched[len(ngram) - 1] += hits * math.log2(before / pooled[ngram])
    ratio = min(counts[0] * len(files) / words, 1)
    return ratio and sum(matched / np.maximum(counts, 1)) * 0.5 ** (math.log(ratio, 1.5) ** 2)


def test_bleu_and_nist_equal_sacrebleu_and_the_slow_twin(monkeypatch):
    monkeypatch.setattr(measures, "_BLOCK_HYPOTHESES", 3)
    generator = np.random.default_rng(0)
    for _ in range(150):
        size, words = generator.integers(1, 8), [*"0abcde"][: generator.integers(1, 7)]
        hypotheses, *files = (
            [" ".join(generator.choice(words, generator.integers(least, 9))) for _ in range(size)]
            for least in (0, 1, *[0] * generator.integers(3))
        )
        found = Measures(files, MetricOptions())
        expected = sacrebleu.corpus_bleu(hypotheses, files, tokenize="none").score
        assert corpus_score(found.fast_bleu(), hypotheses) == pytest.approx(expected, abs=1e-9)
        assert corpus_score(found["nist"], hypotheses) == pytest.approx(
            slow_nist(hypotheses, files), abs=1e-9
        )


@pytest.mark.parametrize("lowercase", [False, True])
def test_chrf_and_its_statistics_equal_sacrebleus(lowercase, monkeypatch):
    monkeypatch.setattr(measures, "_BLOCK_HYPOTHESES", 3)
    generator, metric = np.random.default_rng(0), sacrebleu.CHRF(lowercase=lowercase)
    for _ in range(100):
        size, letters = generator.integers(1, 8), [*"a0 Aé字\t"][: generator.integers(1, 8)]
        hypotheses, *files = (
            ["".join(generator.choice(letters, generator.integers(14))) for _ in range(size)]
            for _ in range(generator.integers(2, 5))
        )
        found = Measures(files, MetricOptions(lowercase=lowercase))["chrf"]
        expected = metric._extract_corpus_statistics(hypotheses, files)
        assert found.statistics(np.arange(size)[::-1], hypotheses[::-1]).tolist() == expected[::-1]
        assert corpus_score(found, hypotheses) == pytest.approx(metric.corpus_score(hypotheses, files).score)


def test_error_rates_and_meteor_by_hand():
    found = Measures([["a b c d", "the cats sat"], ["x y", "z"]], MetricOptions())
    scores = {name: corpus_score(found[name], ["b a c", "z"]) for name in ("wer", "per", "ser")}
    assert scores == pytest.approx({"wer": 100 * 3 / 5, "per": 100 * 1 / 5, "ser": 50})
    # All three words match, one by its stem, in a single chunk.
    assert found["meteor"].statistics(np.array([1]), ["the cat sat"])[0, 0] == pytest.approx(1 - 0.5 / 27)


def test_the_command_gives_sacrebleus_scores_and_signatures(result_of, capsys):
    hypotheses, *files = (zipf_text(40, seed).replace("w1 ", "W1, ").splitlines() for seed in range(3))
    hypotheses[5] = ""
    Path("hyp").write_text("\ufeff" + "\r\n".join(hypotheses).replace(" ", " \t"), newline="")
    for name, lines in zip(("a, b", "c"), files, strict=True):
        Path(name).write_text("\n".join(lines) + "\n\n")
    assert main("metrics", ["hyp=hyp", "refs=['a, b',c]", "tokenize=13a", "out=out"]) == 0
    result, printed = result_of("out"), capsys.readouterr().out
    for name, metric in (("bleu", sacrebleu.BLEU()), ("ter", sacrebleu.TER()), ("chrf", sacrebleu.CHRF())):
        assert result[name] == pytest.approx(metric.corpus_score(hypotheses, files).score)
        assert (
            result["signatures"][name] == str(metric.get_signature())
            and result["signatures"][name] in printed
        )
    assert all(low <= result[name] <= high for name, (low, high) in result["intervals"].items())


def test_case_and_punctuation_can_be_ignored(caplog):
    Path("hyp").write_text("¿ a b , c d e ?\n")
    Path("ref").write_text("A b c d E.\n")
    with pytest.raises(UserError, match="lowercase=true"):
        score_translations("hyp", ["ref"])
    assert score_translations("hyp", ["ref"], options=MetricOptions("none", False)).scores["ser"] == 100
    scores = score_translations("hyp", ["ref"], options=MetricOptions("13a", True, True)).scores
    assert [scores[name] for name in ("bleu", "chrf", "ter", "wer")] == pytest.approx([100, 100, 0, 0])
    assert not caplog.text


def test_intervals_and_the_paired_test_follow_the_binomial():
    Path("ref").write_text("a\n" * 400)
    Path("hyp").write_text("a\n" * 200 + "b\n" * 200)
    # It is wrong in 60 sentences where the other is right, and right in 40 where the other is wrong.
    Path("base").write_text("a\n" * 140 + "b\n" * 220 + "a\n" * 40)
    found = score_translations("hyp", ["ref"], baseline="base")
    assert found.intervals["ser"] == pytest.approx([50 - 1.96 * 2.5, 50 + 1.96 * 2.5], abs=0.7)
    assert found.baseline["ser"] == pytest.approx(55) and found.p_values["ser"] == pytest.approx(
        0.045, abs=0.02
    )
    assert set(score_translations("hyp", ["ref"], baseline="hyp").p_values.values()) == {1}


@pytest.mark.parametrize(
    ("folder", "hyp", "refs", "nist", "bleu"),
    [
        ("eutrans-dev-systems/{}.en", "sys1", ["ref"], 9.3354, 98.89),
        ("eutrans-dev-systems/{}.en", "sys2", ["ref"], 9.2050, 96.74),
        ("multi30k-5refs/val.lc.norm.tok.{}.en", 3, [1, 2, 4, 5], 6.1597, 21.39),
    ],
)
def test_real_files_give_mtevals_scores(folder, hyp, refs, nist, bleu, real_data):
    hypotheses, *files = ((real_data / folder.format(name)).read_text().splitlines() for name in (hyp, *refs))
    found = Measures(files, MetricOptions("13a"))
    assert corpus_score(found["nist"], hypotheses) == pytest.approx(nist, abs=5e-5)
    assert corpus_score(found.fast_bleu(), hypotheses) == pytest.approx(bleu, abs=5e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hyp=one refs=two", "one has 1, two has 2"),
        ("hyp=two refs=[two,one]", "two has 2, one has 1"),
        ("hyp=two refs=two baseline=one", "one has 1"),
        ("hyp=one refs=[]", "names no file"),
        ("hyp=one refs=blank", "blank is empty"),
        ("hyp=long refs=one", "line 1: over the limit of 10,000 words"),
        ("hyp=one refs=one tokenize=moses", "13a, intl"),
    ],
)
def test_mistakes_get_a_message(arguments, message, capsys):
    for name, text in {"one": "a", "two": "a\nb\n", "blank": "\n", "long": "a " * 10_001}.items():
        Path(name).write_text(text)
    assert main("metrics", arguments.split()) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ja-mecab", "ko-mecab", "flores200"])
def test_a_tokeniser_that_lacks_its_package_says_which(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    for module in ("ja_mecab", "ko_mecab"):
        monkeypatch.setattr(f"sacrebleu.tokenizers.tokenizer_{module}.MeCab", None)
    with pytest.raises(UserError, match=f"tokenize={name} needs more packages: pip install"):
        MetricOptions(tokenize=name).check()
