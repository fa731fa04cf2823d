"""Compiling the training step for GPUs that are not there. It gives counts and sizes, and no speed."""

import time
from typing import Any

import numpy as np

from rnnlm_jax.benchmarking.hlo import COLLECTIVES, count_launches
from rnnlm_jax.benchmarking.targets import absent_devices
from rnnlm_jax.neural.memory import array_bytes
from rnnlm_jax.neural.network import Network
from rnnlm_jax.text.zipf import random_corpus
from rnnlm_jax.training.batches import Epoch
from rnnlm_jax.training.config import RunConfig
from rnnlm_jax.training.devices import require_splittable
from rnnlm_jax.training.step import Call, Stepper


def compile_step(
    network: Network, config: RunConfig, target: str, devices: int
) -> tuple[Stepper, dict[str, Any]]:
    """The stepper and its figures, among which `program` is the optimised HLO."""
    require_splittable(config, devices)
    stepper = Stepper(network, config.train, config.optimizer, absent_devices(target, devices))
    steps = stepper.steps_per_call
    corpus = random_corpus(network.vocabulary, steps * stepper.tokens, config.seed)
    batches = Epoch(corpus, stepper.batcher, (config.seed, 0)).batch(0, steps)
    call = Call(np.int32(0), np.int32(steps), *np.zeros((2, steps), np.float32))
    arguments = stepper.placement.abstract((stepper.state_shapes, call, stepper.layer.index, batches))
    began = time.monotonic()
    # Autotuning would time kernels on the GPU.
    compiled = stepper.program.lower(*arguments).compile({"xla_gpu_autotune_level": 0})
    seconds, memory, program = time.monotonic() - began, compiled.memory_analysis(), compiled.as_text()
    launches = count_launches(program)
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return stepper, {
        "target": target,
        "tokens_per_step": stepper.tokens,
        "launches_per_step": launches.total(),
        "collectives_per_step": sum(launches[kind] for kind in COLLECTIVES),
        "host_bytes_per_step": round(array_bytes((call, batches)) / steps),
        "device_bytes": memory.argument_size_in_bytes + memory.temp_size_in_bytes + new_outputs,
        "estimated_device_bytes": stepper.bytes_on_each_device(),
        "compile_seconds": seconds,
        "program": program,
    }
