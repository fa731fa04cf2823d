import csv
import os
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax.benchmarking.config import BenchConfig
from rnnlm_jax.benchmarking.throughput import _trials
from rnnlm_jax.benchmarking.trial import _sample
from rnnlm_jax.cli.main import main
from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.devices import flops_per_token
from rnnlm_jax.training.feeding import Taken
from tests.helpers import make_network


def test_each_device_count_is_measured(result_of, capsys):
    sizes = ["model.hidden=16", "model.classes=1", "vocabulary_size=50", "tokens=20000"]
    assert main("bench", [*sizes, "devices=1,2", "seconds=0.3", "out=out"]) == 0
    printed, rows = capsys.readouterr().out, result_of("out")["rows"]
    assert [row["devices"] for row in rows] == [1, 2]
    for row in rows:
        rate = row["words_per_second"]
        assert 0 < row["spread"]["min"] <= rate <= row["spread"]["max"] and f"{rate:,.0f}" in printed
        assert row["flops_per_second"] == pytest.approx(rate * 6 * 16 * (16 + 1 + 50))
        assert 0 < row["share_of_matmul_rate"] < 1 and row["compile_seconds"] > 0
        if hasattr(os, "sched_setaffinity"):
            assert row["hardware"]["cores"] <= row["devices"] and row["peak_memory_bytes"] > 1e8
    assert Path("out/scaling.png").read_bytes().startswith(b"\x89PNG")
    assert len(Path("out/throughput.csv").read_text().splitlines()) == 3


def test_each_row_names_its_model_precision_and_hardware(result_of):
    keys = ["model=feedforward,backward", "train.precision=bfloat16", "train.streams=4", "model.layers=1"]
    keys.append("model.tied=true")
    assert main("bench", [*keys, "vocabulary_size=50", "tokens=20000", "seconds=0.1", "out=out"]) == 0
    rows = list(csv.DictReader(Path("out/throughput.csv").read_text().splitlines()))
    found = [(row["model"], row["hidden"], row["precision"], row["streams"]) for row in rows]
    assert found == [
        ("tied feedforward", "64", "bfloat16", "4"),
        ("backward tied elman", "200", "bfloat16", "4"),
    ]
    assert all(result_of("out")["rows"][0]["hardware"]["cpu"] in row["hardware"] for row in rows)
    latex = Path("out/throughput.tex").read_text()
    assert latex.count("bfloat16") == latex.count("JAX") == 2 and "backward tied elman" in latex


def test_the_sizes_are_those_of_the_model_unless_they_are_listed():
    config = BenchConfig(run=RunConfig(model=ModelConfig(hidden=7, classes=3)))
    assert [(t["config"]["model"]["hidden"], t["config"]["model"]["classes"]) for t in _trials(config)] == [
        (7, 3)
    ]


def test_every_combination_is_tried():
    config = BenchConfig(devices=(1, 2), streams=(8, 16), precision=("float32", "bfloat16"))
    found = [
        (t["config"]["train"]["precision"], t["config"]["train"]["streams"], t["devices"])
        for t in _trials(config)
    ]
    assert found == list(product(config.precision, config.streams, config.devices))


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_the_default_is_all_devices_that_help(result_of):
    assert main("bench", ["vocabulary_size=500", "tokens=200000", "seconds=0.1", "out=out"]) == 0
    assert [(row["streams"], row["devices"]) for row in result_of("out")["rows"]] == [(32, 2)]


def test_a_sample_sums_whole_calls():
    calls = iter([Taken([], 10, 0.5, []), Taken([], 30, 0.75, []), Taken([], 7, 9.0, [])])
    assert _sample(calls, 1.0) == (40, 1.25)


def test_flops_are_those_of_each_token_in_turn():
    network = make_network(hidden=7)
    of_word, counts = network.classes.of_word, network.vocabulary.counts
    total = 0
    for word, count in enumerate(counts):
        size = int((of_word == of_word[word]).sum())
        total += count * 3 * 2 * 7 * (7 + len(network.classes) + (size if size > 1 else 0))
    assert flops_per_token(network) == pytest.approx(total / counts.sum())


def test_random_words_follow_zipfs_law():
    corpus = random_corpus(zipf_vocabulary(1000), 500_000, seed=1)
    counts = np.sort(np.bincount(corpus.take(np.arange(corpus.tokens))))[::-1]
    assert corpus.tokens == pytest.approx(500_000, rel=0.001) and len(counts) == 1000
    slope = np.polyfit(np.log(np.arange(10, 500)), np.log(counts[10:500]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.hidden=10,many", "model.hidden"),
        ("devices=1,0", "devices=0"),
        ("vocabulary_size=1", "vocabulary_size=1"),
        ("tokens=9999999999", "tokens=9999999999"),
        ("seconds=0", "seconds=0"),
        ("train.precision=float32,half", "train.precision=half"),
        ("model=elman,lsmt", "There is no model=lsmt"),
        ("target=v100", "it must be h100"),
        ("require_accelerator=true", "finds no GPU or TPU"),
        ("distributed.cluster=slurm", "Add out=FOLDER"),
        ("hidden=3", "Did you mean model.hidden?"),
        ("model.hidden=900000", "GB of memory"),
    ],
)
def test_bench_mistakes(argument, message, capsys):
    assert main("bench", [argument]) == 2
    assert message in capsys.readouterr().err
