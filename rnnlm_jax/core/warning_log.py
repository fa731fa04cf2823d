"""Warnings, which go to the log and into result.json. One is given only where the result is right anyway."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_given: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    """A command gives each one once, even if it reads a file twice."""
    given = _given.get()
    if given is None or message not in given:
        log.warning(message)
        if given is not None:
            given.append(message)


@contextmanager
def recording_warnings() -> Iterator[None]:
    """Collect a command's or a public function's warnings. Calls inside it add to the same list."""
    given = _given.get()
    token = _given.set([] if given is None else given)
    try:
        yield
    finally:
        _given.reset(token)


def recorded_warnings() -> list[str]:
    return list(_given.get() or ())
