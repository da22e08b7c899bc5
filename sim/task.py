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
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edgeevo.core import limits
from edgeevo.core.columns import leaves
from edgeevo.core.errors import InputError, suggest
from edgeevo.core.limits import require_within
from edgeevo.sim.inputs import Input
from edgeevo.sim.spaces import Continuous, Discrete, Signal

if TYPE_CHECKING:
    from edgeevo.sim.herd import Herd

State = Any  # a number, or a tuple of numbers of any depth
Parameters = Any  # a namedtuple of the task's parameters


class Frames(NamedTuple):
    """A plant's own steps, of which a task with frame skip takes several for each action."""

    skip: int
    limit: int  # in an episode
    dt: float | None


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
        inputs: What the network is given: observations by name, and the `Rate`, `Sin`, `Cos`,
            `LowPass`, `History` and `LastAction` that the policy works out. By default, every
            observation.
        reward: `(observation, action, next_observation, p) -> reward`.
        reward_terms: Names of parameters. The reward is then given as a tuple with a term for each,
            and these parameters are the weights of their sum.
        success: `(state, p) -> bool`. An episode succeeds if it was true after each of its last
            `hold` steps.
        target: A score that is good enough: training without a stated budget stops there.
        needs_memory: The observations hide some of the state, so methods default to recurrence.
        cost: How many times dearer a step is than that of a simple compiled plant. Default budgets
            and numbers of validation episodes shrink by it.
        baselines: Controllers to compare with, as `(task, seeds) -> returns` by name.
        source: The name that `load_task` finds this task under.
        skipping: Set by `with_frame_skip`.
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
    inputs: Sequence[Input | str] = ()
    reward: Callable[..., float] | None = None
    reward_terms: Sequence[str] = ()
    success: Callable[..., bool] | None = None
    hold: int = 1
    target: float | None = None
    needs_memory: bool = False
    cost: float = 1.0
    baselines: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    source: str = ""
    skipping: Frames | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.action, Discrete | Continuous):
            raise InputError("A task's action must be Discrete(count) or Continuous(low, high).")
        for name, most in (("max_steps", 10**9), ("hold", self.frames.limit)):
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
        plain = {
            name: _plain(name, value, real=name in self.reward_terms)
            for name, value in self.parameters.items()
        }
        for name in self.reward_terms:
            if not isinstance(plain.get(name), float):
                raise InputError(
                    f"The reward term {name!r} needs its weight: parameters={{{name!r}: 1.0}}."
                )
        object.__setattr__(self, "parameters", plain)
        count = len(list(leaves(self.p)))
        require_within("The number of parameters", count, 0, limits.STATE_VARIABLES)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached, which belongs to this process."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @property
    def herd(self) -> "Herd | None":
        """The live instances, if this is a Gymnasium environment and no compiled plant."""
        return None

    @property
    def frames(self) -> Frames:
        return self.skipping or Frames(1, self.max_steps, self.dt)

    @property
    def frame_skip(self) -> int:
        return self.frames.skip

    @cached_property
    def p(self) -> Parameters:
        """The parameters as the task's functions get them."""
        return _parameter_class(tuple(self.parameters))(**self.parameters)

    @cached_property
    def is_random(self) -> bool:
        """Whether `reset` or `step` touches its random stream. If not, one episode tells all."""
        if self.herd:
            return True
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

    def with_frame_skip(self, skip: int) -> "Task":
        """The same plant with each action held for `skip` of its steps, whose rewards are summed.

        `max_steps` and `dt` then count actions. Episodes last as long as before, so scores compare.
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

    def weigher(self) -> Callable[[Any, Parameters], Any]:
        """`(what step or reward gave, p) -> the reward`, as a function that compiles."""
        if not self.reward_terms:
            return lambda reward, p: reward
        total: Callable[[Any, Parameters], Any] = lambda terms, p: 0.0  # noqa: E731
        for index, name in enumerate(self.reward_terms):
            total = _plus_term(total, index, list(self.parameters).index(name))
        return total


def _plus_term(others: Callable[..., Any], term: int, weight: int) -> Callable[..., Any]:
    # A function for each term, since compiled code indexes mixed tuples by constants only.
    return lambda terms, p: others(terms, p) + p[weight] * terms[term]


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
        array = np.array(value, float if real else None)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf" or any(map(math.isnan, array.flat)):
        raise InputError(
            f"The parameter {name!r} must be a number, or a tuple of numbers or of equal tuples, "
            f"not {value!r}."
        )
    return _tuples(array.tolist())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
