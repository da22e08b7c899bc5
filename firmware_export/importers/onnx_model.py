"""Imports an ONNX model: edgeevo's own export, or the action output of a dense policy."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import CheckError, InputError
from edgeevo.core.files.access import read_bytes
from edgeevo.core.policy import Policy
from edgeevo.core.serialization import decode_versioned
from edgeevo.firmware_export.importers import onnx_graph
from edgeevo.firmware_export.importers.model import ImportedModel, ModelInput, ReimportedPolicy
from edgeevo.firmware_export.importers.network_builder import Affine, NetworkBuilder, Tensor
from edgeevo.firmware_export.importers.onnx_decisions import Derived
from edgeevo.firmware_export.importers.onnx_graph import SIZES, dependencies
from edgeevo.firmware_export.importers.onnx_operators import OnnxInterpreter
from edgeevo.firmware_export.importers.unsupported import not_a_model, require_supported
from edgeevo.firmware_export.onnx.export import OUTLINE_VERSION, PRODUCER, Outline
from edgeevo.firmware_export.onnx.network import network_from
from edgeevo.firmware_export.onnx.verify import OnnxPolicy, session_for

_NEWEST_IR = 10  # newer files differ in number types that no dense policy has
_SUM_ROUNDING = 1e-6  # of an output's size: onnxruntime sums in another order


def read_onnx(path: Path, output: str | None = None) -> ImportedModel | ReimportedPolicy:
    """Read an ONNX file. `output` names the action among several outputs."""
    model = _load(path)
    metadata = {each.key: each.value for each in model.metadata_props}
    if model.producer_name == PRODUCER or "policy_hash" in metadata:
        return _read_own_export(model, metadata, path)
    return _read_dense(model, output, path)


def _read_own_export(model: ModelProto, metadata: dict[str, str], path: Path) -> ReimportedPolicy:
    if "outline" not in metadata:
        raise InputError(
            f"{path} is an export of edgeevo's without the outline that an import needs. Use the "
            "policy file or run folder that it came from."
        )
    outline = decode_versioned(metadata["outline"], path, Outline, "outline", OUTLINE_VERSION)
    try:
        constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
        network = network_from(outline.layers, outline.wiring, constants)
        policy = Policy(outline.wiring, network, outline.origin)
        error = OnnxPolicy(policy, model.SerializeToString()).check()
    except CheckError:
        raise
    except Exception as cause:  # onnxruntime's errors share no base but this
        raise InputError(
            f"{path} has been changed since edgeevo exported it: {cause!r}. Import the export "
            "itself, or use the policy file that it came from."
        ) from None
    return ReimportedPolicy(policy, error, policy.digest.hex() == metadata.get("policy_hash"))


def _read_dense(model: ModelProto, output: str | None, path: Path) -> ImportedModel:
    graph = model.graph
    chosen = onnx_graph.action_output(graph, output, path)
    nodes, needed = dependencies(graph.node, [chosen])
    limits.require_within(f"The number of operators in {path}", len(nodes), 0, limits.OPERATORS)
    # A branch that only gives a shape, as an unused deviation does, is no part of the policy.
    steps, read = dependencies(onnx_graph.with_sigmoids_fused(nodes), [chosen], but=SIZES)
    require_supported(steps, path)
    original = _Original(model, nodes, needed, path)
    inputs = [each for each in original.inputs if each.name in read]
    mask = onnx_graph.mask_input(inputs, steps)
    inputs = [each for each in inputs if each is not mask]
    onnx_graph.require_no_state(graph, inputs, chosen, path)

    observed = tuple(original.described(each.name) for each in inputs)
    builder = NetworkBuilder(sum(each.size for each in observed))
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    interpreter = OnnxInterpreter(builder, opset)
    # The mask stays all ones here. The policy's action stage applies it, and the check tests that.
    values = original.example()
    sizes = [name for node in nodes if node.op_type in SIZES for name in node.output]
    _apply(interpreter, dependencies(nodes, read.intersection(sizes))[0], values, path)
    rows = np.split(np.arange(len(builder.observations)), np.cumsum([i.size for i in observed]))
    for each, its_rows in zip(observed, rows, strict=False):
        values[each.name] = Tensor(builder.observations.take(its_rows), original.shapes[each.name])
    _apply(interpreter, steps, values, path)

    result = values.get(chosen)
    if not isinstance(result, Tensor | Derived) or getattr(result, "kind", "") == "offset":
        raise InputError(f"The output {chosen!r} of {path} is no action. Name one with --output.")
    action, scores = interpreter.decisions.action(result, chosen), interpreter.decisions.scores
    masks = [original.described(mask.name)] if mask else []

    def run(observations: F32Array) -> tuple[F64Array, F64Array]:
        found = original.run([*scores], observed, observations.reshape(-1, observations.shape[2]))
        exact = found[:, action.rows].reshape(*observations.shape[:2], -1)
        return exact, _SUM_ROUNDING * np.abs(exact)

    def act(observations: F32Array) -> F64Array:
        return original.run([chosen], [*observed, *masks], observations)[:, action.order]

    dropped = ", ".join(repr(each.name) for each in graph.output if each.name != chosen)
    return ImportedModel(
        builder,
        Affine.join([*scores.values()]).take(action.rows),
        run,
        "onnxruntime",
        observed,
        masks[0] if masks else None,
        action.decisions,
        act,
        (f"took the output {chosen!r}, and dropped {dropped}",) if dropped else (),
    )


def _apply(
    interpreter: OnnxInterpreter, nodes: list[NodeProto], values: dict[str, Any], path: Path
) -> None:
    """Apply operators in order, and add their results to `values`."""
    for node in nodes:
        where = f"the operator {node.op_type} that gives {node.output[0]!r} in {path}"
        try:
            for name in node.input:
                if isinstance(values[name], TensorProto):
                    values[name] = numpy_helper.to_array(values[name])
            with np.errstate(all="ignore"):  # a weight that is not finite is refused by name
                results = interpreter.apply(node, [values[name] for name in node.input])
        except InputError as error:
            raise InputError(f"Cannot hold {where}: {str(error).rstrip('.')}.") from None
        except Exception as error:  # onnx and numpy have many ways to say that shapes do not fit
            raise InputError(
                f"Cannot follow {where}: {error!r}. Export the model for a batch of one."
            ) from None
        values |= zip(node.output, results, strict=False)


class _Original:
    """The part of a model that its action depends on, for a batch of one."""

    def __init__(
        self, model: ModelProto, nodes: list[NodeProto], needed: set[str], path: Path
    ) -> None:
        self._model, self._nodes, self._path = model, nodes, path
        self._constants = {c.name: c for c in model.graph.initializer if c.name in needed}
        self.inputs = [i for i in model.graph.input if i.name in needed - self._constants.keys()]
        self.shapes = {each.name: onnx_graph.one_row(each, path) for each in self.inputs}
        size = sum(map(math.prod, self.shapes.values()))
        limits.require_within("The number of observations", size, 1, limits.OBSERVATIONS)
        self._kinds = {each.name: each.type.tensor_type.elem_type for each in self.inputs}

    def _ones(self) -> dict[str, np.ndarray]:
        return {
            name: np.ones(self.shapes[name], helper.tensor_dtype_to_np_dtype(kind))
            for name, kind in self._kinds.items()
        }

    def example(self) -> dict[str, Any]:
        """Return the constants by name, and ones for each input."""
        return {"": None, **self._constants, **self._ones()}

    def described(self, name: str) -> ModelInput:
        """Return an input's size and kind."""
        ones = self._ones()[name]
        return ModelInput(name, ones.size, ones.dtype.kind != "f")

    def run(self, outputs: list[str], given: Sequence[ModelInput], rows: F32Array) -> F64Array:
        """Return these tensors, end to end, for each row of the `given` inputs. Others are ones."""
        part = helper.make_graph(
            dependencies(self._nodes, outputs)[0],
            "policy",
            [helper.make_tensor_value_info(n, k, self.shapes[n]) for n, k in self._kinds.items()],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            list(self._constants.values()),
        )
        version, opsets = min(max(self._model.ir_version, 4), _NEWEST_IR), self._model.opset_import
        model = helper.make_model(part, ir_version=version, opset_imports=opsets)
        feed, found = self._ones(), []
        columns = np.split(rows, np.cumsum([each.size for each in given[:-1]], dtype=int), axis=1)
        try:
            session = session_for(model.SerializeToString())
            for row in zip(*columns, strict=True):
                for each, values in zip(given, row, strict=True):
                    feed[each.name].flat[:] = values
                found.append(np.concatenate(session.run(None, feed), axis=None, dtype=np.float64))
        except Exception as error:  # its errors share no base but this
            raise InputError(f"onnxruntime cannot run {self._path}, to check it: {error}") from None
        return np.array(found)


def _load(path: Path) -> ModelProto:
    try:
        model = onnx.load_from_string(read_bytes(path, "model", limits.POLICY_FILE_BYTES))
    except DecodeError:
        model = ModelProto()
    if not model.graph.output:
        raise not_a_model(path)
    numbers = sum(abs(math.prod(each.dims)) for each in model.graph.initializer)
    limits.require_within(f"The weights of {path}", numbers, 0, limits.POLICY_FILE_BYTES // 4)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path} needs its file of weights beside it: {error}") from None
    return model
