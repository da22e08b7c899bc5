"""Experience replay: Q-learning from stored transitions, with no plant."""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, Ints
from edgeevo.core.inference.forward import compute_inputs, propagate
from edgeevo.core.inference.lane_block import Block, new_block
from edgeevo.core.inference.packing import Networks, PackedWiring
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.simd import LANES, broadcast, store
from edgeevo.sim.backends.abi import TERMINATED
from edgeevo.sim.episodes import Transitions
from edgeevo.sim.rollout.lanes import STOP, take_block
from edgeevo.sim.td.jobs import LearnedWeights, TDRule
from edgeevo.sim.td.sparse_weights import FoldedGrids, fold_grids, load_weights, save_weights
from edgeevo.sim.td.update import DISCOUNT, REWARD, STEP_SIZE, TDState, new_td_state, td_update


class ReplayJob(NamedTuple):
    """The `players` learn from rows of the transitions, in the order given.

    The rows need not follow one another. So the rule has no traces and is not Sarsa, and the wiring
    has no signal path: the transitions hold its signals.
    """

    wiring: PackedWiring
    networks: Networks
    players: Indices
    rule: TDRule
    transitions: Transitions
    rows: Ints  # [update] for all players alike, or [update, player]
    rate: F32Array  # the step sizes, in the same shape
    control: Ints
    learned: LearnedWeights  # has an entry for each player


def learn_from_replay(job: ReplayJob) -> None:
    """Update blocks of players until none is left. Any number of threads may call this."""
    rows, rate = (np.ascontiguousarray(np.atleast_2d(each.T).T) for each in (job.rows, job.rate))
    # No grid is folded, since every lane would change its cell with every row.
    folded = fold_grids(job.wiring, job.networks, wanted=False)[2]
    _learn_from_replay(job._replace(rows=rows, rate=rate), folded)


@kernel
def _learn_from_replay(job: ReplayJob, folded: FoldedGrids) -> None:
    while True:
        first, last = take_block(job.control, LANES, len(job.players))
        if first == last:
            return
        players = job.players[first:last]
        block = new_block(job.wiring, job.networks, players)
        td = new_td_state(block, job.rule, folded, job.networks, players)
        for lane, player in enumerate(players):
            load_weights(block, td.weights, lane, folded, job.networks, player)
        _replay_block(job, block, td, first if job.rows.shape[1] > 1 else 0)
        for lane, player in enumerate(players):
            into = job.learned.weights[job.learned.first[first + lane] :]
            save_weights(block, td.weights, lane, job.networks, player, into)


@inline
def _replay_block(job: ReplayJob, block: Block, td: TDState, first: int) -> None:
    saved, step_data = job.transitions, td.step_data
    for update in range(len(job.rows)):
        if job.control[STOP]:
            return
        rows, rate = job.rows[update][first : first + LANES], job.rate[update][first:]
        for offset in range(2):  # the observation, and then the next one
            evaluated = td.next_block if offset else block
            for index in range(job.wiring.observations):
                _gather_rows(block.observation, index, saved.observations[offset:, index], rows)
            compute_inputs(job.wiring, evaluated)
            propagate(evaluated)
        for lane, row in enumerate(rows):
            block.action[0, lane] = saved.actions[row, 0]
            step_data[STEP_SIZE, lane], step_data[REWARD, lane] = rate[lane], saved.rewards[row]
            terminal = saved.status[row + 1] == TERMINATED
            step_data[DISCOUNT, lane] = 0.0 if terminal else job.rule.discount
        if len(rows) == 1:
            store(block.action, 0, broadcast(block.action[0, 0]))
            for index in (STEP_SIZE, REWARD, DISCOUNT):
                store(step_data, index, broadcast(step_data[index, 0]))
        td_update(job.wiring, block, td, job.rule)


@inline
def _gather_rows(into: F32Array, index: int, column: F32Array, rows: Ints) -> None:
    """Give each lane its row of a column. A single row goes to every lane."""
    store(into, index, broadcast(column[rows[0]]))
    for lane in range(1, len(rows)):
        into[index, lane] = column[rows[lane]]
