"""What every network promises. A new cell needs a twin in slow_networks.py, and is then tested here."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DecoderOutput, ModelConfig, OptimizerConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.hypotheses.weights import is_added
from rnnlm_jax.lm.sentence_scores import sentence_log10_probs
from rnnlm_jax.neural.cells.registry import BUILT_IN
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import reversal
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.learner import Learner
from rnnlm_jax.training.step.stepper import Stepper
from tests.helpers import (
    assert_trees_close,
    batch_of,
    make_network,
    make_stepper,
    random_ids,
    random_weights,
    small_config,
    take_steps,
)
from tests.slow_networks import slow_log10_probs

# Compiling takes the time, so each cell brings some of the options with it.
MODELS = {name: {"name": name} for name in BUILT_IN} | {
    "elman": {"direction": "both", "maxent_size": 1000, "tied": True},
    "feedforward": {"name": "feedforward", "order": 4, "embedding": 3},
    "lstm": {
        "name": "lstm",
        "layers": 2,
        "embedding": 5,
        "state": "carry",
        "maxent_size": 3000,
        "maxent_order": 4,
    },
    "gru": {"name": "gru", "direction": "backward", "tied": True, "embedding": 4},
    "mingru": {"name": "mingru", "layers": 2, "embedding": 5, "tied": True},
}
ADAGRAD = OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15, maxent_rate=0.1)


@pytest.fixture(scope="module", params=MODELS)
def options(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def model(options):
    network = make_network((1, 2, 1, 16, 40), **options)
    return NeuralModel(network, Normalizer(), jax.tree.map(lambda leaf: leaf / 2, random_weights(network)))


@pytest.fixture(scope="module")
def run(options, texts, tmp_path_factory):
    config = small_config(texts, max_epochs=2, dropout=0.1)
    config.model = replace(config.model, **options)
    return rnnlm_jax.train(config, tmp_path_factory.mktemp("run"))


def test_every_way_of_scoring_gives_the_twins_scores(model):
    blocks = [random_ids(seed, size, words=60) for seed, size in enumerate((2500, 1, 30))]
    blocks.append(random_ids(0, 2100, end_rate=0, words=60))
    expected = slow_log10_probs(model.network, model.weights, np.concatenate(blocks))
    np.testing.assert_allclose(np.concatenate(list(model.log10_probs(blocks))), expected, atol=1e-4)

    sentences = [np.append(random_ids(seed % 3, 9, 0, 60)[: seed % 8], [seed + 1, 0]) for seed in range(20)]
    per_sentence = [
        np.where(ids == -1, -10, slow_log10_probs(model.network, model.weights, ids)) for ids in sentences
    ]
    actual = sentence_log10_probs(model, np.concatenate(sentences), np.array(list(map(len, sentences))))
    np.testing.assert_allclose(actual, [scores.sum() for scores in per_sentence], atol=1e-4)

    if model.direction != "both":
        order = reversal(sentences[-1]) if model.direction == "backward" else slice(None)
        prefix = model.sentence_start()
        for word, expected in zip(sentences[-1][order, None], per_sentence[-1][order], strict=True):
            assert word == -1 or model.log10_probs_after(prefix, np.array([0]), word) == pytest.approx(
                expected, abs=1e-4
            )
            prefix = model.extend(prefix, word)


def test_a_words_probabilities_sum_to_one(model):
    if model.direction == "both":
        scores = rnnlm_jax.score(model, ["w5", *(f"w5 w{index}" for index in range(1, 60))])
        assert sum(10 ** entry.log10_probs[1] for entry in scores) == pytest.approx(1, abs=1e-5)
        return
    ids = np.array([7, -1, 30, 1, 59, 0])
    order = [4, 3, 2, 1, 0, 5] if model.direction == "backward" else slice(None)
    state, previous = model.start(1), 0
    for word, expected in zip(ids[order], next(model.log10_probs([ids]))[order], strict=True):
        state, log10_probs = model.advance(state, np.array([previous]))
        assert (10.0**log10_probs).sum() == pytest.approx(1, abs=1e-5)
        assert word == -1 or log10_probs[0, word] == pytest.approx(expected, abs=1e-5)
        previous = word


def test_training_descends_the_twins_loss(model):
    """One sentence over two windows, with an unknown word. The second window shows what is carried."""
    network, ids = model.network, np.array([7, 30, 7, 59, 1, 60, 22, 5, 7, 30, 41, 0])
    corpus = Corpus([*network.vocabulary.words, "new"], ids, np.array([0]), np.array([len(ids)]))
    ids = np.where(ids == 60, -1, ids)

    def slow_loss(weights):
        return -np.log(10) * slow_log10_probs(network, weights, ids)[ids != -1].sum()

    with jax.enable_x64():
        weights = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model.weights)
        stepper = make_stepper(network, ADAGRAD, window=6, streams=1, word_layer="batched")
        fast, epoch = jax.jit(stepper.window_loss.fast), Epoch(corpus, stepper.batcher, (1, 0))
        batches = [batch_of(stepper.batcher, stepper.layer, epoch.piece(0, 2), step) for step in (0, 1)]
        state = np.ones((1, network.state_size))
        first = fast(weights, state, stepper.index, batches[0])
        assert first.loss + fast(weights, first.state, stepper.index, batches[1]).loss == pytest.approx(
            slow_loss(weights)
        )
        leaves, structure = jax.tree.flatten(weights)
        total = first.gradient
        if network.config.tied:
            total = total._replace(input_rows=None, output_rows=total.input_rows + total.output_rows)
        for index, gradient in enumerate(jax.tree.leaves(total)):
            change = 1e-6 * np.random.default_rng(index).normal(size=gradient.shape)
            moved = (
                [w + sign * change if n == index else w for n, w in enumerate(leaves)] for sign in (1, -1)
            )
            up, down = (
                fast(structure.unflatten(nudged), state, stepper.index, batches[0]).loss for nudged in moved
            )
            assert (up - down) / 2e-6 == pytest.approx(float((gradient * change).sum()) / 1e-6, rel=1e-5)


def test_fast_steps_on_several_devices_equal_the_oracles(model):
    noise = {"dropout": 0.2, "input_dropout": 0.2, "word_dropout": 0.2, "streams": 5}
    if model.network.config.name in ("elman", "lstm"):
        noise |= {"variational_dropout": True, "weight_dropout": 0.3}
        noise |= {"activation_penalty": 2.0, "temporal_penalty": 1.0}
    # Those with extra logits try the other form of the word layer too.
    forms = ("auto", "batched") if model.network.config.name == "lstm" else ("auto",)
    expected = take_steps(make_stepper(model.network, ADAGRAD, fast=False, **noise), 3, 0.5, model.weights)
    for form in forms:
        actual = take_steps(
            make_stepper(model.network, ADAGRAD, 2, word_layer=form, **noise), 3, 0.5, model.weights
        )
        assert_trees_close(actual, expected, 1e-4)


def test_dynamic_evaluation_learns_what_it_has_just_scored(model, monkeypatch):
    losses, run_steps = [], Stepper.run

    def recorded(*arguments):
        state, actual = run_steps(*arguments)
        losses.append(float(actual[0, 0]))
        return state, actual

    monkeypatch.setattr(Stepper, "run", recorded)
    # The first is longer than a step.
    sentences = [random_ids(1, 60, end_rate=0, words=60), np.array([7, 30, 22, 0]), np.array([7, 30, 22, 0])]
    static, before = list(model.log10_probs(sentences)), model.fingerprint()
    actual = np.split(next(Learner(model, 0.05).log10_probs([np.concatenate(sentences)])), [60, 64])
    np.testing.assert_allclose(actual[0], static[0], atol=1e-5)
    assert losses[2:] == pytest.approx([-np.log(10) * scores.sum() for scores in actual[1:]], rel=1e-5)
    assert losses[3] < losses[2] - 0.2 and model.fingerprint() == before


def test_a_run_learns_opens_again_and_resumes(run, options, texts, result_of, capsys):
    measure = "pseudo_perplexity" if options.get("direction") == "both" else "perplexity"
    unigram = np.log(run.model.vocabulary.counts / run.model.vocabulary.counts.sum())
    assert run.test.perplexity < 0.9 * np.exp(-np.average(unigram, weights=np.exp(unigram)))
    assert main("eval", [f"lm={run.folder}", f"text={texts / 'test'}", "out=scores"]) == 0
    assert result_of("scores")[measure] == pytest.approx(result_of(run.folder)["test"][measure], rel=1e-6)

    shutil.copytree(run.folder, "parts")
    shutil.rmtree("parts/checkpoints")
    for epochs in (1, 2):
        assert main("train", ["out=parts", "resume=true", f"train.max_epochs={epochs}"]) == 0
    assert rnnlm_jax.load("parts").fingerprint() == run.model.fingerprint()
    if measure != "perplexity":
        written = [
            Path(name).read_text()
            for name in ("scores/result.json", "parts/result.json", "parts/metrics.jsonl")
        ]
        said = "".join([*written, *capsys.readouterr()]).lower()
        assert said.count("perplexit") == said.count("pseudo_perplexit") + said.count("pseudo-perplexit")
        (entry,) = rnnlm_jax.report("parts", "report").runs
        assert (entry["valid_perplexity"], entry["valid_pseudo_perplexity"]) == (None, run.valid.perplexity)


def test_a_run_rescores_samples_and_mixes_where_that_makes_sense(run, options, trained, texts):
    direction = options.get("direction", "forward")
    Path("list").write_text("0 ||| w1 w10 w33 ||| a= 1 ||| 1\n0 ||| w33 w10 w1 ||| a= 1 ||| 1\n")
    added = rnnlm_jax.rescore(DecoderOutput(["list"]), "out", lms=[run.folder]).features_added[0]
    assert added == {"forward": "RNNLM0", "backward": "BackLM0", "both": "BiLM0"}[direction]
    assert is_added(added)
    likely, unlikely = (
        float(line.split(f"{added}=")[1].split()[0])
        for line in Path("out/nbest.txt").read_text().splitlines()
    )
    assert likely > unlikely

    if direction == "both":
        with pytest.raises(UserError, match="both sides"):
            rnnlm_jax.sample(run.model)
    else:
        drawn = " | ".join(rnnlm_jax.sample(run.model, 100))
        assert drawn.count("w1 w10 ") > 2 * drawn.count("w10 w1 ")
    if direction == "forward":
        mixed = rnnlm_jax.mix([run.folder, trained.folder], texts / "valid", "mixed").mixed
        assert mixed.perplexity <= min(run.valid.perplexity, trained.valid.perplexity) + 1e-4
    else:
        with pytest.raises(UserError, match="cannot be mixed"):
            rnnlm_jax.mix([run.folder, trained.folder], texts / "valid", "mixed")
    assert json.loads((run.folder / "run.json").read_text())["config"]["model"] == vars(
        ModelConfig(hidden=12, classes=5, **{"learn_classes": False, "class_cost": 0.0} | options)
    )
