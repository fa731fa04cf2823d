"""A sweep's jobs. Each is a process of its own, so that it can choose its devices, and crash alone."""

import math
import os
import re
import signal
import subprocess
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import psutil
from filelock import FileLock

from rnnlm_jax.store.kinds import JOB, RESULT
from rnnlm_jax.store.manifests import holds, read_manifest, write_manifest
from rnnlm_jax.store.migrations import JOB_NAME_JOINERS
from rnnlm_jax.sweeps.job_devices import Accelerators
from rnnlm_jax.training.signals import Interrupted, deferred_signals, handling_signals

# The environment variable that names the process with which a job ends.
SWEEP_PID = "RNNLM_SWEEP_PID"
# A job that has not begun to train has nothing to save, and so lets SIGTERM end it.
_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM, -signal.SIGTERM)


@dataclass(frozen=True)
class Jobs:
    """What the jobs of one sweep have in common."""

    program: Sequence[str]  # starts a job, given the command's name and key=value arguments
    command: str  # train, ngram or experiment
    folder: Path
    settings: dict[str, str]  # values as typed
    side_by_side: bool  # whether jobs share this machine's cores
    accelerators: Accelerators  # to divide among the jobs
    sweep_pid: int | None  # None if jobs run on other machines
    # The keys that a job gets besides its settings, which are not compared when the sweep resumes.
    further_keys: dict[str, str] = field(default_factory=dict)
    repeats_finished: bool = False

    def run(self, swept: dict[str, str]) -> float:
        """Run, resume or skip the job with these further settings. Returns what a search should minimise."""
        folder = job_folder(self.folder, swept)
        settings = self.settings | swept
        folder.mkdir(parents=True, exist_ok=True)
        # A search may propose the same values twice at once.
        with FileLock(folder / ".job.lock"):
            job = read_manifest(folder, JOB) if holds(folder, RESULT) and holds(folder, JOB) else {}
            if job.get("settings") == settings and job["state"] == "finished" and not self.repeats_finished:
                _say(f"{folder.name}: finished earlier")
            elif not self._run(folder, settings):
                return math.inf
        result = read_manifest(folder, RESULT)
        if self.command == "experiment":
            return 100 - float(result["best"]["dev_bleu"])
        valid = result.get("valid", {})
        return float(valid.get("perplexity") or valid.get("pseudo_perplexity") or math.inf)

    def _run(self, folder: Path, settings: dict[str, str]) -> bool:
        def record_state(state: str, error: str | None = None) -> None:
            fields = {"settings": settings, "side_by_side": self.side_by_side, "state": state, "error": error}
            write_manifest(folder, JOB, {"command": self.command, **fields})

        record_state("unfinished")
        defaults = {"devices": "1"} if self.side_by_side and self.command == "train" else {}
        keys = defaults | settings | self.further_keys | {"out": str(folder)}
        if keys.get("arpa", "null") != "null":
            keys["arpa"] = str(folder / keys["arpa"])
        log_file = folder / f"{self.command}.log"
        wanted = settings.get("devices", "")
        with (
            self.accelerators.claimed(
                max(int(wanted), 1) if wanted.isdecimal() else 1, self.folder
            ) as gpu_environment,
            log_file.open("ab") as log,
        ):
            # A launcher's workers outlive a sweep that is killed, and go on through their queue.
            if self.sweep_pid and not is_running(self.sweep_pid):
                return False
            where = "".join(f" on GPU {gpus}" for gpus in gpu_environment.values())
            _say(f"{folder.name}: started{where}; see {log_file.name} in its folder")
            start = log.tell()
            command = [*self.program, self.command, *(f"{key}={value}" for key, value in keys.items())]
            environment = dict(gpu_environment)
            if self.sweep_pid:
                environment[SWEEP_PID] = str(self.sweep_pid)
            status, timed_out = _call(command, log, environment)
        if timed_out and status:
            record_state("failed", "its time ran out. Raise hydra.launcher.timeout_min")
            _say(f"{folder.name}: stopped at its time limit")
        elif status in _STOPPED:
            _say(f"{folder.name}: stopped")
        elif status:
            printed = log_file.read_bytes()[start:].decode(errors="replace").strip()
            ended = f"killed by signal {-status}" if status < 0 else printed.rpartition("\n")[2]
            record_state("failed", ended.removeprefix("error: "))
            _say(f"{folder.name}: failed: {ended.removeprefix('error: ')}")
        else:
            record_state("finished")
            _say(f"{folder.name}: finished")
        return status == 0

    @contextmanager
    def stopped_by_signals(self, message: str) -> Iterator[None]:
        """Let this machine's jobs save before the launcher, which may kill them, learns of a signal."""

        def stop(number: int, _: FrameType | None) -> None:
            running = []
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if process.cmdline()[1 : len(self.program)] == list(self.program[1:]):
                        process.terminate()
                        running.append(process)
            psutil.wait_procs(running)
            raise Interrupted(message, number)

        with handling_signals(stop):
            yield


def is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _call(command: list[str], log: Any, environment: dict[str, str]) -> tuple[int, bool]:
    """The job's exit status, and whether it was stopped at submitit's time limit."""
    with (
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | environment
        ) as process,
        _stopping_at_time_limit(process) as limits_reached,
    ):
        # A launcher's worker gets Ctrl-C too, and must outlast its job's last save.
        is_worker = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with deferred_signals() if is_worker else nullcontext():
            return process.wait(), bool(limits_reached)


@contextmanager
def _stopping_at_time_limit(process: "subprocess.Popen[bytes]") -> Iterator[list[int]]:
    """submitit answers its warning signal with an error that ends the whole sweep. This stops the one job."""
    received: list[int] = []
    if "SUBMITIT_EXECUTOR" not in os.environ:
        yield received
        return

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        process.terminate()

    number = getattr(signal, f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}")
    previous = signal.signal(number, stop)
    try:
        yield received
    finally:
        signal.signal(number, previous)


def job_folder(sweep: Path, swept: dict[str, str]) -> Path:
    """Named for the swept settings, so it is the same if the sweep is widened or reordered."""
    folders = [sweep / _name(swept, joiner) for joiner in JOB_NAME_JOINERS]
    return next(filter(Path.is_dir, folders), folders[0])


def _name(swept: dict[str, str], joiner: str) -> str:
    name = joiner.join(f"{key}={Path(value).name}" for key, value in sorted(swept.items())) or "run"
    plain = re.sub(rf"[^\w={joiner}.+-]", "_", name)[:100]
    whole = joiner.join(f"{key}={value}" for key, value in sorted(swept.items())) or "run"
    return plain if plain == whole else f"{plain}-{zlib.crc32(whole.encode(errors='replace')):08x}"


def _say(message: str) -> None:
    # A launcher's worker has no logging set up.
    print(message, file=sys.stderr, flush=True)
