"""The episodes that are under way on one board: their plants, and the notes kept of them."""

import numpy as np

from edgeevo.core.arrays import Ints, Seeds, Singles
from edgeevo.core.batch import Networks, Stages, flatten
from edgeevo.core.block import new_block
from edgeevo.core.jit import kernel
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.fixed import Controller
from edgeevo.hil.job import Job, Moment
from edgeevo.hil.referee import Round
from edgeevo.hil.timing import Trip
from edgeevo.sim.exploration import exploration_draw, explore
from edgeevo.sim.lesson import Rule
from edgeevo.sim.logbook import Log
from edgeevo.sim.plant import Plant, Step
from edgeevo.sim.plant_template import TERMINATED, TRUNCATED


class Bench:
    """One player's episodes, each in a slot of the board. The slot is also the plant's tag."""

    slots: Ints  # [episode]
    seen: Singles  # [episode, observation]
    ages: Ints  # [episode]: the steps taken

    def __init__(self, job: Job, player: int, policy: Controller, width: int) -> None:
        self.job, self.policy, self.plant = job, policy, Plant(job.task)
        self._player = player
        self._episodes = np.zeros(width, np.int64)
        self._moments: list[list[Moment]] = [[] for _ in range(width)]
        for slot in range(width):
            self._refill(slot)
        self._line_up(np.zeros(0, np.int64))

    def advance(
        self,
        actions: np.ndarray,
        asked: Round | None,
        trip: Trip,
        missed: bool = False,
    ) -> bool:
        """Step the plants. Returns whether an episode ended; one that waits then takes its slot.

        If the board was `asked` about the present observations, its answers took `trip`.
        """
        job, slots, seen = self.job, self.slots, self.seen
        episodes, ages = self._episodes[slots], self.ages
        if job.exploration:
            assert isinstance(self.policy, Policy)
            actions = actions.reshape(-1, 1).astype(np.float32)
            wiring, networks = self.policy.wiring, self.policy.networks
            chance, seeds = np.float32(job.exploration), job.seeds[episodes]
            _explore(flatten(wiring), networks, Rule(), chance, seeds, ages, seen, actions)
        step = self.plant.step(actions)
        self.ages, self.seen = step.steps, step.observations
        if job.log:
            _record(job.log, episodes, ages, seen, actions.reshape(len(slots), -1), step)
        for lane in range(len(slots) if job.trace else 0):
            facts = _numbers(seen[lane]), _numbers(actions[lane]), float(step.rewards[lane])
            moment = Moment(int(episodes[lane]), int(ages[lane]), *facts, missed=missed)
            if asked:
                moment.answer = _numbers(asked.action[lane])
                moment.fault, moment.state = (
                    bool(asked.fault[lane]),
                    asked.next_state[lane].tolist(),
                )
                moment.compute_us, moment.link_us = trip.microseconds
            self._moments[slots[lane]].append(moment)
        ended = step.ended.nonzero()[0].tolist()
        for lane in ended:
            self._finish(step, lane, episodes[lane])
        if ended:
            self._line_up(step.steps[~step.ended])
        return bool(ended)

    def give_back(self) -> int:
        """Let the episodes that are under way wait again, unscored. Returns how many there were."""
        episodes = self._episodes[self.plant.tags].tolist()
        if episodes:
            self.job.give_back(self._player, episodes)
        return len(episodes)

    def _line_up(self, ages: Ints) -> None:
        """The plant keeps the order of the episodes that go on, and puts new ones after them."""
        self.slots, self.seen = np.array(self.plant.tags, np.int64), self.plant.observations
        self.ages = np.pad(ages, (0, len(self.slots) - len(ages)))

    def _finish(self, step: Step, lane: int, episode: int) -> None:
        job, slot = self.job, step.tags[lane]
        job.played.returns[episode] = step.returns[lane]
        job.played.steps[episode] = step.steps[lane]
        job.played.succeeded[episode] = step.succeeded[lane]
        job.finished[episode] = True
        if job.trace:
            job.trace(self._moments[slot])
        self._refill(slot)

    def _refill(self, slot: int) -> None:
        if (episode := self.job.take(self._player)) is not None:
            self._episodes[slot], self._moments[slot] = episode, []
            self.plant.start(int(self.job.seeds[episode]), tag=slot)


def _numbers(row: np.ndarray) -> list[float]:
    return [float(number) for number in np.ravel(row)]


def _record(
    log: Log, episodes: Ints, ages: Ints, seen: Singles, actions: Singles, step: Step
) -> None:
    now, then = (episodes, ages), (episodes, ages + 1)
    log.observations[now], log.actions[now], log.rewards[now] = seen, actions, step.rewards
    # Whole rows, since an earlier attempt at the episode may have written here.
    log.observations[then], log.actions[then], log.rewards[then] = step.observations, 0, 0
    log.status[then] = np.where(step.terminated, TERMINATED, TRUNCATED * step.ended)


@kernel
def _explore(
    stages: Stages,
    networks: Networks,
    rule: Rule,
    chance: np.float32,
    seeds: Seeds,
    ages: Ints,
    seen: Singles,
    actions: Singles,
) -> None:
    """Override `actions` as lanes do. The block only shows `explore` the mask."""
    block = new_block(stages, networks, np.zeros(0, np.int32))
    for lane in range(len(seeds)):
        for index in range(stages.observations):
            block.observation[index, lane] = seen[lane, index]
        draw, greedy = exploration_draw(seeds[lane], ages[lane]), actions[lane, 0]
        actions[lane, 0] = explore(stages, block, lane, greedy, chance, rule, draw)  # type: ignore[arg-type]
