"""What every command shares: help, logging, and the boundary where errors become exit statuses."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar, cast

from rnnlm_jax.errors import PeerLost, UserError
from rnnlm_jax.files import cache_folder

Value = TypeVar("Value")


def run_command(command: Callable[[list[str]], None], help_text: str, arguments: list[str] | None) -> int:
    """Run `command` on the arguments (default: the process's) and return the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Python's last collections would walk all that JAX has built, to free memory that is about to go.
        atexit.register(gc.freeze)
    if {"-h", "--help"} & set(arguments):
        print(help_text)
        return 0
    # N-best lists make millions of small objects, which the default setting would scan again and again.
    gc.set_threshold(1_000_000)
    logger, handler = logging.getLogger("rnnlm_jax"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        # JAX reads these when it is imported. Without the second, it caches next to nothing on a CPU.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("compiled")))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except PeerLost as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        # At a normal exit, JAX would wait for the process that has gone, and then abort.
        os._exit(1)
    except OSError as error:
        print(f"error: {error}. Check the path, its permissions and the free disk space.", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "signal_number", signal.SIGINT)
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0


def given(value: Value | None, usage: str) -> Value:
    if value is None:
        raise UserError(f"{usage} is missing. Add it; see --help.")
    return value


def part_of(keys: Any, kind: type[Value]) -> Value:
    """Those `keys` that are fields of the dataclass `kind`."""
    return kind(**{part.name: getattr(keys, part.name) for part in fields(cast(Any, kind))})


def process_start() -> float:
    """When this process began, on the clock of `time.monotonic()`."""
    import psutil

    began = psutil.Process().create_time()
    if sys.platform == "linux":
        # Linux gives the boot time in whole seconds only, so compare times since the boot.
        return time.monotonic() - (time.clock_gettime(time.CLOCK_BOOTTIME) - (began - psutil.boot_time()))
    return time.monotonic() - (time.time() - began)
