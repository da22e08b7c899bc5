"""Names the layers and files that cannot be imported, as their users do, with what to do."""

from collections.abc import Iterable
from pathlib import Path

from onnx import NodeProto

from edgeevo.core.errors import InputError

WITHOUT_MEMORY = (
    "Train a dense model on a task whose inputs hold the past, such as ee.History, through "
    "ee.to_gymnasium. Or let edgeevo evolve a recurrent network, with needs_memory=True."
)
WITHOUT_NORMALISATION = (
    "Train without it. Batch normalisation and a normaliser of the observations can be imported."
)
_DENSE = "Train a dense model on sensor values, such as Stable-Baselines3's MlpPolicy."
_ACTIVATION = "Train with ReLU, tanh, ELU or swish (SiLU)."
_MEAN = "Export the deterministic action, as with deterministic=True in Stable-Baselines3."
_FLOAT = "Import the model as it was before. `edgeevo export c --precision int16` quantises it."

_LAYERS = (
    ("LSTM", "an LSTM layer", WITHOUT_MEMORY),
    ("GRU", "a GRU layer", WITHOUT_MEMORY),
    ("RNN Scan Loop", "a recurrent layer", WITHOUT_MEMORY),
    ("Conv ConvTranspose", "a convolution", _DENSE),
    ("MaxPool AveragePool GlobalMaxPool GlobalAveragePool", "a pooling layer", _DENSE),
    ("Attention", "an attention layer", _DENSE),
    ("LayerNormalization RMSNormalization", "layer normalisation", WITHOUT_NORMALISATION),
    ("GroupNormalization InstanceNormalization", "group normalisation", WITHOUT_NORMALISATION),
    ("Gelu Erf", "the activation GELU", _ACTIVATION),
    ("Mish", "the activation Mish", _ACTIVATION),
    ("HardSwish", "the activation hard swish", _ACTIVATION),
    ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "random sampling", _MEAN),
    ("Multinomial Bernoulli", "random sampling", _MEAN),
    ("DynamicQuantizeLinear QLinearMatMul MatMulInteger", "quantised activations", _FLOAT),
    ("OneHot", "a one-hot input", "Export the layers after it, and feed them the one-hot values."),
)
_BY_OPERATOR = {name: layer for names, *layer in _LAYERS for name in names.split()}
QUANTISED = f"it quantises activations, and only int8 weights can be imported. {_FLOAT}"

_PYTORCH = "Load it in PyTorch, and export the actor with torch.onnx.export."
_TENSORFLOW = "Convert it with tf2onnx."
_FILES = (
    (
        ".zip",
        "a Stable-Baselines3 checkpoint",
        "Load it in Stable-Baselines3, and export model.policy with torch.onnx.export and "
        "deterministic=True, as its manual shows under Exporting models.",
    ),
    (".pt .pth .ckpt .jit", "a PyTorch file", _PYTORCH),
    (".safetensors", "weights with no graph", _PYTORCH),
    (".pkl .pickle", "a pickle", "Load it with the library that wrote it, and export to ONNX."),
    (".h5 .keras .tflite .pb", "a TensorFlow or Keras model", _TENSORFLOW),
)


def require_supported(nodes: Iterable[NodeProto], path: Path) -> None:
    """Refuse the first operator that is a well-known layer which a policy cannot hold."""
    for node in nodes:
        if node.op_type in _BY_OPERATOR:
            layer, remedy = _BY_OPERATOR[node.op_type]
            name = node.name or next(filter(None, node.output))
            raise InputError(
                f"{path} has {layer} (the operator {node.op_type}, {name!r}), which a policy "
                f"cannot hold. {remedy}"
            )


def not_a_model(path: Path) -> InputError:
    """Return the error for a file that is not ONNX. Loading a checkpoint would run code in it."""
    for suffixes, kind, remedy in _FILES:
        if path.suffix.lower() in suffixes.split():
            return InputError(f"{path} looks like {kind}, not an ONNX model. {remedy}")
    return InputError(
        f"{path} is not an ONNX model, and only a name that ends in .json is read as "
        "neat-python's. Export the policy with torch.onnx.export or the like."
    )
