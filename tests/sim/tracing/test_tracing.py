"""What the tracer follows, what it refuses, and what it leaves alone."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgeevo.core.jit.graph import TraceError
from edgeevo.sim.backends.traced_kernels import traced_kernels
from edgeevo.sim.backends.traced_plant import check, trace_plant
from edgeevo.sim.loading import load_task
from edgeevo.sim.spaces import Continuous
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.tracing.library import STAND_INS
from edgeevo.sim.tracing.tracer import trace

HEAD = """
import dataclasses, functools, math, time
import random as shared
import numpy as np
import scipy.interpolate as si, scipy.linalg, scipy.special
from scipy.integrate import solve_ivp
LOG, BUFFER, COUNT, GENERATOR = [], np.zeros(3), 0, np.random.default_rng(0)
GRID, VALUES = np.array([-2.0, -0.5, 0.3, 2.0]), np.array([1.0, -1.0, 0.5, 3.0])
BYTES = np.array([200, 100, 7], np.uint8)
SPLINE, STRICT = si.CubicSpline(GRID, VALUES), si.interp1d(GRID / 9, VALUES)
MAP = si.RegularGridInterpolator((GRID, GRID), np.outer(VALUES, GRID), 'linear', False, None)

@dataclasses.dataclass
class Spring:
    rate: float
    rest: float = 0.1
    def __post_init__(self):
        self.root = math.sqrt(abs(self.rate))
    def force(self, x):
        return -self.rate * (x - self.rest)

class Stop(Spring):
    def force(self, x):
        return super().force(x) if x > self.rest else 0.0
    def remember(self, x):
        self.last = x

STOP = Stop(3.0)

def f(x):
"""
FIRST_LINE = HEAD.count("\n") + 1


def define(load, body):
    return load(HEAD + "".join(f"    {line}\n" for line in body.split("; ")))


@pytest.mark.parametrize(
    "body",
    [
        "return Stop(x[0]).force(x[1]), STOP.force(x[2]), Spring(x[0]).root",
        "s = Spring(x[0]); if x[1] > 0: s = dataclasses.replace(s, rest=x[2]); return s.force(1)",
        "s = Stop(1.0); s.last = 0; if x[0] > 0: s.remember(x[1]); return s.last",
        "out = []; if x[0] > 0: out.append(x[1]); else: out.append(2); return out",
        "total = 0; def add(n, *, by=2):;     nonlocal total;     if n > 0: total += by * n; "
        "add(x[0]); add(x[1], by=3); return total",
        "up, down = (lambda v: v + 1), (lambda v: v - 1); return up(x[0]), down(x[1])",
        "first, *rest = map(math.sin, x); return first, functools.reduce(max, rest)",
        "n = 0; while n < 3:;     x = x * x[n];     n += 1; return x",
        "for n in range(3):;     if x[n] > 0: break; else:;     n = -1; return n",
        "counts = np.array([1, 2, 3]); counts[0] = 9 * x[0]; return counts",
        "return (x > 0) + (x < 0.5), ~(x > 0), max(x, key=abs), sorted(x)",
        "return {0: 1.5, 1: 2.5}[int(x[0] > 0)], (x[0] > 0, 1) == (True, 1)",
        "from math import cos; with np.errstate(all='ignore'): return cos(x[0])",
        "np.clip(x, -0.5, 0.5, out=x); y = x.reshape(3, 1); y[0] = 7; return x",
        "return np.linalg.solve([[0, x[0], 1], [x[1], 0, 0], [1, 2, x[2]]], x)",
        "return scipy.linalg.expm(np.diag([0.1, 0.2, 0.3])) @ x, scipy.linalg.norm(x)",
        "return np.linalg.cholesky(np.outer(x, x) + np.eye(3)), np.poly1d([1, 2, 3])(x[0])",
        "return SPLINE(3 * x), MAP((3 * x[0], 3 * x[1])), np.interp(x, GRID / 4, VALUES, -7, 7)",
        "return np.interp(x[0], [-1, 0, 0, 1], [x[1], 0, 2, x[2]]), np.searchsorted(GRID, x)",
        "return np.clip(x, 0, None), np.clip(x, None, 0), x.clip(min=-0.5), x.round(1)",
        "return np.array([np.squeeze(x[:1]), np.where(x[0] > 0, 1, 2), np.asarray(x[1])])",
        "return np.average(x, weights=[1, 2, 3]), np.digitize(x, GRID), np.gradient(x, 0.1)",
        "return np.allclose(x, 0, atol=0.8), np.isclose(x, 0.5, 0.9), np.vectorize(math.sin)(x)",
        "y = np.outer(x, GRID); return y.sum(axis=(0, 1)), y.mean(0), y.max(1, keepdims=True)",
        "return np.select([x < -0.3, x < 0.3], [x, 2 * x], 5), np.linspace(x[0], x[1], 4)",
        "return np.full_like(x, x[0]), np.ones_like(x, dtype=int), np.inner(x, x), np.vdot(x, x)",
        "return math.log(2 + x[0], 3), math.dist(x, (1, 2, 3)), math.hypot(*x), math.prod(x)",
        "return math.remainder(x[0], 0.3), math.ceil(3 * x[1]), math.trunc(3 * x[2]), x ** 0",
        "return np.block([[np.diag(x), x[:, None]]]), np.c_[x, x], np.pad(x, 1), np.kron(x, x)",
        "y = np.diag(x) + 1; return np.linalg.matrix_power(y, -2), np.cumprod(y, axis=1)",
        "return math.erf(x[0]), math.erf(4 * x[1]), math.erf(9 * x[2]), scipy.special.erf(x / 99)",
        "return scipy.linalg.block_diag(np.outer(x, x), 2, x), math.isclose(*x[:2], abs_tol=0.5)",
        "return scipy.linalg.expm(np.outer(x, [1, -2, 3]) * 2), scipy.linalg.expm([[x[0] / 1e3]])",
        "return scipy.linalg.expm([[0, 1e3, 0], [-1e-3 * x[0] ** 2, -5e3, x[1]], [0, 0, 0]])",
        "c = scipy.linalg.cho_factor(np.outer(x, x) + np.eye(3)); "
        "return scipy.linalg.cho_solve(c, x)",
        "return np.subtract.outer(x, GRID), np.maximum.outer([0, 1], [0, 1])",
        "z = complex(x[0], x[1]) * np.exp(2j * x); return np.angle(z), z.conj().sum().imag",
        "return BYTES * x, BYTES[0] / 3, BYTES > 50, BYTES[0] == 200, BYTES.astype(int) + 100",
        "y = np.float64(x); y[0] = 5; z = np.clip(x, None, None); z[1] = 6; return x",
        "return np.real(np.linalg.eigvals(np.diag([1.0, 2.0, 3.0]))) * x",
        "return math.remainder(x[0], math.inf), np.linspace(x[0], x[1], 1)",
    ],
)
def test_ordinary_python_is_followed(load, body):
    f = define(load, body)["f"]
    graph = trace(f, np.zeros(3)).graph
    for x in np.random.default_rng(0).uniform(-1, 1, (20, 3)):
        got = graph.evaluate(x.tolist())
        np.testing.assert_allclose(got, [*flatten(f(x)), False], rtol=1e-10, atol=1e-12)


UFUNCS = [each for each in STAND_INS if isinstance(each, np.ufunc) and not each.signature]
OF_ONE_ARRAY = (
    np.sinc,
    np.fix,
    np.nan_to_num,
    np.median,
    np.ptp,
    np.var,
    np.argmin,
    np.count_nonzero,
)


@pytest.mark.parametrize("function", [*UFUNCS, *OF_ONE_ARRAY], ids=lambda each: each.__name__)
def test_a_stand_in_gives_what_numpy_gives(function):
    floats, integers = np.array([-2.5, -0.7, 0.0, 1e-9, 0.4, 1.5, 3.0]), np.array([0, 1, 2, 5])
    types = getattr(function, "types", ["d"])
    values = floats if any(each.startswith("d") for each in types) else integers
    arguments = np.meshgrid(*[values] * getattr(function, "nin", 1))
    graph = trace(lambda *arrays: function(*arrays), *arguments).graph
    with np.errstate(all="ignore"):
        wanted = flatten(function(*arguments))
    got = graph.evaluate(flatten(arguments))[:-1]
    np.testing.assert_allclose(
        np.array(got, float), np.array(wanted, float), rtol=1e-12, atol=1e-15
    )


@pytest.mark.parametrize("function", [np.asinh, np.acosh, np.atanh, np.logaddexp, np.isclose])
def test_a_stand_in_is_right_at_the_extremes(function):
    sizes = np.array([1e-200, 1e-12, 1 - 1e-15, 1, 1e9, 1e200, np.inf])
    arguments = np.meshgrid(*[np.append(-sizes, sizes)] * getattr(function, "nin", 2))
    graph = trace(lambda *arrays: function(*arrays), *arguments).graph
    with np.errstate(all="ignore"):
        wanted = np.array(function(*arguments), float).ravel()
    np.testing.assert_allclose(graph.evaluate(flatten(arguments))[:-1], wanted, rtol=1e-12)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("while x[0] > 1: x = x / 2", "length of this loop"),
        ("for _ in range(int(x[0])): pass", "length of this loop"),
        ("return np.arange(500.0)[int(x[0])]", "computed index into 500"),
        ("return x[: int(x[0])]", "ends of a slice"),
        ("return len(x[x > 0])", "cannot be traced"),
        ("return [n for n in x if n > 0]", "length of this comprehension"),
        ("return solve_ivp(lambda t, y: -y, (0, 1), x).y", "solve_ivp is a library function"),
        ("return math.gamma(x[0])", "gamma is a library function"),
        ("return x + np.random.uniform()", "shared random generator"),
        ("return x + GENERATOR.normal()", "shared random generator"),
        ("return x + shared.random()", "shared random generator"),
        ("return x + time.time()", "time is a library function"),
        ("LOG.append(1)", "outlive the step"),
        ("BUFFER[0] = 1", "outlive the step"),
        ("view = np.asarray(BUFFER).reshape(3, 1).T; view += 1", "outlive the step"),
        ("np.add(BUFFER, 1, out=BUFFER)", "outlive the step"),
        ("np.copyto(BUFFER, 1)", "read-only"),
        ("y = BUFFER if x[0] > 0 else x; y[0] = 1", "outlive the step"),
        ("STOP.rest = 2", "outlive the step"),
        ("global COUNT", "outlives the step"),
        ("y = x if x[0] > 0 else None", "different shape or type"),
        ("return (x[0] > 0) + (x[1] > 0)", "sum of two booleans"),
        ("return np.zeros(10**7)", "more than 80,000 items"),
        ("return np.zeros(3, object)", "array of objects"),
        ("return BYTES + BYTES", "uint8"),
        ("return BYTES @ BYTES", "uint8"),
        ("return BYTES[0] + int(x[0])", "uint8"),
        ("return BYTES[int(x[0])] + 100", "uint8"),
        ("return np.array(BYTES) + 100", "uint8"),
        ("y = np.ones(3); z = np.real(y); y[0] = x[0]", "shares its memory"),
        ("y = np.ones(3); z = np.broadcast_arrays(y, y); y[1:][0] = x[0]", "shares its memory"),
    ],
)
def test_a_refusal_names_the_line_and_changes_nothing(load, body, reason):
    plant = define(load, body)
    with pytest.raises(TraceError, match=reason) as caught:
        trace(plant["f"], np.zeros(3))
    assert caught.value.file == plant["__file__"]
    assert caught.value.line == FIRST_LINE + body.count("; ")
    assert (plant["LOG"], plant["BUFFER"].any(), plant["STOP"].rest) == ([], False, 0.1)
    assert plant["BUFFER"].flags.writeable
    assert plant["GENERATOR"].random() == np.random.default_rng(0).random()


def test_an_array_parameter_is_an_input_that_cannot_be_changed():
    def double(gains):
        gains *= 2

    gains = np.eye(2)
    gains.flags.writeable = False
    graph = trace(lambda gains, x: 2 * gains @ x, gains, np.zeros(2)).graph
    assert graph.evaluate([1, 2, 3, 4, 1, -1]) == [-2, -2, False]
    with pytest.raises(TraceError, match="outlive"):
        trace(double, gains)


def test_a_dataclass_is_a_state(load):
    plant = load(
        """
        import dataclasses
        @dataclasses.dataclass
        class Tank:
            level: float
            spills: int = 0
        def reset(p, random):
            return Tank(random.uniform(0.8, 1))
        def step(tank, flow, p, random):
            tank.level += flow
            if tank.level > 1:
                tank.level, tank.spills = 1, tank.spills + 1
            return tank, -tank.spills, False
        """
    )
    task = Task(plant["reset"], plant["step"], action=Continuous(0, 1), max_steps=9)
    assert trace_plant(task.functions).step.evaluate([0.5, 3, 0.75])[:2] == [1.0, 4]


def test_a_handler_cannot_swallow_a_refusal(load):
    f = define(load, "try: return math.erf(x[0]); except Exception: return 0.0")["f"]
    with pytest.raises(TraceError, match="`try`"):
        trace(f, np.zeros(3))


@pytest.mark.parametrize(
    "body",
    [
        "if x[0] > 0.5: raise ValueError; return x[1]",
        "if x[1] > 0:;     assert x[0] < 0.5; return x[1]",
        "return VALUES[int(9 * x[0])]",
        "return STRICT(x[0])",
    ],
)
def test_the_last_output_says_whether_python_raises(load, body):
    f, faults = define(load, body)["f"], set()
    graph = trace(f, np.zeros(3)).graph
    for x in np.random.default_rng(0).uniform(-1, 1, (30, 3)):
        value, fault = graph.evaluate(x.tolist())
        faults.add(fault)
        if fault:
            with pytest.raises((ValueError, AssertionError, IndexError)):
                f(x)
        else:
            assert value == pytest.approx(f(x))
    assert faults == {False, True}


def test_independent_branches_grow_the_graph_in_proportion():
    def rectify(x):
        for n in range(len(x)):
            if x[n] < 0 and n % 2:
                x[n] = 0
            elif x[n] > 1:
                return x
        return x

    small, large = (trace(rectify, np.zeros(count)).graph.size for count in (20, 80))
    assert large < 4.5 * small


def test_repeats_are_merged_and_unused_results_dropped():
    def waste(x, y):
        math.cos(y)
        return (x * y) * (1 * x * y) / (3 - 2)

    names = [each.name for each in trace(waste, 0.0, 0.0).graph.operations if each.operands]
    assert names == ["mul", "mul"]


def test_a_scalar_zero_is_not_folded_away():
    graph = trace(lambda x, y: (0 * x, y + 0), 0.0, 0.0).graph
    product, total, _ = graph.evaluate([math.inf, -0.0])
    assert math.isnan(product)
    assert math.copysign(1, total) == 1


def test_a_plant_past_the_limit_is_refused():
    matrix = np.random.default_rng(0).normal(size=(145, 145))
    with pytest.raises(TraceError, match="more than 20,000 operations"):
        trace(lambda x: matrix @ x, np.zeros(145))


def test_source_that_has_changed_is_not_traced(load):
    plant = load("def f(x):\n    return x + 1\n")
    with open(plant["__file__"], "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write("def f(x):\n    return x - 1\n")
    with pytest.raises(TraceError, match="has changed"):
        trace(plant["f"], 0.0)


def test_an_array_of_draws_equals_as_many_single_draws():
    one, other = ArrayStream(5), ArrayStream(5)
    assert one.normal([0, 1], 2, (2, 2)).tolist() == [
        [other.normal(0, 2), other.normal(1, 2)] for _ in range(2)
    ]
    chosen = one.choice([3, 5, 7], 4000, p=[0.2, 0, 0.8])
    assert set(chosen) == {3, 7}
    assert (chosen == 3).mean() == pytest.approx(0.2, abs=0.02)


def test_threads_trace_side_by_side():
    tasks = [load_task(name) for name in ("acrobot", "double-pole", "furuta", "cartpole")]
    with ThreadPoolExecutor(4) as pool:
        together = [
            plant.digest()
            for plant in pool.map(lambda task: trace_plant(task.functions), tasks * 2)
        ]
    assert together == [trace_plant(task.functions).digest() for task in tasks] * 2


def test_a_traced_plant_knows_its_draws_names_and_types():
    def step(state, push, p, random):
        height, speed, count = state
        return (height + speed, speed + push, count + 1), 0, False

    task = Task(lambda p, random: (1.0, 0, 0), step, action=Continuous(-1, 1), max_steps=9)
    plant = trace_plant(task.functions)
    assert plant.names == {0: "height", 1: "speed", 2: "count"}
    assert [*map(type, plant.state)] == [float, float, int]
    assert not plant.is_random
    assert trace_plant(load_task("cartpole").functions).is_random


def test_the_digest_follows_the_code_and_not_the_parameters():
    task = load_task("pendulum")
    digest = trace_plant(task.functions).digest()
    assert trace_plant(task.with_parameters(mass=2).functions).digest() == digest
    assert trace_plant(task.with_imperfections(substeps=2).functions).digest() != digest


def test_a_change_of_the_step_alone_keeps_the_kernel_of_reset():
    task = load_task("pendulum")
    moved = dataclasses.replace(task, reset=lambda p, random: (1.0, 0.0))
    own, finer, other = (
        [kernel.key for kernel in traced_kernels(each.backend.traced)]
        for each in (task, task.with_imperfections(substeps=2), moved)
    )
    assert own[0] == finer[0] != other[0]
    assert own[1] != finer[1]


def test_the_check_notices_a_graph_that_differs_from_python():
    gain = [1.0]

    def step(x, push, p, random):
        return x + gain[0] * push, 0.0, False

    task = Task(lambda p, random: 0.0, step, action=Continuous(-1, 1), max_steps=9)
    plant = trace_plant(task.functions)
    gain[0] = 1.001
    with pytest.raises(TraceError, match="but Python"):
        check(plant, task.functions)
