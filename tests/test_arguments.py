"""What the Python API takes: lists in the place of files, no `out`, and nothing of a wrong type."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax as rnnlm
from rnnlm_jax import DataConfig, DecoderOutput, ModelConfig, NgramConfig, RunConfig, UserError
from tests.helpers import small_config
from tests.stored import STORED

LIST = ["0 ||| w1 w3 w2 w1 ||| F= 0 ||| -1", "0 ||| w1 w10 w33 w34 ||| F= 0 ||| -2"]


def lines_of(texts, name):
    return (texts / name).read_text().splitlines()


def test_lists_give_what_files_give_and_only_models_are_left(trained, texts):
    config = small_config(texts)
    train, valid, test = (lines_of(texts, name) for name in ("train", "valid", "test"))
    from_file = rnnlm.train_ngram(config.data, NgramConfig(3))
    config.data = DataConfig(train, tuple(f"{line}\r\n" for line in valid), np.array(test))
    from_lists = rnnlm.train_ngram(config.data, NgramConfig(3))
    assert (from_lists.valid, from_lists.test) == (from_file.valid, from_file.test)
    assert rnnlm.train(config).test == trained.test
    assert rnnlm.evaluate(from_lists.model, iter(test)) == rnnlm.evaluate(from_file.model, texts / "test")
    models = [trained.model, from_lists.model]
    assert rnnlm.mix(models, valid).weights == rnnlm.mix(models, texts / "valid").weights

    tuned = rnnlm.tune(DecoderOutput([LIST]), [["w1 w10 w33 w34"]], lms=models[1:])
    rescored = rnnlm.rescore(
        DecoderOutput([LIST]), lms=models[1:], weights=tuned.folder, refs=[["w1 w10 w33 w34"]]
    )
    assert (rescored.bleu_before, round(rescored.bleu)) == (tuned.bleu_before, 100)
    scores = rnnlm.score_translations(["a b", "c\nd"], [["a b", "c e"]], baseline=["a", "c"], metrics=["wer"])
    assert (scores.scores, scores.baseline) == ({"wer": 25}, {"wer": 50})
    translated = rnnlm.translate(STORED / "experiment_v1", ["buenas tardes ."])
    assert translated.best.read_text() == "good afternoon .\n"
    assert sorted(path.name.partition("-")[0] for path in Path().glob("*/*")) == ["ngram", "ngram", "train"]


def test_the_temporary_folder_goes_with_the_process():
    program = (
        "import rnnlm_jax as r\n"
        "folder = r.rescore(r.DecoderOutput([['0 ||| a ||| F= 0 ||| 0']])).folder\n"
        "print((folder / 'best.txt').read_text(), folder.parent)"
    )
    best, folder = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert best == "a" and not Path(folder).exists()


def test_a_list_of_files_is_told_from_one_of_sentences(trained, texts):
    assert rnnlm.evaluate(trained.model, [str(texts / "test")]).tokens == trained.test.tokens
    Path("w1").write_text("w2 w3")
    assert rnnlm.evaluate(trained.model, [Path("w1")]).tokens == 3
    with pytest.raises(UserError, match="is a list of sentences"):
        rnnlm.evaluate(trained.model, ["w1"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: rnnlm.evaluate(model, 3), "text=3 is of type int"),
        (lambda model: rnnlm.evaluate(model, b"a"), "of type bytes"),
        (lambda model: rnnlm.evaluate(model, [["a", "b"]]), r"text\[0\] is of type list, .* Join"),
        (lambda model: rnnlm.evaluate(model, "a b c " * 99), "as a list of strings"),
        (lambda model: rnnlm.evaluate(model, ["a"], per_word="false"), "True or False"),
        (lambda model: rnnlm.score(model, "a b"), "put it in a list"),
        (lambda model: list(rnnlm.score(model, ["a", None])), r"sentences\[1\] is of type NoneType"),
        (lambda model: rnnlm.sample(model, "3"), "count='3' .* a whole number"),
        (lambda model: rnnlm.sample(model, 2.5), "count=2.5 .* a whole number"),
        (lambda model: rnnlm.sample(None), "lm=MODEL is missing"),
        (lambda model: rnnlm.load(model), "a string or a path"),
        (lambda model: rnnlm.mix("a", ["a"]), "put it in a list"),
        (lambda model: rnnlm.mix([model, 3], ["a"]), "lms=3 is of type int"),
        (lambda model: rnnlm.next_words(model, ["a"]), "must be a string"),
        (lambda model: rnnlm.train(RunConfig(), schedule=0.1), "schedule=0.1 is of type float"),
        (lambda model: rnnlm.train(RunConfig(), optimizer="adam"), "an Optax transformation"),
        (lambda model: rnnlm.train_ngram(DataConfig(["a"]), out=3), "out=3 .* a path"),
        (lambda model: rnnlm.train_ngram(DataConfig(["a"]), memory=[1]), r"memory=\[1\]"),
        (lambda model: rnnlm.train_ngram(DataConfig(["a"], subwords=4.5)), "data.subwords=4.5"),
        (lambda model: rnnlm.train({"data": {}}), "of type RunConfig"),
        (lambda model: rnnlm.train(RunConfig("train.txt")), "data='train.txt' .* DataConfig"),
        (lambda model: rnnlm.train(RunConfig(model=ModelConfig(hidden="8"))), "model.hidden='8'"),
        (lambda model: rnnlm.train_ngram(DataConfig(["a"]), 3), "of type NgramConfig"),
        (lambda model: rnnlm.train_ngram(DataConfig(["a"]), NgramConfig(2.5)), "ngram.order=2.5"),
        (lambda model: rnnlm.rescore("dev.nbest"), "of type DecoderOutput"),
        (lambda model: rnnlm.rescore(DecoderOutput("dev.nbest")), "put it in a list"),
        (lambda model: rnnlm.tune(DecoderOutput([LIST]), "dev.ref"), "put it in a list"),
        (lambda model: rnnlm.score_translations(["a b c"], ["a b c"]), "list of strings for each file"),
        (lambda model: rnnlm.Translator(STORED / "experiment_v1").translate(["a"]), "must be a string"),
    ],
)
def test_a_wrong_type_is_named(call, message, trained):
    with pytest.raises(UserError, match=message):
        call(trained.model)


def test_what_can_serve_is_taken(trained):
    (data := DataConfig(subwords=np.int64(40))).check()
    assert data.subword_count == 40
    assert (
        len(
            list(
                rnnlm.sample(trained.model, np.int64(2), temperature=np.float32(1), seed=True, max_words=1e1)
            )
        )
        == 2
    )
    assert rnnlm.mix((trained.model,), weights=np.ones(1)).weights == [1]
