"""The commands. Each module has its usage as its docstring, the class `Keys`, and `run(keys)`."""

from importlib import import_module
from typing import Any, NamedTuple

from rnnlm_jax.core.keys import Key, keys_of


class Command(NamedTuple):
    module_name: str
    sweeps: bool = False
    without: tuple[str, ...] = ()  # prefixes of keys that its settings have, and that it has no use for

    @property
    def module(self) -> Any:
        return import_module(f"{__name__}.{self.module_name}")

    def keys(self) -> dict[str, Key]:
        return {
            name: key
            for name, key in keys_of(self.module.Keys).items()
            if not f"{name}.".startswith(self.without)
        }


# By what follows `rnnlm-`. pyproject.toml has a line for each.
COMMANDS = {
    "train": Command("train", sweeps=True),
    "ngram": Command("ngram", sweeps=True),
    "mix": Command("mix"),
    "eval": Command("evaluate"),
    "sample": Command("sample"),
    "export": Command("export"),
    "metrics": Command("metrics"),
    "rescore": Command("rescore"),
    "tune": Command("tune"),
    "experiment": Command("experiment", sweeps=True),
    "translate": Command("translate"),
    "report": Command("report"),
    "bench": Command("bench", without=("data.", "init.", "vocabulary.")),
    "compat": Command("compat"),
}
