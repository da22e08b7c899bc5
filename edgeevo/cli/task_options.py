"""The flags that change a task: its parameters, imperfections, change penalty and frame skip."""

import ast
import contextlib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from cyclopts import Group, Parameter

from edgeevo.cli.common_options import Assignments
from edgeevo.core.errors import InputError
from edgeevo.sim.imperfections import ACTUATOR_IMPERFECTIONS, ALL, SENSOR_IMPERFECTIONS
from edgeevo.sim.loading import load_task
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.task import Task


@Parameter(name="*", group=Group("Changes to the task", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class TaskChanges:
    """The changes that a command makes to a task after loading it."""

    assignments: Assignments = ()
    imperfections: Annotated[tuple[str, ...], Parameter(name="--with", n_tokens=1)] = ()
    """Add an imperfection (domain randomisation), such as delay=1, noise=0.01 or vary.mass=0.2.
    A delay is in control periods, and a lag in seconds. Repeat the flag for more."""
    specifications: Annotated[tuple[str, ...], Parameter(name="--require", n_tokens=1)] = ()
    """Require a specification, such as overshoot=5 (percent), settling_time=2 (seconds) or
    highest.temp=60. Repeat the flag for more."""
    ideal: bool = False
    """Remove the task's own imperfections."""
    change_penalty: float | None = None
    """The reward that a step loses when its command changes by half its range."""
    frame_skip: int | None = None
    """Hold each action for this many steps of the plant."""

    def load(self, name: str, arguments: Mapping[str, Any] | None = None) -> Task:
        """Load a task for `apply`. An environment needs --set already, on top of `arguments`."""
        return load_task(name, {**(arguments or {}), **_values(self.assignments)})

    def apply(self, task: Task) -> Task:
        """Return the task with these changes."""
        task = task.ideal() if self.ideal else task
        for assignment in self.imperfections:
            task = _with_imperfection(task, assignment)
        for assignment in self.specifications:
            task = _with_specification(task, assignment)
        if self.change_penalty is not None:
            task = replace(task, change_penalty=self.change_penalty)
        task = with_assignments(task, self.assignments)
        return task if self.frame_skip is None else task.with_frame_skip(self.frame_skip)


UNCHANGED = TaskChanges()


def with_assignments(task: Task, assignments: Sequence[str]) -> Task:
    """Return the task with a parameter set for each NAME=VALUE."""
    return task.with_parameters(**_values(assignments))


def _values(assignments: Sequence[str]) -> dict[str, Any]:
    return dict(map(_name_and_value, assignments))


def _name_and_value(assignment: str) -> tuple[str, Any]:
    """Read a value as TOML. Python's spelling, and text with no quotes, are taken too."""
    form = "mass=1.5, mix=[1,2] for several numbers, or mode=hard for text"
    name, _, text = (part.strip() for part in assignment.partition("="))
    try:
        return _split("--set", assignment, form)
    except InputError:
        if not text or re.fullmatch(r"[-+\d., ]*,[-+\d., ]*", text):  # 1,5 may mean 1.5
            raise
        with contextlib.suppress(ValueError, TypeError, SyntaxError):
            return name, ast.literal_eval(text)
        if text[0] in "[{('\"":
            raise
        return name, text


def _with_imperfection(task: Task, assignment: str) -> Task:
    """Apply one --with. Setting one signal, as in noise.angle=1, leaves the others as they are."""
    key, value = _split("--with", assignment, "delay=1, delay=[0,2] or noise.angle=0.01")
    name, _, part = key.partition(".")
    if part:
        others = getattr(task.imperfections, name, None)
        if name in SENSOR_IMPERFECTIONS and others and not isinstance(others, dict):
            others = {signal.name: others for signal in compile_plant(task).signals}
        if name in ACTUATOR_IMPERFECTIONS and others and not isinstance(others, dict):
            others = {ALL: others}
        value = (others if isinstance(others, dict) else {}) | {part: value}
    return task.with_imperfections(**{name: value})


def _with_specification(task: Task, assignment: str) -> Task:
    """Apply one --require. Setting one signal leaves the others as they are."""
    key, value = _split("--require", assignment, "overshoot=5 or highest.temp=60")
    name, _, signal = key.partition(".")
    if signal:
        others = getattr(task.specifications, name, None)
        if isinstance(others, float):
            others = {loop.measured: others for loop in task.loops}
        value = (others if isinstance(others, dict) else {}) | {signal: value}
    return task.with_specifications(**{name: value})


def _split(flag: str, assignment: str, form: str) -> tuple[str, Any]:
    name, _, text = assignment.partition("=")
    try:
        return name.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        raise InputError(f"{flag} {assignment} needs the form {form}.") from None
