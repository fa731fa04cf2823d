"""What every command shares: help, logging, and the boundary where errors become exit statuses."""

import atexit
import gc
import io
import logging
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast

from rnnlm_jax.cli.memory_limits import (
    go_on_in_a_child_under_ulimit,
    is_out_of_memory,
    out_of_memory_message,
    reporting_cgroup_kill,
)
from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.core.errors import PeerLost, UserError
from rnnlm_jax.core.warning_log import recording_warnings

Value = TypeVar("Value")

_QUIET_FLAGS = ("-q", "--quiet")


class Shown(Exception):
    """A command has printed what a flag such as --cfg asked for, and ends well without running."""


def run_command(command: Callable[[list[str]], None], help_text: str, arguments: list[str] | None) -> int:
    """Run `command` on the arguments (default: the process's) and return the exit status."""
    if arguments is not None:
        return _status_of(command, help_text, arguments)
    go_on_in_a_child_under_ulimit()
    # Python's last collections would walk all that JAX has built, to free memory that is about to go.
    atexit.register(gc.freeze)
    _remove_damaged_programs()
    with reporting_cgroup_kill():
        return _status_of(command, help_text, sys.argv[1:])


@recording_warnings()
def _status_of(command: Callable[[list[str]], None], help_text: str, arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(help_text)
        return 0
    if "--version" in arguments:
        from importlib.metadata import version

        print(f"rnnlm-jax {version('rnnlm-jax')}")
        return 0
    quiet = any(flag in arguments for flag in _QUIET_FLAGS)
    arguments = [argument for argument in arguments if argument not in _QUIET_FLAGS]
    # N-best lists make millions of small objects, which the default setting would scan again and again.
    gc.set_threshold(1_000_000)
    logger = logging.getLogger("rnnlm_jax")
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        for argument in arguments:
            if argument.endswith("\r"):
                raise UserError(
                    f"The argument {argument!r} ends with a carriage return, as in a script with Windows "
                    "line ends. Save the script with LF."
                )
        # JAX reads these when it is imported. Without the second, it caches next to nothing on a CPU.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("compiled")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        with redirect_stderr(io.StringIO()) if quiet else nullcontext(), suppress(Shown):
            command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except PeerLost as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        # At a normal exit, JAX would wait for the process that has gone, and then abort.
        os._exit(1)
    except Exception as error:
        if is_out_of_memory(error.__cause__ if isinstance(error, UserError) else error):
            message = out_of_memory_message()
        elif isinstance(error, UserError):
            message = f"error: {error}"
        elif isinstance(error, OSError):
            message = f"error: {error}. Check the path, its permissions and the free disk space."
        else:
            raise
        print(_printable(message), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def _printable(message: str) -> str:
    """A user's control characters are shown as escapes, and so cannot move the terminal's cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], message)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable(super().format(record))


def _remove_damaged_programs() -> None:
    """JAX warns of a damaged entry in its cache and compiles again, but keeps the entry unless it is gone."""
    show = warnings.showwarning

    def on_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        damaged = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(message))
        if not damaged:
            return show(message, *details, **more)
        for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{damaged[1]}-*"):
            with suppress(OSError):
                entry.unlink()

    warnings.showwarning = on_warning


def given(value: Value | None, usage: str) -> Value:
    """The `value` of a required key. `usage` shows how to give it, such as `lm=MODEL`."""
    if value is None:
        raise UserError(f"{usage} is missing. Add it; see --help.")
    return value


def part_of(keys: Any, kind: type[Value]) -> Value:
    """An instance of the dataclass `kind`, with its fields taken from `keys`."""
    return kind(**{field.name: getattr(keys, field.name) for field in fields(cast(Any, kind))})


def process_start() -> float:
    """When this process began, on the clock of `time.monotonic()`."""
    import psutil

    began = psutil.Process().create_time()
    if sys.platform == "linux":
        # Linux gives the boot time in whole seconds only, so compare times since the boot.
        return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - (began - psutil.boot_time()))
    return time.monotonic() - (time.time() - began)
