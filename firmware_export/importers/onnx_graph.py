"""Finds an ONNX graph's action, its inputs, and the operators between them."""

import math
import re
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from edgeevo.core.errors import InputError, suggest
from edgeevo.firmware_export.importers.unsupported import WITHOUT_MEMORY

SIZES = ("Shape", "Size")  # the operators that read no value of their input

_NO_ACTION = re.compile(
    "^v$|(?<!q)(?<!q_)value|critic|log_?prob|std|sigma|entropy|state|version|shape|size", re.I
)
_NO_STATE = re.compile("value|critic|prob|logit|mean|std|sigma|action|shape|size", re.I)
_STATE = re.compile(r"recurrent|memory|hidden|rnn|lstm|state_?in|^(in_)?[hc]x?(_in|_?\d*)$", re.I)


def action_output(graph: GraphProto, wanted: str | None, path: Path) -> str:
    """Return the name of the output that is the action, going by names and order."""
    names: list[str] = [each.name for each in graph.output]
    if wanted is not None:
        if wanted not in names:
            raise InputError(f"{path} has no output {wanted!r}. {suggest(wanted, names)}")
        return wanted
    likely = [each for each in graph.output if not _NO_ACTION.search(each.name)] or graph.output
    first = next((each for each in likely if "determin" in each.name.lower()), likely[0])
    is_float = first.type.tensor_type.elem_type == TensorProto.FLOAT
    could_be_value = is_float and _width(first) == 1 and "act" not in first.name.lower()
    if could_be_value and any(_width(each) > 1 for each in likely):
        raise InputError(
            f"The first output of {path} is one number, as a value head is. Say which of {names} "
            "is the action with --output."
        )
    return str(first.name)


def _width(tensor: ValueInfoProto) -> int:
    return math.prod(max(axis.dim_value, 1) for axis in tensor.type.tensor_type.shape.dim)


def dependencies(
    nodes: Sequence[NodeProto], names: Iterable[str], but: Container[str] = ()
) -> tuple[list[NodeProto], set[str]]:
    """Return the operators that tensors depend on, in order, and the names that they read.

    The search does not pass the kinds of operator in `but`.
    """
    found, needed = [], set(names)
    for node in reversed(nodes):
        if needed.intersection(node.output) and node.op_type not in but:
            found.append(node)
            needed.update(filter(None, node.input))
    return found[::-1], needed


def with_sigmoids_fused(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Return the operators with a Swish for `x * sigmoid(x)`, and `x > 0` for a rounded sigmoid.

    The Swish of `x * sigmoid(beta * x)` has beta as a second input.
    """
    makers = {name: node for node in nodes for name in node.output}

    def arguments(name: str, operator: str) -> list[str]:
        node = makers.get(name)
        return list(node.input) if node and node.op_type == operator else []

    def fused(node: NodeProto) -> NodeProto:
        if node.op_type == "Round" and (logits := arguments("".join(node.input), "Sigmoid")):
            return helper.make_node("Greater", logits, node.output)
        if node.op_type != "Mul":
            return node
        for x, gate in zip(node.input, node.input[::-1], strict=True):
            for gated in arguments(gate, "Sigmoid"):
                factors = [x] if gated == x else arguments(gated, "Mul")
                if x in factors:
                    factors.remove(x)
                    return helper.make_node("Swish", [x, *factors], node.output)
        return node

    return list(map(fused, nodes))


def one_row(given: ValueInfoProto, path: Path) -> tuple[int, ...]:
    """Return an input's shape for one observation. Of several axes, the first is the batch."""
    sizes = [axis.dim_value for axis in given.type.tensor_type.shape.dim]
    if not sizes or sizes[-1] <= 0:
        raise InputError(
            f"{path} does not say how many values its input {given.name!r} has. Export it "
            "with a fixed size for the last axis."
        )
    return (1, *(max(size, 1) for size in sizes[1:])) if len(sizes) > 1 else (sizes[0],)


def mask_input(
    inputs: Sequence[ValueInfoProto], nodes: Sequence[NodeProto]
) -> ValueInfoProto | None:
    """Return the input that masks actions: its name or type says so, and no layer reads it."""
    layers = (name for node in nodes if node.op_type in ("Gemm", "MatMul") for name in node.input)
    _, read = dependencies(nodes, layers)
    for each in inputs if len(inputs) > 1 else ():
        is_bool = each.type.tensor_type.elem_type == TensorProto.BOOL
        if (is_bool or "mask" in each.name.lower()) and each.name not in read:
            return each
    return None


def require_no_state(
    graph: GraphProto, inputs: Sequence[ValueInfoProto], action: str, path: Path
) -> None:
    """Refuse an input that an output feeds back, which would be taken for an observation."""
    others = (each for each in graph.output if each.name != action)
    widths = {_width(each) for each in others if not _NO_STATE.search(each.name)} - {1}
    for each in inputs[::-1] if len(inputs) > 1 else ():
        if _STATE.search(each.name) or (each is not inputs[0] and _width(each) in widths):
            raise InputError(
                f"The input {each.name!r} of {path} looks like the state of a recurrent layer, "
                f"such as an LSTM or a GRU, which a policy cannot hold. {WITHOUT_MEMORY} If it is "
                "an observation, export the action alone, and call that input obs_1."
            )
