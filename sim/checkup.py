"""Whether a task is fit to train on, and what to change if it is not."""

import contextlib
import itertools
import re
import time
from dataclasses import dataclass

import numpy as np

from edgeevo.core.errors import PlantError
from edgeevo.core.network import Network, Node
from edgeevo.core.policy import Policy
from edgeevo.core.streams import Purpose, derive, fractions, seeds
from edgeevo.sim.compiled_plant import ADVANCE, compile_kernel, compile_plant, plant_kernels
from edgeevo.sim.lanes import Lanes
from edgeevo.sim.rehearsal import rehearse, shape_of
from edgeevo.sim.survey import wander, wiring_for
from edgeevo.sim.task import Task

WANDER_STEPS = 2000
UNREPEATABLE = (
    "One seed gave two different episodes. Keep all that changes in the state, and draw only from "
    "the `random` that reset and step are given, or from an environment's `np_random`."
)
SCALAR_CALL = re.compile(r'call [^@\n]*@"?(?:llvm\.)?(?:numba_)?([a-z][a-z0-9]*)')
HARMLESS = {"fma", "fabs", "floor", "ceil", "rint", "trunc", "round", "sqrt", "copysign", "abs"}
HARMLESS |= {"ctpop", "smin", "smax", "umin", "umax", "minnum", "maxnum", "lifetime", "assume"}


@dataclass(frozen=True)
class Checkup:
    deterministic: bool
    finite: bool | None  # None where an earlier fault hid the answer
    vectorised: bool | None
    steps_per_second: float | None  # on one thread, with a network of no hidden node
    advice: tuple[str, ...]


def check(task: Task) -> Checkup:
    """Raises PlantError for a task that does not run or compile at all."""
    shape_of(task)
    if not _repeats_in_python(task):
        return Checkup(False, None, None, None, (UNREPEATABLE,))
    obstacles = [] if task.herd else _obstacles(task)
    vectorised = not (obstacles or task.herd)
    try:
        deterministic, speed, advice = _repeats(task), _speed(task), _range_advice(task)
    except PlantError as error:
        return Checkup(True, False, vectorised, None, (str(error), *obstacles))
    advice += [] if deterministic else [UNREPEATABLE]
    return Checkup(deterministic, True, vectorised, speed, (*advice, *obstacles))


def _repeats(task: Task) -> bool:
    runs = zip(wander(task, WANDER_STEPS), wander(task, WANDER_STEPS), strict=False)
    return all(
        np.array_equal(one.observations, other.observations)
        and np.array_equal(one.rewards, other.rewards)
        for (_, _, one), (_, _, other) in runs
    )


def _repeats_in_python(task: Task) -> bool:
    def opening() -> list[object]:
        moments: list[object] = []
        with contextlib.suppress(PlantError):  # the compiled run will report it
            moments.extend(itertools.islice(rehearse(task, 0, lambda _: task.action.example()), 50))
        return moments

    return opening() == opening()


def _range_advice(task: Task) -> list[str]:
    seen = np.concatenate([seen for seen, _, _ in wander(task, WANDER_STEPS)])
    advice = []
    for signal, low, high in zip(
        compile_plant(task).signals, seen.min(0), seen.max(0), strict=True
    ):
        slack = 0.1 * (signal.high - signal.low) if signal.bounded else 0.0
        if low < signal.low - slack or high > signal.high + slack:
            advice.append(
                f"{signal.name!r} went from {low:.4g} to {high:.4g}, and a policy clips it to "
                f"{signal.low:g} to {signal.high:g}. Widen its Signal if that matters."
            )
    return advice


def _speed(task: Task) -> float:
    wiring, key = wiring_for(task), derive(0, Purpose.SURVEY)
    inputs, outputs = wiring.inputs, wiring.action.outputs
    weights = (2 * fractions(key, inputs * outputs) - 1).reshape(outputs, inputs)
    nodes = [Node("identity", 0.0, tuple(range(inputs)), tuple(row)) for row in weights.tolist()]
    networks = Policy(wiring, Network.from_nodes(inputs, outputs, nodes)).networks
    with Lanes(threads=1) as lanes:
        for episodes in (1, *(4 << doubling for doubling in range(18))):
            began, starts = time.perf_counter(), seeds(key, episodes)
            played = lanes.play(task, wiring, networks, np.zeros(episodes, np.int32), starts)
            seconds = time.perf_counter() - began
            if episodes > 1 and seconds > 0.1:  # the first play may compile
                break
    return float(played.steps.sum() / seconds)


def _obstacles(task: Task) -> list[str]:
    """Read the optimised code of the loop over lanes. Only that loop stores vectors of floats."""
    dispatcher = compile_kernel(plant_kernels(task)[1].uncached(), ADVANCE)
    code = dispatcher.inspect_llvm(dispatcher.signatures[0]).partition("\n}")[0]
    if re.search(r"store <\d+ x float>", code):
        return []
    if "NRT_MemInfo" in code:
        return ["The plant makes an array or a list in every step. Use tuples and plain numbers."]
    found = []
    if calls := sorted(set(SCALAR_CALL.findall(code)) - HARMLESS):
        found.append(
            f"The plant calls {', '.join(calls)}, which works on one number at a time. Vectorised "
            "are + - * / % **, min, max, abs, and math's sqrt, exp, log and trigonometry."
        )
    if "%excinfo" in code.partition("{\n")[2]:
        found.append(
            "The plant can raise: by `raise` or `assert`, or by a computed index into a tuple or "
            "an array. Choose with `a if condition else b` instead."
        )
    return found or [
        "The plant has a loop that could not be unrolled. Give each `for` a small constant "
        "range, not a parameter's, and replace `while` by `%` or `if`."
    ]
