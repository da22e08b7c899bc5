"""The perturbations that a stress test applies to a task, and the sizes that it tries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from edgeevo.core.errors import EdgeevoError
from edgeevo.core.model.wiring import Commands
from edgeevo.sim.control_rate import at_rate
from edgeevo.sim.imperfections import ALL, MAX_SUBSTEPS, SENSOR_IMPERFECTIONS
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.inspection import can_substep
from edgeevo.sim.plants.state_variables import state_variables
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.random_rollouts import random_rollouts

SMALLER = 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1
LARGER = 1.1, 1.2, 1.3, 1.5, 1.7, 2.0, 2.5, 3.0, 4.0, 6.0, 10.0
FRACTIONS = 0.25, 0.5  # of a period, for a policy that cannot take a whole one
PERIODS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 32, 48, 64, 100
SLOWER = 2, 3, 4, 6, 8  # whole multiples of the period, which need no new compilation
SHARES = 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7
STRENGTHS = 0.5, 1.0, 1.25, 1.5, 2.0, 3.0, 4.0
FINER = 4  # times the task's own sub-steps
MOST_SEPARATE = 8  # more sensors or state variables than this are perturbed all at once


class Perturbation(NamedTuple):
    """One thing to sweep. `variant` returns the task with the perturbation at a given size."""

    name: str
    unit: str
    variant: Callable[[float], Task]
    above: Sequence[float]  # the values to try, outward from the ideal
    below: Sequence[float] = ()
    ideal: float = 0.0
    must_not_change: bool = False  # if so, a higher score is a failure too
    is_parameter: bool = False
    parts: Sequence["Perturbation"] = ()  # swept instead if it changes nothing


def perturbations(given: Task, clean: Task) -> Iterator[Perturbation]:
    """Yield every perturbation that applies to the task `given`.

    `clean` is that task with only its sub-steps, or with all of its constant imperfections.
    """
    yield from _parameters(clean)
    yield from _actuator(clean)
    if (dt := clean.dt) and not getattr(clean.action, "mask", ()):
        slower = lambda times: at_rate(clean, 1 / (times * dt))  # noqa: E731
        yield Perturbation("control period", "times nominal", slower, SLOWER, ideal=1)
    yield from _sensors(clean)
    if clean.backend.exposes_state:
        yield from _pushes(clean, given.imperfections.pushes)
    if clean.substeps < MAX_SUBSTEPS and can_substep(clean):
        finer = lambda count: clean.with_imperfections(substeps=count)  # noqa: E731
        more = [min(FINER * clean.substeps, MAX_SUBSTEPS)]
        yield Perturbation(
            "finer physics", "sub-steps", finer, more, (), clean.substeps, must_not_change=True
        )
    if given.imperfections.need_wrapper:
        stronger = lambda times: clean.with_imperfections(  # noqa: E731
            given.imperfections, strength=times * given.imperfections.strength
        )
        yield Perturbation("its imperfections together", "times", stronger, STRENGTHS)


def _parameters(task: Task) -> Iterator[Perturbation]:
    """Yield a scaling of each parameter that can be scaled and is no weight in the reward."""
    for name, value in task.parameters.items():
        nominal = np.array(value)
        if nominal.dtype == bool or name in (*task.reward_terms, "dt", "max_episode_steps"):
            continue
        if nominal.any() and np.isfinite(nominal).all():
            scaled = partial(_scaled, task, name, nominal)
            if nominal.dtype == float or _accepts_fractions(scaled):
                whole = Perturbation(
                    name, "times nominal", scaled, LARGER, SMALLER, 1, is_parameter=True
                )
                yield whole._replace(parts=list(_elements(whole, task, nominal)))


def _elements(whole: Perturbation, task: Task, nominal: np.ndarray) -> Iterator[Perturbation]:
    """Yield a scaling of each of a tuple's largest elements, in case only their ratios matter."""
    if np.count_nonzero(nominal) < 2:
        return

    def scaled(index: tuple[int, ...], factor: float) -> Task:
        numbers = nominal.astype(float)
        numbers[index] *= factor
        return task.with_parameters(**{whole.name: numbers.tolist()})

    places = [index for index in np.ndindex(nominal.shape) if nominal[index]]
    for index in sorted(sorted(places, key=lambda index: -abs(nominal[index]))[:MOST_SEPARATE]):
        yield whole._replace(name=f"{whole.name}{list(index)}", variant=partial(scaled, index))


def _scaled(task: Task, name: str, nominal: np.ndarray, factor: float) -> Task:
    return task.with_parameters(**{name: (factor * nominal).tolist()})


def _accepts_fractions(scaled: Callable[[float], Task]) -> bool:
    """Return whether a whole number can be scaled. A mass of 2 can, but a count cannot."""
    try:
        compile_plant(scaled(LARGER[0]))
    except EdgeevoError:
        return False
    return True


def _actuator(task: Task) -> Iterator[Perturbation]:
    """Yield the delay, lag and dead zone, as far as they apply to the task's action."""

    def around(imperfection: str, unit: str, extras: Sequence[float]) -> Perturbation:
        own = getattr(task.imperfections, imperfection)
        if isinstance(own, dict):
            name = f"added {imperfection.replace('_', ' ')}"
            return Perturbation(name, unit, partial(_added, task, imperfection, own), extras)
        above = [own + extra for extra in extras]
        below = [*(own - extra for extra in extras if extra < own), 0] if own else []
        variant = lambda value: task.with_imperfections(**{imperfection: value})  # noqa: E731
        return Perturbation(imperfection.replace("_", " "), unit, variant, above, below, ideal=own)

    stage, periods = task.action.stage(), [n for n in PERIODS if n < task.max_steps]
    if not stage.masked:
        fractions = () if task.imperfections.delay else FRACTIONS
        yield around("delay", "steps", [*fractions, *periods])
    if not isinstance(stage, Commands):
        return
    if task.dt:
        yield around("lag", "s", [task.dt * n for n in periods])
    narrowest = min(stage.actuators, key=lambda each: each.high - each.low)
    reach = max(narrowest.high - narrowest.safe, narrowest.safe - narrowest.low)
    sizes = [float(f"{reach * share:.2g}") for share in SHARES]
    yield around("dead_zone", narrowest.label.unit, sizes)


def _added(task: Task, imperfection: str, own: Mapping[str, float], extra: float) -> Task:
    """Return the task with `extra` added to each actuator's own value of an imperfection."""
    sizes = {ALL: extra} | {name: size + extra for name, size in own.items()}
    return task.with_imperfections(**{imperfection: sizes})


def _sensors(task: Task) -> Iterator[Perturbation]:
    """Yield each sensor error on each observation that is not part of an action mask."""
    exact = getattr(task.action, "mask", ())
    spreads = random_rollouts(task).observations.astype(np.float64).std(axis=0).tolist()
    sensors = {
        signal.name: (signal.unit, spreads[index])
        for index, signal in enumerate(compile_plant(task).signals)
        if index not in exact
    }
    for imperfection in SENSOR_IMPERFECTIONS:
        yield from _per_variable(task, imperfection, sensors, most=2)


def _pushes(task: Task, own: Mapping[str, float]) -> Iterator[Perturbation]:
    """Yield pushes on the variables of the task's `own` pushes, or else on all that move."""
    variables = state_variables(task)
    chosen = [v for v in variables if own.keys() & v.names] or [v for v in variables if v.moves]
    often = task.with_imperfections(push_every=max(2, min(100, task.max_steps // 4)))
    return _per_variable(often, "pushes", {v.name: (v.unit, v.spread) for v in chosen}, most=5)


def _per_variable(
    task: Task, imperfection: str, subjects: Mapping[str, tuple[str, float]], most: float
) -> Iterator[Perturbation]:
    """Yield an imperfection of up to `most` spreads on each subject, a unit and a spread."""
    spreads = {name: spread for name, (_, spread) in subjects.items() if spread}

    def variant(scales: Mapping[str, float], size: float) -> Task:
        sizes = {name: size * scale for name, scale in scales.items()}
        return task.with_imperfections(**{imperfection: sizes})

    if len(spreads) > MOST_SEPARATE:
        together = partial(variant, spreads)
        yield Perturbation(imperfection, "times each one's spread", together, _round_sizes(most))
        return
    for name, spread in spreads.items():
        sizes = _round_sizes(most * spread)
        alone = partial(variant, {name: 1})
        yield Perturbation(f"{imperfection} on {name}", subjects[name][0], alone, sizes)


def _round_sizes(top: float, count: int = 10) -> list[float]:
    """Return the last `count` numbers of the series ... 1, 2, 5, 10 ... up to `top`."""
    power = int(np.floor(np.log10(top)))
    rounded = (
        float(f"{digit}e{each}") for each in range(power - 4, power + 1) for digit in (1, 2, 5)
    )
    return [number for number in rounded if number <= top][-count:]
