"""`data.subwords`, and models that were trained on text which was cut beforehand."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig, UserError
from rnnlm_jax.hypotheses.formats.entries import plain_text
from rnnlm_jax.text.marked_pieces import marks_of, recut
from rnnlm_jax.text.subwords import train_subwords
from tests.helpers import snapshot, write_files
from tests.stored import STORED

SYLLABLES = ["ka", "ni", "wa", "tu", "me", "li", "so", "ré"]
SMOOTHED = NgramConfig(3, "witten_bell")


def lines_of(count, seed):
    generator = np.random.default_rng(seed)
    return [
        " ".join("".join(generator.choice(SYLLABLES, size)) for size in generator.integers(1, 5, length))
        for length in generator.integers(1, 7, count)
    ]


TRAIN, NEW = lines_of(300, 0), lines_of(12, 1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    data = DataConfig(TRAIN, NEW, subwords=60)
    rnnlm_jax.train_ngram(data, SMOOTHED, folder / "ngram")
    rnnlm_jax.train_ngram(DataConfig(TRAIN), SMOOTHED, folder / "words")
    config = rnnlm_jax.RunConfig(data, rnnlm_jax.ModelConfig(hidden=8), rnnlm_jax.TrainConfig(max_epochs=1))
    rnnlm_jax.train(config, folder / "network")
    return folder


def cut(folder, lines):
    processor = sentencepiece.SentencePieceProcessor(str(folder / "subwords.model"))
    return [" ".join(pieces) for pieces in processor.encode(lines, out_type=str)]


def as_bpe(line):
    return " ".join("@@ ".join(word.split()) for word in line.split("▁") if word.strip())


def added_features(lines, lms, **options):
    nbest = [f"{number} ||| {line} ||| F= 0 ||| 0" for number, line in enumerate(lines)]
    folder = rnnlm_jax.rescore(DecoderOutput([nbest], **options), lms=lms).folder
    written = (folder / "nbest.txt").read_text().splitlines()
    return np.array([line.split("|||")[2].split()[3::2] for line in written], float), folder


def totals(model, lines):
    return [sentence.log10_prob for sentence in rnnlm_jax.score(rnnlm_jax.load(model), lines)]


def test_a_model_cuts_plain_text_as_sentencepiece_does(models):
    for name in ("ngram", "network"):
        model = pickle.loads(pickle.dumps(rnnlm_jax.load(models / name)))
        scores = list(rnnlm_jax.score(model, [*NEW, "ka <unk>"]))
        assert [" ".join(score.words[:-1]) for score in scores[:-1]] == cut(models / name, NEW)
        assert not any(any(score.oov) for score in scores[:-1]) and scores[-1].words[-2] == "<unk>"
        sampled = list(rnnlm_jax.sample(model, 5, prefix="kani watu"))
        assert all(line.startswith("kani watu") and "▁" not in line for line in sampled)
    precut = rnnlm_jax.train_ngram(
        DataConfig(cut(models / "ngram", TRAIN)),
        SMOOTHED,
        vocabulary=rnnlm_jax.load(models / "ngram").vocabulary.words,
    )
    assert totals(models / "ngram", NEW) == pytest.approx(totals(precut.folder, cut(models / "ngram", NEW)))


def test_word_perplexity_counts_the_raw_words(models, command, result_of):
    write_files(text="\n\n".join(f"<s> {line}  </s>" for line in NEW))
    words = sum(len(line.split()) + 1 for line in NEW)
    for name in ("ngram", "words"):
        printed = command(f"eval lm={models / name} text=text out={name}")
        result = result_of(name)
        assert result["words"] == words and ("Per word" in printed) == (name == "ngram")
        assert result["word_perplexity"] == pytest.approx(10 ** (-sum(totals(models / name, NEW)) / words))


def test_only_models_that_cut_alike_mix(models):
    mixed = rnnlm_jax.mix([models / "network", models / "ngram"], NEW, "mixed")
    assert rnnlm_jax.evaluate(rnnlm_jax.load("mixed"), NEW).perplexity == pytest.approx(
        mixed.mixed.perplexity
    )
    with pytest.raises(UserError, match="cut words differently"):
        rnnlm_jax.mix([models / "network", models / "words"], NEW)
    like = rnnlm_jax.train_ngram(DataConfig(NEW), SMOOTHED, vocabulary=mixed.model).model
    assert like.normalizer == mixed.model.normalizer


def test_the_users_own_model_is_kept_with_the_run(command, models):
    write_files(train="\n".join(TRAIN), other="\n".join(NEW))
    sentencepiece.SentencePieceTrainer.train(input="train", model_prefix="mine", vocab_size=30, minloglevel=2)
    command("train data.train=train data.subwords=mine.model model.hidden=4 train.max_epochs=1 out=run")
    assert Path("run/subwords.model").read_bytes() == Path("mine.model").read_bytes()
    assert "data.subwords has changed" in command(
        f"train out=run resume=true data.subwords={models}/ngram", 2
    )
    Path("mine.model").unlink()
    command("train out=run resume=true train.max_epochs=2")
    command("train init=run data.train=other train.max_steps=1 out=adapted")
    assert rnnlm_jax.load("adapted").normalizer == rnnlm_jax.load("run").normalizer
    Path("run/subwords.model").write_bytes((models / "ngram/subwords.model").read_bytes())
    assert "subwords.model is damaged" in command("eval lm=run text=other", 2)


def test_the_model_that_gives_the_subwords_is_not_replaced(models, command):
    write_files(train="\n".join(NEW))
    shutil.copytree(models / "ngram", "first")
    before = snapshot("first")
    command("ngram data.train=train data.subwords=first out=first", 2)
    assert snapshot("first") == before


@pytest.mark.parametrize(
    ("value", "message"),
    [("5", "does not suit"), ("0", "data.subwords"), ("train", "no SentencePiece"), ("absent", "no file")],
)
def test_mistakes(value, message, command):
    write_files(train="\n".join(TRAIN))
    assert message in command(f"ngram data.train=train data.subwords={value}", 2)


@pytest.mark.parametrize("marks", ["none", "bpe", "sentencepiece"])
def test_each_model_gets_plain_text_whatever_marks_the_list_has(marks, models):
    pieces = cut(models / "ngram", NEW)
    lines = {"none": NEW, "sentencepiece": pieces, "bpe": list(map(as_bpe, pieces))}[marks]
    lms = [models / name for name in ("network", "words")]
    features, folder = added_features(lines, lms)
    assert features[:, 0] == pytest.approx(totals(lms[0], NEW), abs=1e-3)
    assert features[:, 1:] == pytest.approx(added_features(NEW, lms[1:])[0])
    assert (folder / "best.txt").read_text().splitlines() == NEW
    assert json.loads((folder / "result.json").read_text())["models"]["RNNLM0"]["subwords"] == marks


@pytest.mark.parametrize("marks", ["bpe", "sentencepiece"])
def test_a_model_of_marked_pieces_gets_pieces(marks, models):
    train = cut(models / "ngram", TRAIN)
    train = list(map(as_bpe, train)) if marks == "bpe" else train
    result = rnnlm_jax.train_ngram(DataConfig(train), SMOOTHED)
    vocabulary = result.model.vocabulary
    assert marks_of(vocabulary) == marks and marks_of(rnnlm_jax.load(models / "words").vocabulary) == "none"
    features, _ = added_features(train[:20], [result.folder], subwords=marks)
    assert features[:, 0] == pytest.approx(totals(result.folder, train[:20]), abs=1e-3)
    for line, pieces in zip(NEW, cut(models / "ngram", NEW), strict=True):
        for given in (line, pieces, as_bpe(pieces)):
            own = recut(given, vocabulary, marks)
            assert plain_text(own, marks) == line and all(piece in vocabulary for piece in own.split())


def test_whole_graphs_are_searched_in_subwords(models):
    slots = [line.split()[:3] for line in NEW if len(line.split()) >= 3][:3]
    arcs = [f"{at} {at + 1} 0 {word}" for at, words in enumerate(slots) for word in words]
    paths = [f"{a} {b} {c}" for a in slots[0] for b in slots[1] for c in slots[2]]
    exact = rnnlm_jax.SearchConfig(None, None, None, None)
    for name, feature in (("ngram", "NgramLM0"), ("network", "RNNLM0")):
        result = rnnlm_jax.rescore(
            DecoderOutput(graphs=["3", *arcs]), lms=[models / name], weights=[f"{feature} 1"], search=exact
        )
        assert (result.folder / "best.txt").read_text().strip() == paths[
            np.argmax(totals(models / name, paths))
        ]


@pytest.mark.parametrize(("name", "log10_prob"), [("run_v3", -25.626534), ("ngram_v2", -6.941495)])
def test_stored_models_with_subwords_and_a_truecaser_still_score(name, log10_prob):
    shutil.copytree(STORED / name, "model")
    (score,) = rnnlm_jax.score(rnnlm_jax.load("model"), ["The rooms in Paris aren't quiet."])
    assert "".join(score.words) == "▁the▁rooms▁in▁Paris▁aren▁'t▁quiet▁.</s>"
    assert score.log10_prob == pytest.approx(log10_prob, abs=1e-3)


def own_model(lines=TRAIN, **options):
    with Path("own.model").open("wb") as file:
        settings = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2} | options
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=file, **settings)
    return "own.model"


def test_pieces_that_are_marks_or_spaces_are_no_words():
    subwords = own_model(user_defined_symbols=["<s>", "</s>", "\r", "\t"])
    result = rnnlm_jax.train_ngram(DataConfig(TRAIN, NEW, subwords=subwords), SMOOTHED, arpa="model.arpa")
    words = result.model.vocabulary.words
    assert words.count("</s>") == 1 and not {"<s>", "\r", "\t"} & set(words)
    assert set(rnnlm_jax.load("model.arpa").vocabulary.words) == set(words)


def test_byte_fallback_pieces_are_decoded():
    data = DataConfig(TRAIN, subwords=own_model(byte_fallback=True, vocab_size=300))
    normalizer = rnnlm_jax.train_ngram(data, SMOOTHED).model.normalizer
    (pieces,) = normalizer.sentences(["ka 茶ni"])
    assert "<0xE8>" in pieces
    assert normalizer.joined(pieces) == plain_text(" ".join(pieces), "sentencepiece") == "ka 茶ni"


def test_the_rarest_character_of_a_large_text_is_kept():
    assert "茶" in train_subwords([("kani", 10**8), ("nika", 10**8), ("茶", 1)], 20).pieces


def test_what_a_model_cannot_spell_does_not_swell_the_vocabulary():
    foreign = [line.translate(str.maketrans("kaniwtumelsoré", "каништумелсорэ")) for line in NEW]
    subwords = own_model()
    model = rnnlm_jax.train_ngram(DataConfig(TRAIN + foreign, subwords=subwords), SMOOTHED).model
    assert len(model.vocabulary) <= 40 + 14
    with pytest.raises(UserError, match="cannot spell"):
        rnnlm_jax.train_ngram(DataConfig(foreign, subwords=subwords), SMOOTHED)
