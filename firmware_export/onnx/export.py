"""Exports a Policy, with its input and action stages, as an ONNX model.

A runtime may sum a Gemm in any order, so the model matches the host only within a tolerance.
"""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgeevo.core.inference.packing import reading_limits
from edgeevo.core.model.actions import is_single_choice
from edgeevo.core.model.wiring import Choice, Commands, Level, Wiring
from edgeevo.core.policy import Origin, Policy
from edgeevo.core.policy_file import format_version
from edgeevo.core.serialization import Record
from edgeevo.firmware_export.int16.policy import accepted_readings, fault_bounds
from edgeevo.firmware_export.onnx.graph import FLOAT, INT64, OnnxGraph, Tensor, proto
from edgeevo.firmware_export.onnx.network import GraphLayer, OnnxNetwork
from edgeevo.firmware_export.onnx.signal_path import OnnxPath

if TYPE_CHECKING:
    from onnx import ModelProto

# These are old enough for every runtime to load.
OPSET = 13
IR_VERSION = 7

PRODUCER = "edgeevo"


class Outline(Record, frozen=True):
    """Everything in a policy but its weights. It is stored as metadata for re-importing."""

    origin: Origin
    wiring: Wiring
    layers: list[GraphLayer]
    format: str
    version: int


OUTLINE_VERSION = 2  # as a policy of format 4 needs; any other is written as version 1


def onnx_model(policy: Policy, name: str = "policy") -> "ModelProto":
    """Return the policy as an ONNX model.

    Its inputs are `observation` and `state`, and its outputs are `action`, `values` and
    `next_state`. A policy without memory has no `state` or `next_state`. Rows of a batch are
    independent.
    """
    wiring, network, graph = policy.wiring, policy.network, OnnxGraph()
    observation, healthy = _mask_faults(graph, policy)
    path = OnnxPath(graph, policy, observation)
    nodes = OnnxNetwork(graph, policy, path.signals)

    values = nodes.values(range(network.hidden, network.size))
    inputs = [_batch_of("observation", len(wiring.observations))]
    if not isinstance(wiring.action, Commands):
        action = _choices(graph, wiring, values, healthy, observation)
        width = None if is_single_choice(wiring.action) else wiring.action.size
        outputs = [_batch_of("action", width, INT64)]
    else:
        action = _command(graph, wiring.action, values, healthy, path)
        outputs = [_batch_of("action", wiring.action.size)]
    graph.add("Where", healthy, values, graph.floats(0), name="values")
    outputs.append(_batch_of("values", network.outputs))
    if policy.state_size:
        columns = []
        if remembered := network.remembered.tolist():
            before = graph.columns("state", list(range(len(remembered))), policy.state_size)
            columns.append(graph.add("Where", healthy, nodes.values(remembered), before))
        if wiring.state_size:
            columns += path.next_state(graph.as_floats(action), healthy)
        graph.add("Concat", *columns, axis=1, name="next_state")
        inputs.append(_batch_of("state", policy.state_size))
        outputs.append(_batch_of("next_state", policy.state_size))

    version = OUTLINE_VERSION if format_version(policy) > 3 else 1
    outline = Outline(policy.origin, wiring, nodes.layers, "edgeevo-outline", version)
    records = {"observations": wiring.observations, "action": wiring.action, "outline": outline}
    metadata = {key: msgspec.json.encode(record).decode() for key, record in records.items()}
    metadata["policy_hash"] = policy.digest.hex()
    if wiring.path_observations:
        metadata["fault_bounds"] = " ".join(map(repr, fault_bounds(policy).tolist()))
    if wiring.sensor_limits:
        metadata["sensor_limits"] = msgspec.json.encode(reading_limits(wiring).tolist()).decode()
    model: ModelProto = proto.ModelProto(
        graph=proto.GraphProto(
            name=name, node=graph.nodes, initializer=graph.constants, input=inputs, output=outputs
        ),
        ir_version=IR_VERSION,
        opset_import=[{"domain": "", "version": OPSET}],
        producer_name=PRODUCER,
        metadata_props=[{"key": key, "value": text} for key, text in metadata.items()],
    )
    return model


def _batch_of(name: str, width: int | None, kind: int = FLOAT) -> object:
    """Declare an input or output of the shape `[batch, width]`, or with no width, `[batch]`."""
    dimensions = [{"dim_param": "batch"}, *([{"dim_value": width}] if width else [])]
    tensor = {"elem_type": kind, "shape": {"dim": dimensions}}
    return proto.ValueInfoProto(name=name, type={"tensor_type": tensor})


def _mask_faults(graph: OnnxGraph, policy: Policy) -> tuple[Tensor, Tensor]:
    """Return the observations with faults zeroed, and `[batch, 1]`: whether a row has none."""
    low, high = map(graph.floats, accepted_readings(policy).T)
    accepted = graph.add(
        "And",
        graph.add("GreaterOrEqual", "observation", low),
        graph.add("LessOrEqual", "observation", high),
    )
    every = graph.add("ReduceMin", graph.as_floats(accepted), axes=[1])
    # A NaN must not get as far as a grid, where it would index outside the table.
    cleaned = graph.add("Where", accepted, "observation", graph.floats(0))
    return cleaned, graph.add("Greater", every, graph.floats(0))


def _choices(
    graph: OnnxGraph, wiring: Wiring, values: Tensor, healthy: Tensor, observation: Tensor
) -> Tensor:
    """Add the output `action`, and return it as `[batch, number]`."""
    stage, numbers = wiring.action, []
    assert not isinstance(stage, Commands)
    for first, part in zip(stage.first_outputs, stage.parts, strict=True):
        own = graph.columns(values, list(range(first, first + part.outputs)), stage.outputs)
        if isinstance(part, Level):
            best, usable = _position(graph, part, own), healthy
        else:
            best, usable = _best(graph, part, own, healthy, observation, len(wiring.observations))
        wanted = graph.add("Add", best, graph.integers(part.start)) if part.start else best
        numbers.append(graph.add("Where", usable, wanted, graph.integers(part.safe)))
    if not is_single_choice(stage):
        return graph.add("Concat", *numbers, axis=1, name="action")
    graph.add("Squeeze", numbers[0], graph.integers([1]), name="action")
    return numbers[0]


def _position(graph: OnnxGraph, level: Level, value: Tensor) -> Tensor:
    centre, gain, low, high = map(graph.floats, (level.centre, level.gain, 0, level.count - 1))
    wanted = graph.add("Add", centre, graph.add("Mul", gain, value))
    return graph.as_integers(graph.call("clamp", wanted, low, high))


def _best(
    graph: OnnxGraph,
    choice: Choice,
    values: Tensor,
    healthy: Tensor,
    observation: Tensor,
    observations: int,
) -> tuple[Tensor, Tensor]:
    """Return the index of the best allowed value, and whether a healthy row has one."""
    merit = graph.add("Neg", values) if choice.lowest else values
    if choice.mask:
        gates = graph.columns(observation, list(choice.mask), observations)
        allowed = graph.add("Greater", gates, graph.floats(0))
        merit = graph.add("Where", allowed, merit, graph.floats(-np.inf))
        any_allowed = graph.add("Greater", graph.add("ReduceMax", gates, axes=[1]), graph.floats(0))
        healthy = graph.add("And", healthy, any_allowed)
    return graph.add("ArgMax", merit, axis=1), healthy  # the first of equals, as on the host


def _command(
    graph: OnnxGraph, commands: Commands, values: Tensor, healthy: Tensor, path: OnnxPath
) -> Tensor:
    numbers = [(a.low, a.high, a.safe, a.centre, a.gain) for a in commands.actuators]
    low, high, safe, centre, gain = map(graph.floats, zip(*numbers, strict=True))
    wanted = graph.add("Add", centre, graph.add("Mul", gain, values))
    command = path.limited(commands, graph.call("clamp", wanted, low, high))
    return graph.add("Where", healthy, command, safe, name="action")
