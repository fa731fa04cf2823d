"""The `rnnlm-experiment` command that gives a configuration."""

import os
import re
import shlex
from dataclasses import asdict

from rnnlm_jax.core.keys import flattened
from rnnlm_jax.core.typed_values import as_typed
from rnnlm_jax.experiment.config import TRAINING_SECTIONS, ExperimentConfig

# translator=tuple gives these other defaults on the command line.
_SET_BY_TUPLES = ("model.name", "model.hidden", "model.embedding", "model.order", "model.classes")


def command_line(config: ExperimentConfig) -> str:
    """For a shell. It names no task or recipe, but what they set, since their files may change."""
    defaults = dict(flattened(asdict(ExperimentConfig())))
    arguments = ["rnnlm-experiment", "task=custom"]
    for key, value in flattened(asdict(config)):
        if config.network is not None and key.partition(".")[0] in TRAINING_SECTIONS:
            continue
        is_default = key in defaults and value == defaults[key]
        if not is_default or key == "seed" or (config.by_tuples and key in _SET_BY_TUPLES):
            arguments.append(f"{key}={as_typed(value)}")
    return " ".join(map(_for_shell, arguments))


def _for_shell(argument: str) -> str:
    if argument.isprintable():
        return shlex.quote(argument)
    # A page cannot show a tab, or bytes that are not UTF-8, so that they can be copied.
    plain = re.sub(rb"[^\w /=.,-]", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(argument))
    return f"$'{plain.decode()}'"
