"""The tokeniser that is chosen, and the transcripts of speech toolkits."""

from itertools import product

import numpy as np
import pytest
import sacrebleu
from rapidfuzz.distance import Levenshtein

import rnnlm_jax
from rnnlm_jax import DecoderOutput, MetricOptions, UserError, score_translations
from rnnlm_jax.metrics.alternations import nearest_reading

RAW = ["Luckily, the tram was late.", "Is the bakery open today?", "She fixed the lamp, and left."]
TOKENISED = ["Luckily , the tram was late .", "Is the bakery open today ?", "She fixed the lamp , and left ."]
CHINESE = ["他每天早上骑车去图书馆。", "这家面包店今天不开门。"]
JAPANESE = ["彼は毎朝自転車で図書館へ行きます。", "このパン屋は今日は休みです。"]
HINDI = ["सुबह हुई, नदी किनारे पानी ठंडा था", "बारिश रुकी, बच्चे बाहर खेलने लगे"]
THAI = ["ฉันชอบกินข้าวผัดกับไข่ดาวทุกเช้า", "วันนี้ร้านขนมปังปิดทำการทั้งวัน"]


def spoilt(lines):
    return [line[:5] + line[6:] for line in lines]


@pytest.mark.parametrize(
    ("references", "tokenize"), [(RAW, "13a"), (TOKENISED, "none"), (CHINESE, "zh"), (HINDI, "13a")]
)
def test_metrics_rescoring_and_tuning_choose_alike(references, tokenize):
    hypotheses = spoilt(references)
    expected = sacrebleu.corpus_bleu(hypotheses, [references], tokenize=tokenize, force=True).score
    scores = score_translations(hypotheses, [references], metrics=["bleu"])
    output = DecoderOutput([[f"{n} ||| {text} ||| F= {n} ||| 0" for n, text in enumerate(hypotheses)]])
    rescored, tuned = rnnlm_jax.rescore(output, refs=[references]), rnnlm_jax.tune(output, [references])
    assert [scores.scores["bleu"], rescored.bleu, tuned.bleu] == pytest.approx([expected] * 3)
    for signature in (scores.signatures["bleu"], rescored.signature, tuned.signature):
        assert f"tok:{tokenize}" in signature


@pytest.mark.parametrize(
    ("hypotheses", "references"),
    [
        (JAPANESE, JAPANESE),
        (THAI, THAI),
        (RAW, TOKENISED),
        (RAW + TOKENISED, RAW + TOKENISED),
        (["今 天 不 开 门 。"], ["今天 不 开门 。"]),
    ],
)
def test_where_it_is_unclear_the_key_is_named(hypotheses, references):
    with pytest.raises(UserError, match="tokenize="):
        score_translations(hypotheses, [references])
    assert score_translations(hypotheses, [references], metrics=["chrf", "cer"]).scores["chrf"] > 99
    assert score_translations(hypotheses, [references], options=MetricOptions("char")).scores["bleu"] > 99


def test_text_without_spaces_has_a_character_error_rate_to_tune_on():
    scores = score_translations(spoilt(CHINESE), [CHINESE]).scores
    assert scores["cer"] == pytest.approx(100 * 2 / 23) and not {"wer", "per"} & set(scores)
    lines = [f"{n} ||| {text} ||| F= 0 ||| 0" for n, text in enumerate(spoilt(CHINESE))]
    output = DecoderOutput([[*lines, *(f"{n} ||| {text} ||| F= 1 ||| -1" for n, text in enumerate(CHINESE))]])
    tuned = rnnlm_jax.tune(output, [CHINESE], config=rnnlm_jax.TuneConfig("cer"))
    assert (tuned.objective_before, tuned.objective, tuned.wer) == (pytest.approx(scores["cer"]), 0, None)
    with pytest.raises(UserError, match="objective=cer"):
        rnnlm_jax.tune(output, [CHINESE], config=rnnlm_jax.TuneConfig("wer"))


@pytest.mark.parametrize(
    ("hypotheses", "references"),
    [
        (["go left (s1_b -81.2)", "a red door (s1_a -77)"], ["<s> a red car </s> (s1_a)", "go left (s1_b)"]),
        (
            ["go left (s1_b)", "a red door (s1_a)"],
            ["{ the / a } red car (s1_a)", "go { uh / @ } left (s1_b)"],
        ),
        (["a red door", "go left"], ["{ the / a } red car", "go { uh / @ } left"]),
    ],
    ids=["sphinx", "sclite", "without ids"],
)
def test_marks_scores_and_alternations_are_no_words(hypotheses, references):
    assert score_translations(hypotheses, [references], metrics=["wer"]).scores["wer"] == pytest.approx(20)


def test_the_nearest_reading_equals_the_best_of_all():
    generator = np.random.default_rng(0)

    def phrase(most):
        return " ".join(generator.choice([*"abc"], generator.integers(most + 1)))

    for _ in range(200):
        choices = [[phrase(2) for _ in range(generator.integers(1, 4))] for _ in range(4)]
        reference = " ".join(
            f"{{ {' / '.join(text or '@' for text in texts)} }}" if len(texts) > 1 else texts[0]
            for texts in choices
        )
        words = phrase(7).split()
        readings = [" ".join(reading).split() for reading in product(*choices)]
        found = nearest_reading(reference, " ".join(words), MetricOptions()).split()
        least = min(Levenshtein.distance(words, reading) for reading in readings)
        assert found in readings and Levenshtein.distance(words, found) == least


def test_first_words_that_look_like_ids_are_never_dropped():
    hypotheses, references = ["A380 is wide", "B-52 is old"], ["A380 is wide", "B-52 is slow"]
    with pytest.raises(UserError, match="keyed=false"):
        score_translations(hypotheses, [references])
    scores = score_translations(hypotheses, [references], options=MetricOptions(keyed=False), metrics=["wer"])
    assert scores.scores["wer"] == pytest.approx(100 / 6)
