"""Building an ONNX graph, an operator at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

# A value's name in the graph, or a constant.
Value = Any
# A dimension may be named.
Shape = Sequence[int | str] | None


def element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """`graph.Add(a, b)` adds that operator and gives its output. Keywords are its attributes."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []

    def __getattr__(self, operator: str) -> Any:
        return lambda *inputs, **attributes: self.outputs(1, operator, *inputs, **attributes)[0]

    def outputs(self, number: int, operator: str, *inputs: Value, **attributes: Any) -> list[str]:
        names = [self._new_name() for _ in range(number)]
        self._nodes.append(helper.make_node(operator, list(map(self.named, inputs)), names, **attributes))
        return names

    def named(self, value: Value) -> str:
        """Python's whole numbers become int64, and its other numbers float32."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self._constants.append(numpy_helper.from_array(array, name := self._new_name()))
        return name

    def input(self, dtype: Any, shape: Shape, name: str = "") -> str:
        name = name or self._new_name()
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def inner(self) -> "Graph":
        """The body of a loop, which may use this graph's values."""
        return Graph(self._numbers)

    def scan(self, body: "Graph", results: Sequence[Value], carry: Value, *sequences: Value) -> list[str]:
        """Run the `body`, whose inputs are the carry and a slice of each sequence.

        Its `results` are the next carry, and any values to stack.
        """
        outputs = {self._new_name(): (result, None) for result in results}
        graph = body.finished(outputs)
        return self.outputs(
            len(results), "Scan", carry, *sequences, body=graph, num_scan_inputs=len(sequences)
        )

    def finished(self, outputs: Mapping[str, tuple[Value, Shape]]) -> GraphProto:
        """With those float32 `outputs`, by name."""
        declared = []
        for name, (value, shape) in outputs.items():
            self._nodes.append(helper.make_node("Identity", [self.named(value)], [name]))
            declared.append(helper.make_tensor_value_info(name, element_type(np.float32), shape))
        return helper.make_graph(self._nodes, self._new_name(), self._inputs, declared, self._constants)

    def _new_name(self) -> str:
        return f"v{next(self._numbers)}"
