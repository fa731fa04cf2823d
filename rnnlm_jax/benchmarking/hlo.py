"""Counting what one run of an optimised XLA program does, from its text."""

import re
from collections import Counter

COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
# These only name memory that is there already.
_FREE = ("bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_OPCODE = re.compile(r" = .*? ([a-z][\w-]*)\(")


def count_launches(program: str) -> Counter[str]:
    """How often each kind of instruction runs as a kernel, a library call, a copy or a collective."""
    computations = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}

    def called(line: str) -> Counter[str]:
        return count(re.findall(r"(?:body|calls|to_apply)=%([\w.-]+)", line)[0])

    def count(name: str) -> Counter[str]:
        launches: Counter[str] = Counter()
        for line in bodies[name].splitlines():
            opcode = _OPCODE.findall(line)[0]
            if opcode == "while":
                trips = int(re.findall(r'"known_trip_count":\{"n":"(\d+)"', line)[0])
                launches.update({kind: trips * times for kind, times in called(line).items()})
            elif opcode in ("call", "async-start"):
                launches += called(line)
            elif opcode not in _FREE and not opcode.endswith("-done"):
                launches[opcode.removesuffix("-start")] += 1
        return launches

    return count(next(name for is_entry, name, _ in computations if is_entry))
