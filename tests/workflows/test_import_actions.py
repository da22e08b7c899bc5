"""Imports with several inputs, masks and choices, and with what lives outside the model."""

import json
import pickle

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from support.commands import facts, refusal
from support.environments import sampler
from support.onnx_models import HEAD, HIDDEN, WEIGHTS, constant, original, saver

import edgeevo as ee
from edgeevo.firmware_export.importers.network_builder import NetworkBuilder

SEEN = np.random.default_rng(1).normal(size=(200, 4))
MASKS = np.random.default_rng(2).random((200, 6)) < [1, 0.5, 0.5, 0.5, 0.5, 1]
SPLIT = constant("n", 4, 2) + " p, q = Split<axis=1>(m, n)"
BRANCHES = "i = ArgMax<axis=1>(p) j = ArgMax<axis=1>(q) y = Concat<axis=1>(i, j)"
HUGE = "huge = Constant<value = float {-1e8}>() one = Constant<value = float {1}>()"
WHOLE, MASKED = "int64[N, ?] y", "float[N, 4] x, float[N, 6] action_masks"


@pytest.fixture
def model(tmp_path):
    return saver(tmp_path)


@pytest.fixture
def imported(tmp_path, capsys):
    def run(path, *flags):
        facts(capsys, "import", path, "--out", tmp_path / "policy.json", *flags)
        return ee.load_policy(tmp_path / "policy.json")

    return run


@pytest.mark.parametrize(
    "lines",
    [
        f"m = Identity(z) {SPLIT} {BRANCHES}",
        constant("n", 1, 3, 2) + "r = Reshape(z, n) y = ArgMax<axis=1, keepdims=0>(r)",
        "s = Sigmoid(z) r = Round(s) y = Cast<to=7>(r)",
        "r = Relu(z) o = Sub(b, b) g = Greater(r, o) y = Cast<to=7>(g)",
        "t = Tanh(z) s = Mul(t, high) r = Round(s) y = Cast<to=7>(r)",
        "r = Round(z) o = Neg(high) c = Clip(r, o, high) y = Cast<to=7>(c)",
        "m = ReduceMax<axes=[1]>(z) a = Sub(z, m) e = MatMul(z, u) q = Add(e, a) "
        "y = ArgMax<axis=1>(q)",
    ],
    ids=["branches", "columns", "bernoulli", "greater", "bounded", "clipped", "dueling"],
)
def test_a_models_own_decisions_are_kept(lines, model):
    path = model(HIDDEN, lines, outputs=WHOLE)
    actions = ee.import_policy(path).policy.step(SEEN).action
    assert actions.reshape(200, -1).tolist() == original(path, SEEN).tolist()


@pytest.mark.parametrize(
    ("masking", "kind"),
    [
        (
            "k = Mul(z, action_masks) o = Sub(one, action_masks) h = Mul(o, huge) m = Add(k, h)",
            "float",
        ),
        ("l = LogSoftmax(z) m = Where(action_masks, l, huge)", "bool"),
        ("l = Log(action_masks) c = Max(l, huge) m = Add(z, c)", "float"),
    ],
)
def test_a_mask_input_masks_each_choice(masking, kind, model):
    inputs = f"float[N, 4] x, {kind}[N, 6] action_masks"
    path = model(HIDDEN, HUGE, masking, SPLIT, BRANCHES, inputs=inputs, outputs=WHOLE)
    seen = np.hstack([SEEN, MASKS])
    assert (ee.import_policy(path).policy.step(seen).action == original(path, seen)).all()


def test_a_mask_that_does_something_else_fails_the_check(model):
    path = model(HIDDEN, "m = Mul(z, action_masks) y = Softmax(m)", inputs=MASKED)
    with pytest.raises(ee.CheckError, match="the import chooses"):
        ee.import_policy(path)


def test_a_mask_is_the_tasks_own_or_else_allows_everything(model):
    class Masking(sampler(spaces.Box(-3, 3, (4,)), spaces.MultiDiscrete([4, 2]))):
        def action_masks(self):
            return MASKS[self.age]

    path = model(HIDDEN, "l = Log(action_masks) y = Add(z, l)", inputs=MASKED)
    seen = np.hstack([SEEN.clip(-3, 3), MASKS])
    scores = original(path, seen)
    best = np.column_stack([scores[:, :4].argmax(axis=1), scores[:, 4:].argmax(axis=1)])
    policy = ee.import_policy(path, ee.from_gymnasium(Masking)).policy
    assert (policy.step(seen).action == best).all()
    free = ee.import_policy(path, ee.from_gymnasium(Masking.__base__))
    assert len(free.policy.wiring.observations) == 4 and "allows every action" in free.notes[-2]


def test_several_inputs_are_matched_to_a_dicts_keys(model):
    inputs = "float[N, 2] speed, float[N, 2] goal"
    path = model("x = Concat<axis=1>(speed, goal)", HIDDEN, "h = Tanh(z)", HEAD, inputs=inputs)
    expected, free = original(path, SEEN), spaces.Box(-np.inf, np.inf, (2,))
    assert ee.import_policy(path).policy.step(SEEN).action == pytest.approx(expected, abs=1e-5)
    task = ee.from_gymnasium(sampler(spaces.Dict(speed=free, goal=free), spaces.Box(-9, 9, (2,))))
    in_sorted_keys = SEEN[:, [2, 3, 0, 1]]
    found = ee.import_policy(path, task).policy.step(in_sorted_keys).action
    assert found == pytest.approx(expected, abs=1e-5)


def test_an_input_that_an_output_feeds_back_is_no_observation(model):
    lines = HIDDEN, "s = Add(z, p) q = Tanh(s) y = MatMul(q, u)"
    ends = {"inputs": "float[N, 4] x, float[N, 6] p", "outputs": "float[N, 1] y, float[N, 6] q"}
    with pytest.raises(ee.InputError, match=r"'p' .* state of a recurrent layer"):
        ee.import_policy(model(*lines, **ends), output="y")


@pytest.mark.parametrize(
    ("flags", "action"),
    [
        ("--choices 4 2", lambda y: np.column_stack([y[:, :4].argmax(1), y[:, 4:].argmax(1)])),
        ("--choices 6 --safe 2", lambda y: y.argmax(1)),
        ("--binary", lambda y: y > 0),
        ("--binary --threshold -0.5 --safe 1", lambda y: y > -0.5),
        ("--integers --low -1 --high 2", lambda y: y.round().clip(-1, 2)),
        (
            "--integers --low 0 --high 4 --mapping symmetric",
            lambda y: (2 + 2 * y).round().clip(0, 4),
        ),
        ("--log-std", lambda y: y[:, :3]),
        ("--log-std --mapping tanh --low 0 --high 4", lambda y: 2 + 2 * np.tanh(y[:, :3])),
        ("--scale 0.25 --offset 1 2 3 4 5 -6", lambda y: [1, 2, 3, 4, 5, -6] + y / 4),
        ("--scale -2 --low -1 --high 3", lambda y: (-2 * y).clip(-1, 3)),
    ],
)
def test_flags_say_what_the_outputs_mean(flags, action, model, imported):
    path = model("y = Gemm(x, w, b)")
    found = imported(path, *flags.split()).step(SEEN).action
    assert found == pytest.approx(action(original(path, SEEN)).astype(float), abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--low 0 0 0 --high 1", "give --log-std"),
        ("--choices 4 3", "has 6 outputs, but the action needs 7"),
        ("--choices 6 --scale 2", "are for commands"),
        ("--binary --choice", "Give one of"),
        ("--integers --low 0 --high 1.5", "whole numbers"),
        ("--low 0 --high 1 --mapping unit --scale 2", "either --mapping"),
        ("--mean 1 2", "mean has 2 values, but the model has 4 observations"),
        ("--std 0", "above 0"),
        ("--std nan", "Each std must be"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, words, model, tmp_path, capsys):
    command = "import", model("y = Gemm(x, w, b)"), "--out", tmp_path / "policy.json"
    assert words in refusal(capsys, *command, *flags.split())


def test_a_normaliser_comes_from_flags_or_a_file(model, imported, tmp_path):
    path = model("c = Clip(x, low, high) z = Gemm(c, w, b) h = Tanh(z)", HEAD)
    mean, std = WEIGHTS["mean"], WEIGHTS["std"]
    seen = (mean + 2 * std * SEEN).astype("f4")
    expected = original(path, ((seen - mean) / std).clip(-1.75, 1.75))
    statistics = {"mean": mean.tolist(), "var": (std**2 - 5e-5).tolist(), "epsilon": 5e-5}
    (tmp_path / "s.json").write_text(json.dumps(statistics | {"clip": 10}))
    (tmp_path / "s.toml").write_text(f"mean = {mean.tolist()}\nstd = {std.tolist()}\n")
    for flags in (
        ("--mean", *mean, "--std", *std),
        ("--scaling", tmp_path / "s.json"),
        ("--scaling", tmp_path / "s.toml"),
    ):
        found = imported(path, *flags, "--clip", 1.75).step(seen).action
        assert found == pytest.approx(expected, abs=1e-5)


def test_a_pickle_is_named_and_never_opened(model, tmp_path, capsys):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    path, out = model("y = Gemm(x, w, b)"), ("--out", tmp_path / "policy.json")
    for name in ("model.zip", "model.pt", "model.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(Marker()))
    assert "Stable-Baselines3" in refusal(capsys, "import", tmp_path / "model.zip", *out)
    assert "torch.onnx.export" in refusal(capsys, "import", tmp_path / "model.pt", *out)
    assert "obs_rms" in refusal(capsys, "import", path, *out, "--scaling", tmp_path / "model.pkl")
    assert not (tmp_path / "opened").exists()


def test_the_check_allows_for_the_rounding_of_large_sums_and_no_more(model, monkeypatch):
    path = model(
        "p = MatMul(x, a) h = Relu(p) q = MatMul(h, c) r = Relu(q) s = MatMul(r, d) y = Tanh(s)"
    )
    graph, rng = onnx.load(path), np.random.default_rng(0)
    for name, shape in {"a": (4, 128), "c": (128, 128), "d": (128, 8)}.items():
        weights = 2 * rng.normal(size=shape).astype("f4")
        graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(graph, path)
    assert ee.import_policy(path, tolerance=1e-6).error > 1e-5

    activate = NetworkBuilder.activate
    monkeypatch.setattr(
        NetworkBuilder, "activate", lambda self, name, x: activate(self, name, x.scaled(1, 1e-3))
    )
    with pytest.raises(ee.CheckError):
        ee.import_policy(path)
