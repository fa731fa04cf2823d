"""No command loses a model, and each keeps its warnings."""

from pathlib import Path

import pytest

import rnnlm_jax
from tests.helpers import bigram_arpa, snapshot, write_files

NGRAM = "ngram data.train=text ngram.order=2 ngram.smoothing=witten_bell"
LIST = "0 ||| b a ||| F= 0 ||| -1\n0 ||| a b ||| F= 0 ||| -2\n"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    write_files(text="a b\n", other="b a\n", ab=bigram_arpa("a", "b"), ba=bigram_arpa("b", "a"), list=LIST)


@pytest.mark.parametrize(
    ("line", "setting"),
    [
        (NGRAM, "ngram.order=3"),
        (NGRAM, "data.lowercase=true"),
        ("mix lms=[ab,ba] text=text", "weights=[0.5,0.5]"),
        ("tune nbest=list lm=ab refs=text", "objective=wer"),
    ],
)
def test_finished_work_gives_way_only_to_the_same(line, setting, command):
    command(f"{line} out=out")
    write_files(text="\ufeffa b\r\n")
    command(f"{line} out=out")
    before = snapshot("out")
    assert "overwrite=true" in command(f"{line} {setting} out=out", 2)
    write_files(text="b a a\n")
    assert "overwrite=true" in command(f"{line} out=out", 2) and snapshot("out") == before
    command(f"{line} out=out overwrite=true")
    assert snapshot("out") != before


@pytest.mark.parametrize("line", [f"{NGRAM} arpa=model.arpa", "export lm=ab file=model.arpa"])
def test_a_model_file_gives_way_only_to_the_same(line, command):
    write_files(model_arpa=bigram_arpa("b", "a"))
    assert "overwrite=true" in command(line, 2) and Path("model.arpa").read_text() == bigram_arpa("b", "a")
    command(f"{line} overwrite=true")
    command(line)
    assert Path("model.arpa").read_text().lstrip().startswith("\\data\\")


@pytest.mark.parametrize(
    "line",
    [
        "ngram data.train=text data.train=other",
        "train data.train=text data.valid=text data.valid=other",
        "eval lm=ab lm=ba text=text",
        "rescore nbest=list refs=text refs=other",
        "metrics hyp=text hyp=other refs=text",
        "ngram -m ngram.order=2,3 data.train=text data.train=other",
    ],
)
def test_an_input_may_be_given_only_once(line, command):
    assert "more than once" in command(line, 2)


def test_of_other_keys_the_last_wins_and_a_typed_input_wins_over_a_files(command, result_of):
    write_files(keys_yaml="data: {train: absent}\n")
    command(f"{NGRAM} ngram.order=3 -cn keys.yaml out=first out=second")
    assert len(result_of("second")["ngrams"]) == 3 and not Path("first").exists()


def test_warnings_are_in_the_result_of_their_own_call_even_when_quiet(command, result_of):
    assert "discounts" not in command("ngram data.train=text ngram.order=1 out=quiet -q")
    rnnlm_jax.train_ngram(rnnlm_jax.DataConfig("text"), rnnlm_jax.NgramConfig(1), "python")
    (warning,) = result_of("quiet")["warnings"]
    assert "discounts" in warning and result_of("python")["warnings"] == [warning]
    command(f"{NGRAM} out=clean")
    assert result_of("clean")["warnings"] == []
