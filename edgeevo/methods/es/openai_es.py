"""The evolution strategy of Salimans et al. (2017).

Each generation estimates the gradient of fitness from mirrored Gaussian perturbations of the mean,
with fitness shaping by ranks, and takes one step of Adam.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from edgeevo.core import limits
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.limits import require_within
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.methods.base import Arrays, Generation, Leader
from edgeevo.methods.common.adam import Adam, adam_step
from edgeevo.methods.common.mlp import MlpLayout
from edgeevo.methods.common.observation_normaliser import InputMoments
from edgeevo.methods.es.antithetic import MirroredPairs
from edgeevo.methods.es.base import EXPENSIVE_PLANT, FixedTopology, FixedTopologyLearner
from edgeevo.methods.es.parameterisation import WeightSpace
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.reward_band import is_scaled_by_band

RECORDED_PAIRS = 2  # pairs whose observations update the running normalisation
RECORD_EVERY = 8  # they do so in each of the first generations, and then at this interval
AVERAGING = 0.1  # the step size of the mean's moving average, which is less noisy than the mean
REFINEMENTS = 3  # how often plateaus halve the noise and the rate before a restart
TREND = 32  # generations of fitness that tell whether a search is still improving
MEMBER_EFFORT = 30  # sampling and loading a network costs about as much as this many steps


class EsConfig(NamedTuple):
    """The hyperparameters that ES runs with, once the defaults have been chosen."""

    population: int = 64
    episodes: int = 4
    noise: float = 0.5
    rate: float = 0.3
    weight_decay: float = 0.005
    top_heavy: bool = False  # whether fitness shaping gives most weight to the best ranks
    ranked_levels: int = 1  # how many noise levels use ranks, before raw returns take over
    restart_scale: int = 1  # the factor on the noise and the rate after a restart


STANDARD = EsConfig()
# Top-heavy ranks and large noise find narrow optima, but need a large population to be stable.
# The first search keeps the smaller noise, since large noise is slow to tune a smooth regulator.
EXPLORATORY = EsConfig(128, 2, weight_decay=0.0, top_heavy=True, ranked_levels=2, restart_scale=2)


@dataclass(frozen=True, kw_only=True)
class Es(FixedTopology):
    """Evolution strategies (ES), on the weights of an MLP, a binary network or an existing policy.

    This is the method of Salimans et al. (2017), "Evolution Strategies as a Scalable Alternative to
    Reinforcement Learning": mirrored sampling, fitness shaping by ranks, Adam, weight decay and
    running normalisation of the inputs.

    ```python
    run = ee.train(task, ee.Es(population=64, hidden=(16,)))
    ```
    """

    name: ClassVar[str] = "es"
    default_hidden: ClassVar[tuple[int, ...]] = (16,)

    population: int | None = None
    """Networks in a generation, in mirrored pairs. By default 32 to 128, to suit the task."""
    noise: float | None = None
    """The noise's standard deviation, in typical weights. By default 0.5, or 0.1 with --from."""
    rate: float | None = None
    """Adam's learning rate, in typical weights. By default 0.3, or 0.04 with --from."""
    weight_decay: float | None = None
    """The decay of weights towards zero, or towards those of --from. By default 0 or 0.005."""
    binary: bool = False
    """Make weights and hidden units -1 or 1. Only the biases are then real numbers."""
    raw_inputs: bool = False
    """Turn off the running normalisation of inputs. It is always off with --binary or --from."""
    raw_returns: bool = False
    """Turn off fitness shaping. By default, ranks replace returns while episodes are few."""

    def __post_init__(self) -> None:
        super().__post_init__()
        population = EXPLORATORY.population if self.population is None else self.population
        require_within("population", population, 2, limits.POPULATION)
        if population % 2:
            raise InputError(f"population must be even, to make pairs, not {population}.")
        self.require_episodes(population)
        for name, most in (("noise", 100), ("rate", 10)):
            if getattr(self, name) is not None:
                require_within(name, getattr(self, name), 1e-6, most)
        require_within("weight_decay", self.weight_decay or 0, 0, 0.1)
        if self.binary and (self.from_ is not None or self.activation):
            raise InputError("--binary makes a new network of signs: drop --from and --activation.")

    def config(self, task: Task) -> EsConfig:
        """Return the hyperparameters that were given, with defaults that suit the task."""
        config, few = STANDARD, (self.population or EXPLORATORY.population) < EXPLORATORY.population
        if task.step_cost >= EXPENSIVE_PLANT:
            config = config._replace(population=32, episodes=1)
        elif not (few or self.binary or self.from_ is not None):
            config = EXPLORATORY
            if self.noise or self.rate:
                config = config._replace(restart_scale=1)
        if self.from_ is not None:
            config = config._replace(noise=0.1, rate=0.04)
        given = {k: v for k, v in vars(self).items() if k in EsConfig._fields and v is not None}
        given["episodes"] = self.initial_episodes(task, config.episodes)
        return config._replace(**given)

    def pretrains(self) -> bool:
        """Return whether its searches may begin with a policy that was found in another way."""
        return super().pretrains() and not self.binary

    def layout(self, wiring: Wiring) -> MlpLayout:
        """Return the layer sizes of a new network, which has sign units if it is binary."""
        layout = super().layout(wiring)
        return dataclasses.replace(layout, activation="sign") if self.binary else layout

    def wiring(self, task: Task) -> Wiring:
        """Return the wiring of a new network. A binary one gets smaller actuator gains."""
        wiring = super().wiring(task)
        if not self.binary or not isinstance(wiring.action, Commands):
            return wiring
        # A sum of many signs would hold an actuator at its stops, and no weight can shrink it.
        shrink = self.layout(wiring).widths[-2] ** -0.5
        reduced = tuple(replace(each, gain=each.gain * shrink) for each in wiring.action.actuators)
        return replace(wiring, action=Commands(reduced))

    def space(self, wiring: Wiring) -> WeightSpace:
        """Return the search space of a new network."""
        return WeightSpace.dense(self.layout(wiring), self.binary)

    def for_few_episodes(self) -> Self:
        """Return the settings with 8 members of one episode each, where none were given."""
        reduced = {} if self.from_ is None else {"noise": 0.1, "rate": 0.05}
        return self.with_defaults(population=8, episodes=1, **reduced).changed(plain=True)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "EsLearner":
        """Start ES on a task."""
        return EsLearner(self, task, seed, wiring)


class EsLearner(FixedTopologyLearner):
    """The state of ES: the mean, Adam's moments and the statistics of the inputs."""

    def __init__(self, settings: Es, task: Task, seed: int, wiring: Wiring | None) -> None:
        self.settings, self.config = settings, settings.config(task)
        super().__init__(settings, task, seed, wiring)
        self.normalises = not (settings.raw_inputs or settings.binary or settings.from_ is not None)
        if self.normalises and not settings.plain:
            # Most members drift away from a narrow band, so their statistics would undo its scale.
            self.normalises = not is_scaled_by_band(self.wiring, task)

    def restart(self) -> None:
        self.require_population_fits(self.config.population)
        self.centre = self.average = self.best = self.initial_point()
        self.adam = Adam.blank(self.space.size)
        self.moments = InputMoments.none(self.wiring.inputs)
        self.refinements = self.age = 0
        self.restart_scale = self.config.restart_scale if self.generation else 1
        self.trend = np.zeros(0)  # the mean fitness of the last generations

    @property
    def scale(self) -> float:
        """The present factor on the noise and the learning rate."""
        return self.restart_scale * 0.5**self.refinements

    @property
    def episodes(self) -> int:
        """The present number of episodes per member."""
        grows = self.task.is_random and not self.settings.episodes
        return self.config.episodes << (self.refinements if grows else 0)

    @property
    def ranked(self) -> bool:
        """Whether fitness is shaped by ranks.

        Ranks are robust with few episodes, but would accept a rare large loss for a small gain.
        """
        few = self.episodes < self.config.episodes << self.config.ranked_levels
        return few and not self.settings.raw_returns

    def advance(self, evaluator: Evaluator) -> Generation:
        population, pairs = self.config.population, self._pairs()
        results = evaluator.map(pairs, self.task, population // 2)
        played = Episodes.join([result.played for result in results])
        fitness = self.settings.fitness(played, population)

        rate = self.config.rate * self.scale
        self.centre = self.centre * np.float32(1 - rate * self.config.weight_decay)
        adam_step(self.adam, self.centre, -pairs.gradient(fitness), rate)
        self.average = self.average + np.float32(AVERAGING) * (self.centre - self.average)
        for result in results:
            for moments in result.moments:
                self.moments = self.moments.joined(moments)

        self.trend = np.append(self.trend, fitness.mean())[-TREND:]
        self.generation, self.age = self.generation + 1, self.age + 1
        effort = int(len(played.returns) * MEMBER_EFFORT / self.task.step_cost)
        return Generation(played.returns, int(played.steps.sum()), effort)

    def _pairs(self) -> MirroredPairs:
        due = self.age < RECORD_EVERY or self.age % RECORD_EVERY == 0
        return MirroredPairs(
            self.wiring,
            self.space,
            self.moments.normalisation(),
            self.centre,
            self.config.noise * self.scale,
            self.config.population // 2,
            self.noise_key(),
            derive_seed(self.seed, Purpose.TRAINING, self.generation),
            self.episodes,
            recorded=RECORDED_PAIRS if self.normalises and due else 0,
            ranked=self.ranked,
            top_heavy=self.config.top_heavy,
        )

    def best_candidates(self, most: int) -> Networks:
        points = np.stack([self.centre, self.average][:most])
        return self.space.networks(points, self.moments.normalisation())

    def mark_best(self, leader: Leader) -> None:
        self.best = self.average

    def refine(self, resolution: float) -> bool:
        """Halve the noise and the learning rate, unless the population is still improving."""
        if self._is_improving(resolution):
            return True
        if self.refinements == REFINEMENTS:
            return False
        self.refinements, self.trend = self.refinements + 1, np.zeros(0)
        if self.restart_scale > 1:  # such large steps have since moved away from the best point
            self.centre = self.average = self.best
        return True

    def _is_improving(self, resolution: float) -> bool:
        """Return whether mean fitness still rises, as it can long before validation shows it."""
        if len(self.trend) < TREND:
            return False
        before, after = self.trend.reshape(2, -1)
        error = np.sqrt((before.var() + after.var()) / len(after))
        return bool(after.mean() - before.mean() > max(resolution, 3 * error))

    def metrics(self) -> dict[str, float]:
        return {
            "noise": self.config.noise * self.scale,
            "weight_size": float(np.sqrt(np.mean(self.centre**2))),
            "episodes_each": self.episodes,
        }

    def search_state(self) -> dict[str, Any]:
        return {
            **{f"adam_{name}": array.copy() for name, array in self.adam._asdict().items()},
            "centre": self.centre,
            "average": self.average,
            "best": self.best,
            "moments": np.array(self.moments),
            "normalises": int(self.normalises),
            "trend": self.trend,
            "refinements": self.refinements,
            "age": self.age,
            "widening": self.restart_scale,
        }

    def load_state(self, state: Arrays) -> None:
        self.adam = Adam(*(state[f"adam_{name}"].copy() for name in Adam._fields))
        self.centre, self.average = state["centre"], state["average"]
        self.moments, self.trend = InputMoments(*state["moments"]), state["trend"]
        self.refinements, self.age = int(state["refinements"]), int(state["age"])
        # Checkpoints of earlier versions have none of these.
        self.normalises = bool(state.get("normalises", self.normalises))
        self.restart_scale = int(state.get("widening", 1))
        self.best = state.get("best", self.average)
