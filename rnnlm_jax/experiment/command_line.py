"""The `rnnlm-experiment` command that gives a configuration."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rnnlm_jax.experiment.config import TRAINING_SECTIONS, ExperimentConfig

# translator=tuple gives these other defaults on the command line.
_SET_BY_TUPLES = ("model.name", "model.hidden", "model.embedding", "model.order", "model.classes")


def command_line(config: ExperimentConfig) -> str:
    """For a shell. It names no task or recipe, but what they set, since their files may change."""
    defaults = dict(leaves(asdict(ExperimentConfig())))
    arguments = ["rnnlm-experiment", "task=custom"]
    for key, value in leaves(asdict(config)):
        if config.network is not None and key.partition(".")[0] in TRAINING_SECTIONS:
            continue
        is_default = key in defaults and value == defaults[key]
        if not is_default or key == "seed" or (config.by_tuples and key in _SET_BY_TUPLES):
            arguments.append(f"{key}={_typed(value)}")
    return " ".join(map(_for_shell, arguments))


def leaves(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(_list_item(str(item)) for item in value)}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    text = str(value)
    # One pair of quotes is taken off a value.
    return f"'{text}'" if re.fullmatch(r"""(['"]).*\1""", text) else text


def _list_item(text: str) -> str:
    if "," not in text and text == text.strip():
        return text
    return f'"{text}"' if "'" in text else f"'{text}'"


def _for_shell(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    # A page cannot show a tab, or bytes that are not UTF-8, so that they can be copied.
    plain = re.sub(rb"[^\w /=.,-]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(argument))
    return f"$'{plain.decode()}'"
