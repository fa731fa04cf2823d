"""Warnings, and what was read of files of records. Both go to the log and into result.json.

A warning is given only where the result is right anyway.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger(__name__)

_given: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_fields: ContextVar[dict[str, str] | None] = ContextVar("fields", default=None)


def warn(message: str) -> None:
    """A command gives each one once, even if it reads a file twice."""
    given = _given.get()
    if given is None or message not in given:
        log.warning(message)
        if given is not None:
            given.append(message)


def note_field(text: str, field: str) -> None:
    """Record which `field` of its records is taken as that `text`."""
    fields = _fields.get()
    if fields is not None and fields.get(text) != field:
        log.info(f"{text}: reading {field}")
        fields[text] = field


@contextmanager
def recording_warnings() -> Iterator[None]:
    """Collect a command's or a public function's warnings. Calls inside it add to the same list."""
    given, fields = _given.get(), _fields.get()
    tokens = _given.set([] if given is None else given), _fields.set({} if fields is None else fields)
    try:
        yield
    finally:
        _given.reset(tokens[0])
        _fields.reset(tokens[1])


def recorded_warnings() -> list[str]:
    return list(_given.get() or ())


def recorded_fields() -> dict[str, str]:
    return dict(_fields.get() or {})
