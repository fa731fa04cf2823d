"""The accelerator's path, run on the CPU and lowered for the others. Its oracle tests lie with the loop's."""

import re

import jax
import numpy as np
import optax
import pytest

import rnnlm_jax
from rnnlm_jax import OptimizerConfig
from rnnlm_jax.training.batches import Epoch
from rnnlm_jax.training.step import Call, Stepper
from tests.helpers import make_network, make_stepper, random_batch, random_weights, small_config, take_steps

ADAGRAD = OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(("devices", "precision"), [(1, "float32"), (4, "bfloat16")])
def test_the_step_lowers_with_no_host_round_trip(platform, devices, precision):
    stepper = make_stepper(
        make_network(), ADAGRAD, devices, word_layer="batched", precision=precision, dropout=0.1
    )
    state = stepper.start(random_weights(stepper.network))
    call = Call(np.int32(0), np.int32(1), np.ones(1, np.float32), np.zeros(1, np.float32))
    batches = stepper.placement.put_whole(random_batch(stepper.batcher, 0))
    exported = jax.export.export(stepper.program, platforms=[platform])(state, call, stepper.index, batches)
    text = exported.mlir_module()
    assert (exported.platforms, exported.nr_devices) == ((platform,), devices)
    assert not re.search("callback|infeed|outfeed|stablehlo.(send|recv|case|if)", text)
    # The recurrence's two scans have fixed lengths. Any other loop would ask the host when to stop.
    assert text.count("stablehlo.while") == 2
    products = re.findall(r"stablehlo.dot_general.*: \((.*)\) -> (.*?)>", text)
    assert len(products) > 10 and all(result.endswith("xf32") for _, result in products)
    assert {factors.count("xbf16") for factors, _ in products} == {2 * (precision == "bfloat16")}


@pytest.mark.parametrize("word_layer", ["looped", "batched"])
def test_bfloat16_products_keep_float32_weights_near_the_oracles(word_layer):
    network, sgd = make_network(), OptimizerConfig("sgd", 0.5)
    exact = take_steps(make_stepper(network, sgd, fast=False), 1)[0].weights
    found = take_steps(make_stepper(network, sgd, word_layer=word_layer, precision="bfloat16"), 1)[0].weights
    for leaf, wanted, start in zip(
        *map(jax.tree.leaves, (found, exact, random_weights(network))), strict=True
    ):
        assert leaf.dtype == np.float32
        assert 1e-5 < optax.tree.norm(leaf - wanted) / optax.tree.norm(wanted - start) < 0.03


def test_a_whole_run_equals_the_loops(trained, texts):
    result = rnnlm_jax.train(small_config(texts, word_layer="batched"), devices=2)
    assert result.test.perplexity == pytest.approx(trained.test.perplexity, rel=1e-4)


def test_the_next_input_is_made_before_waiting_for_the_device(texts, monkeypatch):
    order = []
    run, batch = Stepper.run, Epoch.batch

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
    monkeypatch.setattr(Epoch, "batch", lambda *arguments: order.append("input") or batch(*arguments))
    rnnlm_jax.train(small_config(texts, max_steps=2))
    assert order == ["input", *["start", "input", "wait"] * 2]
