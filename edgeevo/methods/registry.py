"""The methods, by the names that commands and run folders use."""

from pathlib import Path

from edgeevo.core.errors import InputError, suggest
from edgeevo.methods.base import Method
from edgeevo.methods.classical.lqr import Lqr
from edgeevo.methods.classical.pid import Pid
from edgeevo.methods.es.cma import Cma
from edgeevo.methods.es.openai_es import Es
from edgeevo.methods.gradient.bptt import Bptt
from edgeevo.methods.gradient.dqn import Dqn
from edgeevo.methods.gradient.reinforce import Reinforce
from edgeevo.methods.neat.learner import Neat
from edgeevo.methods.td.neat_q import NeatQ
from edgeevo.methods.td.q_learning import QLearning, Sarsa
from edgeevo.sim.loading import run_file
from edgeevo.sim.task import Task

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (Neat, NeatQ, QLearning, Sarsa, Dqn, Reinforce, Es, Cma, Bptt, Pid, Lqr)
}


def require_suitable(method: Method, task: Task) -> None:
    """Refuse a method whose `unsuitable(task)` gives a reason, and name those that would work."""
    if reason := method.unsuitable(task):
        others = [name for name, other in METHODS.items() if not other().unsuitable(task)]
        names = ", ".join(name for name in others if name != method.name)
        raise InputError(f"{method.name} cannot train here: {reason}. These can: {names}.")


def built_in_method(name: str) -> type[Method]:
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name]


def method_named(name: str) -> type[Method]:
    """Return a built-in method, or the user's own class that `file.py:Class` names."""
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        return built_in_method(name)
    found = run_file(Path(file).resolve(), "method").get(attribute)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{file} has no subclass of edgeevo.Method called {attribute!r}.")
    return found
