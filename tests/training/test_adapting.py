"""Going on from a saved model, and learning while scoring."""

import shutil
from pathlib import Path

import jax
import numpy as np

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.training import learner
from tests.helpers import make_network, random_weights
from tests.slow_networks import slow_log10_probs
from tests.stored import STORED

NEW_TEXT = "w3 w2 novel w1 w4\nw5 w4 w3\n" * 100


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_saved_model_adapts_into_a_new_folder(run_copy, trained, texts, result_of, capsys):
    Path("new").write_text(NEW_TEXT)
    before, keys = contents(run_copy), ["init=run", "task=tourist", "data.train=new", "data.valid=new"]
    assert main("train", [*keys, "train.max_epochs=1", "out=adapted"]) == 0
    assert "lacks 10.00% of the training tokens" in capsys.readouterr().err
    assert contents(run_copy) == before
    shutil.rmtree(run_copy)
    assert main("train", ["out=adapted", "resume=true", "train.max_epochs=2"]) == 0

    adapted, result = rnnlm_jax.load("adapted"), result_of("adapted")
    assert adapted.vocabulary.words == trained.model.vocabulary.words
    assert [epoch["epoch"] for epoch in result["epochs"]] == [1, 2] and result["valid"]["oovs"] == 100
    assert result["valid"]["perplexity"] < rnnlm_jax.evaluate(trained.model, "new").perplexity / 2
    # The new text never shows these words, so this is remembered.
    remembered, unlikely = rnnlm_jax.score(adapted, ["w17 w2", "w17 w10"])
    assert remembered.log10_probs[1] > unlikely.log10_probs[1] + 0.5


def test_a_recipe_adapts_a_model_of_another_layer_and_vocabulary(command, texts):
    Path("new").write_text(NEW_TEXT)
    command(f"train data.train={texts / 'train'} model=feedforward model.hidden=4 train.max_steps=1 out=run")
    line = "train recipe=rescoring init=run data.train=new data.valid=new train.streams=4 train.max_steps=1"
    assert "train.weight_dropout is dropped" in command(line)
    assert "which has its own vocabulary" in command(f"{line} data.subwords=50", 2)


def test_dynamic_evaluation_is_plain_sgd_after_each_sentence():
    network = make_network((1, 2, 3), hidden=2, maxent_size=1000)
    weights = jax.tree.map(lambda leaf: np.asarray(leaf / 2, np.float64), random_weights(network))
    first, second, rate = [4, 1, -1, 5, 0], [4, 1, 2, 0], 0.05
    model = NeuralModel(network, Normalizer(), jax.tree.map(np.float32, weights))
    scores = list(learner.Learner(model, rate).log10_probs(map(np.array, ([], first, second))))

    def moved(leaf, share):
        """The step on the weights, by finite differences of the slow reference model."""
        result = leaf.copy()
        for index in np.ndindex(leaf.shape):
            leaf[index] += 1e-6
            result[index] += (
                share * rate * np.log(10) * (slow_log10_probs(network, weights, first).sum() - base) / 1e-6
            )
            leaf[index] -= 1e-6
        return result

    base = slow_log10_probs(network, weights, first).sum()
    shares = weights._make([learner._INPUT_SHARE, learner._BODY_SHARE, 1, 1, 1])
    after = jax.tree.map(
        lambda share, part: jax.tree.map(lambda leaf: moved(leaf, share), part), shares, weights
    )
    np.testing.assert_allclose(scores[2], slow_log10_probs(network, after, second), atol=1e-5)
    assert abs(scores[2] - slow_log10_probs(network, weights, second)).max() > 0.02


def test_a_mixture_learns_through_its_network_and_nothing_is_saved(run_copy, texts, result_of, capsys):
    Path("new").write_text(NEW_TEXT)
    ngram = STORED / "bigram.arpa"
    rnnlm_jax.mix([run_copy, ngram], out="mixed", weights=[0.9, 0.1])
    before = contents(run_copy)
    for out, dynamic in (("static", "false"), ("dynamic", "true")):
        assert main("eval", ["lm=mixed", "text=new", f"dynamic={dynamic}", f"out={out}"]) == 0
    assert result_of("dynamic")["perplexity"] < result_of("static")["perplexity"] / 2
    assert "dynamic_rate" in result_of("dynamic") and contents(run_copy) == before
    assert main("eval", [f"lm={ngram}", "text=new", "dynamic=true"]) == 2
    assert "Only a network" in capsys.readouterr().err
