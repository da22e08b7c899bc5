"""The one comparison of a policy with a task, for everything that brings the two together.

A policy takes its observations, control period, signal path and action from its task, and keeps
them. If the task is edited later, or is another one, the two can differ in three degrees:

- Their sizes or kinds differ, so no episode can be played.
- The policy would misread the task's sensors or misuse its actuators. It may be scored, but not
  trained, exported or put on a board.
- Only the plant behind them differs. That is allowed if the user named the task, and is reported.
"""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, Protocol

from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import ActionStage, Actuator, Commands, Label, Wiring
from edgeevo.core.policy import DeclaredSettings, Origin
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.spaces import Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tasks import BUILT_IN
from edgeevo.sim.wiring.signal_path import action_stage

_UNNAMED = re.compile(r"(observation|action|output)\b[^A-Za-z]*")  # such as "observation[2]"
_LISTED = 6  # differences in one message
_CODE_CHANGED = "The plant's code has changed, or the version of Python has."


class Trained(Protocol):
    """A policy, or the checkpoint of a run."""

    @property
    def wiring(self) -> Wiring: ...

    @property
    def origin(self) -> Origin: ...


class _Difference(NamedTuple):
    subject: str
    in_policy: object
    in_task: object
    unsafe: bool = True

    def __str__(self) -> str:
        return f"{self.subject}: {self.in_policy} for the policy, {self.in_task} in the task."


def require_playable(policy: Trained, task: Task) -> None:
    """Refuse a policy with another number of observations, or with actions that the task lacks."""
    has, wants = len(compile_plant(task).signals), len(policy.wiring.observations)
    if has != wants:
        raise InputError(
            f"The policy takes {wants} observations, but the task gives {has}. {_remedy(task)}"
        )
    ours, theirs = policy.wiring.action, task.action.stage()
    if not _acts_within(ours, theirs):
        raise InputError(
            f"The policy's action is {_describe(ours)}, but the task takes {_describe(theirs)}. "
            + _remedy(task)
        )


def require_fit(policy: Trained, task: Task, *, retraining: bool = False) -> None:
    """Refuse a policy that must not control this task, and warn of harmless differences.

    When `retraining`, a policy with no signal path may move to another control period.
    """
    _require_safe(policy, task, retraining)
    _warn_of(list(map(str, _compare(policy, task, retraining))), task)


def require_unedited(policy: Trained, task: Task) -> None:
    """Refuse as `require_fit` does, and edited settings too. It is for a task that nobody named."""
    _require_safe(policy, task, retraining=False)
    if edits := list(map(str, _edits(policy.origin, task))):
        raise InputError(
            f"{_name(task)} has been edited since the policy was trained. {listed(edits)} Train "
            f"again, or accept the plant as it is now with --task {_name(task)}"
        )
    warn_of_differences(policy, task)
    warn_of_changed_code(policy, task)


def changes_since(run: Trained, task: Task, now: Origin) -> list[str]:
    """List how a run's task has changed, and refuse one that the run cannot go on with.

    `now` is the origin that a new run on this task would have.
    """
    _require_safe(run, task, retraining=True)
    then = run.origin
    # A specification changes what training seeks, but not what a finished policy may drive.
    sought = (_settings(each) | _specifications(each) for each in (then, now))
    found = list(map(str, _unequal(*sought)))
    if not _same_period(then, task):
        found.append(str(_period(then, task, unsafe=False)))
    if code_has_changed(then, task):
        found.append(_CODE_CHANGED)
    return found


def differences(policy: Trained, task: Task, *, code: bool = False) -> list[str]:
    """Return a sentence for each difference. Comparing the `code` too takes milliseconds."""
    found = list(map(str, _compare(policy, task, retraining=False)))
    if code and code_has_changed(policy.origin, task):
        found.append(_CODE_CHANGED)
    return found


def warn_of_differences(policy: Trained, task: Task) -> None:
    """Warn of every difference, and refuse nothing."""
    _warn_of(differences(policy, task), task)


def warn_of_changed_code(policy: Trained, task: Task) -> None:
    """Warn if the plant's code is not what the policy was trained on."""
    _warn_of([_CODE_CHANGED] if code_has_changed(policy.origin, task) else [], task)


def is_made_for(policy: Trained, task: Task) -> bool:
    """Return whether the policy may control this task."""
    return not any(each.unsafe for each in _compare(policy, task, retraining=False))


def code_has_changed(origin: Origin, task: Task) -> bool:
    """Return whether the plant's code has another digest than the origin records."""
    if origin.environment_hash and origin.environment_hash != task.backend.environment_hash():
        return True
    return bool(origin.plant_hash) and origin.plant_hash != task.backend.plant_hash()


def _require_safe(policy: Trained, task: Task, retraining: bool) -> None:
    require_playable(policy, task)
    if unsafe := [str(each) for each in _compare(policy, task, retraining) if each.unsafe]:
        raise InputError(
            f"The policy was not made for {_name(task)} as it is now. {listed(unsafe)} "
            "Undo the change, or train a new policy."
        )


def _warn_of(sentences: Sequence[str], task: Task) -> None:
    if sentences:
        message = f"The policy was not trained on {_name(task)} as it is now. {listed(sentences)}"
        warnings.warn(message, stacklevel=1)  # one place, so that Python shows each text once


def listed(sentences: Sequence[str]) -> str:
    """Join the first few sentences, and count the rest."""
    more = len(sentences) - _LISTED
    return " ".join(sentences[:_LISTED]) + (f" There are {more} more." if more > 0 else "")


def inputs_of(task: Task) -> tuple[str, ...]:
    """Return the task's inputs, as a policy records them."""
    return tuple(map(str, task.inputs))


def ranges_of(task: Task) -> tuple[str, ...]:
    """Return the range of each of the task's observations, as a policy records it."""
    return tuple(map(_range, compile_plant(task).signals))


def _compare(policy: Trained, task: Task, retraining: bool) -> Iterator[_Difference]:
    wiring, origin = policy.wiring, policy.origin
    own = _is_own_task(origin, task) and not origin.borrowed
    signals = compile_plant(task).signals
    labels = [Label(signal.name, signal.unit) for signal in signals]
    yield from _labels("observation", wiring.observations, labels, own)
    yield from _labels("action", wiring.action.labels, task.action.stage().labels, own)
    same_period = _same_period(origin, task)
    if not same_period:
        yield _period(origin, task, unsafe=wiring.has_path or not retraining)
    yield from _safe_action(policy, task, own)
    yield from _action_limits(wiring.action, action_stage(task), own, same_period)
    # A policy carries its own signal path, so it works on another plant that declares none.
    if origin.inputs not in (None, inputs_of(task)) and (own or task.inputs):
        yield _Difference("The inputs", _inputs(origin.inputs), _inputs(inputs_of(task)), own)
    if own and origin.ranges and [*wiring.observations] == labels:
        for signal, ours, theirs in zip(signals, origin.ranges, ranges_of(task), strict=False):
            if ours != theirs:
                yield _Difference(f"The range of {signal.name!r}", ours, theirs)
    yield from _edits(origin, task)


def _is_own_task(origin: Origin, task: Task) -> bool:
    """Return whether the policy was made for this task, although its file may have moved."""
    if not origin.task:  # made in a script or a notebook, or else imported with no task
        return not task.source and origin.inputs is not None
    # A Windows path takes either slash, so the policy may come from any host.
    return PureWindowsPath(origin.task).name == PureWindowsPath(task.source).name


def _same_period(origin: Origin, task: Task) -> bool:
    return not (origin.dt and task.dt) or math.isclose(origin.dt, task.dt)


def _period(origin: Origin, task: Task, unsafe: bool) -> _Difference:
    return _Difference("The control period", f"{origin.dt:g} s", f"{task.dt:g} s", unsafe)


def _labels(
    kind: str, ours: Sequence[Label], theirs: Sequence[Label], own: bool
) -> Iterator[_Difference]:
    names, their_names = [each.name for each in ours], [each.name for each in theirs]
    pairs = list(zip(ours, theirs, strict=False))
    renamed = [
        (a.name, b.name)
        for a, b in pairs
        if a.name != b.name and not (_UNNAMED.fullmatch(a.name) or _UNNAMED.fullmatch(b.name))
    ]
    moved = not {name for name, _ in renamed}.isdisjoint(their_names)
    if renamed:
        subject = f"The order of the {kind}s" if moved else f"The names of the {kind}s"
        yield _Difference(subject, names, their_names, unsafe=moved or own)
    for a, b in pairs:
        if a.name == b.name and a.unit and b.unit and a.unit != b.unit:
            yield _Difference(f"The unit of {a.name!r}", repr(a.unit), repr(b.unit))


def _safe_action(policy: Trained, task: Task, own: bool) -> Iterator[_Difference]:
    ours, theirs = policy.wiring.action, task.action.stage()
    stated, states = policy.origin.safe_stated, task.action.safe is not None
    if ours.safe_action == theirs.safe_action or not (own or states):
        return
    # Two cases are harmless. The policy's came from --safe, where the task only has a guess; or a
    # built-in task has come to state what a stored policy had to guess.
    harmless = not states if stated else task.source in BUILT_IN
    safe = [", ".join(f"{x:g}" for x in each.safe_action) for each in (ours, theirs)]
    yield _Difference("The safe action", safe[0], safe[1], unsafe=not harmless)


def _action_limits(
    ours: ActionStage, theirs: ActionStage, own: bool, same_period: bool
) -> Iterator[_Difference]:
    """Another plant only needs its own limits kept. The policy's own must be as it was."""
    if not isinstance(ours, Commands) and not isinstance(theirs, Commands):
        for our_part, part in zip(ours.parts, theirs.parts, strict=False):
            if our_part.mask != part.mask and (own or part.mask):
                yield _Difference("The action mask", list(our_part.mask), list(part.mask))
    elif isinstance(ours, Commands) and isinstance(theirs, Commands):
        for a, b in zip(ours.actuators, theirs.actuators, strict=False):
            if own and (a.low, a.high) != (b.low, b.high):
                yield _Difference(f"The bounds of {b.label.name!r}", _bounds(a), _bounds(b))
            our, their = a.most_change or math.inf, b.most_change or math.inf
            if our > their or (own and same_period and our != their):
                subject = f"The rate limit of {b.label.name!r}"
                yield _Difference(subject, _rate_limit(a), _rate_limit(b))


def _edits(origin: Origin, task: Task) -> Iterator[_Difference]:
    """Compare what the policy's own task declared in training with what it declares now."""
    then, now = origin.declared, task.declared
    if then and now and _is_own_task(origin, task):
        yield from _unequal(_settings(then), _settings(now))
        if then.safe and not now.safe:
            yield _Difference("The stated safe action", then.safe, "none", unsafe=False)


def _settings(record: DeclaredSettings | Origin) -> dict[str, Any]:
    return {
        **{f"The parameter {name}": value for name, value in record.parameters.items()},
        **{f"The imperfection {name}": value for name, value in record.imperfections.items()},
        "The change penalty": record.change_penalty,
        "The frame skip": record.frame_skip,
    }


def _specifications(origin: Origin) -> dict[str, Any]:
    return {f"The specification {name}": value for name, value in origin.specifications.items()}


def _unequal(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[_Difference]:
    for subject in {**then, **now}:
        if then.get(subject) != now.get(subject):
            yield _Difference(subject, then.get(subject, "none"), now.get(subject, "none"), False)


def _acts_within(ours: ActionStage, theirs: ActionStage) -> bool:
    if ours.discrete and theirs.discrete:
        return ours.bounds == theirs.bounds
    if isinstance(ours, Commands) and isinstance(theirs, Commands) and ours.size == theirs.size:
        pairs = zip(ours.actuators, theirs.actuators, strict=True)
        return all(space.low <= our.low and our.high <= space.high for our, space in pairs)
    return False


def _describe(action: ActionStage) -> str:
    if not isinstance(action, Commands):
        return " and ".join(f"a choice from {low} to {high}" for low, high in action.bounds)
    return "a command in " + " and ".join(map(_bounds, action.actuators))


def _inputs(inputs: Sequence[str] | None) -> str:
    return f"[{', '.join(inputs)}]" if inputs else "the observations"


def _bounds(actuator: Actuator) -> str:
    return f"[{actuator.low:g}, {actuator.high:g}]"


def _rate_limit(actuator: Actuator) -> str:
    return f"{actuator.most_change:g} a step" if actuator.most_change else "none"


def _range(signal: Signal) -> str:
    parts = [f"{signal.low:.9g} to {signal.high:.9g}"]
    if signal.bins:
        parts.append(f"in {signal.bins} bins")
    if signal.turn:
        parts.append(f"with a turn of {signal.turn:.9g}")
    if not signal.scaled:
        parts.append("unscaled")
    return " ".join(parts)


def _remedy(task: Task) -> str:
    return f"If {_name(task)} was edited, undo that or train a new policy."


def _name(task: Task) -> str:
    return task.source.removesuffix(":task") or "this task"
