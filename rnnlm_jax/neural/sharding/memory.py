"""Refusing a job that cannot fit, before it allocates anything."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.machine import free_memory


def array_bytes(tree: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def device_memory(device: Any) -> float:
    """An accelerator's memory in bytes. A CPU device has no limit but the host's."""
    return (device.memory_stats() or {}).get("bytes_limit", math.inf)


def require_memory(
    devices: Sequence[Any], on_each: int, on_host: int, job: str, advice: str, processes: int = 1
) -> None:
    """Refuse `job` unless `on_each` bytes fit each device, and `on_host` more each of the `processes`."""
    local = [device for device in devices if device.process_index == jax.process_index()]
    if local[0].platform == "cpu":
        on_host += on_each * len(local)
    for_processes = f" for this host's {processes} processes" if processes > 1 else ""
    for needed, available, where in (
        (on_each, device_memory(local[0]), " on each device"),
        (on_host * processes, free_memory(), for_processes),
    ):
        if needed > available:
            raise UserError(
                f"{job} needs about {needed / 1e9:,.1f} GB of memory{where}, and {available / 1e9:,.1f} GB "
                f"is free. {advice}"
            )
