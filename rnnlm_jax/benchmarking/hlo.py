"""Counting what one run of an optimised XLA program does, from its text."""

import math
import re
from collections import Counter

COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
# These only name memory that is there already.
_FREE = ("bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple")
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", re.MULTILINE)
_ARRAY = re.compile(r"%(\S+) = (\w+)\[([\d,]*)\]")
_OPCODE = re.compile(r" = .*? ([a-z][\w-]*)\(")


def count_launches(program: str) -> Counter[str]:
    """How often each kind of instruction runs as a kernel, a library call, a copy or a collective."""
    return Counter(opcode for opcode, _ in _launches(program))


def received_bytes(program: str, devices: int) -> int:
    """What one device receives in collectives over all `devices`, by algorithms that send the least."""
    types = {name: (kind, shape) for name, kind, shape in _ARRAY.findall(program)}
    others = (devices - 1) / devices
    # As multiples of the operands. An all-reduce is a reduce-scatter and then an all-gather.
    factors = {"all-gather": devices - 1, "all-reduce": 2 * others, "collective-permute": 1}
    total = 0.0
    for opcode, line in _launches(program):
        if opcode in COLLECTIVES:
            operands = re.findall(r"%([\w.-]+)", re.findall(rf" {opcode}(?:-start)?\((.*?)\)", line)[0])
            total += factors.get(opcode, others) * sum(_bytes(*types[name]) for name in operands)
    return round(total)


def _bytes(kind: str, shape: str) -> int:
    bits = 8 if kind == "pred" else int(re.findall(r"\d+", kind)[0])
    return bits * math.prod(int(size) for size in shape.split(",") if size) // 8


def _launches(program: str) -> list[tuple[str, str]]:
    """The opcode and the line of each launch, with a loop's repeated for each round."""
    computations = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}

    def called(line: str) -> list[tuple[str, str]]:
        return listed(re.findall(r"(?:body|calls|to_apply)=%([\w.-]+)", line)[0])

    def listed(name: str) -> list[tuple[str, str]]:
        launches = []
        for line in bodies[name].splitlines():
            opcode = _OPCODE.findall(line)[0]
            if opcode == "while":
                launches += called(line) * int(re.findall(r'"known_trip_count":\{"n":"(\d+)"', line)[0])
            elif opcode in ("call", "async-start"):
                launches += called(line)
            elif opcode not in _FREE and not opcode.endswith("-done"):
                launches.append((opcode.removesuffix("-start"), line))
        return launches

    return listed(next(name for is_entry, name, _ in computations if is_entry))
