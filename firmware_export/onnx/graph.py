"""A builder of ONNX graphs, which also translates formulas into operators."""

import ast
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.libraries import onnx_messages
from edgeevo.firmware_export.formulas import formula, untranslatable

Tensor: TypeAlias = str  # its name in the graph
Integers: TypeAlias = int | list[int]

proto = onnx_messages()
FLOAT, INT32, INT64 = map(proto.TensorProto.DataType.Value, ("FLOAT", "INT32", "INT64"))

_OPERATORS = {
    ast.Add: "Add",
    ast.Sub: "Sub",
    ast.Mult: "Mul",
    ast.Div: "Div",
    ast.Lt: "Less",
    ast.LtE: "LessOrEqual",
    ast.Eq: "Equal",
    ast.GtE: "GreaterOrEqual",
    ast.Gt: "Greater",
}


class OnnxGraph:
    """The operators and constants of a graph, in the order in which they were added."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []  # of NodeProto
        self.constants: list[Any] = []  # of TensorProto
        self._known: dict[object, Tensor] = {}

    def add(self, operator: str, *inputs: Tensor, name: str = "", **attributes: Integers) -> Tensor:
        """Add an operator, and return its output."""
        output = name or f"{operator.lower()}_{len(self.nodes)}"
        node = proto.NodeProto(op_type=operator, input=inputs, output=[output])
        for key, value in sorted(attributes.items()):
            if isinstance(value, int):
                node.attribute.add(name=key, type="INT", i=value)
            else:
                node.attribute.add(name=key, type="INTS", ints=value)
        self.nodes.append(node)
        return output

    def floats(self, values: ArrayLike) -> Tensor:
        """Return a float32 constant."""
        return self._constant(np.asarray(values, "<f4"), FLOAT)

    def integers(self, values: ArrayLike) -> Tensor:
        """Return an int64 constant."""
        return self._constant(np.asarray(values, "<i8"), INT64)

    def as_floats(self, tensor: Tensor) -> Tensor:
        """Return the tensor cast to float32."""
        return self.add("Cast", tensor, to=FLOAT)

    def as_integers(self, tensor: Tensor) -> Tensor:
        """Return the tensor cast to int64."""
        return self.add("Cast", tensor, to=INT64)

    def columns(self, matrix: Tensor, indices: list[int], width: int) -> Tensor:
        """Return `matrix[:, indices]` of a matrix that has `width` columns."""
        if len(indices) == width and indices == list(range(width)):
            return matrix
        return self.add("Gather", matrix, self.integers(indices), axis=1)

    def join(self, matrices: list[Tensor]) -> Tensor:
        """Return the matrices concatenated side by side."""
        return matrices[0] if len(matrices) == 1 else self.add("Concat", *matrices, axis=1)

    def call(self, function: str, *arguments: Tensor) -> Tensor:
        """Apply an activation or another formula element by element."""
        if function == "where":
            return self.add("Where", *arguments)
        if function == "truncate":
            return self.as_floats(self.add("Cast", *arguments, to=INT32))
        if function == "clamp":  # two operators for the formula's four; Clip takes only scalars
            value, low, high = arguments
            return self.add("Min", self.add("Max", value, low), high)
        parameters, assignments, result, _ = formula(function)
        variables = dict(zip(parameters, arguments, strict=True))
        for variable, expression in assignments:
            variables[variable] = self.translate(expression, variables)
        return self.translate(result, variables)

    def translate(self, code: ast.expr, variables: Mapping[str, Tensor]) -> Tensor:
        """Add the operators of a formula's expression, and return its result."""
        match code:
            case ast.Constant(float(value)):
                return self.floats(value)
            case ast.Name(variable):
                return variables[variable]
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                operands = (self.translate(side, variables) for side in (left, right))
                return self.add(_OPERATORS[type(sign)], *operands)
            case ast.Call(ast.Name(function), arguments, []):
                return self.call(function, *(self.translate(a, variables) for a in arguments))
        raise untranslatable(code)

    def _constant(self, array: np.ndarray, kind: int) -> Tensor:
        key = _, shape, data = kind, array.shape, array.tobytes()
        if key not in self._known:
            name = self._known[key] = f"constant_{len(self.constants)}"
            self.constants.append(
                proto.TensorProto(name=name, data_type=kind, dims=shape, raw_data=data)
            )
        return self._known[key]
