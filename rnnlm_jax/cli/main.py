"""What every command shares: help, logging, settings, and turning errors into exit statuses."""

import atexit
import gc
import io
import logging
import os
import re
import signal
import sys
from contextlib import nullcontext, redirect_stderr
from functools import partial
from types import SimpleNamespace

from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.help import help_text
from rnnlm_jax.core.cache import cache_folder, trim_cache
from rnnlm_jax.core.errors import PeerLost, UserError
from rnnlm_jax.core.keys import from_keys
from rnnlm_jax.core.warning_log import recording_warnings
from rnnlm_jax.store.output import lasting_folder

_QUIET_FLAGS = ("-q", "--quiet")
# Libraries report a lack of memory in many ways.
_OUT_OF_MEMORY = re.compile("MemoryError|RESOURCE_EXHAUSTED|Out of memory|bad_alloc|Cannot allocate memory")


@recording_warnings()
def main(command: str, arguments: list[str] | None = None) -> int:
    """Run `rnnlm-COMMAND` on the arguments, which by default are the process's. Returns the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Python's last collections would walk all that JAX has built, to free memory that is about to go.
        atexit.register(gc.freeze)
    if {"-h", "--help"} & set(arguments):
        print(help_text(command))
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
        trim_cache()
        with redirect_stderr(io.StringIO()) if quiet else nullcontext():
            _run(command, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except PeerLost as error:
        print(f"error: {error}", file=sys.stderr, flush=True)
        # At a normal exit, JAX would wait for the process that has gone, and then abort.
        os._exit(1)
    except Exception as error:
        if _OUT_OF_MEMORY.search(repr(error.__cause__ if isinstance(error, UserError) else error)):
            message = (
                "error: Out of memory. Raise any limit on it, or give the command a smaller model or text."
            )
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


def _run(command: str, arguments: list[str]) -> None:
    module = COMMANDS[command].module
    if not hasattr(module, "Keys"):
        return module.run(arguments)
    # Hydra takes a fifth of a second to import, which --help and rnnlm-compat do without.
    from rnnlm_jax.cli.composition import show
    from rnnlm_jax.cli.given_keys import given_keys, is_sweep
    from rnnlm_jax.cli.presets import settings_of

    line = read_command_line(command, arguments)
    given = given_keys(line)
    if is_sweep(line, given):
        from rnnlm_jax.cli.sweep import sweep  # Its report needs Matplotlib, which is slow to import.

        return sweep(line, given)
    if hasattr(module, "run_lists"):
        return module.run_lists(line, given)
    composed = settings_of(line, given)
    if line.shown:
        return show(line, composed, composed.values)
    keys = from_keys(module.Keys, composed.values)
    # Most commands read their input before they make their folder.
    lasting_folder(keys.out, command)
    try:
        module.run(keys)
    except UserError as error:
        for key, typed in given.items() if COMMANDS[command].sweeps else ():
            is_list = "," in typed and key in line.keys and not (line.keys[key].is_list or typed[0] == "[")
            if is_list and typed in str(error):
                raise UserError(f"{error} To sweep over the values of {key}={typed}, add -m.") from error
        raise


def _printable(message: str) -> str:
    """A user's control characters are shown as escapes, and so cannot move the terminal's cursor."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], message)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable(super().format(record))


# The entry points in pyproject.toml.
scripts = SimpleNamespace(**{command: partial(main, command) for command in COMMANDS})
