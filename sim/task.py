"""The Task, which describes a plant and the goal of its controller."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from edgeevo.core.arrays import Seeds
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Controller, DeclaredSettings
from edgeevo.sim.array_inputs import for_each_part
from edgeevo.sim.backends.base import Backend, State
from edgeevo.sim.backends.function_backend import FunctionBackend
from edgeevo.sim.backends.functions import Frames, PlantFunctions, example_action
from edgeevo.sim.backends.interpreter import first_state
from edgeevo.sim.change_penalty import checked_penalty
from edgeevo.sim.imperfections import IDEAL, Imperfections
from edgeevo.sim.inputs import Input
from edgeevo.sim.loops import Loop, checked_loops
from edgeevo.sim.parameters import (
    Parameters,
    changed_parameters,
    checked_parameters,
    holds_array,
    parameter_tuple,
)
from edgeevo.sim.spaces import Action, Discrete, MultiDiscrete, Signal
from edgeevo.sim.specifications import NOTHING_REQUIRED, Specifications
from edgeevo.sim.tracing.forms import unflatten
from edgeevo.sim.tracing.source import add_definitions, packed_definitions
from edgeevo.sim.waits import Waits

PHASES = 8  # the steps in which imperfections are phased in
PYTHON_COST = 1000.0  # the lightest plants in Python take 10 us a step, and a compiled one 10 ns


@dataclass(frozen=True, eq=False)
class Task:
    """A plant, written as plain functions on arrays or numbers, and the goal of its controller.

    ```python
    def reset(p, random):
        return random.uniform(-math.pi, math.pi), 0.0


    def step(state, torque, p, random):
        angle, speed = state
        speed += p.dt * (p.gravity * math.sin(angle) + 3.0 * torque)
        return (angle + p.dt * speed, speed), math.cos(angle), False


    task = Task(
        reset, step, action=Continuous(-2, 2), parameters={"gravity": 15.0}, dt=0.05, max_steps=200
    )
    ```

    Attributes:
        reset: The function `(p, random) -> state` that starts an episode.
        step: The function `(state, action, p, random) -> (state, reward, done)`. If the task has a
            separate `reward`, it returns `(state, done)`. `done` marks a true end, not the limit.
        action: What the controller may do, as a `Continuous`, a `Discrete`, a `MultiBinary`, a
            `MultiDiscrete` or `Integers`.
        max_steps: The number of steps after which an episode is truncated.
        dt: The control period in seconds. `p.dt` is the time that one call of `step` covers.
        parameters: Numbers, tuples or arrays that the functions get as `p.name`. A new value
            needs no new compilation.
        observe: The function `(state, p) -> observations`. Without it the controller sees the
            state.
        observations: A name or a `Signal` for each observation, or for each array of them.
        inputs: What the network is given: observations by name, and the `Difference`,
            `Sum`, `Integral`, `Rate`, `Sin`, `Cos`, `Atan2`, `LowPass`, `SecondOrder`, `Notch`,
            `Complementary`, `History` and `LastAction` that the policy computes. By default it is
            given every observation.
        reward: The function `(observation, action, next_observation, p) -> reward`.
        reward_terms: Names of parameters. The reward is then given as a tuple with a term for each,
            and these parameters are the weights of their sum.
        success: The function `(state, p) -> bool` that says whether the goal is met.
        hold: An episode succeeds if `success` was true after each of its last `hold` steps.
        change_penalty: The reward that a step loses when its command moves by half its range. The
            loss grows with the square of the move. For a discrete action, any change loses this
            much. It is one number, or one for each actuator by name.
        imperfections: How the real plant differs from these functions.
        equilibrium: A state in which the plant can rest. LQR about it is then a baseline.
        loops: A `Loop` for each observation that is to follow a setpoint. A tuned PID is then a
            baseline, and step responses are measured.
        specifications: The limits on step responses and signals that an episode must meet.
        target: A score that is good enough. Training without a stated budget stops there.
        needs_memory: Whether the observations hide some of the state. If so, methods default to
            recurrent networks.
        cost: How many times more expensive a step is than that of a simple compiled plant. Default
            budgets and numbers of validation episodes shrink by this factor.
        baselines: Controllers to compare with, as functions `(task, seeds) -> returns` by name.
        source: The name under which `load_task` finds this task.
        declared: What the task's file said, so that a later edit can be told from a flag.
            `load_task` sets it.
        skipping: The plant's own steps, if `with_frame_skip` made this task.
        array_parameters: The names of the parameters that were given as numpy arrays. The task
            sets it.
    """

    reset: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    _: KW_ONLY
    action: Action
    max_steps: int
    dt: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    observe: Callable[..., Any] | None = None
    observations: Sequence[Signal | str] = ()
    inputs: Sequence[Input | str] = ()
    reward: Callable[..., float] | None = None
    reward_terms: Sequence[str] = ()
    success: Callable[..., bool] | None = None
    hold: int = 1
    change_penalty: float | dict[str, float] = 0.0
    imperfections: Imperfections = IDEAL
    equilibrium: State | None = None
    loops: Sequence[Loop] = ()
    specifications: Specifications = NOTHING_REQUIRED
    target: float | None = None
    needs_memory: bool = False
    cost: float = 1.0
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    source: str = ""
    declared: DeclaredSettings | None = None
    skipping: Frames | None = None
    array_parameters: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if not isinstance(self.action, Action):
            raise InputError(
                "A task's action must be Discrete(count) or Continuous(low, high), or else a "
                "MultiBinary, a MultiDiscrete or Integers."
            )
        for name, most in (("max_steps", 10**9), ("hold", self.frames.limit)):
            count = getattr(self, name)
            if not isinstance(count, numbers.Real) or not 1 <= float(count) <= most or count % 1:
                raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {count}.")
            self._set(name, int(float(count)))
        if self.dt is not None:
            require_within("dt", self.dt, 1e-9, 1e9)
            self._set("dt", float(self.dt))
        names = self._name_parts()
        if isinstance(self.action, Discrete | MultiDiscrete):
            self._set("action", self.action.with_mask_indices(names))
        self._set("change_penalty", checked_penalty(self.change_penalty, self.actuator_names))
        self._check_imperfections()
        self._check_parameters()
        self._check_loops(names)

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _name_parts(self) -> list[str]:
        """Replace each array among observations and inputs by its parts, and return all names."""
        if any(getattr(each, "size", None) for each in self.observations):
            rows = (
                each.parts() if isinstance(each, Signal) else [each] for each in self.observations
            )
            self._set("observations", tuple(itertools.chain.from_iterable(rows)))
        names = [each if isinstance(each, str) else each.name for each in self.observations]
        if isinstance(self.inputs, list | tuple):
            inputs = [part for each in self.inputs for part in for_each_part(each, names)]
            self._set("inputs", type(self.inputs)(inputs))
        return names

    def _check_parameters(self) -> None:
        given = self.parameters
        checked = checked_parameters(given, floats={*self.reward_terms, *self.imperfections.vary})
        for name in self.reward_terms:
            if not isinstance(checked.get(name), float):
                raise InputError(
                    f"The reward term {name!r} needs its weight: parameters={{{name!r}: 1.0}}."
                )
        tuples = {name for name, value in checked.items() if isinstance(value, tuple)}
        arrays = {*self.array_parameters, *(name for name in given if holds_array(given[name]))}
        self._set("array_parameters", frozenset(tuples & arrays))
        self._set("parameters", checked)

    def _check_imperfections(self) -> None:
        if not isinstance(self.imperfections, Imperfections):
            raise InputError("A task's imperfections must be Imperfections(delay=1, ...).")
        self._set("imperfections", self.imperfections.changed())
        for name in self.imperfections.vary:
            if name not in self.parameters:
                hint = suggest(name, self.parameters)
                raise InputError(f"vary names {name!r}, which is no parameter of the task. {hint}")

    def _check_loops(self, observations: list[str]) -> None:
        self._set("loops", checked_loops(self.loops, observations, self.actuator_names))
        if self.loops and self.dt is None:
            raise InputError("A loop needs the control period: give the task its dt, in seconds.")
        for loop in self.loops:
            if self.dt and loop.duration and loop.steps_measured(self.dt) > self.max_steps:
                raise InputError(
                    f"The loop of {loop.measured!r} has a duration of {loop.duration:g} s, and an "
                    f"episode lasts only {self.dt * self.max_steps:g} s. Shorten the duration."
                )
        if not isinstance(self.specifications, Specifications):
            raise InputError("A task's specifications must be Specifications(overshoot=5, ...).")
        if self.specifications is not NOTHING_REQUIRED:
            self._set("specifications", self.specifications.changed())
            list(self.specifications.step_limits(self.loops))  # refuses a wrong name

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields and the plant's source, which a worker may lack, but no cache."""
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        traced = self.backend.traced
        return fields | {"_definitions": packed_definitions(traced.definitions if traced else {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        add_definitions(state.pop("_definitions"))
        vars(self).update(state)

    @cached_property
    def backend(self) -> Backend:
        """The object that compiles and runs the plant, and that says what the plant can do."""
        return FunctionBackend(self.functions)

    @cached_property
    def functions(self) -> PlantFunctions:
        """The plant's functions, with what is needed to call them."""
        return PlantFunctions(
            self.reset,
            self.step,
            self.observe,
            self.reward,
            self.success,
            p=self.p,
            action=self.action,
            reward_terms=tuple(self.reward_terms),
            substeps=self.substeps,
            frames=self.frames,
            hold=self.hold,
        )

    @property
    def actuator_names(self) -> list[str]:
        """The name of each actuator."""
        return [label.name for label in self.action.stage().labels]

    @cached_property
    def defines_success(self) -> bool:
        """Whether episodes succeed or fail, by `success` or by the specifications."""
        return self.success is not None or self.specifications.are_required

    @property
    def frames(self) -> Frames:
        """The plant's own step limit and period, and the number of its steps to an action."""
        return self.skipping or Frames(1, self.max_steps, self.dt)

    @property
    def frame_skip(self) -> int:
        """The number of the plant's steps for which each action is held."""
        return self.frames.skip

    @cached_property
    def p(self) -> Parameters:
        """The parameters, in the form in which the task's functions get them."""
        values = dict(self.parameters)
        if period := values.get("dt", self.frames.dt):
            values["dt"] = period / self.substeps if self.substeps > 1 else period
        return parameter_tuple(values, self.array_parameters)

    @property
    def substeps(self) -> int:
        """The number of calls of `step` in a control period."""
        return self.imperfections.substeps

    @property
    def step_cost(self) -> float:
        """`cost`, but at least that of a step in Python if the plant's functions run there."""
        in_python = self.backend.exposes_state and self.backend.calls_python
        return max(self.cost, PYTHON_COST * self.frame_skip) if in_python else self.cost

    @property
    def is_random(self) -> bool:
        """Whether anything draws a random number. If nothing does, one episode is enough."""
        return self.backend.is_random() or self.imperfections.are_random

    def with_parameters(self, **changes: Any) -> "Task":
        """Return the same task with other values for some of its parameters."""
        return dataclasses.replace(self, parameters=changed_parameters(self.parameters, changes))

    def with_imperfections(self, base: Imperfections | None = None, /, **changes: Any) -> "Task":
        """Return the same task with some imperfections changed.

        Args:
            base: The imperfections to start from. By default they are the task's own.
            **changes: Fields of `Imperfections`, such as `delay=1` or `noise=0.01`.
        """
        changed = (self.imperfections if base is None else base).changed(**changes)
        return dataclasses.replace(self, imperfections=changed)

    def with_specifications(self, base: Specifications | None = None, /, **changes: Any) -> "Task":
        """Return the same task with some specifications changed.

        Args:
            base: The specifications to start from. By default they are the task's own.
            **changes: Fields of `Specifications`, such as `overshoot=5`.
        """
        changed = (self.specifications if base is None else base).changed(**changes)
        if changed == self.specifications:
            return self
        return dataclasses.replace(self, specifications=changed)

    def ideal(self) -> "Task":
        """Return the same task with no imperfections."""
        return self.with_imperfections(IDEAL)

    def steady(self) -> "Task":
        """Return it with only the sub-steps, delay, lag and dead zone that every episode has."""
        return self.with_imperfections(self.imperfections.steady())

    def for_training(self) -> "Task":
        """Return the task as training plays it. One of recorded data keeps some for scoring."""
        return self

    def for_scoring(self) -> "Task":
        """Return the task that `for_training` was made from."""
        return self

    def waits(self, controller: Controller | str, seeds: Seeds) -> Waits | None:
        """Return how long a trace's jobs wait under a policy, or a baseline of this name."""
        return None

    def phased_in(self, generation: int) -> "Task":
        """Return the task with the strength of imperfections that this generation trains on."""
        return self._phases[min(PHASES, PHASES * generation // max(1, self.imperfections.phase_in))]

    @cached_property
    def _phases(self) -> list["Task"]:
        if not self.imperfections.phase_in:
            return [self] * (PHASES + 1)
        strengths = self.imperfections.strength * np.arange(PHASES) / PHASES
        return [*(self.with_imperfections(strength=each) for each in strengths), self]

    def with_frame_skip(self, skip: int) -> "Task":
        """Return the same plant with each action held for `skip` of its steps.

        Their rewards are summed, and `max_steps` and `dt` then count actions. Episodes last as long
        as before, so scores can be compared.
        """
        if skip == self.frame_skip:
            return self
        before, limit, dt = self.frames
        if not isinstance(skip, numbers.Integral) or not 1 <= skip <= limit:
            raise InputError(f"frame_skip must be a whole number from 1 to {limit:,}, not {skip}.")
        return dataclasses.replace(
            self,
            skipping=Frames(int(skip), limit, dt) if skip > 1 else None,
            max_steps=-(-limit // skip),
            dt=dt and dt * skip,
            cost=self.cost * skip / before,
        )

    def as_action(self, numbers: Sequence[float]) -> Any:
        """Return one number for each actuator in the form in which `step` gets them."""
        return unflatten(self._example_action, numbers)

    @cached_property
    def _example_action(self) -> Any:
        state = first_state(self.functions) if self.backend.exposes_state else None
        return example_action(self.functions, state)
