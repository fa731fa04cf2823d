"""Sharing one machine's accelerators among a sweep's jobs, so that no two use the same."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

_PRINT_DEVICES = "import jax; print(jax.default_backend(), jax.local_device_count())"


@dataclass(frozen=True)
class Accelerators:
    platform: str = "cpu"
    gpus: tuple[str, ...] = ()  # as CUDA_VISIBLE_DEVICES names them

    @contextmanager
    def claimed(self, count: int, folder: Path) -> Iterator[dict[str, str]]:
        """Wait until `count` devices are free, and yield the environment that keeps a job to them.

        The claims are locks in `folder`, so they hold among the launcher's processes, and end with them.
        """
        with ExitStack() as claims:
            # One job chooses at a time: two that each held half of what they need would wait for ever.
            queue = FileLock(folder / ".accelerators.lock")
            if self.platform == "tpu":
                # A host's TPUs admit one process.
                claims.enter_context(queue)
            taken: list[str] = []
            if self.gpus:
                with queue:
                    taken = self._take_gpus(min(count, len(self.gpus)), folder, claims)
            yield {"CUDA_VISIBLE_DEVICES": ",".join(taken)} if taken else {}

    def _take_gpus(self, count: int, folder: Path, claims: ExitStack) -> list[str]:
        taken: list[str] = []
        while True:
            for number, gpu in enumerate(self.gpus):
                if gpu not in taken:
                    with suppress(Timeout):
                        claims.enter_context(FileLock(folder / f".gpu-{number}.lock", timeout=0))
                        taken.append(gpu)
                if len(taken) == count:
                    return taken
            time.sleep(0.2)


def find_accelerators() -> Accelerators:
    """The accelerators that JAX can use here. A subprocess asks, so that this process holds none."""
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PRINT_DEVICES],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
    )
    if probe.returncode:
        # Each job will meet the same error, and report it.
        return Accelerators()
    platform, count = probe.stdout.split()[-2:]
    if platform != "gpu":
        return Accelerators(platform)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(number) for number in range(int(count))]
    return Accelerators(platform, tuple(names[: int(count)]))
