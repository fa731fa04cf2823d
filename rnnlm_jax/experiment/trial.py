"""One throughput measurement. `bench` runs it as a process, given settings in JSON and a reply file."""

import json
import math
import os
import statistics
import sys
import timeit
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnnlm_jax.errors import UserError
from rnnlm_jax.machine import peak_memory
from rnnlm_jax.neural.devices import local_devices
from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.placement import SPLIT
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training.batches import Epoch
from rnnlm_jax.training.config import RunConfig, config_from, fit_to_corpus
from rnnlm_jax.training.devices import describe_setup, flops_per_token, make_stepper
from rnnlm_jax.training.feeding import Feeder, Taken, steps_for_next_call
from rnnlm_jax.training.origin import check_layer_keys, make_network
from rnnlm_jax.training.step import Stepper

_SAMPLES = 10


def measure(
    config: RunConfig, words: int, tokens: int, devices: int | None, seconds: float
) -> dict[str, Any]:
    check_layer_keys(config)
    config = fit_to_corpus(config, tokens, words)
    network = make_network(config.model, zipf_vocabulary(words))
    stepper = make_stepper(network, config, devices)
    calls = _calls(stepper, random_corpus(network.vocabulary, tokens, config.seed), config.seed)
    # The first sample is left out: it touches the tables' memory, and finds how many steps suit a call.
    _, *samples = (_sample(calls, seconds / _SAMPLES) for _ in range(_SAMPLES + 1))
    rates = [done / spent for done, spent in samples]
    rate = sum(done for done, _ in samples) / sum(spent for _, spent in samples)
    on_devices = [(device.memory_stats() or {}).get("peak_bytes_in_use") for device in stepper.devices]
    memory = {
        "peak_memory_bytes": peak_memory(),
        "peak_device_bytes": max(filter(None, on_devices), default=None),
    }
    flops, peak_flops = rate * flops_per_token(network), _product_rate(stepper)
    return {
        "model": config.model.name,
        "hidden": config.model.hidden,
        "classes": len(network.classes),
        "vocabulary_size": words,
        **describe_setup(stepper.devices),
        "streams": config.train.streams,
        "window": config.train.window,
        "precision": config.train.precision,
        "words_per_second": rate,
        "spread": {"min": min(rates), "max": max(rates), "standard_deviation": statistics.stdev(rates)},
        "compile_seconds": stepper.compile_seconds,
        **memory,
        "flops_per_second": flops,
        "product_flops_per_second": peak_flops,
        "share_of_product_rate": flops / peak_flops,
    }


def _calls(stepper: Stepper, corpus: Corpus, seed: int) -> Iterator[Taken]:
    """Train as the loop does, without end."""
    state, steps = stepper.start(stepper.network.initial_weights(seed)), 1
    for number in count():
        epoch = Epoch(corpus, stepper.batcher, (seed, number))
        feeder, left = Feeder(stepper, epoch, 0), epoch.steps
        while left:
            state, taken = feeder.take(state, min(steps, left), 1.0)
            if not all(map(math.isfinite, taken.losses)):
                raise UserError("The loss is not finite, so no speed can be given. Lower optimizer.rate.")
            left -= len(taken.losses)
            steps = steps_for_next_call(stepper, len(taken.losses), taken.seconds)
            yield taken


def _sample(calls: Iterator[Taken], seconds: float) -> tuple[int, float]:
    tokens, spent = 0, 0.0
    while spent < seconds:
        taken = next(calls)
        tokens, spent = tokens + taken.tokens, spent + taken.seconds
    return tokens, spent


def _product_rate(stepper: Stepper) -> float:
    """The best FLOP/s of a large matmul on each device at once, at the training's precision.

    On a CPU that is the faster of XLA's and our kernel's.
    """
    size, devices = 2048 if stepper.placement.platform == "cpu" else 8192, len(stepper.devices)
    matrices = stepper.placement.put_parts(
        np.random.default_rng(0).random((devices * size, size), np.float32)
    )

    def best_seconds(matmul: Matmul) -> float:
        multiply = stepper.placement.jit(lambda part: matmul(part, part), (SPLIT,), SPLIT)
        return min(timeit.repeat(lambda: multiply(matrices).block_until_ready(), number=1, repeat=6))

    ours = stepper.layer.matmul
    return devices * 2 * size**3 / min(map(best_seconds, {ours, Matmul(ours.dtype)}))


def _keep_to_a_core_for_each(devices: int) -> None:
    """Otherwise one CPU device would borrow the other cores, and the scaling would mean little."""
    if jax.default_backend() == "cpu" and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if devices < len(cores):
            os.sched_setaffinity(0, cores[:devices])
            # JAX has sized its thread pools by now.
            os.execv(sys.executable, sys.orig_argv)


def _main(settings: dict[str, Any], reply: Path) -> None:
    try:
        # This comes before all other use of JAX, which would leave a CPU with one device.
        local_devices(settings["devices"])
        if devices := settings["devices"]:
            _keep_to_a_core_for_each(devices)
        found = measure(config_from(settings.pop("config")), **settings)
    except UserError as error:
        found = {"error": str(error)}
    reply.write_text(json.dumps(found))


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]), Path(sys.argv[2]))
