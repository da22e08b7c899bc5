import json
from pathlib import Path

import numpy as np
import pytest
from support.onnx_models import HEAD, HIDDEN, WEIGHTS, assert_same, constant, original, saver
from support.path_samples import SERVO

import edgeevo as ee
from edgeevo.cli import main
from edgeevo.core.model.wiring import Choice
from edgeevo.firmware_export.c_check import compile_policies
from edgeevo.firmware_export.importers import onnx_operators

SHARED = Path(__file__).parents[3] / "shared" / "user-files" / "onnx"
RNG = np.random.default_rng(0)


@pytest.fixture
def model(tmp_path):
    return saver(tmp_path)


@pytest.mark.parametrize(
    "layer",
    [
        *(f"h = {name}(z)" for name in ["Relu", "Tanh", "Sigmoid", "Softplus", "Abs", "Elu"]),
        *(f"h = {name}(z)" for name in ["Selu", "LeakyRelu", "HardSigmoid", "Sign", "Neg"]),
        "h = Elu<alpha=0.3>(z)",
        "h = LeakyRelu<alpha=0.2>(z)",
        "h = PRelu(z, positive)",
        "h = Clip(z, low, high)",
        "h = Clip(z, low)",
        "m = Min(high, z) h = Max(m, b)",
        "n = BatchNormalization(z, b, b, b, positive) h = Tanh(n)",
        "t = Tanh(z) s = Sub(b, t) d = Div(s, positive) h = Add(d, z)",
        "p, q = Split<axis=1>(z) t = Tanh(p) h = Concat<axis=-1>(q, t)",
        "s = Shape(z) f = Flatten<axis=0>(z) r = Reshape(f, s) h = Relu(r)",
        "s = Sigmoid(z) h = Mul(s, z)",
        "g = Mul(high, z) s = Sigmoid(g) h = Mul(z, s)",
        "m = ReduceMean<axes=[1]>(z) v1 = MatMul(z, u) a = Sub(z, m) h = Add(v1, a)",
        "m = ReduceSum<keepdims=0>(z) h = Add(z, m)",
        "e = Exp(z) p = Mul(e, z) s = Shape(p) t = Tanh(z) h = Expand(t, s)",
        "k = Constant<value = int8[6] {-127, 3, 0, 50, 127, -9}>() "
        "d = DequantizeLinear<axis=0>(k, positive) h = Mul(z, d)",
        "t = Transpose(z) c = MatMul(w, t) d = Transpose(c) h = Gemm<alpha=2.0, beta=0.5>(d, w, b)",
    ],
)
def test_operators(layer, model):
    path = model(HIDDEN, layer, HEAD)
    assert_same(path, ee.import_policy(path).policy, RNG.normal(size=(50, 4)))


@pytest.mark.parametrize("shape", ["4", "1, 4", "N, 1, 4"])
def test_inputs_of_any_rank(shape, model):
    lines = "z = MatMul(x, w) c = Clip<min=-1.0, max=0.5>(z) y = Add(b, c)"
    path = model(lines, inputs=f"float[{shape}] x", outputs=f"float[{shape[:-1]}6] y", opset=9)
    assert_same(path, ee.import_policy(path).policy, RNG.normal(size=(50, 4)))


def test_a_normaliser_becomes_the_input_stage(model):
    normalise = "d = Sub(x, mean) n = Div(d, std) c = Clip(n, low, high)"
    path = model(normalise, "z = Gemm(c, w, b) h = Tanh(z)", HEAD)
    policy = ee.import_policy(path).policy
    first = policy.wiring.features[0]
    assert (first.low, first.centre, first.high) == (101_310, 101_325, 101_345)
    assert policy.network.hidden == 6
    assert_same(path, policy, WEIGHTS["mean"] + WEIGHTS["std"] * RNG.normal(size=(50, 4)))


def test_the_value_head_is_dropped_with_whatever_it_uses(model):
    critic = "e = Erf(z) value = MatMul(e, u)"
    path = model(HIDDEN, critic, "h = Tanh(z)", HEAD, outputs="float[N,1] value, float[N,2] y")
    result = ee.import_policy(path)
    assert (result.policy.network.size, result.policy.network.outputs) == (8, 2)
    assert "dropped 'value'" in result.notes[0]
    with pytest.raises(ee.InputError, match=r"GELU \(the operator Erf, 'e'\)"):
        ee.import_policy(path, output="value")


def test_an_unnamed_output_that_may_be_a_value_head_is_not_guessed(model):
    path = model(HIDDEN, "o = MatMul(z, u)", outputs="float[N,1] o, float[N,6] z")
    with pytest.raises(ee.InputError, match=r"which of \['o', 'z'\] is the action"):
        ee.import_policy(path)


def test_a_categorical_mode_becomes_a_choice(model):
    mode = "s = ReduceLogSumExp<axes=[-1]>(z) l = Sub(z, s) p = Softmax(l) y = ArgMax<axis=1>(p)"
    path, seen = model(HIDDEN, mode, outputs="int64[N, 1] y"), RNG.normal(size=(50, 4))
    assert (ee.import_policy(path).policy.step(seen).action == original(path, seen)[:, 0]).all()


def test_weights_in_a_file_of_their_own(model, tmp_path):
    path = model("y = Gemm(x, w, b)", save_as_external_data=True, location="data", size_threshold=0)
    assert ee.import_policy(path).policy.network.links == 24
    (tmp_path / "data").unlink()
    with pytest.raises(ee.InputError, match="file of weights"):
        ee.import_policy(path)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("y = LayerNormalization(z, b)", "layer normalisation .* Train without"),
        ("m = Pow(z, high) y = Div(z, m)", "layer normalisation"),
        ("y = LSTM<hidden_size=6>(z, w, v)", "an LSTM layer .* ee.History"),
        ("y = Conv(z, w)", "a convolution .* MlpPolicy"),
        ("y = Cos(z)", "operator Cos .* It can hold Abs"),
        ("q = QuantizeLinear(z, high) y = DequantizeLinear(q, high)", "quantises activations"),
        ("s = Sigmoid(z) t = Tanh(z) y = Mul(t, s)", "both depend on the observation"),
        ("e = Exp(z) s = Shape(e) y = Reshape(e, s)", "operator Exp"),
        ("p = Softmax(z) y = Mul(p, low)", "operator Mul .* softmax"),
        (
            "p, q = Split<axis=1>(z) s = Softmax(p) t = Softmax(q) c = Concat<axis=1>(s, t) "
            "y = ArgMax<axis=1>(c)",
            "scores of different choices",
        ),
        ("y = Round(z)", "no bounds"),
        ("y = Mul(z, z)", "operator Mul .* both depend on the observation"),
        ("p = Softmax(z) y = MatMul(p, u)", "operator MatMul .* softmax"),
        ("n = RandomNormal<shape=[1,6]>() y = Add(z, n)", "random sampling .* deterministic"),
        ("y = MatMul(z, w)", "Cannot follow the operator MatMul"),
        ("y = Add(z, memory)", "'memory' .* state of a recurrent layer"),
    ],
)
def test_what_cannot_be_held_is_named(lines, reason, model):
    path = model(HIDDEN, lines, inputs="float[N, 4] x, float[N, 6] memory", opset=17)
    with pytest.raises(ee.InputError, match=reason):
        ee.import_policy(path)


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a zip of weights", b"{}"])
def test_another_kind_of_file_is_refused(content, tmp_path):
    (tmp_path / "model.zip").write_bytes(content)
    with pytest.raises(ee.InputError, match="not an ONNX model"):
        ee.import_policy(tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("last", "mapping", "command"),
    [
        ("Identity", None, lambda y: y.clip(0, 3)),
        ("Tanh", None, lambda y: 1.5 + 1.5 * y),
        ("Tanh", "clip", lambda y: y.clip(0, 3)),
        ("Sigmoid", "unit", lambda y: 3 * y),
    ],
)
def test_outputs_map_onto_bounds(last, mapping, command, model):
    path, seen = model(HIDDEN, f"s = MatMul(z, u) y = {last}(s)"), RNG.normal(size=(50, 4))
    policy = ee.import_policy(path, action=ee.Continuous(0, 3), mapping=mapping).policy
    assert policy.step(seen).action == pytest.approx(command(original(path, seen)), abs=1e-5)


def test_the_command_takes_the_stage_from_a_task_or_flags(model, tmp_path, capsys):
    out = tmp_path / "policy.json"
    command = ["import", str(model(HIDDEN, "h = Tanh(z)", HEAD)), "--out", str(out)]
    assert main([*command, "--task", "cartpole", "--json"]) == 0
    policy = ee.load_policy(out)
    assert isinstance(policy.wiring.action, Choice)
    assert (policy.origin.task, policy.wiring.observations[0].unit) == ("cartpole", "m")
    assert json.loads(capsys.readouterr().out)["score"] > 5

    assert main([*command, "--low", "-1", "-2", "--high", "1", "5"]) == 0
    bounds = [(a.low, a.high) for a in ee.load_policy(out).wiring.action.actuators]
    assert bounds == [(-1, 1), (-2, 5)]
    assert main([*command, "--low", "-1", "--high", "1"]) == 0
    assert ee.load_policy(out).wiring.action.size == 2
    assert main([*command, "--low", "-1", "--high", "1", "--safe", "0.5", "-1"]) == 0
    assert ee.load_policy(out).wiring.action.safe_action == (0.5, -1)
    assert main([*command, "--task", "acrobot"]) == 2
    assert "has 2 outputs, but the action needs 3" in capsys.readouterr().err


def test_a_model_of_a_tasks_inputs_gets_its_signal_path_and_rate_limit(model):
    path = model(HIDDEN, "h = Tanh(z) y = MatMul(h, u)")
    policy = ee.import_policy(path, SERVO).policy
    first = policy.step([[512.0]])
    second = policy.step([[512.0]], first.next_state)
    seen = np.array([[1, 0, 0, 0], [1, 0, 0, first.action.item()]])
    expected = original(path, seen)
    assert np.vstack([first.values, second.values]) == pytest.approx(expected, abs=1e-5)
    assert abs(expected[0, 0]) > 1 and abs(first.action.item()) == 1  # 50 V/s for 20 ms


def test_a_model_of_the_raw_observations_gets_only_the_rate_limit(model):
    result = ee.import_policy(model("y = Mul(x, high)", inputs="float[N, 1] x"), SERVO)
    assert result.policy.step([[0.25], [9]]).action.tolist() == [[0.5], [1]]
    assert "raw observations" in result.notes[0]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([constant("n", 10**12), "t = Tile(b, n) y = Add(z, t)"], "Tile .* its size"),
        ([constant("n", 10**6, 10**6, 6), "y = Expand(z, n)"], "Expand .* its size"),
        ([constant("n", 0, 10**12), "t = Pad(b, n) y = Add(z, t)"], "Pad .* its size"),
        (
            [
                constant("m", 10**6, 1),
                constant("n", 1, 10**6),
                "p = ConstantOfShape(m) q = ConstantOfShape(n) t = Add(p, q) y = Add(z, t)",
            ],
            "Add .* its size",
        ),
        ([constant("n", 500_000, 6), "y = Expand(z, n)"], "Expand .* weights"),
        (
            [
                "t0 = Relu(z)",
                *(f"t{n + 1} = Concat<axis=1>(t{n}, t{n})" for n in range(40)),
                "y = Relu(t40)",
            ],
            "Concat",
        ),
        (
            [
                constant("n", 3_000_000),
                "t0 = ConstantOfShape(n)",
                *(f"t{n + 1} = Neg(t{n})" for n in range(20)),
                "y = Add(z, t20)",
            ],
            "all results so far",
        ),
        (
            ["t0 = Neg(z)", *(f"t{n + 1} = Neg(t{n})" for n in range(20_000)), "y = Neg(t20000)"],
            "number of operators",
        ),
    ],
    ids=["tile", "expand", "pad", "broadcast", "weights", "doubling", "total", "operators"],
)
def test_a_small_file_that_describes_too_much_is_refused(lines, reason, model):
    with pytest.raises(ee.InputError, match=reason):
        ee.import_policy(model(HIDDEN, *lines))


def test_the_model_is_never_overwritten(model):
    path = model("y = Gemm(x, w, b)")
    before = path.read_bytes()
    assert main(["import", str(path), "--out", str(path)]) == 2
    assert path.read_bytes() == before


def test_a_wrong_translation_fails_and_writes_nothing(model, monkeypatch, tmp_path):
    monkeypatch.setitem(onnx_operators._ACTIVATIONS, "Tanh", "clamped")
    path = model(HIDDEN, "h = Tanh(z)", HEAD)
    assert main(["import", str(path), "--out", str(tmp_path / "policy.json")]) == 1
    assert not (tmp_path / "policy.json").exists()


@pytest.mark.skipif(not SHARED.exists(), reason="needs other people's files")
@pytest.mark.parametrize("name", ["hymel_pendulum_policy", "gymgodot_ppo"])
def test_the_c_of_a_public_policy_matches_it(name):
    policy = ee.import_policy(SHARED / f"{name}.onnx").policy
    seen = RNG.normal(size=(100, len(policy.wiring.observations)))
    assert_same(SHARED / f"{name}.onnx", compile_policies([policy])[0], seen)
