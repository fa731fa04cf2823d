"""Keeping checkpoints in memory while epochs are so short that writing each would be much of the run."""

import math
import time
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rnnlm_jax.neural.sharding.memory import array_bytes
from rnnlm_jax.neural.storage.checkpoints import Checkpoints

# Orbax needs 0.1 s however little it writes.
_LEAST_SECONDS_APART = 5.0
_MAX_HELD_BYTES = 1 << 23


class _Held(NamedTuple):
    trees: dict[str, Any]
    progress: dict[str, Any]
    is_best: bool


class BufferedCheckpoints:
    """`Checkpoints` that keep a small checkpoint in memory if another was written shortly before.

    The next that is written, or `flush`, brings the disk to where it would have been without this class.
    """

    def __init__(self, run_folder: Path, checkpoint_seconds: float) -> None:
        self._disk = Checkpoints(run_folder)
        # Other processes read the leader's checkpoints from the disk.
        is_alone = jax.process_count() == 1
        self._seconds_apart = min(_LEAST_SECONDS_APART, checkpoint_seconds) if is_alone else 0.0
        self._written_at = -math.inf
        self._held: dict[int, _Held] = {}  # by rising number: at most the best and the latest

    def save(self, trees: dict[str, Any], progress: dict[str, Any], is_best: bool = False) -> None:
        number = (self.latest() or 0) + 1
        waits = (
            time.monotonic() - self._written_at < self._seconds_apart and array_bytes(trees) < _MAX_HELD_BYTES
        )
        self._held = {older: held for older, held in self._held.items() if held.is_best and not is_best}
        # On a CPU, the arrays may be views of those that the next step overwrites.
        self._held[number] = _Held(jax.tree.map(np.copy, trees) if waits else trees, progress, is_best)
        if not waits:
            self.flush()

    def flush(self) -> None:
        """Write what is held. It is dropped even if that fails."""
        waiting, self._held = self._held, {}
        for number, held in waiting.items():
            self._disk.save(*held, number=number)
            self._written_at = time.monotonic()

    def latest(self) -> int | None:
        return max(self._held) if self._held else self._disk.latest()

    def best(self) -> int | None:
        """The checkpoint with the lowest validation perplexity, or the latest if none was validated."""
        held = [number for number, held in self._held.items() if held.is_best]
        return held[0] if held else self._disk.validated_best() or self.latest()

    def progress(self, number: int) -> dict[str, Any]:
        return deepcopy(self._held[number].progress) if number in self._held else self._disk.progress(number)

    def restore(self, number: int, name: str, shapes: Any) -> Any:
        if number in self._held:
            return jax.tree.map(np.copy, self._held[number].trees[name])
        return self._disk.restore(number, name, shapes)
