"""Finding the other processes of a run, and connecting to them."""

import os
from collections.abc import Mapping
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
    on_loopback = (config.coordinator or "").startswith(("127.", "localhost:", "[::1]:"))
    try:
        jax.distributed.initialize(
            config.coordinator,
            **place_in_cluster(config, os.environ),
            initialization_timeout=config.join_seconds,
            heartbeat_timeout_seconds=config.heartbeat_seconds,
            shutdown_timeout_seconds=config.heartbeat_seconds,
            coordinator_bind_address=config.coordinator if on_loopback else None,
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(
            f"Cannot join the other processes ({type(error).__name__}: {str(error).splitlines()[0]}). Check "
            "the distributed.* keys, and that the command was started on every host."
        ) from error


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
