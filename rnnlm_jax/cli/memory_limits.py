"""Saying so when a command dies at a memory limit, where native code aborts or the kernel kills it."""

import errno
import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rnnlm_jax.core.machine import address_space_limit, oom_kill_counter

_ADVICE = "Raise the limit, or give the command a smaller model or text."
_EXHAUSTED = re.compile(
    "RESOURCE_EXHAUSTED|Out of memory|bad_alloc|can't start new thread|failed to map segment"
    "|Cannot allocate memory|cannot map zero-fill"
)
# `read` fails if the command's end of the pipe closes without a line.
_WATCH = """
before=$(grep "^oom_kill " "$1")
read ended || [ "$(grep "^oom_kill " "$1")" = "$before" ] || echo "$2" >&2
"""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error` or any of its causes reports a lack of memory, which libraries do in many ways."""
    while error is not None:
        is_errno = isinstance(error, OSError) and error.errno == errno.ENOMEM
        if isinstance(error, MemoryError) or is_errno or _EXHAUSTED.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def out_of_memory_message() -> str:
    limit = address_space_limit()
    if limit is None:
        return f"error: Out of memory. {_ADVICE}"
    return (
        f"error: Out of memory, under ulimit -v {limit // 1024}. That counts address space, of which JAX "
        f"reserves more than it uses. {_ADVICE}"
    )


def go_on_in_a_child_under_ulimit() -> None:
    """With `ulimit -v`, this returns in a new process, and the first waits to report how that ends."""
    if address_space_limit() is None or sys.platform != "linux":
        return
    awaited = {signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    parent = os.getpid()
    child = os.fork()
    if not child:
        import ctypes

        # PR_SET_PDEATHSIG: killing the process that the user sees must end this one.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
        if os.getppid() != parent:
            os._exit(1)
        return
    for number in awaited - {signal.SIGCHLD}:
        signal.signal(number, lambda number, _: os.kill(child, number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    # The dynamic loader exits with 127 when it cannot allocate.
    if status in (-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGBUS, 127):
        print(
            out_of_memory_message().replace("Out of", "Crashed, probably out of"), file=sys.stderr, flush=True
        )
        status = 2
    os._exit(status if status >= 0 else 128 - status)


@contextmanager
def reporting_cgroup_kill() -> Iterator[None]:
    """Report a kill at the cgroup's memory limit. It cannot be caught, so a shell process watches for it."""
    counter = oom_kill_counter()
    watcher = None
    if counter is not None:
        message = f"error: Killed at the memory limit of this container or job (its cgroup). {_ADVICE}"
        command = ["sh", "-c", _WATCH, "sh", str(counter), message]
        with suppress(OSError):
            watcher = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
            )
    try:
        yield
    finally:
        if watcher:
            watcher.communicate(b"\n")
