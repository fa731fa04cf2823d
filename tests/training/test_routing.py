"""Routing tokens to their owners gives what one device gives, and loses none."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from rnnlm_jax import DataConfig, ModelConfig, OptimizerConfig
from rnnlm_jax.neural.sharding.row_split import split_rows
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.dataset import load_dataset
from rnnlm_jax.training import origin
from rnnlm_jax.training.device_corpus import put_corpus
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.step.routing import Routing, choose_replicated
from tests.helpers import (
    assert_trees_close,
    make_network,
    make_stepper,
    program_arguments,
    random_piece,
    random_weights,
)

SGD = OptimizerConfig("sgd", 0.5, clip=None)
ADAGRAD = OptimizerConfig("row_adagrad", 0.01, 0.25, 0.15, weight_decay=0.1)
SIZES = (1, 2, 3, 1, 30, 150, *[200] * 6)
BATCH = {"window": 8, "streams": 96, "word_layer": "batched"}


def stepped(stepper, piece):
    weights = jax.tree.map(lambda leaf: leaf / 3, random_weights(stepper.network))
    state, (losses, _) = stepper.run(stepper.start(weights), stepper.send(piece), 2, 1.0)
    return stepper.placement.fetch(state), np.asarray(losses)


def zipf_piece(stepper):
    piece, counts = random_piece(stepper.batcher, 0, steps=2), stepper.network.vocabulary.counts
    drawn = np.random.default_rng(0).choice(len(counts), piece.words.shape, p=counts / counts.sum())
    return piece._replace(words=np.where(piece.words < 0, -1, drawn).astype(np.int32))


@pytest.mark.parametrize("seed", range(5))
def test_every_token_and_every_distinct_input_gets_one_place_with_its_owner(seed):
    rng, devices = np.random.default_rng(seed), 2 + seed
    network = make_network(SIZES)
    classes, counts = network.classes, network.vocabulary.counts
    split = split_rows(classes, counts, 100, devices)
    routing = Routing.of(classes, counts, split, np.arange(len(classes)) == 1, 100, 100)
    index = make_stepper(network, SGD).layer.index._replace(slots=split.slots)
    words = rng.choice([-1, *range(8), *rng.integers(len(counts), size=30)], 100).astype(np.int32)
    for_targets, for_inputs = routing.loads(index, words, words).tolist()

    sent = np.reshape(routing.tokens_to_send(index, words, for_targets), (devices, -1))
    assert (sent[:, -1] >= 0).any()
    for device, tokens in enumerate(sent):
        owed = [
            n for n, word in enumerate(words) if word not in (-1, 0, 1, 2, 6) and split.owner[word] == device
        ]
        assert sorted(tokens[tokens >= 0]) == owed

    wanted, places = map(np.asarray, routing.rows_to_fetch(index.slots_of(words), for_inputs))
    assert (wanted >= 0).sum() == len(set(words) - {-1}) and (wanted[for_inputs - 1 :: for_inputs] >= 0).any()
    fetched = [split.words[place // for_inputs][wanted[place]] if place >= 0 else -1 for place in places]
    assert fetched == words.tolist()


def test_rows_are_replicated_where_that_sends_fewer_bytes():
    classes = WordClasses(np.repeat(np.arange(4, dtype=np.int32), (1, 2, 4, 8)))
    counts = np.repeat([40, 20, 3, 1], (1, 2, 4, 8))
    assert choose_replicated(classes, counts, 100, 99).tolist() == [False, True, True, False]
    assert choose_replicated(classes, counts, 100, 5).tolist() == [False, True, False, False]
    assert choose_replicated(classes, counts, 1000, 99).tolist() == [False, True, True, True]


@pytest.mark.parametrize(
    ("model", "optimizer", "train", "devices"),
    [
        ({}, SGD, {}, 2),
        ({"name": "lstm", "tied": True}, ADAGRAD, {"dropout": 0.2, "word_dropout": 0.1}, 3),
        ({"name": "gru", "direction": "both"}, replace(SGD, clip=0.01), {"streams": 95}, 4),
        ({"name": "feedforward"}, OptimizerConfig("sgd", 0.5, options={"momentum": 0.9}), {}, 4),
    ],
)
def test_routed_and_replicated_classes_give_one_devices_state(model, optimizer, train, devices):
    network = make_network(SIZES, **model)
    one, several = (make_stepper(network, optimizer, count, **BATCH | train) for count in (1, devices))
    assert several.routing.is_routed.any() and len(several.routing.replicated.ids)
    assert_trees_close(stepped(several, zipf_piece(one)), stepped(one, zipf_piece(one)), 5e-5)


def test_vectors_travel_in_bfloat16():
    network = make_network(SIZES)
    one, four = (make_stepper(network, SGD, count, precision="bfloat16", **BATCH) for count in (1, 4))
    program = four.program.lower(*program_arguments(four)).as_text()
    assert sorted(re.findall(r"all_to_all.*-> tensor<[\dx]*(\w+)>", program)) == [*["bf16"] * 4, "i32"]
    assert "all_gather" not in program
    assert_trees_close(stepped(four, zipf_piece(one)), stepped(one, zipf_piece(one)), 1e-2)


def compare_on_one_class(devices):
    network = make_network(SIZES)
    one, several = (make_stepper(network, SGD, count, **BATCH) for count in (1, devices))
    piece = random_piece(one.batcher, 0, steps=2)
    piece = piece._replace(words=piece.words % 200 + len(network.vocabulary) - 200)
    sent = several.send(piece)
    assert several.capacity(sent.class_counts, sent.loads).targets > several.routing.usual[0]
    assert_trees_close(stepped(several, piece), stepped(one, piece), 5e-5)


def compare_on_real_text(devices):
    dataset = load_dataset(DataConfig(corpus="tourist"))
    network = origin.make_network(ModelConfig(hidden=8, classes=30), dataset.vocabulary)
    states = []
    for count in (1, devices):
        stepper = make_stepper(network, SGD, count, **BATCH)
        piece = Epoch(dataset.train, stepper.batcher, (1, 0), put_corpus(dataset.train, stepper)).piece(0, 2)
        assert piece.words.addressable_shards[0].data.shape[1] == BATCH["streams"] // count
        states.append(stepped(stepper, piece))
    assert_trees_close(*states, 5e-5)


@pytest.mark.parametrize("text", ["one_class", "real_text"])
def test_up_to_sixteen_devices_equal_one(text, request):
    if text == "real_text":
        request.getfixturevalue("real_data")
    program = f"from {__name__} import compare_on_{text} as compare; compare(2); compare(8); compare(16)"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "16", "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=280)
