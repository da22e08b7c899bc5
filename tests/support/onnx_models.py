"""Small ONNX models in text syntax, and onnxruntime's values for them."""

import numpy as np
import onnx
from onnx import numpy_helper

from edgeevo.firmware_export.onnx.verify import session_for

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.normal(size=(4, 6)),
    "b": RNG.normal(size=6),
    "v": RNG.normal(size=(2, 6)),
    "u": RNG.normal(size=(6, 1)),
    "mean": np.array([101_325, 0, -3, 1]),
    "std": np.array([10, 0.01, 1, 2]),
    "positive": RNG.uniform(0.1, 2, 6),
    "low": np.array(-1.5),
    "high": np.array(2),
}
HIDDEN = "z = Gemm(x, w, b)"
HEAD = "y = Gemm<transB=1>(h, v)"


def saver(tmp_path):
    """A function that saves a graph in ONNX's text syntax, with the weights that it names."""

    def save(*lines, inputs="float[N, 4] x", outputs="float[N, ?] y", opset=13, **options):
        head = f'<ir_version: 8, opset_import: ["": {opset}]> g ({inputs}) => ({outputs})'
        parsed = onnx.parser.parse_model(head + "{" + "\n".join(lines) + "}")
        for name in {name for node in parsed.graph.node for name in node.input} & WEIGHTS.keys():
            parsed.graph.initializer.append(
                numpy_helper.from_array(WEIGHTS[name].astype("f4"), name)
            )
        onnx.save(parsed, tmp_path / "model.onnx", **options)
        return tmp_path / "model.onnx"

    return save


def original(path, seen):
    session = session_for(onnx.load(path).SerializeToString())
    inputs = session.get_inputs()
    shapes = [[size if isinstance(size, int) else 1 for size in each.shape] for each in inputs]
    starts = np.cumsum([np.prod(shape) for shape in shapes])[:-1]
    feeds = (
        {
            each.name: part.astype(bool if "bool" in each.type else "f4").reshape(shape)
            for each, part, shape in zip(inputs, np.split(row, starts), shapes, strict=True)
        }
        for row in seen
    )
    return np.array([session.run(None, feed)[0].ravel() for feed in feeds])


def assert_same(path, controller, seen):
    expected = original(path, seen)
    assert np.abs(controller.step(seen).action - expected).max() <= 1e-5 * np.ptp(expected)


def constant(name, *numbers):
    return f"{name} = Constant<value = int64[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>()"
