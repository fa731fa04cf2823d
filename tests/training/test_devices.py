"""Several devices give what one gives, and send each other nothing that grows with the vocabulary."""

import math
import re
from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

import rnnlm_jax
from rnnlm_jax import OptimizerConfig, RunConfig, TrainConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.sharding.memory import array_bytes
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.training import devices
from rnnlm_jax.training.step import optimizers
from tests.helpers import (
    assert_trees_close,
    make_network,
    make_stepper,
    program_arguments,
    random_weights,
    small_config,
    take_steps,
)
from tests.slow_networks import slow_log10_probs

SGD = OptimizerConfig("sgd", 0.5, clip=None)
COLLECTIVE = re.compile(r"= (.*?) (all-\w+|all-to-all|reduce-scatter|collective-\w+)(?:-start)?\(")


@pytest.mark.parametrize(
    ("optimizer", "options", "counts"),
    [
        (SGD, {"streams": 8}, (4,)),
        (SGD, {"word_layer": "batched", "bptt": 2}, (2,)),
        (replace(SGD, clip=0.05, weight_decay=0.1), {"dropout": 0.3, "input_dropout": 0.2}, (4,)),
        (OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15), {"streams": 2}, (3,)),
        (OptimizerConfig("sgd", 0.5, options={"momentum": 0.9}), {}, (2,)),
    ],
)
def test_any_number_of_devices_gives_the_same_state(optimizer, options, counts):
    network = make_network(state="carry")
    expected = take_steps(make_stepper(network, optimizer, **options), 4)
    assert float(optax.tree.norm(optax.tree.sub(expected[0].weights, random_weights(network)))) > 0.1
    for count in counts:
        assert_trees_close(take_steps(make_stepper(network, optimizer, count, **options), 4), expected, 2e-5)


@pytest.mark.parametrize("class_sizes", [(70,), (3,), (1, 69), (1, 1, 1)])
def test_devices_may_hold_no_class_or_no_word(class_sizes):
    one, four = (take_steps(make_stepper(make_network(class_sizes), SGD, count), 4) for count in (1, 4))
    assert_trees_close(four, one, 2e-5)


def test_devices_that_share_memory_give_the_same_bits_whoever_takes_a_class():
    network = make_network((1, *[9] * 40), hidden=16)
    stepper = make_stepper(network, OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15), 4, streams=32)
    assert not COLLECTIVE.search(lowered(stepper).compile().as_text())
    first, *others = (take_steps(stepper, 4) for _ in range(10))
    for other in others:
        assert_trees_close(other, first, 0)


def lowered(stepper):
    return stepper.program.lower(*program_arguments(stepper))


@pytest.mark.parametrize("word_layer", ["auto", "batched"])
@pytest.mark.parametrize(
    ("class_sizes", "optimizer"),
    [((1, *[500] * 8), SGD), ((1, *[5000] * 8), OptimizerConfig("adam", 0.1)), ((4000,), SGD)],
)
def test_no_collective_is_the_size_of_the_vocabulary(word_layer, class_sizes, optimizer):
    network = make_network(class_sizes, hidden=4)
    program = lowered(make_stepper(network, optimizer, 4, streams=4, word_layer=word_layer)).compile()
    sent = [
        (name, math.prod(int(size) for size in shape.split(",") if size))
        for results, name in COLLECTIVE.findall(program.as_text())
        for shape in re.findall(r"\[([\d,]*)\]", results)
    ]
    if (word_layer, optimizer) == ("auto", SGD) and len(class_sizes) > 1:
        assert not sent, "the kernels read the other devices' arrays in place"
        return
    kinds = {"all-to-all"} if len(class_sizes) > 1 else {"all-gather", "reduce-scatter"}
    assert {name for name, _ in sent} == {"all-reduce", *kinds}
    devices, tokens, hidden = 4, 8 * 4, 4
    assert max(size for _, size in sent) <= devices * tokens * hidden < len(network.vocabulary) / devices


def test_each_device_holds_its_share_of_both_tables():
    network = make_network((1, *[500] * 40), hidden=16)
    one, four = (make_stepper(network, OptimizerConfig("adam", 0.1), count) for count in (1, 4))
    state = four.start(network.initial_weights(0))
    for device in four.devices:
        held = [
            s.data for leaf in jax.tree.leaves(state) for s in leaf.addressable_shards if s.device == device
        ]
        assert array_bytes(held) < 0.3 * array_bytes(one.state_shapes)
    assert four.bytes_on_each_device() < 0.35 * one.bytes_on_each_device()


def test_a_model_too_large_for_one_device_is_split(monkeypatch):
    network = make_network((1, *[500] * 40), hidden=16)
    config = RunConfig(train=TrainConfig(streams=4, dropout=0, input_dropout=0), optimizer=SGD)
    alone = devices.make_stepper(network, config, None)
    assert len(alone.devices) == 1
    monkeypatch.setattr(devices, "usable_cores", lambda: 4)
    monkeypatch.setattr(devices.os, "cpu_count", lambda: 4)
    for module in ("training.devices", "neural.sharding.memory"):
        monkeypatch.setattr(f"rnnlm_jax.{module}.device_memory", lambda _: alone.bytes_on_each_device() / 2)
    assert len(devices.make_stepper(network, config, None).devices) == 4
    with pytest.raises(UserError, match="on each device"):
        devices.make_stepper(network, config, 1)


@pytest.mark.parametrize(
    ("hidden", "streams", "cores", "name", "expected"),
    [
        (400, 128, 4, "row_adagrad", 4),
        (400, 128, 2, "adam", 2),
        (400, 32, 4, "row_adagrad", 2),
        (16, 128, 4, "row_adagrad", 1),
        (400, 128, 4, "lamb", 1),
    ],
)
def test_the_default_is_all_that_help(hidden, streams, cores, name, expected, monkeypatch):
    monkeypatch.setattr(devices, "usable_cores", lambda: cores)
    monkeypatch.setattr(devices.os, "cpu_count", lambda: cores)
    config = RunConfig(train=TrainConfig(streams=streams), optimizer=OptimizerConfig(name))
    assert len(devices.choose_devices(None, make_network(hidden=hidden), config)) == expected


@pytest.mark.parametrize("name", optimizers._ELEMENTWISE.split())
def test_optimisers_that_may_be_split_treat_rows_apart(name):
    rule = optimizers.ArrayRule(OptimizerConfig(name, 0.1))
    weights, *gradients = np.random.default_rng(0).normal(size=(4, 6, 3)).astype(np.float32)

    def trained(rows):
        shard, state = weights[rows], rule.init(weights[rows])
        for gradient in gradients:
            shard, state = rule.update(shard, state, gradient[rows], 1.0)
        return shard

    np.testing.assert_allclose(trained(slice(3)), trained(slice(6))[:3], rtol=1e-6)


def test_a_checkpoint_resumes_and_scores_on_any_number(trained, texts, result_of):
    for epochs, count in enumerate((4, 1, 2), 1):
        result = rnnlm_jax.train(small_config(texts, max_epochs=epochs), "run", resume=True, devices=count)
        assert result_of("run")["devices"] == count
    assert_trees_close(rnnlm_jax.load("run").weights, trained.model.weights, 1e-4)
    assert result.test.perplexity == pytest.approx(trained.test.perplexity, rel=1e-5)
    assert main("eval", ["lm=run", f"text={texts / 'test'}", "devices=3", "out=scores"]) == 0
    assert result_of("scores")["perplexity"] == pytest.approx(trained.test.perplexity, rel=1e-5)
    assert list(rnnlm_jax.sample(result.model, 5)) == list(rnnlm_jax.sample(trained.model, 5))


@pytest.mark.parametrize("state", ["reset", "carry"])
def test_scoring_starts_no_program_beside_another(state):
    """Two programs that each wait for the other device can take all of a CPU's threads, and deadlock."""
    network = make_network((1, *[2000] * 4), hidden=64, state=state)
    placement = scoring_placement(network, jax.devices()[:2])
    model = NeuralModel(network, Normalizer(), placement.put(random_weights(network)), placement)
    forward, score = model._scorer.forward, model._scorer.log10_probs
    scores, idle = [], []

    def recorded_forward(*args):
        idle.append(all(pending.is_ready() for pending in scores))
        return forward(*args)

    def recorded_score(*args):
        scores.append(score(*args))
        return scores[-1]

    model._scorer.forward = recorded_forward
    model._scorer.log10_probs = recorded_score
    ids = np.random.default_rng(0).integers(len(network.vocabulary), size=20_000, dtype=np.int32)
    ids[9::10] = 0
    (log10_probs,) = model.log10_probs([ids])
    assert len(idle) >= 10 and all(idle)
    expected = slow_log10_probs(network, random_weights(network), ids[:10])
    np.testing.assert_allclose(log10_probs[:10], expected, atol=1e-2)


@pytest.mark.parametrize(
    ("count", "optimizer", "fast", "message"),
    [
        (0, "sgd", True, "devices=0 is not valid"),
        (5, "sgd", True, "needs 5 devices and has 4"),
        (2, "lamb", True, "optimizer.name=lamb runs on one device only"),
        (2, "sgd", False, "train.fast=false runs on one device only"),
    ],
)
def test_refusals(count, optimizer, fast, message, texts):
    config = replace(small_config(texts, fast=fast), optimizer=OptimizerConfig(optimizer))
    with pytest.raises(UserError, match=message):
        rnnlm_jax.train(config, devices=count)
