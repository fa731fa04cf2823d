"""One row of the table. `bench` runs it as a process, given settings in JSON and a reply file."""

import json
import math
import os
import statistics
import sys
import timeit
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnnlm_jax.benchmarking.dry_run import compile_step
from rnnlm_jax.benchmarking.projection import projected_scaling
from rnnlm_jax.core.errors import PeerLost, UserError
from rnnlm_jax.core.keys import from_stored
from rnnlm_jax.core.machine import peak_memory
from rnnlm_jax.neural.cells.base import register_cell
from rnnlm_jax.neural.cells.registry import is_import_path
from rnnlm_jax.neural.matmul import Matmul
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.sharding.placement import REPLICATED
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.vocabulary import Vocabulary
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training import hosts
from rnnlm_jax.training.automatic import fit_to_corpus
from rnnlm_jax.training.config import DistributedConfig, RunConfig
from rnnlm_jax.training.device_corpus import put_corpus
from rnnlm_jax.training.devices import describe_setup, flops_per_token, make_stepper
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.feeding import CALL_SECONDS, Feeder, Taken, steps_for_next_call
from rnnlm_jax.training.joining import join
from rnnlm_jax.training.origin import check_layer_keys, make_network
from rnnlm_jax.training.step.stepper import Stepper

_SAMPLES = 10


def measure(
    config: RunConfig, words: int, tokens: int, devices: int | None, seconds: float
) -> dict[str, Any]:
    vocabulary = zipf_vocabulary(words)
    return measure_on(random_corpus(vocabulary, tokens, config.seed), vocabulary, config, devices, seconds)


def measure_on(
    corpus: Corpus, vocabulary: Vocabulary, config: RunConfig, devices: int | None, seconds: float
) -> dict[str, Any]:
    config, network = _completed(config, vocabulary, corpus.tokens, jax.default_backend())
    stepper = make_stepper(network, config, devices)
    calls = _calls(stepper, corpus, config.seed, min(seconds / _SAMPLES, CALL_SECONDS))
    # The first sample is left out: it touches the tables' memory, and finds how many steps suit a call.
    _, *samples = (_sample(calls, seconds / _SAMPLES) for _ in range(_SAMPLES + 1))
    rates = [done / spent for done, spent in samples]
    rate = sum(done for done, _ in samples) / sum(spent for _, spent in samples)
    local_devices = stepper.placement.mesh.local_devices
    device_peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use") for device in local_devices]
    memory = {
        "peak_memory_bytes": peak_memory(),
        "peak_device_bytes": max(filter(None, device_peaks), default=None),
    }
    flops = rate * flops_per_token(network)
    peak_flops = _matmul_rate(stepper)
    return {
        **_settings(config, stepper),
        "words_per_second": rate,
        "spread": {"min": min(rates), "max": max(rates), "standard_deviation": statistics.stdev(rates)},
        "compile_seconds": stepper.compile_seconds,
        **memory,
        "flops_per_second": flops,
        "matmul_flops_per_second": peak_flops,
        "share_of_matmul_rate": flops / peak_flops,
    }


def dry_run(config: RunConfig, words: int, tokens: int, devices: int | None, target: str) -> dict[str, Any]:
    config, network = _completed(config, zipf_vocabulary(words), tokens, "gpu")
    stepper, figures = compile_step(network, config, tokens, target, devices or 1)
    return _settings(config, stepper) | figures


def _completed(
    config: RunConfig, vocabulary: Vocabulary, tokens: int, platform: str
) -> tuple[RunConfig, Network]:
    check_layer_keys(config)
    config = replace(config, model=replace(config.model, learn_classes=False))
    config = fit_to_corpus(config, tokens, len(vocabulary), platform)
    return config, make_network(config.model, vocabulary)


def _settings(config: RunConfig, stepper: Stepper) -> dict[str, Any]:
    return {
        "model": config.model.name,
        "direction": config.model.direction,
        "layers": config.model.layers,
        "tied": config.model.tied,
        "hidden": config.model.hidden,
        "classes": len(stepper.network.classes),
        "vocabulary_size": len(stepper.network.vocabulary),
        **describe_setup(stepper.devices),
        "streams": config.train.streams,
        "window": config.train.window,
        "precision": config.train.precision,
    }


def _calls(
    stepper: Stepper, corpus: Corpus, seed: int, call_seconds: float = CALL_SECONDS
) -> Iterator[Taken]:
    """Train as the training loop does, without end, and yield what each call of the device took."""
    state = stepper.start(stepper.network.initial_weights(seed))
    steps = 1
    device_corpus = put_corpus(corpus, stepper)
    for number in count():
        epoch = Epoch(corpus, stepper.batcher, (seed, number), device_corpus)
        feeder = Feeder(stepper, epoch, 0)
        steps_left = epoch.steps
        while steps_left:
            state, taken = feeder.take(state, min(steps, steps_left), 1.0)
            if not all(map(math.isfinite, taken.losses)):
                raise UserError("The loss is not finite, so no speed can be given. Lower optimizer.rate.")
            # Clocks differ between processes, and the number of steps must not.
            taken = taken._replace(seconds=max(hosts.share(taken.seconds)))
            steps_left -= len(taken.losses)
            steps = steps_for_next_call(stepper, len(taken.losses), taken.seconds, call_seconds)
            yield taken


def _sample(calls: Iterator[Taken], seconds: float) -> tuple[int, float]:
    tokens, spent = 0, 0.0
    # A call takes a little less than a sample should, and a second one would double the sample.
    while spent < 0.6 * seconds:
        taken = next(calls)
        tokens, spent = tokens + taken.tokens, spent + taken.seconds
    return tokens, spent


def _matmul_rate(stepper: Stepper) -> float:
    """The best FLOP/s of a large matmul on each device at once, at the training's precision.

    On a CPU that is the faster of XLA's and our kernel's.
    """
    size = 1024 if stepper.placement.platform == "cpu" else 8192
    devices = len(stepper.devices)
    matrix = stepper.placement.replicate(np.random.default_rng(0).random((size, size), np.float32))

    def best_seconds(matmul: Matmul) -> float:
        multiply = stepper.placement.jit(lambda copy: matmul(copy, copy), (REPLICATED,), REPLICATED)
        return min(timeit.repeat(lambda: multiply(matrix).block_until_ready(), number=1, repeat=6))

    ours = stepper.layer.matmul
    return devices * 2 * size**3 / min(map(best_seconds, {ours, Matmul(ours.dtype)}))


def _pin_to_cores(devices: int) -> None:
    """Restart on one core for each CPU device, which would otherwise borrow the idle cores."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if devices < len(cores):
            os.sched_setaffinity(0, cores[:devices])
            # JAX has sized its thread pools by now.
            os.execv(sys.executable, sys.orig_argv)


def _row(settings: dict[str, Any]) -> dict[str, Any]:
    distributed = DistributedConfig(**settings["distributed"])
    config = from_stored(RunConfig, settings["config"])
    words, tokens, devices = settings["words"], settings["tokens"], settings["devices"]
    if is_import_path(config.model.name):
        # The process that started this one has checked that the user asked for it.
        register_cell(config.model.name)
    if settings["target"]:
        jax.config.update("jax_platforms", "cpu")
        # A cached program cannot be read back without its GPU.
        jax.config.update("jax_enable_compilation_cache", False)
        row = alone = dry_run(config, words, tokens, devices, settings["target"])
        if row["devices"] > 1:
            train = replace(config.train, streams=math.ceil(row["streams"] / row["devices"]))
            alone = dry_run(replace(config, train=train), words, tokens, 1, settings["target"])
        return row | {"projected_scaling": projected_scaling(row, alone)}
    platform = join(distributed, devices, settings["require_accelerator"])
    if devices and platform == "cpu" and not distributed.wanted:
        _pin_to_cores(devices)
    with hosts.as_one_of_several():
        return measure(config, words, tokens, devices, settings["seconds"])


def _main(settings: dict[str, Any], reply_file: Path) -> None:
    try:
        reply = {"row": _row(settings), "leads": hosts.leads()}
    except UserError as error:
        reply = {"error": str(error)}
    except PeerLost as error:
        reply_file.write_text(
            json.dumps({"error": f"The processes failed to communicate: {error.__cause__}"})
        )
        # At a normal exit, JAX would wait for the process that has gone.
        os._exit(0)
    reply_file.write_text(json.dumps(reply))


if __name__ == "__main__":
    _main(json.loads(sys.argv[1]), Path(sys.argv[2]))
