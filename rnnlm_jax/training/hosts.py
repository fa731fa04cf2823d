"""Several processes in one run: keeping their decisions the same.

Every process runs the same code and must reach each of these calls in the same order. Process 0 *leads*:
it alone writes files and logs. With one process, nothing is sent.
"""

import json
import logging
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rnnlm_jax.core.errors import PeerLost, UserError

Value = TypeVar("Value")

_MESSAGE_BYTES = 256
# NFS remembers for up to a minute that it did not find a name.
_STALE_SECONDS = 70.0
# What Gloo and NCCL say when the other end has gone.
_PEER_GONE = "closed by|reset by peer|broken pipe|connection refused|remote process exited"


def connect(devices: Sequence[Any]) -> None:
    """Call this while all processes are at the same point, before other collectives among these `devices`.

    Gloo connects in the first collective of each set of devices, and waits only 30 seconds for the last.
    """
    if jax.process_count() > 1:
        _gather_bytes(bytes(_MESSAGE_BYTES), devices)


def leads() -> bool:
    return jax.process_index() == 0


def share(value: Value) -> list[Value]:
    """Every process's `value`, which is sent as JSON, in the order of their numbers."""
    if jax.process_count() == 1:
        return [value]
    message = json.dumps(value).encode()
    size = _MESSAGE_BYTES
    while True:
        rows = _gather_bytes((len(message).to_bytes(4) + message).ljust(size)[:size], jax.devices())
        longest = 4 + max(int.from_bytes(row[:4]) for row in rows)
        if longest <= size:
            return [json.loads(row[4:]) for row in rows]
        size = 1 << longest.bit_length()


@contextmanager
def together() -> Iterator[None]:
    """If the block fails on one process, it fails on all, so that none is left waiting."""
    try:
        yield
    except (UserError, OSError) as error:
        share(str(error))
        raise
    nothing: str | None = None
    for number, failure in enumerate(share(nothing)):
        if failure is not None:
            raise UserError(f"Process {number}: {failure}")


def require_same(settings: dict[str, Any]) -> None:
    first, *others = share(settings)
    if differing := [key for key in first if any(other.get(key) != first[key] for other in others)]:
        raise UserError(
            f"The processes differ in {', '.join(differing)}. Give each the same command and texts."
        )


def processes_on_this_host() -> int:
    return share(socket.gethostname()).count(socket.gethostname())


def require_visible(path: Path) -> None:
    """Wait until every host sees this file of the leader's."""
    deadline = time.monotonic() + _STALE_SECONDS
    with together():
        while not path.exists():
            if time.monotonic() > deadline:
                raise UserError(
                    f"{socket.gethostname()} cannot see {path}. Put out= on a file system that all share."
                )
            time.sleep(0.5)


def on_leader(action: Callable[[], Value]) -> Value:
    """Only the leader acts, and all get its result."""
    with together():
        result: Any = action() if leads() else None
    return share(result)[0]


@contextmanager
def as_one_of_several() -> Iterator[None]:
    """Keep all but the leader quiet, and explain a failed collective."""
    logger = logging.getLogger("rnnlm_jax")
    level = logger.level
    several = jax.process_count() > 1
    if not leads():
        logger.setLevel(logging.ERROR)
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if several and re.search("gloo|nccl", str(error), re.IGNORECASE):
            raise PeerLost(explain_failed_collective(str(error))) from error
        raise
    finally:
        logger.setLevel(level)


def explain_failed_collective(cause: str) -> str:
    what = (
        "Another process of this run has stopped or cannot be reached"
        if re.search(_PEER_GONE, cause, re.IGNORECASE)
        else "The processes of this run failed to communicate"
    )
    return (
        f"{what}. The last checkpoint is kept: start all processes again with resume=true. The cause:\n"
        f"{cause.strip()}"
    )


@cache
def _gatherer(devices: tuple[Any, ...]) -> tuple[NamedSharding, Any]:
    # Not process_allgather, which needs every process to have as many devices.
    mesh = Mesh(np.array(devices), ("devices",))
    gather = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("devices")), gather


def _gather_bytes(message: bytes, devices: Sequence[Any]) -> list[bytes]:
    sharding, gather = _gatherer(tuple(devices))
    row = np.frombuffer(message, np.uint8)[None]
    rows = gather(jax.make_array_from_callback((len(devices), len(message)), sharding, lambda _: row))
    by_process = {d.process_index: row.tobytes() for d, row in zip(devices, np.asarray(rows), strict=True)}
    return [by_process[number] for number in sorted(by_process)]
