"""The settings and the learner that all searches of a fixed topology's weights share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from edgeevo.core import limits
from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.limits import require_within
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.methods.common.fitness import FitnessSettings
from edgeevo.methods.common.mlp import Activation, MlpLayout, checked_layers
from edgeevo.methods.common.warm_start import WarmStartSettings, decode_policy, encode_policy
from edgeevo.methods.es.parameterisation import WeightSpace
from edgeevo.methods.scoring import mean_of_worst
from edgeevo.sim.analysis.holding_action import holding_outputs
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for
from edgeevo.sim.wiring.reward_band import wiring_by_band

INITIAL_RANGE = 4.0  # a new network's coordinates are uniform within plus or minus this
OUTPUT_GAIN = 0.025  # a new network hardly prefers an action, so that noise tries them all
EXPENSIVE_PLANT = 100  # a step that costs this much or more calls for fewer episodes
SUSPENDED = "aside_"  # the prefix of the main search's snapshot keys during a probe restart


@dataclass(frozen=True, kw_only=True)
class FixedTopology(FitnessSettings, WarmStartSettings, Method):
    """The hyperparameters that every search of a fixed topology has."""

    default_hidden: ClassVar[tuple[int, ...]]

    population: int | None = None
    """The number of networks in a generation."""
    hidden: tuple[int, ...] | None = None
    """The units in each hidden layer, or 0 for a linear policy. By default, one small layer."""
    activation: Activation | None = None
    """The activation function of the hidden layers. By default, tanh."""
    alive_bonus: float = 0.0
    """The task's reward for surviving a step. It is left out of fitness, but not of scores."""

    def __post_init__(self) -> None:
        super().__post_init__()
        hidden = checked_layers(self.hidden or (), self.activation or "tanh")
        if self.hidden is not None:
            object.__setattr__(self, "hidden", hidden or (0,))
        require_within("alive_bonus", self.alive_bonus, -limits.LARGEST, limits.LARGEST)
        if self.from_ is not None and (self.hidden is not None or self.activation):
            raise InputError("--from keeps its policy's shape: drop --hidden and --activation.")

    def generation_episodes(self) -> int:
        """Return how many episodes a generation of a low-budget run plays."""
        return (self.population or 0) * (self.episodes or 1)

    def pretrains(self) -> bool:
        """Return whether its searches may begin with a policy that was found in another way."""
        return not self.plain and self.from_ is None

    def allows(self, linear: Network) -> bool:
        """Return whether a search may begin with this linear network."""
        return self.hidden in (None, (0,))

    def refining(self, start: Policy) -> Self:
        """Return the settings that go on from a pre-trained policy."""
        return self.changed(hidden=None, activation=None).starting_from(start)

    def layout(self, wiring: Wiring) -> MlpLayout:
        """Return the layer sizes of a new network."""
        hidden = self.default_hidden if self.hidden is None else tuple(filter(None, self.hidden))
        return MlpLayout(wiring.inputs, hidden, wiring.action.outputs, self.activation or "tanh")

    def wiring(self, task: Task) -> Wiring:
        """Return the inputs and the action stage of a new network."""
        return wiring_for(task) if self.plain else wiring_by_band(task)

    def space(self, wiring: Wiring) -> WeightSpace:
        """Return the search space of a new network."""
        return WeightSpace.dense(self.layout(wiring))

    def fitness(self, played: Episodes, population: int) -> F64Array:
        """Return each member's fitness, from episodes that are listed member by member."""
        earned = self.with_success(
            played.returns - self.alive_bonus * played.steps, played.succeeded, population
        )
        return mean_of_worst(earned.reshape(population, -1), self.worst)


class FixedTopologyLearner(Learner):
    """A search of a `WeightSpace`. Its snapshots include the policy that it started from."""

    def __init__(self, method: FixedTopology, task: Task, seed: int, wiring: Wiring | None) -> None:
        self._method, self.task, self.seed = method, task, seed
        self.generation = 0
        self.wants_probes = method.from_ is None and task.step_cost < EXPENSIVE_PLANT
        self._suspended: Arrays = {}
        if wiring and method.from_ is not None:
            self.wiring = wiring  # the file may be gone, so the rest waits for `restore`
            return
        start = method.start_for(task, wiring)
        self.wiring = start.wiring if start else wiring or method.wiring(task)
        self._begin(start)

    def _begin(self, start: Policy | None) -> None:
        self.start = start
        self.space = WeightSpace.around(start.network) if start else self._method.space(self.wiring)
        if not start and not self._method.plain:
            self.space.origin.bias[-self.wiring.action.outputs :] = holding_outputs(
                self.task, self.wiring
            )
        self._stored_start = encode_policy(start)
        self.restart()

    def initial_point(self) -> F32Array:
        """Return where a search begins: at the warm start, or at a new random network."""
        if self.start:
            return np.zeros(self.space.size, np.float32)
        key = derive_seed(self.seed, Purpose.SEARCH, self.generation, 0)
        # The biases are random too. Without them a tanh network is an odd function, and stays one.
        point = (2 * uniforms(key, self.space.size) - 1).astype(np.float32) * INITIAL_RANGE
        for outputs in self._method.layout(self.wiring).layers(point)[-1]:
            outputs *= OUTPUT_GAIN
        return point

    def noise_key(self) -> int:
        """Return the seed of this generation's noise."""
        return derive_seed(self.seed, Purpose.SEARCH, self.generation, 1)

    def require_population_fits(self, population: int) -> None:
        """Refuse a population whose parameters would take too much memory."""
        most = limits.GENES // self.space.size
        require_within(f"With {self.space.size:,} parameters, the population", population, 2, most)

    def play(
        self, evaluator: Evaluator, points: F64Array, episodes: int
    ) -> tuple[F64Array, Generation]:
        """Play every point on the same episodes, and return each one's fitness."""
        networks, count = self.space.networks(points.astype(np.float32)), len(points)
        starts = seeds(derive_seed(self.seed, Purpose.TRAINING, self.generation), episodes)
        played = evaluator.play_each(self.task, self.wiring, networks, starts)
        self.generation += 1
        fitness = self._method.fitness(played, count)
        return fitness, Generation(played.returns, int(played.steps.sum()))

    def candidates(self, most: int) -> Networks:
        # The warm start is the only candidate at first, so it becomes the champion to beat.
        if self.start and self.generation <= 1:
            return self.start.networks
        return self.best_candidates(most)

    def start_probe(self) -> None:
        self._suspended = self.search_state()
        self.restart()

    def end_probe(self, keep: bool) -> None:
        if not keep:
            self.load_state(self._suspended)
        self._suspended = {}

    def snapshot(self) -> dict[str, Any]:
        suspended = {SUSPENDED + name: array for name, array in self._suspended.items()}
        own = {"start": self._stored_start, "generation": self.generation}
        return {**own, **self.search_state(), **suspended}

    def restore(self, snapshot: Arrays) -> None:
        self._begin(decode_policy(snapshot["start"]))
        self.generation = int(snapshot["generation"])
        self.load_state(snapshot)
        names = (name for name in snapshot if name.startswith(SUSPENDED))
        self._suspended = {name.removeprefix(SUSPENDED): snapshot[name] for name in names}

    @abstractmethod
    def restart(self) -> None:
        """Start a new search from `initial_point`."""

    @abstractmethod
    def search_state(self) -> dict[str, Any]:
        """Return all that `restart` replaces. Later generations must not change these arrays."""

    @abstractmethod
    def load_state(self, state: Arrays) -> None:
        """Continue the search that `search_state` returned."""

    @abstractmethod
    def best_candidates(self, most: int) -> Networks:
        """Return the search's most promising networks, best first."""
