"""Which pre-training each search of a run begins with."""

import math
from typing import Literal, NamedTuple

from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Method
from edgeevo.methods.es.base import FixedTopology
from edgeevo.methods.es.openai_es import Es
from edgeevo.methods.gradient.bptt import HIDDEN, Bptt
from edgeevo.methods.neat.learner import Neat, first_size
from edgeevo.sim.gradients.period import why_no_gradient
from edgeevo.sim.task import Task

MANY_WEIGHTS = 12  # in a linear policy. From so many, gradients are far quicker than evolution.
DENSE_LINKS = 192  # for a network that is pre-trained for NEAT, unless the plant needs more
NARROW = 6  # hidden units, with which ES finds some goals that it misses with more


class Stage(NamedTuple):
    """A way to begin a search. With no `method` and no `design`, it begins with random weights."""

    method: Method | None = None  # trains first
    generations: int = 0  # of that method, before a plateau may end it
    enough: float = math.inf  # the share of successes that ends it at once
    design: Literal["", "pid", "lqr"] = ""  # a classical controller to begin with


RANDOM = Stage()


def stages_for(method: Neat | FixedTopology, task: Task, wiring: Wiring) -> list[Stage]:
    """Return the stages in the order that a run's searches take them, over and over.

    The first is the one that most plants of this size need. A run that succeeds never gets to the
    later ones, which are for plants that are harder than they look.
    """
    is_large = wiring.inputs * wiring.action.outputs >= MANY_WEIGHTS
    # A small network is better off with evolution as soon as it works.
    enough = math.inf if is_large else 0.95
    lqr = [Stage(design="lqr")] * (task.equilibrium is not None and task.backend.exposes_state)
    from_starts, from_saved, es, narrow_es = [], [], [], []
    if (hidden := _hidden(method, wiring, HIDDEN[0])) and not why_no_gradient(task):
        from_starts = [Stage(Bptt(hidden=hidden, saved_states=False), 30, enough)]
        from_saved = [
            Stage(Bptt(hidden=_hidden(method, wiring, 16), saved_states=True), 160, enough)
        ]
    if isinstance(method, Neat) and _hidden(method, wiring, NARROW):
        es, narrow_es = (
            [Stage(Es(hidden=_hidden(method, wiring, units), worst=method.worst), 100, enough)]
            for units in (Es.default_hidden[0], NARROW)
        )

    pid = [Stage(design="pid")] * bool(task.loops)
    if is_large:
        return pid + from_starts + lqr + es + from_saved + [RANDOM]
    if task.defines_success:  # which tells at once whether the LQR is of any use
        return pid + lqr + [RANDOM] + es + from_saved + narrow_es + es + from_saved
    return pid + [RANDOM] + (es + lqr + from_saved) * isinstance(method, Neat)


def _hidden(method: Neat | FixedTopology, wiring: Wiring, units: int) -> tuple[int, ...]:
    """Return the hidden layers of a dense network that the method allows, or () for none at all."""
    if (method.activation or "tanh") != "tanh":
        return ()
    if isinstance(method, FixedTopology):
        return method.layout(wiring).hidden or (0,)
    inputs, outputs = wiring.inputs, wiring.action.outputs
    links = min(max(DENSE_LINKS, first_size(wiring)), method.max_links)
    units = min(units, method.max_hidden, links // (inputs + outputs))
    return (units,) if units > outputs else (0,) * (inputs * outputs <= method.max_links)
