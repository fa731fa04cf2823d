"""A text that a model cannot score honestly is refused."""

from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError
from tests.helpers import bigram_arpa, random_model, write_files


@pytest.fixture(autouse=True)
def files(in_own_folder):
    write_files(lm=bigram_arpa("tea", "time"), own="tea time\n" * 4, upper="TEA TIME\n" * 4)
    write_files(title="Tea time\n" * 4, foreign="zeit für tee\ntea ist fertig\n")


@pytest.mark.parametrize("line", ["eval lm=lm", "mix lms=[lm,lm]", "export lm=lm format=arpa"])
def test_mostly_unknown_words_stop_it(line, command):
    printed = command(f"{line} text=foreign", 2)
    assert "83%" in printed and "data.max_oov=1" in printed
    command(f"{line} text=foreign data.max_oov=0.9")


def test_they_stop_training_and_rescoring_and_not_a_filter(command, result_of):
    write_files(list="0 ||| zeit für tee ||| ||| 0\n1 ||| tea ist fertig ||| ||| 0\n")
    for line in ("ngram data.train=own data.test=foreign", "rescore nbest=list lm=lm"):
        assert "data.max_oov=1" in command(line, 2)
    command("eval lm=lm text=foreign columns=[oovs] out=out")
    assert Path("out/sentences.txt").read_text() == "3\n2\n" and result_of("out")["warnings"]


@pytest.mark.parametrize("text", ["upper", "title"])
def test_another_case_stops_it_or_is_matched(text, command, result_of):
    assert "data.match_case=true" in command(f"eval lm=lm text={text}", 2)
    assert "data.lowercase=true" in command(f"ngram data.train=own data.test={text}", 2)
    command(f"eval lm=lm text={text} data.match_case=true out=out")
    assert result_of("out")["log10_prob"] == pytest.approx(4 * -0.7)


def test_hypotheses_are_matched_to_a_model_in_capitals_and_keep_their_bytes(command):
    write_files(capitals=bigram_arpa("THÉ", "TIME"), list="0 ||| the\u0301 time ||| ||| 0\n")
    assert "upper case" in command("rescore nbest=list lm=capitals", 2)
    command("rescore nbest=list lm=capitals data.match_case=true out=out")
    assert Path("out/nbest.txt").read_text().startswith("0 ||| the\u0301 time ||| NgramLM0= -0.7")


def test_a_network_and_an_ngram_model_of_one_text_have_one_vocabulary():
    data = DataConfig([f"a b word{number}" for number in range(40)])
    config = rnnlm_jax.RunConfig(data, rnnlm_jax.ModelConfig(hidden=4), rnnlm_jax.TrainConfig(max_steps=1))
    words = rnnlm_jax.train_ngram(data, NgramConfig(2, "witten_bell")).model.vocabulary.words
    assert len(words) == 43 and set(rnnlm_jax.train(config).model.vocabulary.words) == set(words)


def test_a_model_without_sentence_ends_leaves_them_out_and_is_not_mixed(command):
    write_files(endless="\\data\\\nngram 1=2\n\n\\1-grams:\n-0.3\t<unk>\n-1\ttea\n\n\\end\\\n")
    totals = rnnlm_jax.evaluate(rnnlm_jax.load("endless"), ["tea"] * 9)
    assert (totals.perplexity, totals.oovs) == (pytest.approx(10), 9)
    assert "does not sum to 1" in command("mix lms=[lm,endless] text=own", 2)


@pytest.mark.parametrize("wrong", [-2, 4, 2**31 - 1])
def test_ids_outside_the_vocabulary_reach_no_kernel(wrong):
    for model in (rnnlm_jax.load("lm"), random_model("tea time")):
        with pytest.raises(UserError, match="Word ids"):
            list(model.log10_probs([np.array([1, wrong, 0], np.int32)]))
        with pytest.raises(UserError, match="Word ids"):
            model.advance(model.start(1), np.array([wrong]))


def test_a_model_with_decomposed_words_lends_them_but_is_not_mixed_with_a_new_one(command, result_of):
    write_files(old=bigram_arpa("the\u0301", "time"), text="the\u0301 time\n" * 4)
    command("ngram data.train=text data.test=text vocabulary=old out=like")
    assert result_of("like")["test"]["oovs"] == 0
    command("mix lms=[old,like] text=text")
    command("ngram data.train=text out=new")
    assert "data.verbatim=true" in command("mix lms=[old,new] text=text", 2)
