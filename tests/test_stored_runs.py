"""Folders written by each format version must keep opening. Never regenerate these: add a new one."""

import json
import math
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.train import main
from rnnlm_jax.rescoring.lists import Lists
from rnnlm_jax.rescoring.weights import read_weights
from rnnlm_jax.text.tasks import locate_texts

STORED = Path(__file__).parent / "stored_runs"


@pytest.mark.parametrize("name", ["v1", "v2_lstm", "v2_gru", "v2_feedforward"])
def test_a_stored_run_scores_as_it_did(name):
    recorded = json.loads((STORED / name / "result.json").read_text())
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    found = rnnlm_jax.evaluate(rnnlm_jax.load(STORED / name), test_text)
    assert found.as_dict() == pytest.approx(recorded["test"], rel=1e-5)


@pytest.mark.parametrize("name", ["v1", "v2_feedforward"])
def test_a_stored_run_resumes(name, result_of):
    recorded = json.loads((STORED / name / "result.json").read_text())
    shutil.copytree(STORED / name, "run")
    # Version 1 lacks this key, and it is still a change.
    assert main(["out=run", "resume=true", "model.maxent_size=2000"]) == 2
    assert main(["out=run", "resume=true", "train.max_epochs=2"]) == 0
    first, second = result_of("run")["epochs"]
    assert first == recorded["epochs"][0]
    assert second["valid_perplexity"] < first["valid_perplexity"]


def test_a_stored_ngram_model_scores_as_it_did():
    recorded = json.loads((STORED / "ngram_v1/result.json").read_text())
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    found = rnnlm_jax.evaluate(rnnlm_jax.load(STORED / "ngram_v1"), test_text)
    assert found.as_dict() == pytest.approx(recorded["test"], rel=1e-6)


def test_a_stored_mixture_still_knows_its_models():
    """It holds a fingerprint of each kind: a network, an n-gram folder, an ARPA file and a mixture."""
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    found = rnnlm_jax.evaluate(rnnlm_jax.load(STORED / "mixture_v1"), test_text)
    assert found.perplexity == pytest.approx(2.657256, rel=1e-5)


@pytest.mark.parametrize("name", ["experiment_v1", "tuple_experiment_v1"])
def test_a_stored_experiment_translates_as_it_did(name, result_of):
    folder, recorded = STORED / name, result_of(STORED / name)
    found = rnnlm_jax.translate(folder, folder / "source.txt", "out").best
    assert found.read_text() == (folder / recorded["best"]["translations"]).read_text()
    (file,) = folder.glob("stages/lists-*-test/lists.npz")
    lists, row = Lists.load(file), (recorded["further_rows"] if recorded["tuples"] else recorded["rows"])[-1]
    feature = "TupleNetwork0" if row["units"] == "tuples" else "MixLM0"
    scores = lists.log10_probs(rnnlm_jax.load(folder / row["model"]), row["units"] == "tuples")
    weights = read_weights(folder / f"stages/system-{row['name']}", "utf-8")
    added = {"NgramLM0": lists.features[:, -1] / math.log(10), feature: scores}
    best = lists.with_features("LM0", added).best(weights)
    assert list(best.texts()) == (folder / row["translations"]).read_text().splitlines()
