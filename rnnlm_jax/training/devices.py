"""How many devices a run uses, and which."""

import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.machine import describe_machine, usable_cores
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.sharding.devices import local_devices
from rnnlm_jax.neural.sharding.memory import array_bytes, device_memory, require_memory
from rnnlm_jax.training import hosts
from rnnlm_jax.training.automatic import ACCELERATOR_STREAMS
from rnnlm_jax.training.config import RunConfig, TrainConfig
from rnnlm_jax.training.step.optimizers import can_be_split
from rnnlm_jax.training.step.stepper import Stepper

# With less for each device in a step, waiting for the others costs more than they save.
_LEAST_STREAMS = 16
_LEAST_FLOPS = 3e7


def flops_per_token(network: Network) -> float:
    """The FLOPs of the matmuls that training needs for a token: one forward and two backward a layer."""
    classes, counts = network.classes, network.vocabulary.counts
    class_size = np.where(classes.alone, 0, np.diff(classes.bounds)[classes.of_word])
    return 6.0 * (network.matrix_weights() + network.features * float(np.average(class_size, weights=counts)))


def make_stepper(
    network: Network, config: RunConfig, wanted: int | None, transformation: Any = None
) -> Stepper:
    """A stepper on `wanted` devices; by default on all that add speed, or on all if it needs their memory."""
    stepper = Stepper(
        network, config.train, config.optimizer, choose_devices(wanted, network, config), transformation
    )
    too_large = any(hosts.share(stepper.bytes_on_each_device() > device_memory(jax.local_devices()[0])))
    if too_large and wanted is None and not _obstacle(config):
        stepper = Stepper(
            network, config.train, config.optimizer, _first_devices(_available_to_each()), transformation
        )
    processes = hosts.processes_on_this_host()
    with hosts.together():
        require_memory(
            stepper.devices,
            stepper.bytes_on_each_device(),
            # A checkpoint passes through the host whole, and Orbax copies it.
            2 * (array_bytes(stepper.state_shapes) + stepper.averages * array_bytes(network.weight_shapes)),
            f"Training {network.config.hidden:,} hidden units on {len(network.vocabulary):,} words",
            "Lower model.hidden, data.max_vocabulary, train.streams or train.window, or add accelerators.",
            processes,
        )
    hosts.connect(stepper.devices)
    return stepper


def choose_devices(wanted: int | None, network: Network, config: RunConfig) -> list[Any]:
    """`wanted` devices, or else all that help; as many from each process."""
    processes = jax.process_count()
    even = not wanted or wanted % processes == 0
    require(even, "devices", wanted, f"a multiple of the {processes} processes, whose devices it counts")
    with hosts.together():
        local_devices(wanted // processes if wanted else wanted)
    require_splittable(config, wanted or processes)
    if wanted is None:
        assert config.train.streams is not None
        flops = flops_per_token(network) * config.train.streams * config.train.window
        least_streams = _LEAST_STREAMS if jax.default_backend() == "cpu" else ACCELERATOR_STREAMS
        # An attention model has few streams, each as long as several usual windows.
        streams = config.train.streams * (
            math.ceil(config.train.window / TrainConfig.window) if config.model.attends else 1
        )
        busy = min(config.train.streams, streams // least_streams, int(flops / _LEAST_FLOPS))
        helpful = 1 if _obstacle(config) else busy
        wanted = processes * max(min(helpful // processes, _available_to_each()), 1)
    elif jax.default_backend() == "cpu" and wanted // processes > usable_cores():
        warn(f"devices={wanted} is more than the {usable_cores()} cores can run at once, and is slower.")
    return _first_devices(wanted // processes)


def require_splittable(config: RunConfig, devices: int) -> None:
    if devices > 1 and (obstacle := _obstacle(config)):
        raise UserError(
            f"{obstacle} runs on one device only. Use devices=1 and one process, or leave it out."
        )


def _first_devices(from_each: int) -> list[Any]:
    return [
        device for process in range(jax.process_count()) for device in jax.local_devices(process)[:from_each]
    ]


def describe_setup(devices: Sequence[Any]) -> dict[str, Any]:
    hardware = {"platform": devices[0].platform, "device": devices[0].device_kind, **describe_machine()}
    return {"devices": len(devices), "processes": jax.process_count(), "hardware": hardware}


def _obstacle(config: RunConfig) -> str | None:
    if not config.train.fast:
        return "train.fast=false"
    return None if can_be_split(config.optimizer) else f"optimizer.name={config.optimizer.name}"


def _available_to_each() -> int:
    available = jax.local_device_count()
    if jax.default_backend() == "cpu":
        # Processes on one host share its cores, unless each was given its own.
        neighbours = hosts.processes_on_this_host()
        available = min(available, usable_cores(), max((os.cpu_count() or 1) // neighbours, 1))
    return min(hosts.share(available))
