"""Folders written by each format version must keep opening. Never regenerate these: add a new one."""

import json
import math
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.experiment.stages import _key
from rnnlm_jax.experiment.systems import in_place_of, model_scores
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.text.tasks import locate_sources, locate_texts
from rnnlm_jax.training.automatic import with_schedule
from tests.helpers import read_keys
from tests.stored import STORED


@pytest.mark.parametrize(
    "name", ["v1", "v2_lstm", "v2_gru", "v2_feedforward", "run_v4", "run_v5", "run_v6", "run_v8"]
)
def test_a_stored_run_scores_as_it_did(name):
    recorded = json.loads((STORED / name / "result.json").read_text())
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    found = rnnlm_jax.evaluate(rnnlm_jax.load(STORED / name), test_text)
    assert found.as_dict() == pytest.approx(recorded["test"], rel=1e-5)


def test_a_stored_attention_model_scores_as_it_did(result_of):
    data = rnnlm_jax.DataConfig(corpus="demo")
    found = rnnlm_jax.evaluate(STORED / "run_v7", locate_texts(data)[2], source=locate_sources(data)[2])
    assert found.as_dict() == pytest.approx(result_of(STORED / "run_v7")["test"], rel=1e-5)


@pytest.mark.parametrize("name", ["v1", "v2_feedforward", "run_v4", "run_v5", "run_v6", "run_v7", "run_v8"])
def test_a_stored_run_resumes(name, result_of):
    recorded = json.loads((STORED / name / "result.json").read_text())
    shutil.copytree(STORED / name, "run")
    # Version 1 lacks this key, and it is still a change.
    assert main("train", ["out=run", "resume=true", "model.maxent_size=2000"]) == 2
    assert main("train", ["out=run", "resume=true", "train.max_epochs=2"]) == 0
    first, second = result_of("run")["epochs"]
    assert first == recorded["epochs"][0]
    assert second["valid_perplexity"] < first["valid_perplexity"]


@pytest.mark.parametrize("name", ["ngram_v1", "ngram_v3", "ngram_v4", "ngram_v5"])
def test_a_stored_ngram_model_scores_as_it_did(name):
    recorded = json.loads((STORED / name / "result.json").read_text())
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    found = rnnlm_jax.evaluate(rnnlm_jax.load(STORED / name), test_text)
    assert found.as_dict() == pytest.approx(recorded["test"], rel=1e-6)


@pytest.mark.parametrize(("name", "tokens"), [("run_v4", 3), ("ngram_v1", 3), ("run_v5", 4), ("ngram_v3", 4)])
def test_a_stored_model_reads_text_as_it_was_trained_to(name, tokens):
    assert rnnlm_jax.evaluate(rnnlm_jax.load(STORED / name), ["a\xa0quiet room"]).tokens == tokens


@pytest.mark.parametrize("name", ["sweep_v1", "sweep_v2"])
def test_a_stored_sweep_resumes(name, command):
    shutil.copytree(STORED / name, "sweep")
    assert command("ngram -m out=sweep resume=true").count("finished earlier") == 2
    assert rnnlm_jax.load("sweep").path.name == "ngram.order=2"


def test_a_run_with_the_looped_word_layer_resumes():
    description = Path(shutil.copytree(STORED / "run_v5", "run"), "run.json")
    description.write_text(description.read_text().replace('"word_layer": "auto"', '"word_layer": "looped"'))
    assert "looped" in description.read_text()
    read_keys(["out=run", "resume=true"]).check()


def test_settings_have_the_hash_that_stored_stages_are_kept_under():
    config = rnnlm_jax.ExperimentConfig()
    config.train = with_schedule(config.train)
    names = ["data", "model", "train", "optimizer", "metrics", "align", "phrases", "tuples", "decoder"]
    settings = [*(getattr(config, name) for name in names), config.tuning(), rnnlm_jax.Normalizer(True)]
    assert _key(settings) == "9c92b7f8f7e6b816b9c17fe3b9fcba7fc6e0c45812b79c0f720861eb553c895e"


def test_a_stored_safetensors_file_scores_as_its_models_do():
    test_text = locate_texts(rnnlm_jax.DataConfig(corpus="demo"))[2]
    expected = rnnlm_jax.mix([STORED / "run_v6", STORED / "ngram_v4"], test_text, weights=[0.5, 0.5]).mixed
    found = rnnlm_jax.evaluate(STORED / "model_v1.safetensors", test_text)
    assert found.perplexity == pytest.approx(expected.perplexity, rel=1e-6)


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
    lists, row = load_lists(file), (recorded["further_rows"] if recorded["tuples"] else recorded["rows"])[-1]
    feature = "TupleNetwork0" if row["units"] == "tuples" else "MixLM0"
    scores = model_scores(lists, rnnlm_jax.load(folder / row["model"]), row["units"] == "tuples")
    weights = read_weights(folder / f"stages/system-{row['name']}", "utf-8")
    added = {"NgramLM0": lists.matrix()[:, -1] / math.log(10), feature: scores}
    best = in_place_of(lists, "LM0", added).best(weights)
    assert best == (folder / row["translations"]).read_text().splitlines()
