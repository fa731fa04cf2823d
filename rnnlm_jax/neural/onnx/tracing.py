"""A JAX function as ONNX operators, so that each cell's formula is written once, be it ours or a user's."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.onnx.graph import Graph, Value, element_type

_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("abs", "add", "div", "erf", "exp", "log", "max", "min")},
    **{name: name.capitalize() for name in ("mul", "neg", "pow", "sign", "sqrt", "sub", "tanh", "not")},
    **{"logistic": "Sigmoid", "eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less"},
    **{"le": "LessOrEqual", "add_any": "Add"},
    **dict.fromkeys(("copy", "stop_gradient"), "Identity"),
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint")
# A prime above any layer's size stands for the batch's. With a symbolic size, JAX would slice by gathering.
_BATCH = 1_000_003
_TO_THE_END = np.iinfo(np.int64).max


def traced(graph: Graph, function: Callable[..., Any], inputs: Sequence[tuple[str, int]]) -> list[Value]:
    """Add the `function` of float32 matrices [batch, columns], each given by its name and its columns."""
    shapes = [jax.ShapeDtypeStruct((_BATCH, columns), np.float32) for _, columns in inputs]
    # Without jit, a scan is unrolled.
    with jax.disable_jit():
        program = jax.make_jaxpr(function)(*shapes)
    names = [name for name, _ in inputs]
    return _Translator(graph, graph.Shape(names[0], end=1)).run(program, names)


class _Translator:
    def __init__(self, graph: Graph, batch: str) -> None:
        self._graph, self._batch = graph, batch

    def run(self, program: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variables: Sequence[Any]) -> list[Value]:
            return [
                np.asarray(one.val, one.aval.dtype) if hasattr(one, "val") else values[one]
                for one in variables
            ]

        for equation in jaxpr.eqns:
            results = self._equation(equation, *read(equation.invars))
            values.update(
                zip(equation.outvars, results if isinstance(results, list) else [results], strict=True)
            )
        return read(jaxpr.outvars)

    def _equation(self, equation: Any, *inputs: Value) -> Any:
        graph, name, params = self._graph, equation.primitive.name, equation.params
        before, after = [one.aval for one in equation.invars], equation.outvars[0].aval
        match name:
            case _ if name in _ELEMENTWISE:
                return getattr(graph, _ELEMENTWISE[name])(*inputs)
            case _ if name in _REDUCTIONS:
                return getattr(graph, _REDUCTIONS[name])(inputs[0], params["axes"], keepdims=0)
            case _ if name in _CALLS:
                return self.run(params.get("call_jaxpr") or params["jaxpr"], inputs)
            case "square" | "integer_pow":
                return graph.Pow(inputs[0], np.asarray(params.get("y", 2), after.dtype))
            case "rsqrt":
                return graph.Reciprocal(graph.Sqrt(inputs[0]))
            case "log1p":
                return graph.Log(graph.Add(inputs[0], 1.0))
            case "expm1":
                return graph.Sub(graph.Exp(inputs[0]), 1.0)
            case "ne":
                return graph.Not(graph.Equal(*inputs))
            case "select_n" if before[0].dtype == bool:
                return graph.Where(inputs[0], inputs[2], inputs[1])
            case "convert_element_type":
                return graph.Cast(inputs[0], to=element_type(after.dtype))
            case "dot_general" if before[1].ndim == 2 and params["dimension_numbers"] == (
                ((before[0].ndim - 1,), (0,)),
                ((), ()),
            ):
                return graph.MatMul(*inputs)
            case "transpose":
                return graph.Transpose(inputs[0], perm=params["permutation"])
            case "reshape" | "squeeze" if not params.get("dimensions") or name == "squeeze":
                sizes = [size if size % _BATCH or not size else -1 for size in after.shape]
                return graph.Reshape(inputs[0], np.array(sizes, np.int64))
            case "broadcast_in_dim":
                new = [axis for axis in range(after.ndim) if axis not in params["broadcast_dimensions"]]
                value = graph.Unsqueeze(inputs[0], new) if new else inputs[0]
                if [after.shape[axis] for axis in params["broadcast_dimensions"]] == list(
                    before[0].shape
                ) and all(after.shape[axis] == 1 for axis in new):
                    return value
                shape = (self._batch if size == _BATCH else [size] for size in after.shape)
                return graph.Expand(value, graph.Concat(*shape, axis=0))
            case "concatenate":
                return graph.Concat(*inputs, axis=params["dimension"])
            case "stack":
                axis = params["axis"]
                return graph.Concat(*(graph.Unsqueeze(one, [axis]) for one in inputs), axis=axis)
            case "split":
                sizes = params["sizes"]
                return graph.outputs(
                    len(sizes), "Split", inputs[0], np.array(sizes, np.int64), axis=params["axis"]
                )
            case "slice":
                ends = [_TO_THE_END if end == _BATCH else end for end in params["limit_indices"]]
                strides = params["strides"] or [1] * after.ndim
                return graph.Slice(inputs[0], params["start_indices"], ends, np.arange(after.ndim), strides)
        raise UserError(
            f"The network's cell uses JAX's {name} in a way that has no translation into ONNX here. Write it "
            "with other operations, or export the model as safetensors."
        )
