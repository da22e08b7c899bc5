"""Plants of arrays and objects, on each of the three backends."""

import collections
import dataclasses
import math
import operator
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.boards import need_board

import edgeevo as ee
from edgeevo.sim.analysis.finer_physics import FinerPhysics
from edgeevo.sim.analysis.linearise import linearise
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.plants.vector_env import VectorEnv

SHARED_PLANTS = Path(__file__).parents[4] / "shared" / "plants"
TINY = ee.Neat(population=8, episodes=1, pruning=0)
A = np.array([[0.0, 1.0], [-2.0, -0.5]])

pytestmark = pytest.mark.filterwarnings("ignore:The plant runs as plain Python")


def at_once(x):
    return x


def with_a_while(x):
    while x > 1e9:
        x /= 2
    return x


def with_a_library(x):
    return float(str(x))


DETOURS = {"traced": at_once, "numba": with_a_while, "python": with_a_library}


def oscillator(backend, **changes):
    """One plant, in which a helper that changes nothing decides how it can run."""
    detour = DETOURS[backend]

    def reset(p, random):
        return random.uniform(-1, 1, size=2)

    def step(x, u, p, random):
        speed = x[1]
        x += p.dt * (A @ x + p.B * u)  # in place
        if speed > p.limit:
            raise ValueError("too fast")
        return x, -detour(x @ x) + p.jitter * random.normal(), False

    options = {
        "action": ee.Continuous(-1, 1, shape=2),
        "parameters": {"B": np.array([0.5, 2.0]), "limit": 9.0, "jitter": 0.01},
        "observations": [ee.Signal("x", size=2)],
        "success": lambda x, p: abs(x[0]) < 0.5,
        "equilibrium": [0, 0],
        "dt": 0.1,
        "max_steps": 12,
    }
    return ee.Task(reset, step, **options | changes)


def played(task, action, episodes=3):
    plant, rows = VectorEnv(task), []
    for seed in range(episodes):
        plant.start(seed, seed)
    while plant.tags:
        step = plant.step([action] * len(plant.tags))
        rows.append(np.column_stack([step.observations, step.returns, step.succeeded]))
    return np.concatenate(rows)


@pytest.mark.parametrize("backend", DETOURS)
def test_each_backend_computes_what_numpy_does(backend):
    task = oscillator(backend).with_parameters(B=[1, 3], jitter=0)
    x = next(task.backend.run_in_python(0, None))[0]
    expected, total = [], 0.0
    for _ in range(12):
        x = x + 0.1 * (A @ x + np.array([1, 3]) * [0.5, -0.25])
        total -= x @ x
        expected.append([*x, total, abs(x[0]) < 0.5])
    np.testing.assert_allclose(played(task, [0.5, -0.25], 1), expected, rtol=1e-6)
    assert task.backend.name == backend


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_the_backends_agree_under_imperfections_and_frame_skip(backend):
    def rows(name):
        task = oscillator(name).with_imperfections(
            vary={"B": 0.3}, pushes={"speed": 0.5}, push_every=2, delay=1, substeps=3
        )
        return played(task.with_frame_skip(2), [0.5, -0.25])

    np.testing.assert_allclose(rows(backend), rows("traced"), rtol=1e-6)


@pytest.mark.parametrize("backend", DETOURS)
def test_an_error_names_the_users_line(backend):
    task = oscillator(backend).with_parameters(limit=0.9)
    with pytest.raises(ee.PlantError, match=r'raise ValueError\("too fast"\)'):
        ee.train(task, TINY, generations=3, threads=1)


@pytest.mark.parametrize("backend", DETOURS)
def test_check_names_the_backend_and_the_slow_line(backend):
    result = ee.check(oscillator(backend))
    assert (result.backend, result.vectorised) == (backend, backend == "traced")
    line = f"choice_of_backend.py, line {DETOURS[backend].__code__.co_firstlineno + 1}:"
    assert (line in " ".join(result.advice)) == (backend != "traced")


def drifting(helper):
    """A plant whose reward is `helper` of the number of its steps."""

    def step(count, u, p, random):
        return count + 1, float(helper(count + 1)), False

    return ee.Task(lambda p, random: 0, step, action=ee.Continuous(-1, 1), max_steps=20)


def asserting(count):
    assert count > 0
    return count


def asserting_in_python(count):
    return with_a_library(asserting(count))


@pytest.mark.parametrize(
    ("helper", "backend"), [(asserting, "traced"), (asserting_in_python, "python")]
)
def test_an_assert_that_pytest_has_rewritten_changes_nothing(helper, backend):
    task = drifting(helper)
    assert played(task, [0.0], 1)[-1, 1] == sum(range(21)) and task.backend.name == backend


BYTES = np.arange(21, dtype=np.uint8) * 10


def negative_power(count):
    return 2 ** (12 - count)


def sum_of_bytes(count):
    return BYTES[count] + BYTES[10]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("helper", [negative_power, sum_of_bytes])
def test_integer_arithmetic_that_numba_does_otherwise_runs_in_python(helper):
    """Both differ only after the first steps, on which numba's code is checked."""
    task, expected = drifting(helper), [float(helper(count)) for count in range(1, 21)]
    assert played(task, [0.0], 1)[:, 1].tolist() == np.cumsum(expected).tolist()
    assert task.backend.name == "python"


@pytest.mark.parametrize("operation", [operator.mod, operator.floordiv, math.fmod])
def test_a_traced_divisor_may_be_infinite(operation):
    def helper(count):
        return min(operation(count - 12.5, 3.0 if count < 10 else math.inf), 99.0)

    task, expected = drifting(helper), [helper(count) for count in range(1, 21)]
    assert played(task, [0.0], 1)[:, 1].tolist() == np.cumsum(expected).tolist()
    assert task.backend.name == "traced"


def test_lqr_and_sub_steps_take_an_array_state():
    task = oscillator("traced")
    model = linearise(task)
    np.testing.assert_allclose(
        np.sort(np.linalg.eigvals(model.a)), np.sort(np.linalg.eigvals(np.eye(2) + 0.1 * A))
    )
    assert [each.name for each in state_variables(task)] == ["x[0]", "x[1]"]
    champion = ee.train(task, TINY, generations=1, threads=1).champion
    finer = FinerPhysics(champion, task.with_parameters(B=[0, 0]), ee.Lanes(1), untrained=-100)
    assert finer.differs and finer.task.backend.traced.step.size < 1.5 * (
        task.backend.traced.step.size
    )


def test_an_input_may_name_a_whole_array():
    signals = [ee.Signal("x", "m", size=2), ee.Signal("goal", size=2)]
    task = oscillator(
        "traced",
        observe=lambda x, p: (x, p.B),
        observations=signals,
        inputs=[ee.Difference("goal", "x"), ee.Rate("x"), "x[1]"],
    )
    environment = ee.to_gymnasium(task)
    before = environment.reset(seed=0)[0]
    seen = environment.step(np.zeros(2))[0]
    x, earlier = [0.5, 2] - seen[:2], [0.5, 2] - before[:2]
    np.testing.assert_allclose(seen[2:], [*(x - earlier) / 0.1, x[1]], atol=1e-5)
    with pytest.raises(ee.InputError, match="differ in size"):
        dataclasses.replace(
            task,
            observations=[signals[0], ee.Signal("goal", size=3)],
            inputs=[ee.Difference("goal", "x")],
        )


FIRST, SECOND = [1.0], [5.0]


@pytest.mark.parametrize("backend", DETOURS)
def test_lists_join_and_array_parameters_add(backend):
    detour = DETOURS[backend]

    def step(state, u, p, random):
        return (detour((FIRST + SECOND)[0] * u), (p.B + p.B)[0]), 0.0, False

    options = {"action": ee.Continuous(-1, 1), "parameters": {"B": np.array([2.0, 3.0])}}
    task = ee.Task(lambda p, random: (0.0, 0.0), step, max_steps=1, **options)
    assert played(task, 1.0, 1)[0, :2].tolist() == [1, 4] and task.backend.name == backend


def test_a_list_from_step_stands_for_the_array_of_reset():
    def step(x, u, p, random):
        return [*(x + x + u)], 0.0, False

    task = ee.Task(lambda p, random: np.ones(2), step, action=ee.Continuous(-1, 1), max_steps=2)
    assert played(task, 1.0, 1)[:, 0].tolist() == [3, 7] and task.backend.traced


def test_a_caught_exception_takes_its_handler():
    def step(x, u, p, random):
        try:
            return 1 / (u - 0.5), 0.0, False
        except Exception:
            return 7.0, 0.0, False

    task = ee.Task(lambda p, random: 0.0, step, action=ee.Continuous(-1, 1), max_steps=1)
    assert played(task, 0.5, 1)[0, 0] == 7


def test_a_long_queue_with_a_computed_index_is_compiled():
    def step(queue, slot, p, random):
        cost, queue[30 * slot] = queue[30 * slot], random.uniform(1, 9)
        return queue, -cost, False

    task = ee.Task(
        lambda p, random: random.uniform(1, 9, 100), step, action=ee.Discrete(4), max_steps=3
    )
    expected = [seen for _, seen in task.backend.run_in_python(0, lambda _: 2)]
    np.testing.assert_allclose(played(task, 2, 1)[:, :100], expected[1:], rtol=1e-6)
    assert task.backend.name == "numba"


def test_a_state_may_hold_objects_and_lists_that_grow():
    def step(state, u, p, random):
        line, log = state
        line.append(u)
        log.append(line[0])
        return (line, log), 0.0, False

    task = ee.Task(
        lambda p, random: (collections.deque([0.0] * 3, 3), []),
        step,
        observe=lambda state, p: (sum(state[1]), len(state[1])),
        action=ee.Continuous(-1, 1),
        max_steps=4,
    )
    assert played(task, 1.0, 1)[:, :2].tolist() == [[0, 1], [0, 2], [1, 3], [2, 4]]


def test_an_integer_parameter_may_be_the_length_of_a_loop():
    def step(x, u, p, random):
        for _ in range(p.turns):
            x += u
        return x, 0.0, False

    options = {"action": ee.Continuous(-1, 1), "parameters": {"turns": 3}, "max_steps": 1}
    task = ee.Task(lambda p, random: 0.0, step, **options)
    assert [played(task.with_parameters(turns=n), 1.0)[0, 0] for n in (3, 5)] == [3, 5]
    assert task.backend.name == "traced" and not task.is_random


def test_a_library_call_trains_in_workers_with_one_warning():
    def step(x, u, p, random):
        y = solve_ivp(lambda t, y: u - y, (0, 0.1), [x]).y[0, -1]
        return y, -(y**2), False

    task = ee.Task(lambda p, r: r.uniform(-1, 1), step, action=ee.Continuous(-1, 1), max_steps=2)
    with pytest.warns(UserWarning, match=r"plain Python.*line \d+: solve_ivp") as caught:
        alone = ee.train(task, TINY, generations=1, threads=1)
    assert len(caught) == 1 and task.step_cost > 100 * task.cost
    assert ee.train(task, TINY, generations=1, threads=2).score == alone.score


@dataclasses.dataclass
class Motor:
    gains: dict

    def step(self, x, u, p, random):
        return x, self.gains["pay"], False


def test_a_change_inside_an_object_is_noticed():
    motor = Motor({"pay": 1.0})
    task = ee.Task(lambda p, random: 0.0, motor.step, action=ee.Discrete(2), max_steps=2)
    first = ee.train(task, TINY, generations=1, threads=1)
    motor.gains["pay"] = 3.0
    second = ee.train(task, TINY, generations=1, threads=1)
    assert (first.score.mean, second.score.mean) == (2, 6)
    assert first.champion.origin.plant_hash != second.champion.origin.plant_hash


def test_a_plant_becomes_random_when_a_constant_turns_its_noise_on():
    settings = {"noisy": False}

    def step(x, u, p, random):
        return x, random.normal() if settings["noisy"] else 0.0, False

    task = ee.Task(lambda p, random: 0.0, step, action=ee.Discrete(2), max_steps=2)
    assert not task.is_random
    settings["noisy"] = True
    task.backend.refresh_if_edited()
    assert task.is_random


SOURCE = """
import math
import edgeevo as ee
def step(state, u, p, random):
    return (state[0] + math.sin(u), state[1]), 0.0, False
task = ee.Task(lambda p, r: (0.0, 1.0), step, action=ee.Continuous(-1, 1), max_steps=2)
"""


def test_a_plant_without_a_source_is_still_vectorised():
    exec(compile("\n" + SOURCE, "<stdin>", "exec"), scope := {"__name__": "__main__"})
    result = ee.check(scope["task"])
    assert (result.backend, result.vectorised, result.advice) == ("numba", True, ())
    assert played(scope["task"], 0.5)[-1, 0] == pytest.approx(2 * math.sin(0.5))


def test_a_worker_traces_a_plant_whose_file_it_lacks(tmp_path):
    (path := tmp_path / "plant.py").write_text(SOURCE, encoding="utf-8")
    sent = cloudpickle.dumps(ee.load_task(path))
    path.unlink()
    program = (
        "import pickle, sys; task = pickle.load(sys.stdin.buffer);"
        "print(bool(task.with_imperfections(substeps=2).backend.traced))"
    )
    worker = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True)
    assert worker.stdout.strip() == b"True"


def test_a_task_of_importable_functions_needs_only_pickle():
    assert pickle.loads(pickle.dumps(ee.load_task("pendulum"))).backend.traced


@pytest.mark.skipif(not SHARED_PLANTS.is_dir(), reason="The collection of plants is not here.")
@pytest.mark.parametrize("path", sorted(SHARED_PLANTS.glob("*.py")), ids=lambda path: path.stem)
def test_an_engineers_file_trains_as_it_is(path):
    task = ee.load_task(path)
    assert task.backend.name == ("python" if "solve_ivp" in path.stem else "traced")
    assert math.isfinite(ee.train(task, TINY, generations=1, threads=1).score.mean)


def test_a_rig_scores_a_plant_of_arrays_as_the_simulation_does():
    need_board("stm32f4")
    task = ee.Task(
        lambda p, random: np.array([0.5, -0.25]),
        lambda x, u, p, random: (x + p.dt * (A @ x + u), False),
        reward=lambda before, u, after, p: -(after - before) @ p.Q @ after - u @ u,
        action=ee.Continuous(-np.ones(2), np.ones(2), safe=0),
        parameters={"Q": np.diag([1.0, 2.0])},
        dt=0.01,
        max_steps=20,
    )
    champion = ee.train(task, TINY, generations=1, threads=1).champion
    with ee.open_rig(task) as rig:
        on_rig = ee.evaluate(champion, task, episodes=1, on=rig)
    assert on_rig.mean == pytest.approx(ee.evaluate(champion, task).mean, rel=1e-3)


def test_compiling_a_task_that_a_plant_calls_does_not_change_the_plants_hash():
    inner = ee.Task(
        lambda p, random: 0.0, Motor({"pay": 1.0}).step, action=ee.Discrete(2), max_steps=2
    )

    def wrapper():
        return dataclasses.replace(inner, step=lambda x, u, p, random: inner.step(x, u, p, random))

    before = wrapper().backend.plant_hash()
    ee.train(inner, TINY, generations=1, threads=1)
    assert wrapper().backend.plant_hash() == before
