"""NEAT as a method that searches for a policy on a Task."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from edgeevo.core.arrays import F64Array, Ints
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds
from edgeevo.core.limits import require_within
from edgeevo.core.model.network import Network
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.methods.common.fitness import FitnessSettings
from edgeevo.methods.common.warm_start import WarmStartSettings, decode_policy, encode_policy
from edgeevo.methods.neat.episode_seeds import EpisodeSeeds
from edgeevo.methods.neat.online.scheduler import (
    EpisodeResults,
    EpisodeSource,
    GenerationResult,
    play_equally,
    play_generation,
)
from edgeevo.methods.neat.online.settings import OnlineSettings
from edgeevo.methods.neat.population import Population
from edgeevo.methods.neat.settings import Breeding
from edgeevo.methods.scoring import Scorer, mean_of_worst, step_work
from edgeevo.sim.analysis.holding_action import holding_outputs
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_by_bounds, wiring_for

FEWEST_EPISODES, FEWEST_ONLINE, MOST_EPISODES = 2, 8, 32
WARM_START_POWER = 0.27  # a low-budget warm start's mutation power, over the mean absolute weight
REFINING_POWER, REFINING_RANGE = 0.5, 64.0  # the same after pre-training, and its `power_range`
LEARN_EVERY, LEARNING_SHARE = 16, 2  # generations, and the most work for each of theirs
MOST_WHILE_LEARNING = 8  # episodes, since learning makes better use of any more


@dataclass(frozen=True, kw_only=True)
class Neat(FitnessSettings, OnlineSettings, Breeding, WarmStartSettings, Method):
    """NEAT: evolve both the weights and the topology of a network.

    This is the method of Stanley and Miikkulainen (2002), "Evolving Neural Networks through
    Augmenting Topologies". With --selection epsilon-greedy, softmax or interval, it is the on-line
    evolution of Whiteson and Stone (2006).

    ```python
    run = ee.train(ee.load_task("cartpole"), ee.Neat(population=150, max_links=40))
    ```
    """

    name: ClassVar[str] = "neat"

    restarts: bool | None = None
    """Restart the search on a plateau. By default it does, unless selection is on-line."""
    pruning: float = 0.5
    """The effort spent on pruning the champion, as a share of the search's effort."""
    scale_by_bounds: bool = False
    """Scale bounded inputs by their bounds, and not by their spread in random rollouts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.worst < 1 and (self.selection != "equal" or self.name != Neat.name):
            raise InputError(
                "Only neat with --selection equal plays every network alike, as --worst needs. "
                "A low-budget run must state that selection."
            )
        require_within("pruning", self.pruning, 0, 1000)
        self.require_episodes(self.population)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> "NeatLearner":
        """Start NEAT on a task."""
        start = self.start_for(task, wiring)
        wiring = start.wiring if start else wiring or self.wiring_for(task)
        return NeatLearner(self, task, seed, wiring, start)

    def pretrains(self) -> bool:
        """Return whether its searches may begin with a policy that was found in another way."""
        is_usual = self.biases and self.output_activation == "identity" and not self.is_online
        return is_usual and not self.plain and self.from_ is None

    def allows(self, linear: Network) -> bool:
        """Return whether a search may begin with this linear network."""
        return linear.links <= self.max_links

    def refining(self, start: Policy) -> Self:
        """Return the settings that go on from a pre-trained policy, in steps that suit it."""
        step = _step_for(start.network, REFINING_POWER)
        steps = {"weight_power": step, "initial_spread": step, "power_range": REFINING_RANGE}
        return self.changed(replace_weight=0.0, **steps).starting_from(start)

    def for_few_episodes(self) -> Self:
        """Return the settings with a small on-line population, where none were given."""
        method = self.with_defaults(population=8, episodes=2, selection="softmax", survival=0.25)
        method = method.changed(plain=True)
        if not (start := self.start()):
            return method
        # Small steps suit a policy that nearly works: most large ones only waste an episode.
        step = _step_for(start.network, WARM_START_POWER)
        return method.with_defaults(
            weight_power=step, initial_spread=step, power_range=4.0, replace_weight=0.0
        )

    def generation_episodes(self) -> int:
        """Return how many episodes a generation of a low-budget run plays."""
        return self.population * (self.episodes or 1)

    def limited_to(self, links: int) -> Self:
        """Return the settings with `max_links` no higher than `links`."""
        if not links:
            raise InputError(
                "The board has no room for an uploaded network with this many inputs. Use a board "
                "with more RAM, or train on the host and flash the champion."
            )
        return self.changed(max_links=links) if links < self.max_links else self

    def wiring_for(self, task: Task) -> Wiring:
        """Return the inputs and the action stage of new networks."""
        return wiring_by_bounds(task) if self.scale_by_bounds else wiring_for(task)


def first_size(wiring: Wiring) -> int:
    """Return the most links of a new search's networks, which is twice a linear policy's."""
    return 2 * wiring.inputs * wiring.action.outputs


def _step_for(network: Network, share: float) -> float:
    """Return a mutation power that is this share of the network's mean absolute weight."""
    step = round(share * float(np.abs(network.weight).mean()), 6) if network.links else 1.0
    return min(max(step, 1e-6), 1e6)


class NeatLearner(Learner):
    """A Population whose fitness is the return of episodes on a task."""

    keeps_sizes = True
    lifetime_learning: Callable[[Policy, Scorer, int, int], Network] | None = None
    """Gives a network better weights. If it is set, offspring inherit them from the fittest."""

    def __init__(
        self, settings: Neat, task: Task, seed: int, wiring: Wiring, start: Policy | None = None
    ) -> None:
        if settings.recurrent is None:
            settings = settings.changed(recurrent=task.needs_memory)
        self.settings, self.task, self.wiring = settings, task, wiring
        self.pruning = settings.pruning
        self.population = Population(wiring.inputs, wiring.action.outputs, settings, seed=seed)
        default = FEWEST_EPISODES if settings.selection == "equal" else FEWEST_ONLINE
        self._fewest = settings.initial_episodes(task, default)
        self.episodes = self._fewest
        self._noise = math.nan  # of the last generation's returns, for on-line selection
        self._is_small = False
        self._all_failed = False  # the task defines success, and the last episodes had none
        self._key = np.uint64(derive_seed(seed, Purpose.TRAINING))
        self._selection_key = derive_seed(seed, Purpose.SELECTION)
        if not (settings.plain or start) and settings.biases:
            self.population.centre_on(holding_outputs(task, wiring))
        self._begin(start)

    def keep_small(self, small: bool) -> None:
        """Set or lift a limit on size that lasts until a plateau.

        Small networks play faster, and their mutations have fewer weights to disturb.
        """
        links = max(first_size(self.wiring), self.start.network.links if self.start else 0)
        self._is_small = small and links < self.settings.max_links
        self.population.limit_links(links if small else self.settings.max_links)

    def _begin(self, start: Policy | None) -> None:
        self.start, self._stored_start = start, encode_policy(start)
        if start:
            self.baseline = start.network
            self.population.descend_from(start.network)

    def advance(self, evaluator: Evaluator) -> Generation:
        networks, episode_seeds = self.population.networks, self.episode_seeds()
        batches = []

        def supply(counts: Ints) -> EpisodeResults:
            players, _, starts = episode_seeds.take(counts)
            played = evaluator.play(self.task, self.wiring, networks, players, starts)
            batches.append(played)
            successes = np.count_nonzero(played.succeeded)
            self._all_failed = self.task.defines_success and not successes
            return EpisodeResults(played.returns, played.steps, np.zeros(len(players), np.bool_))

        outcome = self.play(supply, evaluator)
        fitness, settings = outcome.fitness, self.settings
        if settings.selection == "equal":
            (played,) = batches
            earned = settings.with_success(played.returns, played.succeeded, settings.population)
            if settings.worst < 1 or earned is not played.returns:
                fitness = mean_of_worst(earned.reshape(settings.population, -1), settings.worst)
        generation = Generation(outcome.returns, outcome.steps)
        if self.lifetime_learning and self.population.generation % LEARN_EVERY == (
            0 if self.start else LEARN_EVERY - 1
        ):
            return self._learn(fitness, generation, evaluator)
        self.population.tell(fitness)
        return generation

    def _learn(self, fitness: F64Array, played: Generation, evaluator: Evaluator) -> Generation:
        """Let the fittest network learn before it breeds."""
        assert self.lifetime_learning
        networks, best = self.population.networks, int(np.fmax(fitness, -np.inf).argmax())
        key = derive_seed(self._selection_key, self.population.generation)
        born = networks.network(best)
        # A failed episode must count for more than any difference in this generation's returns.
        scale = float(np.ptp(played.returns))
        work = LEARNING_SHARE * LEARN_EVERY * played.steps * step_work(self.task, born.links)
        score = Scorer(self.task, evaluator, self.settings.worst, scale, work)
        network = self.lifetime_learning(
            Policy(self.wiring, born), score, key, max(self.episodes, FEWEST_EPISODES)
        )
        learned = networks._replace(bias=networks.bias.copy(), weight=networks.weight.copy())
        nodes, links = map(np.flatnonzero, born.needed())  # which is all that a Policy keeps
        if network.links == len(links):  # unless a weight has become exactly zero
            learned.bias[networks.first_node[best] + nodes] = network.bias
            learned.weight[networks.first_link[best] + links] = network.weight
        fitness[best] = np.nextafter(fitness[best], np.inf)  # so that it is the one that is kept
        self.population.tell(fitness, learned, inherit=True)
        return played._replace(steps=played.steps + score.steps, effort=score.effort)

    def episode_seeds(self) -> EpisodeSeeds:
        """Return the source of this generation's seeds."""
        settings, generation = self.settings, self.population.generation
        return EpisodeSeeds(self._key, generation, settings.population, settings.own_starts)

    def play(self, supply: EpisodeSource, evaluator: Evaluator) -> GenerationResult:
        """Share this generation's episodes among the networks, and play them."""
        count = self.settings.population
        if self.settings.selection == "equal":
            self._outcome = play_equally(supply, count, self.episodes)
            return self._outcome
        self._outcome = play_generation(
            self.settings,
            supply,
            count,
            count * self.episodes,
            int(seeds(self._selection_key, 1, self.population.generation)[0]),
            noise=None if math.isnan(self._noise) else self._noise,
            # An episode that may go unused is cheap only in the host's own lanes.
            look_ahead=evaluator.on_host and self.task.step_cost < 10,
        )
        self._noise = self._outcome.noise
        return self._outcome

    def candidates(self, most: int) -> Networks:
        # The warm start is the only candidate at first, so it becomes the champion to beat.
        if self.start and self.population.generation <= 1:
            return self.start.networks
        return self.population.fittest(most)

    def refine(self, resolution: float) -> bool:
        """Play four times the episodes if noise hides gains. After that, let the networks grow."""
        most = MOST_WHILE_LEARNING if self.lifetime_learning else MOST_EPISODES
        # While every network fails, more episodes would only tell more exactly how badly.
        may_play_more = (
            not (self.settings.episodes or self._all_failed) and 1 < self.episodes < most
        )
        if may_play_more and self._ranking_noise() / self.episodes**0.5 >= resolution:
            self.episodes *= 4
        elif self._is_small:
            self.keep_small(False)
        else:
            return False
        return True

    def _ranking_noise(self) -> float:
        """Return the deviation of returns, less the part that is common to all networks."""
        if self.settings.selection != "equal" or self.settings.own_starts:
            return self._outcome.noise
        returns: F64Array = self._outcome.returns.reshape(self.episodes, -1)
        parents = max(2, int(self.settings.survival * self.settings.population))
        best = returns[:, returns.sum(axis=0).argsort(kind="stable")[-parents:]]
        return float((best - best.mean(axis=1, keepdims=True)).std(axis=0, ddof=1).mean())

    def restart(self) -> None:
        """Start a new population. On-line evolution by default does not, as that loses reward."""
        restarts = self.settings.restarts
        if restarts or (restarts is None and not self.settings.is_online):
            self.population.restart()
            self.episodes, self._noise = self._fewest, math.nan

    def metrics(self) -> dict[str, float]:
        networks = self.population.networks
        return {
            "species": len(self.population.species.number),
            "mean_links": len(networks.weight) / networks.size,
            "mean_hidden": len(networks.bias) / networks.size - self.wiring.action.outputs,
            "episodes_each": self.episodes,
        }

    def species_sizes(self) -> dict[int, int]:
        species = self.population.species
        return dict(zip(species.number.tolist(), np.bincount(species.of).tolist(), strict=True))

    def snapshot(self) -> dict[str, Any]:
        own = {"episodes": self.episodes, "noise": self._noise, "start": self._stored_start}
        return {**self.population.snapshot(), **own, "small": self._is_small}

    def restore(self, snapshot: Arrays) -> None:
        self._begin(decode_policy(snapshot["start"]))
        self.keep_small(bool(snapshot.get("small", False)))
        self.population.restore(snapshot)
        self.episodes, self._noise = int(snapshot["episodes"]), float(snapshot["noise"])
