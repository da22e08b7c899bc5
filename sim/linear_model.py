"""Tasks from the linear models of scipy.signal and python-control."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgeevo.core.arrays import F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.imperfections import Imperfections
from edgeevo.sim.inputs import Difference, Input, Integral, Rate
from edgeevo.sim.linear_sampling import Sampled, for_each, sampled
from edgeevo.sim.loops import MOST_LOOPS, Loop
from edgeevo.sim.parameters import Parameters
from edgeevo.sim.spaces import Continuous, Signal
from edgeevo.sim.task import Task

TIME_CONSTANTS = 6  # of the slowest mode in an episode, by default
FEWEST_STEPS, MOST_STEPS = 200, 2000  # in an episode, by default
GAIN_SPREAD = 0.2  # on an exact model, feed-forward alone would do, and fail on the real plant
HELD_SHARE = 0.2  # of an episode, at its end, in which the outputs must stay in their band


class State(NamedTuple):
    """The sampled model's state, and the setpoint of each output."""

    x: F64Array
    setpoint: F64Array


def linear_task(
    model: Any,
    *,
    action: Continuous,
    setpoint: tuple[ArrayLike, ArrayLike],
    dt: float | None = None,
    dead_time: ArrayLike = 0.0,
    start: ArrayLike = 0.0,
    band: float = 0.02,
    outputs: Sequence[Signal | str] = (),
    **options: Any,
) -> Task:
    """Return a task in which a linear model's outputs are to follow a step in their setpoints.

    ```python
    heater = scipy.signal.TransferFunction([0.6], [180, 1])
    task = ee.linear_task(
        heater, action=ee.Continuous(0, 100), setpoint=(10, 40), dt=2.0, dead_time=15.0
    )
    ```

    The model is sampled exactly, with each command held for a period. The observations are the
    outputs and then their setpoints. The parameter `gain` multiplies the commands, so that `vary`
    and the stress test can change the loop gain. These are the defaults, which `options` replace:

    - The network gets each output's error, the error's integral, its rate and its setpoint.
    - A step loses the size of each error, as a share of that output's largest setpoint.
    - `gain` varies by 20% either way, so that the controller needs integral action.
    - An episode lasts the dead time and six of the slowest time constant, in 200 to 2,000 steps.
    - It succeeds if every error stays within `band` for its last fifth.
    - Each output has a `Loop`, with `band`, for the PID baseline and for specifications.
    - The equilibrium, for the LQR baseline, is the steady state at the middle setpoint.

    Args:
        model: A state-space, transfer-function or zero-pole-gain model, continuous or discrete. It
            may also be a table `[output][input]` of such models, with 0 where there is none.
        action: The bounds of the model's inputs.
        setpoint: The lowest and the highest. Each episode draws one for each output.
        dt: The control period. A discrete model has its own.
        dead_time: In seconds: one for all inputs, one for each, or a table `[output][input]`. For a
            continuous model, it need not be a whole number of periods.
        start: Each of the model's states starts within this distance of 0.
        band: The error that counts as settled, as a share of the largest setpoint.
        outputs: A name or a `Signal` for each output.
        **options: The other arguments of `Task`.
    """
    a, b, c, dt, is_own = plant = sampled(model, dt, dead_time)
    if not isinstance(action, Continuous) or action.stage().size != b.shape[1]:
        raise InputError(f"The action must be Continuous, with the model's {b.shape[1]} inputs.")
    count = len(c)
    if not hasattr(setpoint, "__len__") or len(setpoint) != 2 or len(outputs) not in (0, count):
        raise InputError(f"Give setpoint=(lowest, highest), and {count} outputs or none.")
    require_within("band", band, 1e-6, 1)
    low, high = (for_each("setpoint", each, count, "output") for each in setpoint)
    spread = np.zeros(len(a))
    spread[is_own] = for_each("start", start, int(is_own.sum()), "state")
    scale = np.maximum(np.maximum(abs(low), abs(high)), abs(c) @ abs(spread))
    if not scale.any():
        raise InputError("The plant would rest at its setpoint. Give another, or a `start`.")
    scale[scale == 0] = scale.max()
    is_drawn = bool(spread.any())

    def reset(p: Parameters, random: Any) -> State:
        x = random.uniform(-spread, spread) if is_drawn else np.zeros(len(a))
        return State(x, random.uniform(low, high))

    def step(state: State, u: Any, p: Parameters, random: Any) -> tuple[State, bool]:
        return State(a @ state.x + b @ (p.gain * np.ravel(u)), state.setpoint), False

    def observe(state: State, p: Parameters) -> F64Array:
        return np.concatenate([c @ state.x, state.setpoint])

    def reward(before: F64Array, u: Any, after: F64Array, p: Parameters) -> Any:
        return -np.sum(np.abs(after[count:] - after[:count]) / scale)

    def is_settled(state: State, p: Parameters) -> Any:
        return np.all(np.abs(c @ state.x - state.setpoint) <= band * scale)

    named = outputs or (["output"] if count == 1 else [f"output {n}" for n in range(count)])
    measured = [each if isinstance(each, Signal) else Signal(each) for each in named]
    wanted = [Signal(f"{each.name} setpoint", each.unit) for each in measured]
    steps = options.setdefault("max_steps", _episode_steps(plant))
    steady = _steady_states(plant)
    middle = (low + high) / 2
    defaults: dict[str, Any] = {
        "observe": observe,
        "observations": measured + wanted,
        "inputs": _inputs(measured, wanted, scale * dt * steps),
        "reward": reward,
        "imperfections": Imperfections(vary={"gain": GAIN_SPREAD}),
        "success": is_settled,
        "hold": math.ceil(HELD_SHARE * steps),
        "equilibrium": State(steady[: len(a)] @ middle, middle),
    }
    if count <= MOST_LOOPS and not options.keys() & {"observe", "observations"}:
        pairs = zip(measured, wanted, strict=True)
        defaults["loops"] = [Loop(y.name, r.name, band=min(band, 0.5)) for y, r in pairs]
    if options.get("inputs", ()) is None:
        options["inputs"] = ()
    options["parameters"] = {"gain": 1.0, **options.get("parameters", {})}
    task = Task(reset, step, action=action, dt=dt, **defaults | options)
    _warn_if_out_of_reach(task, steady[len(a) :], low, high)
    return task


def _inputs(
    measured: Sequence[Signal], wanted: Sequence[Signal], areas: F64Array
) -> list[Input | str]:
    """Return the inputs of a PID with feed-forward. `areas` are the largest integrals of errors."""
    inputs: list[Input | str] = []
    for output, target, area in zip(measured, wanted, areas.tolist(), strict=True):
        error = Difference(target.name, output.name)
        inputs += [error, Integral(error, min(area / 10, LARGEST)), Rate(output.name), target.name]
    return inputs


def _episode_steps(plant: Sampled) -> int:
    """Return a number of steps in which the stable modes of the plant settle by themselves."""
    poles = np.abs(np.linalg.eigvals(plant.a[plant.is_own][:, plant.is_own]))
    slowest = -1 / math.log(poles[poles < 1 - 1e-7].max(initial=1e-9))
    return int(np.clip(TIME_CONSTANTS * slowest + (~plant.is_own).sum(), FEWEST_STEPS, MOST_STEPS))


def _steady_states(plant: Sampled) -> F64Array:
    """Return the matrix from setpoints to the state and then the commands that hold them."""
    (states, commands), outputs = plant.b.shape, len(plant.c)
    system = np.block(
        [[plant.a - np.eye(states), plant.b], [plant.c, np.zeros((outputs, commands))]]
    )
    steady: F64Array = np.linalg.lstsq(system, np.eye(states + outputs)[:, states:])[0]
    return steady


def _warn_if_out_of_reach(task: Task, holding: F64Array, low: F64Array, high: F64Array) -> None:
    """Warn if a setpoint needs a steady command outside its bounds."""
    stage, loop_gains = task.action.stage(), np.ravel(task.p.gain)[:1]
    # With more commands than outputs, those that hold a setpoint are not unique.
    if len(holding) != len(low) or not isinstance(stage, Commands) or not loop_gains.all():
        return
    if "gain" in task.imperfections.vary:
        loop_gains = np.array(task.imperfections.varied_range("gain", loop_gains[0]))
    for gains, actuator in zip(holding, stage.actuators, strict=True):
        nominal = np.sort([gains * low, gains * high], axis=0).sum(axis=1)
        ends = np.sort(np.divide.outer(nominal, loop_gains), axis=None)[[0, -1]]
        margin = 1e-6 * (actuator.high - actuator.low)
        if ends[0] < actuator.low - margin or ends[1] > actuator.high + margin:
            warnings.warn(
                f"Some setpoints cannot be held: they need {actuator.label.name!r} from "
                f"{ends[0]:.3g} to {ends[1]:.3g}, but its bounds are {actuator.low:g} to "
                f"{actuator.high:g}. Narrow the setpoints, or widen the bounds.",
                stacklevel=3,
            )
