"""What this machine offers, and its description for figures that depend on it."""

import math
import os
import platform
import re
import sys
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

# In versions 2 and 1 of cgroups.
_MEMORY_LIMITS = ("memory.max", "memory.limit_in_bytes")


def usable_cores() -> int:
    """The number of cores that this process may use, within any affinity mask or container quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(math.ceil(quota / period) for quota, period in _cgroup_limits("cpu.max"))])


def free_memory() -> int:
    """The bytes of memory available, within any container or Slurm limit, and `ulimit -v`."""
    limits = [limit for name in _MEMORY_LIMITS for (limit,) in _cgroup_limits(name)]
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        limits.append(max(address_space - process.memory_info().vms, 0))
    return min([psutil.virtual_memory().available, *limits])


def describe_machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else []
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": usable_cores(),
        "python": platform.python_version(),
        "jax": version("jax"),
    }


def hardware_in_words(hardware: dict[str, Any]) -> str:
    accelerator = "" if hardware["platform"] == "cpu" else f"{hardware['device']} on "
    cores = f"{hardware['cores']} {'cores' if hardware['cores'] > 1 else 'core'}"
    return f"{accelerator}{hardware['cpu']}, {cores}, Python {hardware['python']}, JAX {hardware['jax']}"


def process_start() -> float:
    """When this process began, on the clock of `time.monotonic()`."""
    began = psutil.Process().create_time()
    if sys.platform == "linux":
        # Linux gives the boot time in whole seconds only, so compare times since the boot.
        return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - (began - psutil.boot_time()))
    return time.monotonic() - (time.time() - began)


def peak_memory() -> int | None:
    """This process's peak resident bytes, on Linux. getrusage would include its parent's peak."""
    status = Path("/proc/self/status")
    if not status.exists():
        return None
    kilobytes = re.findall(r"VmHWM:\s*(\d+) kB", status.read_text())
    return 1024 * int(kilobytes[0]) if kilobytes else None


def _cgroup_limits(name: str) -> Iterator[list[int]]:
    """The numbers in each file of that name that sets a limit, from this process's cgroup up."""
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in ("", "memory"):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            limit = Path("/sys/fs/cgroup", controller, level, name)
            if os.access(limit, os.R_OK) and "max" not in (values := limit.read_text().split()):
                yield [int(value) for value in values]
