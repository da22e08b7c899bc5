"""Makes the learner and the pruner of a run, from its method and what its task allows."""

import contextlib

from edgeevo.core.errors import InputError
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Learner, Method
from edgeevo.methods.es.base import FixedTopology
from edgeevo.methods.neat.learner import Neat, NeatLearner
from edgeevo.methods.pretraining.learner import PretrainedLearner
from edgeevo.methods.pretraining.plan import RANDOM, stages_for
from edgeevo.methods.pruning.lamarckian import with_lifetime_learning
from edgeevo.methods.pruning.tuner import Tuner
from edgeevo.sim.analysis.pid_tuning import pid
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.sensor_limits import without_sensor_limits


def start_learner(
    method: Method, task: Task, seed: int, wiring: Wiring | None = None, on: Evaluator | None = None
) -> Learner:
    """Return the method's learner, with all that helps it on a task of continuous commands."""
    is_helped = not (method.is_plain() or task.action.stage().discrete)
    if not (is_helped and isinstance(method, Neat | FixedTopology)):
        return method.learner(task, seed, wiring)
    if task.needs_memory or not method.pretrains():
        return with_lifetime_learning(method.learner(task, seed, wiring))
    tuned = _pid(task, seed, on if on and on.on_host else None)
    own = with_lifetime_learning(
        method.learner(task, seed, wiring or (tuned.wiring if tuned else None))
    )
    stages = stages_for(method, task, own.wiring)
    if stages == [RANDOM]:
        return own
    fits = tuned and tuned.wiring == own.wiring and method.allows(tuned.network)
    return PretrainedLearner(method, stages, own, seed, tuned.network if tuned and fits else None)


def tuner_for(learner: Learner) -> Tuner:
    """Return what tunes the networks of a learner that prunes."""
    if isinstance(learner, PretrainedLearner):
        return learner.tuner
    assert isinstance(learner, NeatLearner)
    return Tuner(learner.settings)


def _pid(task: Task, seed: int, on: Evaluator | None) -> Policy | None:
    """Return the task's tuned PID, whose wiring has the task's own inputs too."""
    if task.loops:
        with contextlib.suppress(InputError):
            return without_sensor_limits(pid(task, seed, on, with_inputs=True))
    return None
