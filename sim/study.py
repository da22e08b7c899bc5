"""Q-learning from saved transitions, with no plant."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Indices, Ints, Singles
from edgeevo.core.batch import Networks, Stages
from edgeevo.core.block import Block, new_block
from edgeevo.core.forward import propagate, sense
from edgeevo.core.jit import inline, kernel
from edgeevo.core.stages import Wiring
from edgeevo.core.tracing import signals_over
from edgeevo.core.vectors import LANES, spread, store
from edgeevo.sim import td
from edgeevo.sim.evaluator import Transitions
from edgeevo.sim.holdings import Folding, copy_in, copy_out, fold
from edgeevo.sim.lesson import Learned, Rule
from edgeevo.sim.plant_template import RUNNING, TERMINATED
from edgeevo.sim.rollout import STOP, take_number


def with_signals(wiring: Wiring, saved: Transitions) -> Transitions:
    """Whole episodes, with all of the wiring's signals in place of their observations."""
    if not wiring.derived:
        return saved
    ends = np.flatnonzero(saved.status != RUNNING) + 1
    lengths = np.diff(ends, prepend=0)
    signals = np.empty((len(saved.status), len(wiring.signals)), np.float32)
    sizes = np.frexp(lengths)[1]  # episodes are padded to the longest of their own size
    for size in np.unique(sizes):
        end, length = ends[sizes == size, None], lengths[sizes == size, None]
        rows = end - length + np.arange(length.max())
        padded = np.minimum(rows, end - 1)
        followed = signals_over(wiring, saved.observations[padded], saved.actions[padded])
        signals[rows[rows < end]] = followed[rows < end]
    return saved._replace(observations=signals)


class Study(NamedTuple):
    """Every one of the `players` learns from the same rows, in the same order.

    The rows need not follow one another. So the rule has no traces and is not Sarsa, and the stages
    have no signal path: the transitions hold its signals.
    """

    stages: Stages
    networks: Networks
    players: Indices
    rule: Rule
    transitions: Transitions
    rows: Ints
    rate: Singles  # for each of the rows
    signals: Ints
    learned: Learned  # an entry for each player


def study_blocks(job: Study) -> None:
    # No grid is folded, since every lane would change its cell with every row.
    _study_blocks(job, fold(job.stages, job.networks, wanted=False)[2])


@kernel
def _study_blocks(job: Study, folding: Folding) -> None:
    while not job.signals[STOP]:
        first = take_number(job.signals) * LANES
        players = job.players[first : first + LANES]
        if not len(players):
            return
        block = new_block(job.stages, job.networks, players)
        pupils = td.new_pupils(block, job.rule, folding, job.networks, players)
        for lane, player in enumerate(players):
            copy_in(block, pupils.own, lane, folding, job.networks, player)
        study_block(job, block, pupils)
        for lane, player in enumerate(players):
            into = job.learned.weights[job.learned.first[first + lane] :]
            copy_out(block, pupils.own, lane, job.networks, player, into)


@inline
def study_block(job: Study, block: Block, pupils: td.Pupils) -> None:
    saved = job.transitions
    for position in range(len(job.rows)):
        if job.signals[STOP]:
            return
        row = job.rows[position]
        for offset in range(2):
            looking = pupils.ahead if offset else block
            for index in range(job.stages.observations):
                store(block.observation, index, spread(saved.observations[row + offset, index]))
            sense(job.stages, looking)
            propagate(looking)
        store(block.action, 0, spread(saved.actions[row, 0]))
        store(pupils.facts, td.RATE, spread(job.rate[position]))
        store(pupils.facts, td.REWARD, spread(saved.rewards[row]))
        onward = job.rule.discount * (saved.status[row + 1] != TERMINATED)
        store(pupils.facts, td.ONWARD, spread(onward))
        td.learn(job.stages, block, pupils, job.rule)
