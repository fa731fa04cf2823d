"""Finding the other processes of a run, and connecting to them."""

import os
import socket
import zlib
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.sharding.devices import default_platform, offer_cpu_devices
from rnnlm_jax.training import hosts
from rnnlm_jax.training.config import DistributedConfig


def join(config: DistributedConfig, devices: int | None, require_accelerator: bool = False) -> str:
    """Start JAX, with the other processes if there are any, and return its platform.

    It must precede all use of JAX, unless the caller has joined the processes already.
    """
    config.check()
    offer_cpu_devices(devices)
    if config.wanted and not jax.distributed.is_initialized():
        _initialize(config)
    platform = default_platform()
    if jax.process_count() > 1:
        # Only process 0 writes the cache. XLA's GPU autotuner shares its work among all processes, so those
        # that miss the cache would wait for a day for the part of one that hits it.
        jax.config.update("jax_enable_compilation_cache", False)
        reset_cache()
    with hosts.as_one_of_several():
        hosts.connect(jax.devices())
        with hosts.together():
            if require_accelerator and platform == "cpu":
                raise UserError(
                    "require_accelerator=true, but JAX finds no GPU or TPU. Install the extra cuda or tpu, "
                    "check CUDA_VISIBLE_DEVICES and JAX_PLATFORMS, or ask your scheduler for a GPU."
                )
    return platform


def _initialize(config: DistributedConfig) -> None:
    # The service would take SIGTERM for itself, and the run would not be saved.
    jax.config.update("jax_enable_preemption_service", False)
    coordinator, bind_address = coordinator_addresses(config, os.environ)
    try:
        jax.distributed.initialize(
            coordinator,
            **place_in_cluster(config, os.environ),
            initialization_timeout=config.join_seconds,
            heartbeat_timeout_seconds=config.heartbeat_seconds,
            shutdown_timeout_seconds=config.heartbeat_seconds,
            coordinator_bind_address=bind_address,
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(
            f"Cannot join the other processes ({type(error).__name__}: {str(error).splitlines()[0]}). Check "
            "the distributed.* keys, and that the command was started on every host."
        ) from error


def coordinator_addresses(
    config: DistributedConfig, environment: Mapping[str, str]
) -> tuple[str | None, str | None]:
    """Where to reach process 0, and where it listens. None leaves that to JAX, which takes all interfaces.

    The coordinator has no authentication, so it listens on no more than the run needs.
    """
    host, _, port = (config.coordinator or "").rpartition(":")
    if "JAX_COORDINATOR_BIND_ADDRESS" in environment:
        return config.coordinator, None
    if config.cluster and _is_on_one_host(environment):
        # Jobs that share the host need different ports.
        job = environment.get("SLURM_JOB_ID") or environment.get("OMPI_MCA_orte_hnp_uri")
        port = port or environment.get("JAX_COORDINATOR_PORT", "")
        if job and not port:
            port = str(61440 + zlib.crc32(job.encode()) % 4096)
        return (f"127.0.0.1:{port}",) * 2 if port else (None, None)
    if not host or config.process_id not in (0, None):
        return config.coordinator, None
    # A name that cannot be resolved is left to JAX's own error.
    with suppress(OSError):
        address = ip_address(socket.getaddrinfo(host.strip("[]"), None)[0][4][0])
        if address.is_loopback and not host.startswith(("127.", "localhost", "[::1]")):
            raise UserError(
                f"On this host, {host} is a name for loopback. For one host, give distributed.coordinator="
                f"localhost:{port}; for several, this host's address in their network."
            )
    return config.coordinator, config.coordinator


def _is_on_one_host(environment: Mapping[str, str]) -> bool:
    if "OMPI_COMM_WORLD_SIZE" in environment:
        return environment["OMPI_COMM_WORLD_SIZE"] == environment.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    return environment.get("SLURM_STEP_NUM_NODES", environment.get("SLURM_JOB_NUM_NODES")) == "1"


def place_in_cluster(config: DistributedConfig, environment: Mapping[str, str]) -> dict[str, Any]:
    """Arguments of `jax.distributed.initialize`, which finds those that are None by itself."""
    method = None if config.cluster == "auto" else config.cluster or "deactivate"
    processes, process_id = config.processes, config.process_id
    device = None
    # JAX knows Open MPI by this variable, which Open MPI 5 no longer sets.
    if config.cluster == "ompi" and "OMPI_MCA_orte_hnp_uri" not in environment:
        if "OMPI_COMM_WORLD_SIZE" not in environment:
            raise UserError("distributed.cluster=ompi, but Open MPI did not start this command. Use mpirun.")
        if config.coordinator is None:
            raise UserError(
                "Open MPI 5 does not say where process 0 runs. Add distributed.coordinator=HOST:PORT, with "
                "the first of mpirun's hosts and a free port."
            )
        method = "deactivate"
        processes, process_id, device = (
            int(environment[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK", "LOCAL_RANK")
        )
    # Under srun --gpus-per-task=1 each process sees one GPU, and JAX would still count along the host's.
    visible = environment.get("CUDA_VISIBLE_DEVICES", "")
    if config.cluster and visible and "," not in visible:
        device = 0
    return {
        "cluster_detection_method": method,
        "num_processes": processes,
        "process_id": process_id,
        "local_device_ids": None if "JAX_LOCAL_DEVICE_IDS" in environment else device,
    }
