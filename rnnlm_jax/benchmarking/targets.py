"""GPUs that XLA can compile for without having one."""

from typing import Any

from rnnlm_jax.core.errors import UserError

# XLA's GpuTargetConfigProto. The figures are those that CUDA reports for the SXM card.
TARGETS = {
    "h100": """
        platform_name: "CUDA"
        device_description_str: "NVIDIA H100 80GB HBM3"
        runtime_version { major: 12 minor: 9 }
        dnn_version_info { major: 9 minor: 7 }
        gpu_device_info {
          cuda_compute_capability { major: 9 }
          core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
          device_memory_size: 84978434048  memory_bandwidth: 3352320000000  l2_cache_size: 52428800
          threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
          registers_per_block_limit: 65536  registers_per_core_limit: 65536
          shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
          shared_memory_per_core: 233472
          block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
        }"""
}
GPUS_ON_A_HOST = 8


def absent_devices(target: str, count: int) -> list[Any]:
    """Devices that programs can be compiled for, and not run on."""
    from jax.experimental.topologies import get_topology_desc

    shape = f"1x{-(-count // GPUS_ON_A_HOST)}x{min(count, GPUS_ON_A_HOST)}"
    try:
        topology = get_topology_desc(target, "cuda", target_config=TARGETS[target], topology=shape)
        return topology.devices[:count]
    except NotImplementedError as error:
        raise UserError(
            f"target={target} needs XLA's GPU compiler, though no GPU or driver. On Linux, run in the clone: "
            'pip install ".[dry-run]"'
        ) from error
