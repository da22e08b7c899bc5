"""Applies ONNX operators symbolically, to affine expressions. A constant is a numpy array."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto, defs, helper, numpy_helper, shape_inference
from scipy import sparse

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.firmware_export.importers.network_builder import Affine, NetworkBuilder, Tensor
from edgeevo.firmware_export.importers.onnx_attributes import (
    clip_bounds,
    reduced,
    reduced_axes,
    slices,
)
from edgeevo.firmware_export.importers.onnx_decisions import DECIDING, Decisions, Derived
from edgeevo.firmware_export.importers.unsupported import QUANTISED, WITHOUT_NORMALISATION

Value: TypeAlias = np.ndarray | Tensor | Derived

_ACTIVATIONS = {
    "Relu": "relu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Abs": "absolute",
}
_RESHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_MOVING = _RESHAPING | {"Transpose", "Gather", "Slice", "Split", "Expand"}
_QUANTISING_OPSET = 19  # the first for which onnx can evaluate these operators
_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_SHAPE_NUMBERS = 128  # an input with more is no shape, count or padding


class OnnxInterpreter:
    """Applies the operators of a graph one by one, adding nodes to a NetworkBuilder.

    Attributes:
        decisions: The scores that have been ranked or rounded so far.
    """

    def __init__(self, builder: NetworkBuilder, opset: int) -> None:
        self._builder, self._opset = builder, opset
        self._numbers = 0
        self.decisions = Decisions(builder, opset)

    def apply(self, node: NodeProto, inputs: list[Any]) -> list[Value]:
        """Return an operator's outputs. `inputs` has None for an omitted optional input.

        The message of an InputError completes a sentence that begins "Cannot hold the operator:".
        """
        results = self._results(node, inputs)
        for each in results:
            if isinstance(each, Tensor):
                self._numbers += max(len(each.sums), each.sums.weights.nnz)
            else:
                self._numbers += math.prod(each.shape)
        limits.require_within(
            "the size of all results so far", self._numbers, 0, limits.MODEL_NUMBERS
        )
        return results

    def _results(self, node: NodeProto, inputs: list[Any]) -> list[Value]:
        operator = node.op_type
        options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        varying = [each for each in inputs if isinstance(each, Tensor | Derived)]
        if node.domain not in ("", "ai.onnx"):
            raise InputError(f"it belongs to {node.domain!r}, not to standard ONNX")
        if not varying:
            return list(self._evaluate(node, inputs))
        first = varying[0]
        if operator in _MOVING and len(varying) == 1 and first is inputs[0]:
            moved = self._evaluate(node, [first.places, *inputs[1:]])
            return [first.rearranged(places) for places in moved]
        if operator == "Concat":
            _require_size([sum(math.prod(each.shape) for each in inputs)])
        if operator == "Where":
            return [_selected(*inputs)]
        if operator in DECIDING or any(isinstance(each, Derived) for each in varying):
            return [self.decisions.apply(node, options, *inputs)]
        assert isinstance(first, Tensor)

        if operator == "Dropout" or (operator == "Cast" and options["to"] in _FLOATS):
            return [first]
        if operator == "Concat":
            return [_concatenate(inputs, options["axis"])]
        if operator in _ACTIVATIONS:
            return [first._replace(sums=self._builder.activate(_ACTIVATIONS[operator], first.sums))]
        if operator in _ARITHMETIC:
            return [_ARITHMETIC[operator](self._builder, options, *inputs)]
        if operator == "QuantizeLinear":
            raise InputError(QUANTISED)
        if operator in ("Pow", "Sqrt"):
            raise InputError(
                f"it takes a power, as layer normalisation does. {WITHOUT_NORMALISATION}"
            )
        raise InputError(
            "a Policy is dense layers, constant scales, clips and activations. It can hold "
            + ", ".join(sorted({*_ARITHMETIC, *_ACTIVATIONS, *DECIDING}))
            + ", and what reshapes"
        )

    def _evaluate(self, node: NodeProto, inputs: list[Any]) -> list[np.ndarray]:
        from onnx.reference import ReferenceEvaluator

        if node.op_type in ("Loop", "Scan", "If"):
            raise InputError("a policy has no loops or branches. Export it for a batch of one")
        feed = {name: value for name, value in zip(node.input, inputs, strict=True) if name}
        for shape in self._shapes(node, feed):
            _require_size(shape)
        graph = helper.make_graph(
            [node],
            "constant",
            [helper.make_empty_tensor_value_info(name) for name in feed],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
        )
        least = _QUANTISING_OPSET if node.op_type in ("QuantizeLinear", "DequantizeLinear") else 0
        results = ReferenceEvaluator(graph, opsets={"": max(self._opset, least)}).run(None, feed)
        return [np.asarray(result) for result in results]

    def _shapes(self, node: NodeProto, feed: dict[str, np.ndarray]) -> list[list[int]]:
        """Infer the shapes of an operator's results. An unknown axis counts as 0."""
        types, small = {}, {}
        for name, value in feed.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            types[name] = helper.make_tensor_type_proto(kind, value.shape)
            if value.size <= _SHAPE_NUMBERS:
                small[name] = numpy_helper.from_array(value, name)
        schema = defs.get_schema(node.op_type, self._opset)
        opsets = [helper.make_opsetid("", self._opset)]
        found = shape_inference.infer_node_outputs(schema, node, types, small, opset_imports=opsets)
        return [[axis.dim_value for axis in each.tensor_type.shape.dim] for each in found.values()]


def _require_size(shape: Sequence[int]) -> None:
    limits.require_within("its size", math.prod(shape), 0, limits.OPERATOR_NUMBERS)


def _as_tensor(value: Tensor | np.ndarray) -> Tensor:
    """Return the value as a Tensor, also if it is a constant."""
    return value if isinstance(value, Tensor) else Tensor(Affine.constant(value), np.shape(value))


def _concatenate(inputs: list[Any], axis: int) -> Tensor:
    parts = [_as_tensor(each) for each in inputs]
    starts = np.cumsum([0, *(len(part.sums) for part in parts)])
    places = [start + part.places for start, part in zip(starts, parts, strict=False)]
    joined = Affine.join([part.sums for part in parts])
    return Tensor(joined, (len(joined),)).rearranged(np.concatenate(places, axis))


def _broadcast(*values: Any) -> list[Tensor]:
    """Broadcast the values against each other."""
    tensors = [_as_tensor(value) for value in values]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    _require_size(shape)
    return [tensor.rearranged(np.broadcast_to(tensor.places, shape)) for tensor in tensors]


def _with_constants(function: Callable[..., Affine], x: Any, *constants: Any) -> Tensor:
    """Apply `function(sums, *constants)` element by element."""
    if any(isinstance(each, Tensor) for each in constants):
        raise InputError(
            "it combines two values that both depend on the observation, as the gates of an LSTM "
            "or a GRU and the activations GELU and Mish do. Train a dense model with ReLU, tanh, "
            "ELU or swish. An input that masks actions needs 'mask' in its name"
        )
    x, *others = _broadcast(x, *map(np.asarray, constants))
    return Tensor(function(x.sums, *(other.sums.offset for other in others)), x.shape)


def _add(*terms: Any) -> Tensor:
    total, *others = _broadcast(*terms)
    for other in others:
        total = total._replace(sums=total.sums.plus(other.sums))
    return total


def _varying_first(a: Any, b: Any) -> tuple[Any, Any]:
    return (a, b) if isinstance(a, Tensor) else (b, a)


def _multiply(a: Any, b: Any) -> Tensor:
    return _with_constants(Affine.scaled, *_varying_first(a, b))


def _matrix_product(builder: NetworkBuilder, a: Any, b: Any) -> Tensor:
    if isinstance(b, Tensor) and not isinstance(a, Tensor):
        x = b.rearranged(np.swapaxes(b.places, -1, -2)) if len(b.shape) > 1 else b
        y = _matrix_product(builder, x, a.T)
        return y.rearranged(np.swapaxes(y.places, -1, -2)) if len(y.shape) > 1 else y
    if isinstance(b, Tensor) or b.ndim > 2:
        raise InputError("it multiplies by something other than one constant matrix")
    layer = sparse.csr_array(b.reshape(len(b), -1).T.astype(np.float64))
    rows = math.prod(a.shape[:-1])
    limits.require_within("its links", rows * layer.nnz, 0, limits.LINKS)
    _require_size([rows, layer.shape[0]])
    matrix = sparse.block_diag([layer] * rows, "csr")
    return Tensor(builder.mix(matrix, a.sums), (*a.shape[:-1], *b.shape[1:]))


def _gemm(
    builder: NetworkBuilder, options: dict[str, Any], a: Any, b: Any, c: Any = None
) -> Tensor:
    def turned(x: Any, option: str) -> Any:
        if not options.get(option):
            return x
        return x.rearranged(x.places.T) if isinstance(x, Tensor) else x.T

    product = _matrix_product(builder, turned(a, "transA"), turned(b, "transB"))
    product = _multiply(product, options.get("alpha", 1.0))
    if c is None:
        return product
    return _add(product, _multiply(_as_tensor(c), options.get("beta", 1.0)))


def _clip(builder: NetworkBuilder, options: dict[str, Any], x: Any, *bounds: Any) -> Tensor:
    return _with_constants(builder.clip, x, *clip_bounds(options, *bounds))


def _batch_norm(_: NetworkBuilder, options: dict[str, Any], x: Tensor, *statistics: Any) -> Tensor:
    by_channel = (-1, *[1] * (len(x.shape) - 2))
    scale, bias, mean, variance = (each.astype(float).reshape(by_channel) for each in statistics)
    gain = scale / np.sqrt(variance + options.get("epsilon", 1e-5))
    return _with_constants(Affine.scaled, x, gain, bias - mean * gain)


def _swish(builder: NetworkBuilder, options: dict[str, Any], x: Any, beta: Any = 1.0) -> Tensor:
    """Apply `x * sigmoid(beta * x)`. ONNX's own Swish calls beta `alpha`."""

    def swish(sums: Affine, gain: np.ndarray) -> Affine:
        return builder.activate("swish", sums.scaled(gain)).scaled(1 / gain)

    return _with_constants(swish, x, options.get("alpha", beta))


def _sum(builder: NetworkBuilder, options: dict[str, Any], x: Tensor, axes: Any = None) -> Tensor:
    axes = reduced_axes(options, x.shape, axes)
    groups = slices(x.shape, axes)
    places = np.broadcast_to(groups, x.shape).ravel(), x.places.ravel()
    sums = builder.mix(sparse.csr_array((np.ones(len(x.sums)), places)), x.sums)
    return Tensor(sums, reduced(axes, options, groups).shape)


def _mean(builder: NetworkBuilder, options: dict[str, Any], x: Tensor, axes: Any = None) -> Tensor:
    total = _sum(builder, options, x, axes)
    return _multiply(total, len(total.sums) / len(x.sums))


def _selected(condition: Any, if_true: Any, if_false: Any) -> Value:
    """Apply a Where whose condition is one constant, as a mask that allows every action is."""
    if not isinstance(condition, np.ndarray) or condition.all() != condition.any():
        raise InputError(
            "it selects by a condition. An input that masks actions needs 'mask' in its name"
        )
    shape = np.broadcast_shapes(condition.shape, if_true.shape, if_false.shape)
    _require_size(shape)
    picked = if_true if condition.all() else if_false
    if isinstance(picked, np.ndarray):
        return np.broadcast_to(picked, shape)
    return picked.rearranged(np.broadcast_to(picked.places, shape))  # type: ignore[no-any-return]


def _sign(builder: NetworkBuilder, sums: Affine) -> Affine:
    """Build ONNX's Sign, which is 0 at 0 where edgeevo's activation is 1."""
    up, down = (builder.activate("sign", sums.scaled(side)).scaled(side / 2) for side in (1, -1))
    return up.plus(down)


# Each takes the builder, the attributes, and the inputs. The defaults are the standard's.
_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "Gemm": _gemm,
    "MatMul": lambda net, _, a, b: _matrix_product(net, a, b),
    "Add": lambda _, __, a, b: _add(a, b),
    "Sum": lambda _, __, *terms: _add(*terms),
    "Sub": lambda _, __, a, b: _add(a, _multiply(_as_tensor(b), -1.0)),
    "Neg": lambda _, __, x: _multiply(x, -1.0),
    "Mul": lambda _, __, a, b: _multiply(a, b),
    "Div": lambda _, __, a, b: _with_constants(lambda x, by: x.scaled(1 / by), a, b),
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "BatchNormalization": _batch_norm,
    "Swish": _swish,
    "Clip": _clip,
    "Max": lambda net, _, a, b: _clip(net, {}, *_varying_first(a, b)),
    "Min": lambda net, _, a, b: _with_constants(
        lambda x, high: net.clip(x, -np.inf, high), *_varying_first(a, b)
    ),
    "HardSigmoid": lambda net, o, x: _with_constants(
        lambda z: net.clip(z.scaled(o.get("alpha", 0.2), o.get("beta", 0.5)), 0, 1), x
    ),
    "LeakyRelu": lambda net, o, x: _with_constants(net.leaky_relu, x, o.get("alpha", 0.01)),
    "PRelu": lambda net, _, x, slope: _with_constants(net.leaky_relu, x, slope),
    "Elu": lambda net, o, x: _with_constants(lambda z: net.elu(z, o.get("alpha", 1.0)), x),
    "Selu": lambda net, o, x: _with_constants(
        lambda z: net.elu(z, o.get("alpha", 1.67326319), o.get("gamma", 1.05070102)), x
    ),
    "Sign": lambda net, _, x: _with_constants(lambda z: _sign(net, z), x),
}
