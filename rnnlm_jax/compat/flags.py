"""rnnlm's command line. A flag that would have no effect is refused, unless rnnlm ignores it too."""

import argparse
import math
from typing import Any, NoReturn

from rnnlm_jax.core.errors import UserError

Flags = argparse.Namespace

# The learning rate that rnnlm starts with, which stands for our default rates.
ALPHA = 0.1
_FILES = ("train", "valid", "test", "rnnlm", "lm-prob", "write-compressed")
_SWITCHES = ("independent", "old-classes", "binary", "nbest", "one-iter")
# Each has its type, its least and greatest value, and rnnlm's default.
_NUMBERS: dict[str, tuple[type, float, float, Any]] = {
    "hidden": (int, 1, 1_000_000, 30),
    "class": (int, 1, math.inf, 100),
    "bptt": (int, 0, 2048, 0),
    "bptt-block": (int, 1, 2048, 10),
    "direct": (int, 0, 2000, 0),
    "direct-order": (int, 1, 20, 3),
    "rand-seed": (int, 0, 2**32 - 1, 1),
    "max-iter": (int, 1, math.inf, 100),
    "min-improvement": (float, 1, 2, 1.003),
    "lambda": (float, 0, 1, 0.75),
    "dynamic": (float, 0, 1000, 0.0),
    "gen": (int, 0, math.inf, 0),
    "debug": (int, 0, math.inf, 1),
    "alpha": (float, 1e-9, 100, ALPHA),
    "threads": (int, 1, math.inf, 1),
    "compress": (int, 1, 8, 0),
    "kmean": (int, 0, 1000, 0),
}
_NEEDS = {
    "valid": "train",
    "one-iter": "train",
    "max-iter": "train",
    "min-improvement": "train",
    "nbest": "test",
    "lm-prob": "test",
    "dynamic": "test",
    "lambda": "lm-prob",
    "compress": "write-compressed",
    "write-compressed": "compress",
    "kmean": "compress",
}
_OTHER_OPTIMIZER = "training uses another optimiser, which rnnlm-train sets with"
_REFUSED = {
    "-beta": f"{_OTHER_OPTIMIZER} optimizer.weight_decay",
    "-gradient-cutoff": f"{_OTHER_OPTIMIZER} optimizer.clip",
    "-compression": "there is no compression layer",
    "-anti-kasparek": "the model is saved after each pass that improves it",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See rnnlm-compat --help.")


def read_flags(arguments: list[str]) -> Flags:
    """Parse the flags into attributes with underscores. `given` has the names of those that were typed."""
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    for name in _FILES:
        parser.add_argument(f"-{name}")
    for name in _SWITCHES:
        parser.add_argument(f"-{name}", action="store_true")
    for name, (kind, *_) in _NUMBERS.items():
        parser.add_argument(f"-{name}", type=kind)
    _check_names(arguments)
    typed = {name.replace("_", "-"): value for name, value in vars(parser.parse_args(arguments)).items()}
    for name, (_, least, most, _) in _NUMBERS.items():
        if not least <= typed.get(name, least) <= most:
            limit = "" if most == math.inf else f" and at most {most:,}"
            raise UserError(f"-{name} {typed[name]} is not valid: it must be at least {least}{limit}.")
    _check_together(typed)
    defaults = dict.fromkeys((*_FILES, *_SWITCHES)) | {
        name: default for name, (*_, default) in _NUMBERS.items()
    }
    return Flags(
        given=set(typed), **{name.replace("-", "_"): value for name, value in (defaults | typed).items()}
    )


def _check_names(arguments: list[str]) -> None:
    """Refuse unknown and repeated flags. argparse would accept a prefix, and keep the last of two."""
    flags = [
        argument for argument in arguments if argument[:1] == "-" and argument[1:].lstrip("-")[:1].isalpha()
    ]
    for flag in flags:
        if flag[1:] not in (*_FILES, *_SWITCHES, *_NUMBERS):
            reason = _REFUSED.get(flag, "rnnlm-compat --help lists the flags that can")
            raise UserError(f"{flag} cannot be honoured: {reason}. Leave it out.")
        if flags.count(flag) > 1:
            raise UserError(f"{flag} is given twice. Leave one out.")


def _check_together(typed: dict[str, Any]) -> None:
    if "rnnlm" not in typed or not any(map(typed.get, ("train", "test", "gen", "compress"))):
        raise UserError("Give -rnnlm MODEL, and -train, -test or -gen. See rnnlm-compat --help.")
    for name, needed in _NEEDS.items():
        if name in typed and needed not in typed:
            raise UserError(f"-{name} has no effect without -{needed}. Add that, or leave it out.")
    if "train" in typed and "valid" not in typed and "one-iter" not in typed:
        raise UserError("-train needs -valid FILE, or -one-iter.")
    for flag, overridden in (("nbest", "dynamic"), ("one-iter", "max-iter"), ("one-iter", "min-improvement")):
        if typed.get(flag) and typed.get(overridden):
            raise UserError(f"-{overridden} has no effect with -{flag}. Leave one out.")
