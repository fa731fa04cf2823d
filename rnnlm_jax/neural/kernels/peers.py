"""How the CPU devices of one process meet inside a kernel, and read each other's buffers where they lie.

Between `meet` and `part`, `peer` gives another device's call. All devices must make their calls in one order,
so each call that meets must depend on the result of the one before.
"""

import os
import platform
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlm_jax.neural.kernels.call_frame import Call
from rnnlm_jax.neural.kernels.signatures import LINE_INTS
from rnnlm_jax.neural.kernels.vectors import (
    I32,
    I64,
    Builder,
    Span,
    Value,
    call_llvm,
    compiled,
    integer,
    ints,
    make_span,
    primitive,
)

# A wait is mostly short. Then a device lets others have its core, and at last it sleeps between looks.
_SPINS, _YIELDS = 2000, 20_000
_SLEEP_MICROSECONDS = 100
# After about an hour, a device has surely failed, and the others must not wait for ever.
_MOST_LOOKS = 30_000_000


@primitive(ints, integer, integer)
def _line_at(builder: Builder, low: Value, high: Value) -> Value:
    address = builder.add(builder.shl(high, I64(31)), low)
    return make_span(builder, builder.inttoptr(address, I32.as_pointer()), I64(LINE_INTS))


@primitive(integer, ints, integer)
def _fetch_and_add(builder: Builder, span: Value, addend: Value) -> Value:
    pointer = builder.extract_value(span, 0)
    return builder.sext(builder.atomic_rmw("add", pointer, builder.trunc(addend, I32), "seq_cst"), I64)


@primitive(integer, ints)
def _load_atomically(builder: Builder, span: Value) -> Value:
    return builder.sext(builder.load_atomic(builder.extract_value(span, 0), "acquire", 4), I64)


@primitive(types.void, integer)
def _wait(builder: Builder, looks: Value) -> None:
    def call_c(name: str, *arguments: Value) -> None:
        kind = ir.FunctionType(I32, [I32] * len(arguments))
        builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    if platform.machine() in ("x86_64", "AMD64"):
        call_llvm(builder, "x86.sse2.pause", ir.VoidType())
    if os.name == "posix":
        with builder.if_then(builder.icmp_signed(">", looks, I64(_SPINS))):
            call_c("sched_yield")
        with builder.if_then(builder.icmp_signed(">", looks, I64(_YIELDS))):
            call_c("usleep", I32(_SLEEP_MICROSECONDS))
        with builder.if_then(builder.icmp_signed(">", looks, I64(_MOST_LOOKS))):
            call_llvm(builder, "trap", ir.VoidType())


def _frame_in(builder: Builder, span: Value) -> Value:
    return builder.bitcast(builder.extract_value(span, 0), cgutils.voidptr_t.as_pointer())


@intrinsic
def _store_call(typing_context: Any, span: Any, call: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, arguments: Any) -> Value:
        builder.store(arguments[1], _frame_in(builder, arguments[0]))
        return context.get_dummy_value()

    return types.void(span, call), emit


@intrinsic
def _load_call_like(typing_context: Any, span: Any, call: Any) -> Any:
    return call(span, call), lambda _, builder, __, arguments: builder.load(_frame_in(builder, arguments[0]))


@compiled
def _line(call: Call, number: int) -> Span:
    """The first cache line is the barrier's. Each device's has its call and, two ints on, its next task."""
    return _line_at(call.address[0] + 4 * LINE_INTS * number, call.address[1])


@compiled
def part(call: Call) -> None:
    """Wait until all devices are here."""
    if call.devices > 1:
        arrivals = _line(call, 0)
        passes = arrivals + 1
        passed = _load_atomically(passes)
        if _fetch_and_add(arrivals, 1) == call.devices - 1:
            _fetch_and_add(arrivals, -call.devices)
            _fetch_and_add(passes, 1)
        looks = 0
        while _load_atomically(passes) == passed:
            looks += 1
            _wait(looks)


@compiled
def meet(call: Call) -> None:
    """Offer this call's buffers, and wait until all devices have."""
    if call.devices > 1:
        own = _line(call, 1 + call.device)
        _store_call(own, call)  # type: ignore[call-arg]
        own[2] = 0
        part(call)


@compiled
def peer(call: Call, device: int) -> Call:
    return _load_call_like(_line(call, 1 + device), call) if call.devices > 1 else call  # type: ignore[call-arg]


@compiled
def next_task(call: Call, device: int, last: int) -> int:
    """A number from 0 up, of that `device`'s tasks, which no other device gets. `last` is the one before."""
    return _fetch_and_add(_line(call, 1 + device) + 2, 1) if call.devices > 1 else last + 1
