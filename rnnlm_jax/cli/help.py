"""--help, from a command's docstring and its settings."""

import textwrap

from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.core.keys import Key
from rnnlm_jax.core.settings import help_of
from rnnlm_jax.core.typed_values import as_typed

_FLAGS = """
flags:
  --config-name FILE, --config-dir FOLDER   take keys from YAML files
  --cfg job, --info                         print the keys, or their files too, and run nothing
  -q, --version                             print only errors on standard error; print the version

In place of a file, - is standard input, and out=- prints the results.
null restores a default that is automatic or none."""


def help_text(command: str) -> str:
    module = COMMANDS[command].module
    if not hasattr(module, "Keys"):
        return str(module.__doc__)
    lines = [
        textwrap.fill(
            f"  {name}={shown_default(key)}".ljust(33) + f" {meaning(name, key)}".replace("`", ""),
            120,
            subsequent_indent=34 * " ",
        )
        for name, key in COMMANDS[command].keys().items()
    ]
    return "\n".join([str(module.__doc__), "\nkeys, with their defaults:", *lines, _FLAGS])


def shown_default(key: Key) -> str:
    return "" if key.default in (None, {}, [], ()) else as_typed(key.default).removesuffix(".0")


def meaning(name: str, key: Key) -> str:
    further = (
        " By default, a new one under outputs/."
        if name == "out"
        else " Required."
        if key.rules.required
        else ""
    )
    return help_of(key.rules) + further
