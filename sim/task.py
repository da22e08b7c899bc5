"""The Task: a plant, and what its controller is for."""

import collections
import dataclasses
import dis
import keyword
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from edgeevo.core import limits
from edgeevo.core.columns import leaves
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import require_within
from edgeevo.sim.spaces import Continuous, Discrete, Signal

State = Any  # a number, or a tuple of numbers of any depth
Parameters = Any  # a namedtuple of the task's parameters


@dataclass(frozen=True, eq=False)
class Task:
    """A plant as plain functions on tuples of numbers.

        def reset(p, random):
            return random.uniform(-math.pi, math.pi), 0.0

        def step(state, torque, p, random):
            angle, speed = state
            speed += 0.05 * (p.gravity * math.sin(angle) + 3.0 * torque)
            return (angle + 0.05 * speed, speed), math.cos(angle), False

        task = Task(reset, step, action=Continuous(-2, 2), parameters={"gravity": 15.0},
                    dt=0.05, max_steps=200)

    Attributes:
        reset: `(p, random) -> state`.
        step: `(state, action, p, random) -> (state, reward, done)`, or `(state, done)` beside
            `reward`. `done` is for a true end; the step limit is `max_steps`.
        dt: The control period in seconds.
        parameters: Numbers, or tuples of them, that the functions get as `p.name`. A new value
            needs no new compilation.
        observe: `(state, p) -> observations`. Without it the controller sees the state.
        observations: A name or a Signal for each observation.
        reward: `(observation, action, next_observation, p) -> reward`.
        success: `(state, p) -> bool`. An episode succeeds if it was true after each of its last
            `hold` steps.
        target: A score that is good enough: training without a stated budget stops there.
        needs_memory: The observations hide some of the state, so methods default to recurrence.
        cost: How many times dearer a step is than that of a simple compiled plant. Default budgets
            and numbers of validation episodes shrink by it.
        baselines: Controllers to compare with, as `(task, seeds) -> returns` by name.
        source: The name that `load_task` finds this task under.
    """

    reset: Callable[..., State]
    step: Callable[..., tuple[Any, ...]]
    _: KW_ONLY
    action: Discrete | Continuous
    max_steps: int
    dt: float | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    observe: Callable[..., Any] | None = None
    observations: Sequence[Signal | str] = ()
    reward: Callable[..., float] | None = None
    success: Callable[..., bool] | None = None
    hold: int = 1
    target: float | None = None
    needs_memory: bool = False
    cost: float = 1.0
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    source: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.action, Discrete | Continuous):
            raise InputError("A task's action must be Discrete(count) or Continuous(low, high).")
        for name, most in (("max_steps", 10**9), ("hold", self.max_steps)):
            count = getattr(self, name)
            if not isinstance(count, numbers.Real) or not 1 <= float(count) <= most or count % 1:
                raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {count}.")
            object.__setattr__(self, name, int(float(count)))
        if self.dt is not None:
            require_within("dt", self.dt, 1e-9, 1e9)
            object.__setattr__(self, "dt", float(self.dt))
        for name in self.parameters:
            if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise InputError(f"The parameter {name!r} needs a name that can follow `p.`.")
        plain = {name: _plain(name, value) for name, value in self.parameters.items()}
        object.__setattr__(self, "parameters", plain)
        count = len(list(leaves(self.p)))
        require_within("The number of parameters", count, 0, limits.STATE_VARIABLES)

    @cached_property
    def p(self) -> Parameters:
        """The parameters as the task's functions get them."""
        return _parameter_class(tuple(self.parameters))(**self.parameters)

    @cached_property
    def is_random(self) -> bool:
        """Whether `reset` or `step` touches its random stream. If not, one episode tells all."""
        return _uses_argument(self.reset, 1) or _uses_argument(self.step, 3)

    def with_parameters(self, **changes: Any) -> "Task":
        """The same task with other values for some of its parameters."""
        parameters = dict(self.parameters)
        for name, value in changes.items():
            if name not in parameters:
                raise InputError(f"The task has no parameter {name!r}. {suggest(name, parameters)}")
            # 2 in place of 1.5 stays a float, so that the compiled plant still serves.
            real = isinstance(next(leaves(parameters[name]), 0), float)
            value = _plain(name, value, real=real)
            if np.shape(value) != np.shape(parameters[name]):
                raise InputError(f"The parameter {name!r} must have the form {parameters[name]}.")
            parameters[name] = value
        return dataclasses.replace(self, parameters=parameters)


def _uses_argument(function: Callable[..., Any], position: int) -> bool:
    code = getattr(function, "py_func", function).__code__
    if position >= code.co_argcount:
        return True
    name = code.co_varnames[position]
    # Newer Pythons load two variables in one instruction.
    mentions = (
        leaves(op.argval) for op in dis.get_instructions(code) if op.opcode not in dis.hasname
    )
    return name in code.co_cellvars or any(name in mentioned for mentioned in mentions)


@cache
def _parameter_class(names: tuple[str, ...]) -> Any:
    """One class for each list of names, since numba tells namedtuples apart by class."""
    return collections.namedtuple("Parameters", names)


def _plain(name: str, value: Any, *, real: bool = False) -> Any:
    """A Python number, or even tuples of one kind of number, which compiled code can index."""
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf" or any(map(math.isnan, array.flat)):
        raise InputError(
            f"The parameter {name!r} must be a number, or a tuple of numbers or of equal tuples, "
            f"not {value!r}."
        )
    return _tuples((array.astype(float) if real else array).tolist())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
