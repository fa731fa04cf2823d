"""Tuned weights know the models and settings that they were tuned with."""

import json
from pathlib import Path

import pytest

from rnnlm_jax.hypotheses.weights import FeatureModel, FeatureWeights
from tests.helpers import bigram_arpa, write_files

RIGHT = "aa b\n"


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    """The decoder prefers the wrong order, and so does the second model."""
    write_files(
        good=bigram_arpa("aa", "b"),
        bad=bigram_arpa("b", "aa"),
        other=bigram_arpa("aa", "c"),
        ref=RIGHT,
        list="0 ||| b aa ||| GPT0= -3 ||| -1\n0 ||| aa b ||| GPT0= -1 ||| -2\n",
        pieces="0 ||| b a@@ a ||| F= 0 ||| -1\n0 ||| a@@ a b ||| F= 0 ||| -2\n",
        graph="2\n0 2 -1 b aa\n0 2 -2 aa b\n",
    )


def best(command, keys):
    printed = command(f"rescore weights=tuned out=out {keys}")
    return Path("out/best.txt").read_text(), printed


@pytest.mark.parametrize("scored_first", [False, True])
def test_weights_follow_their_models_in_any_order(scored_first, command):
    command("rescore nbest=list lm=[good,bad] out=scored")
    command("rescore nbest=list lm=[bad,good] out=swapped")
    lists = "nbest=scored" if scored_first else "nbest=list lm=[good,bad]"
    command(f"tune {lists} refs=ref objective=wer out=tuned")
    Path("good").rename("moved")
    for keys in (
        "nbest=list lm=[bad,moved]",
        "nbest=swapped",
        "graphs=graph lm=[bad,moved] whole_graph=true",
    ):
        found, printed = best(command, keys)
        assert found == RIGHT and "tuned with" not in printed
    Path("swapped/nbest.txt").rename("alone")
    assert "do not record which models" in best(command, "nbest=alone")[1]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("nbest=list lm=[bad,other]", "a different model"),
        ("graphs=graph lm=[bad,other] whole_graph=true", "a different model"),
        ("nbest=list lm=[good,bad,other]", "has none for NgramLM2"),
        ("nbest=list lm=[good,bad] subwords=bpe", "tuned with subwords=none"),
        ("nbest=reranked", "have had weights applied already"),
    ],
)
def test_weights_that_do_not_fit_are_refused(keys, problem, command, result_of):
    command("tune nbest=list lm=[good,bad] refs=ref objective=wer out=tuned")
    command("rescore nbest=list lm=[good,bad] weights=tuned out=reranked")
    printed = command(f"rescore weights=tuned out=out {keys}", 2)
    assert problem in printed and "strict_weights=false" in printed and not Path("out").exists()
    best(command, f"{keys} strict_weights=false -q")
    assert problem in " ".join(result_of("out")["warnings"])


def test_a_weight_whose_name_is_taken_moves_to_the_free_one():
    a, b, c = (FeatureModel(name, name, "none") for name in "abc")
    tuned = FeatureWeights(
        1.0, {"RNNLM0": [1.0], "RNNLM1": [2.0], "LM0": [3.0]}, models={"RNNLM0": a, "RNNLM1": b}
    )
    misfits, expected = [], {"RNNLM1": [1], "RNNLM0": [2], "LM0": [3]}
    assert tuned.matched_to({"RNNLM0": c, "RNNLM1": a}, misfits.append).features == expected
    assert len(misfits) == 1
    twice = FeatureWeights(1.0, tuned.features, models={"RNNLM0": a, "RNNLM1": a})
    assert twice.matched_to({"RNNLM1": a, "RNNLM0": a}, pytest.fail).features == tuned.features


def test_subwords_are_joined_as_when_tuning(command):
    command("tune nbest=pieces subwords=bpe lm=good refs=ref objective=wer out=tuned")
    found, printed = best(command, "nbest=pieces lm=good")
    assert found == RIGHT and "Taking subwords=bpe" in printed
    stored = Path("tuned/weights.json")
    stored.write_text(stored.read_text().replace('"bpe"', '"sentencepiece"'))
    assert best(command, "nbest=list lm=good")[0] == RIGHT


def test_tuning_takes_names_and_says_what_it_left_alone(command, result_of):
    tune = "tune nbest=list lm=bad refs=ref objective=wer out=tuned overwrite=true"
    assert "Not tuned:  GPT0" in command(tune) and result_of("tuned")["untuned"] == ["GPT0"]
    command(f"{tune} features=GPT0")
    assert (result_of("tuned")["tuned"], result_of("tuned")["objective"]) == (["GPT0"], 0)
    assert "models" not in json.loads(Path("tuned/weights.json").read_text())
    assert "Not tuned" not in command(f"{tune} features=[added,GPT0]")
    assert "names GPT1, and the features are GPT0" in command(f"{tune} features=GPT0,GPT1", 2)


def test_a_reranked_list_is_not_tuned_on_and_renumbered_sentences_are_recognised(command, result_of):
    command("tune nbest=list lm=good refs=ref objective=wer out=tuned")
    write_files(renumbered=Path("list").read_text().replace("0 |||", "1 |||"))
    command("rescore nbest=renumbered lm=good weights=tuned refs=ref out=reranked")
    assert "p_values" not in result_of("reranked")
    assert "applied already" in command("tune nbest=reranked refs=ref", 2)
