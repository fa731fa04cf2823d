"""Files that hold more than sentences are told from those that only look odd."""

import json
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig
from rnnlm_jax.text import reading
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.text.records import records_in
from tests.helpers import bigram_arpa, write_files

SENTENCES = ["the kettle is on", "we missed the tram", "is the bakery open", "she fixed the lamp"]
NGRAM = "ngram ngram.order=2 ngram.smoothing=witten_bell"


def lines(form):
    return [form.format(text, number) for number, text in enumerate(SENTENCES)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (json.dumps([{"text": text} for text in SENTENCES], indent=2).splitlines(), "JSON"),
        (['<?xml version="1.0"?>', *lines("<p>{0}</p>")], "XML"),
        (lines('<seg id="{1}">{0}</seg>'), "XML"),
        (["<corpus>", *lines("<seg>\n{0}\n</seg>"), "</corpus>"], "XML"),
    ],
)
def test_markup_is_refused_wherever_text_is_modelled(content, name, command):
    write_files(records="\n".join(content), plain="\n".join(SENTENCES), lm=bigram_arpa("the", "is"))
    for line in (
        f"{NGRAM} data.train=records",
        f"{NGRAM} data.train=plain data.test=records",
        "eval lm=lm text=records",
        "mix lms=[lm,lm] text=records",
    ):
        printed = command(line, 2)
        assert name in printed and "data.verbatim=true" in printed
    command(f"{NGRAM} data.train=records data.verbatim=true")


@pytest.mark.parametrize(
    "content",
    [
        lines("{0} , then , {0}"),
        lines("{0}, then, {0}"),
        lines("<s> {0} </s>"),
        lines("<unk> {0} <unk>"),
        lines('" {0} " : {1}'),
        lines("{{ {0} }}"),
        lines("{1} {0}"),
        [text.replace(" ", "\t") for text in SENTENCES],
        ["A380 wings are wide", "B-52 wings are long"],
    ],
)
def test_odd_text_is_text(content):
    assert records_in(content) is None


@pytest.mark.parametrize("text", ["他每天早上骑自行车去图书馆看书。", "ฉันชอบกินข้าวผัดกับไข่ดาวทุกเช้า"])
def test_a_script_without_spaces_needs_subwords_or_a_segmenter(text, command):
    write_files(whole=f"{text}\n" * 3, cut=f"{' '.join(text)}\n" * 3)
    assert "data.subwords" in command(f"{NGRAM} data.train=whole", 2)
    command(f"{NGRAM} data.train=whole data.subwords=40")
    command(f"{NGRAM} data.train=cut")
    command(f"{NGRAM} data.train=whole data.tokenize=char")


def test_ids_and_columns_are_words_only_on_request():
    write_files(keyed="\n".join(lines("spk1_utt{1} {0}")))
    assert "spk1_utt0" in load_dataset(DataConfig("keyed", "keyed", verbatim=True)).vocabulary
    assert "spk1_utt0" not in load_dataset(DataConfig("keyed", "keyed")).vocabulary


def test_parquet_is_named(command):
    write_files(table=b"PAR1\x15\x04\x15\xd0\x01\x00")
    printed = command(f"{NGRAM} data.train=table", 2)
    assert "Parquet" in printed and "latin" not in printed


def test_a_corpus_on_one_line_loses_no_word(monkeypatch):
    words = [f"w{number % 17}" for number in range(4000)]
    Path("text").write_text(" ".join(words))
    dataset = load_dataset(DataConfig("text"), True)
    assert (dataset.train.tokens, dataset.valid.tokens) == (3801, 201)

    monkeypatch.setattr(reading, "MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 300)
    cut = list(reading.read_lines("text", cut_long=True))
    assert len(cut) > 10 and " ".join(cut).split() == words


@pytest.mark.parametrize(
    "form",
    ["cafe\u0301 <UNK> b\nb a\n", "café\xa0<unk>\u2009b\rb a\r", "<s> café <unk> b </s> <s> b a </s>"],
)
def test_forms_of_one_text_give_one_model(form):
    write_files(clean="café <unk> b\nb a\n", form=form)
    settings = NgramConfig(2, "witten_bell")
    clean, other = (rnnlm_jax.train_ngram(DataConfig(name), settings).model for name in ("clean", "form"))
    assert clean.fingerprint() == other.fingerprint()
    assert rnnlm_jax.evaluate(clean, "form") == rnnlm_jax.evaluate(clean, "clean")


@pytest.mark.parametrize(
    "listed",
    [
        "<eps> 0\nlamp 1\nkettle 2\n#0 3\n<s> 4\n</s> 5\n",
        "<unk>\t0\n<s>\t0\nlamp\t-3.25\nkettle\t-4e-1\n",
        "<eps>\nlamp\nkettle\n#0\n",
        "word id count\nlamp 0 12\nkettle 1 7\n",
        "lamp [lamp] l ae m p\nkettle [kettle] k eh t l\n",
        "lamp\t/læmp/\nkettle\t/ketl/\n",
        "lamp L AE1 M P\nkettle K EH1 T AH0 L\nkettle(2) K EH1 T L\n",
        "lamp 1.0 l_B ae_I m_I p_E\nkettle 0.5 k_B eh_I t_I l_E\n",
    ],
)
def test_a_word_list_brings_only_its_words(listed):
    write_files(listed=listed)
    model = rnnlm_jax.train_ngram(DataConfig(["lamp kettle"]), NgramConfig(1), vocabulary="listed").model
    assert set(model.vocabulary.words) - {"<unk>"} == {"</s>", "lamp", "kettle"}


@pytest.mark.parametrize(
    ("language", "raw", "tokenised"),
    [
        ("en-US", "we don't mind, it's fine.", "we don 't mind , it 's fine ."),
        ("en", "we don't mind.", "we don &apos;t mind ."),
        ("fr_FR", "c'est l'heure.", "c' est l' heure ."),
    ],
)
def test_tokens_are_not_split_again(language, raw, tokenised):
    normalizer = DataConfig(tokenize="moses", language=language).normalizer()
    expected = tokenised.replace("&apos;", "'").split()
    assert list(normalizer.sentences([raw, tokenised])) == [expected, expected]
