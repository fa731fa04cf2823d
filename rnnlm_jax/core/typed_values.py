"""Settings' values as they are typed on a command line."""

import os
import re
from collections.abc import Sequence
from typing import Any

from rnnlm_jax.core.errors import UserError

_LIST_ITEM = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([^,]*?))\s*(?:,|$)""")
_IN_QUOTES = re.compile(r"""(['"])(.*)\1""", re.DOTALL)


def as_typed(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return f"[{','.join(_list_item(str(item)) for item in value)}]"
    return f'"{value}"' if _IN_QUOTES.fullmatch(str(value)) else str(value)


def unquoted(typed: str) -> str:
    """Hydra's users put quotes around a path, so one pair is taken off."""
    return inner[2] if (inner := _IN_QUOTES.fullmatch(typed)) else typed


def list_items(typed: str) -> list[str]:
    """From [A,B], A,B or one path. An item that holds a comma is typed in quotes."""
    inner = typed[1:-1] if typed[:1] + typed[-1:] == "[]" else typed
    return [typed] if os.path.lexists(typed) else list(filter(None, map("".join, _LIST_ITEM.findall(inner))))


def is_several_lists(typed: str) -> bool:
    """As `[2,3],[4,5]`, which only a sweep takes."""
    return bool(re.search(r"\],\s*\[", typed))


def _list_item(text: str) -> str:
    for written in (text, f"'{text}'", f'"{text}"'):
        # A later item's quote could close one that this item opens.
        if list_items(f"[{written},',',\",\"]") == [text, ",", ","]:
            return written
    raise UserError(f"A list cannot have the item {text!r}: it is empty, or has a comma and both quotes.")
