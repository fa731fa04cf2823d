"""The accelerator's path, run on the CPU and lowered for the others. Its oracle tests lie with the loop's."""

import re

import jax
import numpy as np
import optax
import pytest

import rnnlm_jax
from rnnlm_jax import ModelConfig, OptimizerConfig, RunConfig, TrainConfig
from rnnlm_jax.neural import model as neural_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.scorer import Scorer
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.training import devices as choosing
from rnnlm_jax.training.automatic import fit_to_corpus
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.origin import find_origin
from rnnlm_jax.training.step.stepper import Stepper
from tests.helpers import (
    make_network,
    make_stepper,
    program_arguments,
    random_ids,
    random_weights,
    read_keys,
    small_config,
    take_steps,
)

ADAGRAD = OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("devices", "precision"), [(1, "float32"), (4, "bfloat16")])
def test_the_step_lowers_with_no_host_round_trip(platform, devices, precision):
    stepper = make_stepper(
        make_network(), ADAGRAD, devices, word_layer="batched", precision=precision, dropout=0.1
    )
    exported = jax.export.export(stepper.program, platforms=[platform])(*program_arguments(stepper))
    text = exported.mlir_module()
    assert (exported.platforms, exported.nr_devices) == ((platform,), devices)
    assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv|case|if)", text)
    # The recurrence's two scans have fixed lengths. Any other loop would ask the host when to stop.
    assert text.count("stablehlo.while") == 2
    matmuls = re.findall(r"stablehlo.dot_general.*: \((.*)\) -> (.*?)>", text)
    assert len(matmuls) > 10 and all(result.endswith("xf32") for _, result in matmuls)
    assert {operands.count("xbf16") for operands, _ in matmuls} == {2 * (precision == "bfloat16")}


@pytest.mark.parametrize("word_layer", ["auto", "batched"])
def test_bfloat16_matmuls_keep_float32_weights_near_the_oracles(word_layer):
    network, sgd = make_network(), OptimizerConfig("sgd", 0.5)
    exact = take_steps(make_stepper(network, sgd, fast=False), 1)[0].weights
    rounded = take_steps(make_stepper(network, sgd, word_layer=word_layer, precision="bfloat16"), 1)[
        0
    ].weights
    for leaf, wanted, start in zip(
        *map(jax.tree.leaves, (rounded, exact, random_weights(network))), strict=True
    ):
        assert leaf.dtype == np.float32
        assert 1e-5 < optax.tree.norm(leaf - wanted) / optax.tree.norm(wanted - start) < 0.03


def test_a_whole_run_equals_the_loops(trained, texts):
    result = rnnlm_jax.train(small_config(texts, word_layer="batched"), devices=2)
    assert result.test.perplexity == pytest.approx(trained.test.perplexity, rel=1e-4)


@pytest.mark.parametrize("options", [{"maxent_size": 1000}, {"direction": "both"}])
def test_an_accelerators_large_batches_give_the_same_scores(options, monkeypatch):
    network, ids = make_network(**options), random_ids(0, 20_000)
    small = NeuralModel(network, Normalizer(), random_weights(network))
    monkeypatch.setitem(neural_model._BULK_TOKENS, "cpu", 16_384)
    large = NeuralModel(network, Normalizer(), small.weights, word_layer="batched")
    sizes, score = [], Scorer.log10_probs
    expected = next(small.log10_probs([ids]))
    monkeypatch.setattr(Scorer, "log10_probs", lambda *args: sizes.append(len(args[3])) or score(*args))
    np.testing.assert_allclose(next(large.log10_probs([ids])), expected, atol=2e-5)
    assert set(sizes) == {16_384}
    if network.sides == 1:
        tree = (ids[:5000], np.arange(5000, dtype=np.int32) // 3 - 1)
        np.testing.assert_allclose(
            large.log10_probs_in_tree(*tree), small.log10_probs_in_tree(*tree), atol=2e-5
        )


def test_the_rates_rise_over_the_warm_up_and_a_resumed_run_goes_on_with_it(texts, monkeypatch):
    scales, run = [], Stepper.run
    monkeypatch.setattr(Stepper, "run", lambda *args: scales.extend(args[4]) or run(*args))
    rnnlm_jax.train(small_config(texts, warmup_steps=4, max_steps=2), "run")
    rnnlm_jax.train(small_config(texts, max_steps=6), "run", resume=True)
    assert scales == [0.25, 0.5, 0.75, 1, 1, 1]


def test_the_next_input_is_made_before_waiting_for_the_device(texts, monkeypatch):
    order = []
    run, piece = Stepper.run, Epoch.piece

    class Pending:
        def __init__(self, losses):
            self.losses = losses

        def __array__(self, dtype=None, copy=None):
            order.append("wait")
            return np.asarray(self.losses)

    def noted_run(*arguments):
        order.append("start")
        state, losses = run(*arguments)
        return state, Pending(losses)

    monkeypatch.setattr(Stepper, "run", noted_run)
    monkeypatch.setattr(Epoch, "piece", lambda *arguments: order.append("input") or piece(*arguments))
    rnnlm_jax.train(small_config(texts, max_steps=2))
    assert order == ["input", *["start", "input", "wait"] * 2]


@pytest.mark.parametrize(
    ("platform", "tokens", "expected"),
    [
        ("cpu", 35_000_000, (256, "float32", 1.5, 0.075)),
        ("cpu", 930_000, (128, "float32", 0.25, 0.15)),
        ("gpu", 35_000_000, (1024, "bfloat16", 1.5, 0.075)),
        ("tpu", 5_000_000, (512, "bfloat16", 0.825, 0.094)),
        ("gpu", 930_000, (128, "bfloat16", 0.25, 0.15)),
        ("gpu", 5000, (4, "bfloat16", 0.25, 0.15)),
    ],
)
def test_the_defaults_follow_the_hardware_and_the_corpus(platform, tokens, expected):
    config = fit_to_corpus(RunConfig(model=ModelConfig(hidden=50)), tokens, 10_000, platform)
    train, optimizer = config.train, config.optimizer
    assert (train.streams, train.precision, optimizer.input_rate, optimizer.output_rate) == expected


@pytest.mark.parametrize(
    ("features", "hidden", "expected"),
    [
        ("+avx512bf16,+sse4a", 200, "bfloat16"),
        ("+avx512bf16,+sse4a", 50, "float32"),
        ("+avx512bf16,-sse4a", 200, "float32"),
        ("-avx512bf16,+sse4a", 200, "float32"),
    ],
)
def test_a_cpu_takes_bfloat16_where_that_is_faster(features, hidden, expected, monkeypatch):
    monkeypatch.setenv("NUMBA_CPU_FEATURES", features)
    assert (
        fit_to_corpus(RunConfig(model=ModelConfig(hidden=hidden)), 10**6, 10**4).train.precision == expected
    )


@pytest.mark.parametrize(
    ("keys", "tokens", "expected"),
    [
        ([], 100_000, (False, 0)),
        ([], 10**6, (True, 0)),
        ([], 10**8, (True, 0.003)),
        (["recipe=rnnlm"], 10**8, (False, 0)),
        (["model.classes=1"], 10**6, (False, 0)),
        (["model.class_mass=count"], 10**6, (False, 0)),
    ],
)
def test_classes_are_learned_from_a_text_that_is_long_enough(keys, tokens, expected):
    model = fit_to_corpus(read_keys(["task=ptb", *keys]), tokens, 10**4).model
    assert (model.learn_classes, model.class_cost) == expected


def test_the_recipe_gives_a_cpu_the_accelerators_batch_and_rates():
    def completed(platform, *keys):
        config = fit_to_corpus(
            read_keys(["task=europarl", "train.precision=float32", *keys]), 35_000_000, 104_761, platform
        )
        return config.train, config.optimizer

    assert completed("cpu", "recipe=accelerator") == completed("gpu")


def test_a_run_that_moves_to_an_accelerator_keeps_its_settings(texts):
    begun = rnnlm_jax.train(small_config(texts, streams=256, max_steps=1))
    moved = find_origin(small_config(texts), begun.folder, "gpu").config
    assert (moved.train.streams, moved.train.precision, moved.optimizer.input_rate) == (256, "float32", 0.454)


@pytest.mark.parametrize(("streams", "expected"), [(128, 1), (1024, 1), (2048, 2)])
def test_a_second_accelerator_is_taken_only_for_a_batch_that_fills_it(streams, expected, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    config = RunConfig(train=TrainConfig(streams=streams))
    assert len(choosing.choose_devices(None, make_network(hidden=400), config)) == expected
