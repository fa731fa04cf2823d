"""XLA's call frame, as jaxlib/include/xla/ffi/api/c_api.h lays it out, and kernels' access to it by name."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm  # type: ignore[import-untyped]
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, models, register_model

from rnnlm_jax.neural.kernels import vectors
from rnnlm_jax.neural.kernels.signatures import FLOAT, FLOATS, INT, INTS, MATRIX, Signature
from rnnlm_jax.neural.kernels.vectors import F32, I32, I64, Builder, Value

# In compiled code: an object with each buffer of the kernel's signature as an attribute.
Call = Any

# The version that these offsets are from. XLA refuses a handler whose version it no longer supports.
API_MAJOR, API_MINOR = 0, 3
METADATA_EXTENSION = 1
# In bytes, by struct (without XLA_FFI_) and member.
OFFSETS = {
    ("CallFrame", "extension_start"): 8,
    ("CallFrame", "args.args"): 72,
    ("CallFrame", "rets.rets"): 112,
    ("Buffer", "data"): 24,
    ("Buffer", "dims"): 40,
    ("Metadata_Extension", "extension_base.type"): 8,
    ("Metadata_Extension", "metadata"): 24,
    ("Metadata", "api_version.major_version"): 24,
    ("Metadata", "api_version.minor_version"): 28,
    ("Metadata", "traits"): 32,
}
_POINTER = cgutils.voidptr_t
_NUMBA_TYPES = {
    INT: vectors.integer,
    FLOAT: vectors.real,
    INTS: vectors.ints,
    FLOATS: vectors.floats,
    MATRIX: vectors.floats,
}


class _CallType(types.Type):
    def __init__(self, signature: Signature) -> None:
        self.signature, self.buffers = signature, signature.operands | signature.results
        super().__init__(signature.name)


register_model(_CallType)(models.OpaqueModel)


def _member(builder: Builder, address: Value, struct: str, member: str, kind: Any = _POINTER) -> Value:
    return builder.bitcast(builder.gep(address, [I64(OFFSETS[struct, member])]), kind.as_pointer())


def _read(builder: Builder, pointer: Value) -> Value:
    """Load what does not change during a call, so that LLVM may keep it in a register."""
    value = builder.load(pointer)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@infer_getattr
class _BufferTypes(AttributeTemplate):
    key = _CallType

    def generic_resolve(self, value: Any, attr: str) -> Any:  # type: ignore[override]
        return _NUMBA_TYPES[value.buffers[attr]]


@lower_getattr_generic(_CallType)
def _buffer(context: Any, builder: Builder, call: _CallType, frame: Value, name: str) -> Value:
    """A scalar's value, or an array's elements as one span."""
    operands, results = call.signature.operands, call.signature.results
    member, names = ("args.args", operands) if name in operands else ("rets.rets", results)
    buffers = _read(builder, _member(builder, frame, "CallFrame", member, _POINTER.as_pointer()))
    buffer = _read(builder, builder.gep(buffers, [I64(list(names).index(name))]))
    dtype, rank = names[name]
    element = I32 if dtype == "int32" else F32
    data = _read(builder, _member(builder, buffer, "Buffer", "data", element.as_pointer()))
    if rank == 0:
        return builder.sext(_read(builder, data), I64) if element is I32 else _read(builder, data)
    dims = _read(builder, _member(builder, buffer, "Buffer", "dims", I64.as_pointer()))
    size = I64(1)
    for axis in range(rank):
        size = builder.mul(size, _read(builder, builder.gep(dims, [I64(axis)])))
    return vectors.make_span(builder, data, size)


def _answer_metadata_query(builder: Builder, frame: Value) -> Value:
    """Whether the call only asks for the handler's API version, as XLA's first does. If so, give it."""
    asked = cgutils.alloca_once_value(builder, cgutils.false_bit)
    extension = builder.load(_member(builder, frame, "CallFrame", "extension_start"))
    with builder.if_then(cgutils.is_not_null(builder, extension)):
        kind = builder.load(_member(builder, extension, "Metadata_Extension", "extension_base.type", I32))
        with builder.if_then(builder.icmp_signed("==", kind, I32(METADATA_EXTENSION))):
            metadata = builder.load(_member(builder, extension, "Metadata_Extension", "metadata"))
            answers = {"api_version.major_version": API_MAJOR, "api_version.minor_version": API_MINOR}
            for member, value in (answers | {"traits": 0}).items():
                builder.store(I32(value), _member(builder, metadata, "Metadata", member, I32))
            builder.store(cgutils.true_bit, asked)
    return builder.load(asked)


def compile_handler(signature: Signature, kernel: Callable[[Call], None]) -> llvm.ModuleRef:
    """A module in which the function named as the signature is an XLA_FFI_Handler that runs `kernel`."""
    call_type = _CallType(signature)
    dispatcher: Any = njit(types.void(call_type), **vectors.JIT_OPTIONS)(kernel)
    (result,) = dispatcher.overloads.values()

    # A cfunc's wrapper would report exceptions through Python and Numba's runtime. No kernel raises any.
    wrapper = ir.Module()
    handler = ir.Function(wrapper, ir.FunctionType(_POINTER, [_POINTER]), signature.name)
    builder, (frame,) = ir.IRBuilder(handler.append_basic_block()), handler.args
    with builder.if_then(builder.not_(_answer_metadata_query(builder, frame))):
        context = result.target_context
        callee = context.declare_function(wrapper, result.fndesc)
        context.call_conv.call_function(builder, callee, types.void, [call_type], [frame])
    builder.ret(_POINTER(None))  # no error

    module = llvm.parse_assembly(result.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(wrapper)))
    return module
