"""Makes a Task of a Gymnasium environment."""

import copy
import dataclasses
import functools
import importlib
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from edgeevo.core.errors import InputError, PlantError
from edgeevo.sim.backends.interpreter import user_traceback
from edgeevo.sim.gym.arguments import Constructor
from edgeevo.sim.gym.backend import GymBackend
from edgeevo.sim.gym.env_pool import PooledEnv
from edgeevo.sim.gym.global_random import PrivateGenerators
from edgeevo.sim.gym.spaces import (
    MASK_METHOD,
    action_of,
    has_mask,
    mask_places,
    mask_size,
    signals_of,
)
from edgeevo.sim.spaces import ACTION_MASK, mask_signals
from edgeevo.sim.task import PYTHON_COST, Task
from edgeevo.sim.trust import trust_arguments

Factory = Callable[..., gymnasium.Env[Any, Any]]

STEP_LIMIT = 1000  # for an environment with none: what Gymnasium gives its own endless ones
LIMIT = "max_episode_steps"


@dataclass(frozen=True, eq=False, kw_only=True)
class GymTask(Task):
    """The Task that `from_gymnasium` makes. Its `reset` and `step` act on a live instance."""

    factory: Factory
    constructor: Constructor
    arguments: Mapping[str, Any]  # those given to the factory that are no parameters, such as text
    given: frozenset[str]  # the fields that the user chose, which no parameter changes

    def __post_init__(self) -> None:
        super().__post_init__()
        trust_arguments(self.arguments)  # those of a policy file have been checked by now
        if given := [n for n in ("observe", "success", "reward_terms") if getattr(self, n)]:
            raise InputError(
                "A Gymnasium environment keeps its state and its reward to itself, so its task "
                f"can have no {given[0]}. Wrap the environment, or write the plant as a Task."
            )
        if self.skipping and has_mask(self.action):
            raise InputError(
                "An environment with an action mask cannot have a frame skip: a held action may "
                "no longer be allowed. Repeat actions inside the environment."
            )

    @functools.cached_property
    def backend(self) -> GymBackend:
        """The backend, which holds the live instances."""
        make = functools.partial(_make, self.factory, {**self.parameters, **self.arguments})
        backend = GymBackend(self, make, has_declared_bounds="observations" in self.given)
        backend.pool.senders_numbers = vars(self).get("_senders_numbers", {})
        return backend

    def __getstate__(self) -> dict[str, Any]:
        code = self.backend.pool.code
        return super().__getstate__() | {"_senders_numbers": code.numbers if code else {}}

    def with_parameters(self, **changes: Any) -> Task:
        """Return the task described anew, since an argument may change its spaces or limit."""
        numeric = {name: changes.pop(name) for name in self.parameters if name in changes}
        arguments = {**self.arguments, **self.constructor.checked(changes)}
        changed = super().with_parameters(**numeric).with_frame_skip(1)
        if (changed.parameters, arguments) == (self.parameters, self.arguments):
            return self
        given = {name: getattr(changed, name) for name in self.given}
        fields = _describe(self.factory, {**changed.parameters, **arguments}, given)
        fields["arguments"] = arguments
        return dataclasses.replace(changed, **fields).with_frame_skip(self.frame_skip)


def from_gymnasium(environment: str | Factory, **fields: Any) -> Task:
    """Return the Task for a Gymnasium environment.

    The task's parameters are those arguments of the environment that default to a number.
    `with_parameters` also sets any other argument that is text, a list or the like.

    ```python
    task = from_gymnasium("Pendulum-v1", target=-200).with_parameters(g=9.81)
    ```

    Args:
        environment: An id as `"Id"` or `"module:Id"`, or a function or class that makes a new
            environment each time that it is called.
        **fields: Fields of `Task` that should not be read from the environment, such as
            `max_steps`, `target`, `dt` or `observations`.
    """
    return _task(environment, {}, fields)


def load_environment(environment: str | type, arguments: Mapping[str, Any]) -> Task:
    """Return the Task for an id or a class, made with those `arguments` that are no parameters.

    Unless a class has `max_episode_steps` itself, it gets a time limit of that name, as an id has.
    """
    if isinstance(environment, str):
        return _task(environment, arguments, {})
    own = Constructor.of(environment)
    constructor = own._replace(defaults={LIMIT: STEP_LIMIT} | own.defaults)
    limited = functools.partial(_with_time_limit, environment, LIMIT in own.defaults)
    return _described(limited, constructor, arguments, {})


def _with_time_limit(kind: type, has_limit: bool, /, **arguments: Any) -> Any:
    limit = arguments.get(LIMIT) if has_limit else arguments.pop(LIMIT)
    made = kind(**arguments)
    return gymnasium.wrappers.TimeLimit(made, limit) if limit else made


def _task(environment: str | Factory, arguments: Mapping[str, Any], fields: dict[str, Any]) -> Task:
    if isinstance(environment, str):
        spec = _registered(environment)
        limit = fields.pop("max_steps", spec.max_episode_steps or STEP_LIMIT)
        constructor = Constructor.of(_creator(spec), **spec.kwargs | {LIMIT: limit})
        # The spec, not its name: a worker's registry lacks what a notebook has registered.
        factory: Factory = functools.partial(gymnasium.make, spec, disable_env_checker=True)
        fields.setdefault("source", f"gym:{environment}")
    elif callable(environment):
        factory, constructor = environment, Constructor.of(environment)
    else:
        raise InputError(
            "Many episodes run at once, so give an id or a function that makes a new environment, "
            f"such as `lambda: MyEnv()`, not a {type(environment).__name__}."
        )
    return _described(factory, constructor, arguments, fields)


def _described(
    factory: Factory, constructor: Constructor, arguments: Mapping[str, Any], fields: dict[str, Any]
) -> Task:
    parameters = constructor.numbers | fields.pop("parameters", {})
    others = constructor.checked({k: v for k, v in arguments.items() if k not in parameters})
    constructor.require_complete(parameters | others)
    return GymTask(
        PooledEnv.reset,
        PooledEnv.step,
        factory=factory,
        constructor=constructor,
        arguments=others,
        given=frozenset(fields),
        parameters=parameters,
        **_describe(factory, parameters | others, fields),
    )


def _make(factory: Factory, arguments: Mapping[str, Any]) -> Any:
    return factory(**copy.deepcopy(arguments))  # an instance may change a list that it is given


def _describe(
    factory: Factory, arguments: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the fields of the Task: those `given`, and the others as an instance has them."""
    try:
        made = PrivateGenerators().call(lambda: _make(factory, arguments), seed=0)
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium cannot make the environment: {error}") from None
    except Exception as error:
        raise PlantError(f"Making the environment raised:\n{user_traceback(error)}") from None
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"The factory must return a gymnasium.Env, but returned {made!r}.")
    with made:
        dt = getattr(made.unwrapped, "dt", None)
        found: dict[str, Any] = {
            "action": action_of(made.action_space),
            "observations": signals_of(made.observation_space),
            "max_steps": (made.spec and made.spec.max_episode_steps) or _limit_of(made),
            "target": made.spec.reward_threshold if made.spec else None,
            "dt": dt if isinstance(dt, numbers.Real) else None,
            "cost": PYTHON_COST,
        }
        fields, count = {**found, **given}, len(found["observations"])
        named, action = tuple(fields["observations"]), fields["action"]
        masks = mask_signals(mask_size(action))
        if len(named) != count and not (masks and named[count:] == masks):
            raise InputError(f"The environment gives {count} observations, so name as many.")
        appended = range(count, count + len(masks))
        if masks and tuple(action.mask) in ((), tuple(appended)):
            places = mask_places(made.observation_space, len(masks))
            if not places and _gives_mask(made):
                places, fields["observations"] = appended, named[:count] + masks
            fields["action"] = dataclasses.replace(action, mask=tuple(places or ()))
    return fields


def _gives_mask(made: Any) -> bool:
    if made.has_wrapper_attr(MASK_METHOD):
        return True
    try:
        _, info = PrivateGenerators().call(lambda: made.reset(seed=0), seed=0)
    except Exception as error:
        raise PlantError(f"The environment raised in reset:\n{user_traceback(error)}") from None
    return bool(info) and info.get(ACTION_MASK) is not None


def _limit_of(made: Any) -> int:
    """Return the step limit of a TimeLimit wrapper that was added by hand, outside any spec."""
    timed = made.has_wrapper_attr("_max_episode_steps")
    return int(made.get_wrapper_attr("_max_episode_steps")) if timed else STEP_LIMIT


def _registered(name: str) -> EnvSpec:
    module, _, identifier = name.rpartition(":")
    try:
        if module:
            if str(Path.cwd()) not in sys.path:  # for good, since worker processes inherit it
                sys.path.append(str(Path.cwd()))
            importlib.import_module(module)
        return gymnasium.spec(identifier)
    except gymnasium.error.Error as error:
        raise InputError(
            f"Unknown Gymnasium environment {identifier!r}. {error} One from another package is "
            "gym:module:Id, with the module that registers it."
        ) from None
    except ModuleNotFoundError as error:
        raise InputError(f"Cannot load gym:{name}: {error}. Install it.") from None
    except Exception as error:
        raise PlantError(f"Importing {module} raised:\n{user_traceback(error)}") from None


def _creator(spec: EnvSpec) -> Any:
    try:
        point = spec.entry_point
        return load_env_creator(point) if isinstance(point, str) else point
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"Gymnasium cannot make {spec.id}: {error}") from None
