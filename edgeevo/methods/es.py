"""Evolution strategies (Salimans et al. 2017): follow the gradient of ranked, mirrored noise."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from edgeevo.core import limits
from edgeevo.core.batch import Networks
from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.core.stages import Commands, Wiring
from edgeevo.core.streams import Purpose, derive
from edgeevo.methods.adam import Adam, adam_step
from edgeevo.methods.dense import Dense
from edgeevo.methods.fixed_shape import SLOW_PLANT, FixedShape, FixedShapeLearner
from edgeevo.methods.learner import Arrays, Generation
from edgeevo.methods.mirrored import Pairs
from edgeevo.methods.normaliser import Moments
from edgeevo.methods.weight_space import WeightSpace
from edgeevo.sim.evaluator import Evaluator
from edgeevo.sim.spread import spread
from edgeevo.sim.task import Task

POPULATION, SMALL_POPULATION = 64, 32
EPISODES = 4  # with fewer, ranks weigh a trifle gained in one episode as much as a rare disaster
WATCHED_PAIRS = 2
WATCH_EVERY = 8  # generations, after a search's first so many
AVERAGING = 0.1  # the centre's share in its running mean, which jitters less
REFINEMENTS = 3  # halvings of the noise and the rate before a stalled search starts again
TREND = 32  # generations of fitness that tell whether a search still climbs
MEMBER_EFFORT = 30  # drawing and seating a network costs about as much as so many steps


@dataclass(frozen=True, kw_only=True)
class Es(FixedShape):
    """Evolution strategies on the weights of a dense net, a binary net or an existing policy."""

    name: ClassVar[str] = "es"
    usual_hidden: ClassVar[tuple[int, ...]] = (16,)

    population: int | None = None
    """Networks in a generation, in mirrored pairs. By default 64, or 32 for a slow plant."""
    noise: float | None = None
    """The deviation of the noise, in typical weights. By default 0.5, or 0.1 with --from."""
    rate: float | None = None
    """Adam's step, in the same units. By default 0.3, or 0.04 with --from."""
    weight_decay: float = 0.005
    """Each step also takes `rate` times this share of the way back to zero, or to --from."""
    binary: bool = False
    """Weights and hidden units are -1 or 1. Only the biases are real numbers."""
    raw_inputs: bool = False
    """Keep no running normalisation of the inputs. Binary nets and --from never have one."""
    raw_returns: bool = False
    """Follow the returns themselves at once. By default, their ranks while episodes are few."""

    def __post_init__(self) -> None:
        super().__post_init__()
        population = POPULATION if self.population is None else self.population
        require_within("population", population, 2, limits.POPULATION)
        if population % 2:
            raise InputError(f"population must be even, to make pairs, not {population}.")
        self.require_episodes(population)
        for name, most in (("noise", 100), ("rate", 10)):
            if getattr(self, name) is not None:
                require_within(name, getattr(self, name), 1e-6, most)
        require_within("weight_decay", self.weight_decay, 0, 0.1)
        if self.binary and (self.from_ is not None or self.activation):
            raise InputError("--binary makes a new net of signs: drop --from and --activation.")

    def layout(self, wiring: Wiring) -> Dense:
        layout = super().layout(wiring)
        return dataclasses.replace(layout, activation="sign") if self.binary else layout

    def wiring(self, task: Task) -> Wiring:
        wiring = super().wiring(task)
        if not self.binary or not isinstance(wiring.action, Commands):
            return wiring
        # A sum of many signs would hold an actuator at its stops, and no weight can shrink it.
        shrink = self.layout(wiring).widths[-2] ** -0.5
        gentle = tuple(replace(each, gain=each.gain * shrink) for each in wiring.action.actuators)
        return replace(wiring, action=Commands(gentle))

    def space(self, wiring: Wiring) -> WeightSpace:
        return WeightSpace.dense(self.layout(wiring), self.binary)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "EsLearner":
        return EsLearner(self, task, seed, wiring)


class EsLearner(FixedShapeLearner):
    def __init__(self, settings: Es, task: Task, seed: int, wiring: Wiring | None) -> None:
        self.settings = settings
        fast, new = task.cost < SLOW_PLANT, settings.from_ is None
        self.population = settings.population or (POPULATION if fast else SMALL_POPULATION)
        self._fewest = settings.first_episodes(task, EPISODES if fast else 1)
        self._noise = settings.noise or (0.5 if new else 0.1)
        self._rate = settings.rate or (0.3 if new else 0.04)
        super().__init__(settings, task, seed, wiring)

    def restart(self) -> None:
        self.require_room(self.population)
        self.centre = self.average = self.first_point()
        self.adam = Adam.blank(self.space.size)
        self.moments = Moments.none(self.wiring.inputs)
        self.refinements = self.age = 0
        self.trend = np.zeros(0)  # the mean fitness of the last generations

    @property
    def fineness(self) -> float:
        return 0.5**self.refinements

    @property
    def episodes(self) -> int:
        grows = self.task.is_random and not self.settings.episodes
        return self._fewest << self.refinements if grows else self._fewest

    @property
    def ranked(self) -> bool:
        """Ranks are steady on few episodes, but would trade a rare disaster for a trifle."""
        return self.episodes == self._fewest and not self.settings.raw_returns

    def advance(self, evaluator: Evaluator) -> Generation:
        population, pairs = self.population, self._pairs()
        answers = spread(evaluator, pairs, self.task, population // 2)
        returns = np.concatenate([answer.returns for answer in answers])
        steps = np.concatenate([answer.steps for answer in answers])
        fitness = self.settings.fitness(returns, steps, population)

        rate = self._rate * self.fineness
        self.centre = self.centre * np.float32(1 - rate * self.settings.weight_decay)
        adam_step(self.adam, self.centre, -pairs.gradient(fitness), rate)
        self.average = self.average + np.float32(AVERAGING) * (self.centre - self.average)
        for answer in answers:
            for moments in answer.moments:
                self.moments = self.moments.joined(moments)

        self.trend = np.append(self.trend, fitness.mean())[-TREND:]
        self.generation, self.age = self.generation + 1, self.age + 1
        effort = int(len(returns) * MEMBER_EFFORT / self.task.cost)
        return Generation(returns, int(steps.sum()), effort)

    def _pairs(self) -> Pairs:
        settings = self.settings
        normalises = not (settings.raw_inputs or settings.binary or self.start)
        due = self.age < WATCH_EVERY or self.age % WATCH_EVERY == 0
        return Pairs(
            self.wiring,
            self.space,
            self.moments.normalisation(),
            self.centre,
            self._noise * self.fineness,
            self.population // 2,
            self.noise_key(),
            derive(self.seed, Purpose.TRAINING, self.generation),
            self.episodes,
            watched=WATCHED_PAIRS if normalises and due else 0,
            ranked=self.ranked,
        )

    def promising(self, most: int) -> Networks:
        points = np.stack([self.centre, self.average][:most])
        return self.space.networks(points, self.moments.normalisation())

    def look_closer(self, resolution: float) -> bool:
        if self._climbs(resolution):
            return True
        if self.refinements == REFINEMENTS:
            return False
        self.refinements, self.trend = self.refinements + 1, np.zeros(0)
        return True

    def _climbs(self, resolution: float) -> bool:
        """Whether the members still gain, as they can long before the centre's score shows it."""
        if len(self.trend) < TREND:
            return False
        before, after = self.trend.reshape(2, -1)
        error = np.sqrt((before.var() + after.var()) / len(after))
        return bool(after.mean() - before.mean() > max(resolution, 3 * error))

    def metrics(self) -> dict[str, float]:
        return {
            "noise": self._noise * self.fineness,
            "weight_size": float(np.sqrt(np.mean(self.centre**2))),
            "episodes_each": self.episodes,
        }

    def search_state(self) -> dict[str, Any]:
        return {
            **{f"adam_{name}": array.copy() for name, array in self.adam._asdict().items()},
            "centre": self.centre,
            "average": self.average,
            "moments": np.array(self.moments),
            "trend": self.trend,
            "refinements": self.refinements,
            "age": self.age,
        }

    def take_up(self, state: Arrays) -> None:
        self.adam = Adam(*(state[f"adam_{name}"].copy() for name in Adam._fields))
        self.centre, self.average = state["centre"], state["average"]
        self.moments, self.trend = Moments(*state["moments"]), state["trend"]
        self.refinements, self.age = int(state["refinements"]), int(state["age"])
