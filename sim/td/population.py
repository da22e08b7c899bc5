"""The TD kernel for many networks, one in each lane. It also plays episodes that explore.

A lane follows one run: when an episode ends, the run's next one starts in the same lane, with the
weights that it has learned so far.
"""

import numpy as np

from edgeevo.core.arrays import Ints, U64Array
from edgeevo.core.inference.forward import (
    compute_action,
    compute_inputs,
    propagate,
    update_recurrent_state,
)
from edgeevo.core.inference.lane_block import Block, new_block
from edgeevo.core.inference.signal_path import derive
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.rollout.lanes import (
    STOP,
    last_ended,
    new_plant_state,
    release_lane,
    store_outcome,
    take_block,
)
from edgeevo.sim.rollout.transition_buffer import (
    BufferPage,
    TransitionBuffer,
    enlarged,
    is_full,
    record_actions,
    record_observation,
)
from edgeevo.sim.td.sparse_weights import (
    FoldedGrids,
    fold_grids,
    load_active_cells,
    load_weights,
    save_weights,
)
from edgeevo.sim.td.step import TDJob, choose_next_action, start_td_episode, take_action
from edgeevo.sim.td.update import TDState, move_td_state, new_td_state, td_update

RUN, EPISODE = range(2)  # the rows of a lane's tags


def learn_population(job: TDJob, buffer: TransitionBuffer) -> None:
    """Play blocks of runs until none is left. Any number of threads may call this."""
    # Traces would go on changing the weights of cells that a lane has left.
    foldable = len(job.learned.weights) > 0 and job.batch.rule.trace == 0
    wiring, networks, folded = fold_grids(job.wiring, job.networks, foldable)
    job = job._replace(wiring=wiring, networks=networks)
    buffer.pages.append(_learn_population(job, folded, buffer.new_page()))


@kernel
def _learn_population(job: TDJob, folded: FoldedGrids, page: BufferPage) -> BufferPage:
    batch, state, tags = job.batch, new_plant_state(job.plant), np.zeros((2, LANES), np.int64)
    while True:
        waiting, last = take_block(job.control, job.block_size, len(batch.players))
        if waiting == last:
            return page
        players, busy = batch.players[waiting:last], 0
        block = new_block(job.wiring, job.networks, players)
        td = new_td_state(block, batch.rule, folded, job.networks, players)
        while (busy or waiting < last) and not job.control[STOP]:
            if is_full(page):
                page = enlarged(page)
            while busy < LANES and waiting < last:
                load_weights(block, td.weights, busy, folded, job.networks, batch.players[waiting])
                tags[RUN, busy], tags[EPISODE, busy] = waiting, batch.first[waiting]
                start_td_episode(job, block, td.step_data, state, busy, batch.first[waiting])
                busy, waiting = busy + 1, waiting + 1
            busy = _learn_steps(job, block, td, state, tags, page, busy, waiting < last)


@inline
def _learn_steps(
    job: TDJob,
    block: Block,
    td: TDState,
    state: U64Array,
    tags: Ints,
    page: BufferPage,
    busy: int,
    others_wait: bool,
) -> int:
    """Step until the page is full or a lane can be refilled. Return how many lanes are busy."""
    ended, fewest = 1, LANES if others_wait else 1
    while busy >= fewest and not is_full(page) and not job.control[STOP]:
        if ended and len(td.weights.active):  # a new episode starts in other cells
            derive(job.wiring, block)
            load_active_cells(td.folded.wiring, block, td.weights, busy)
        compute_action(job.wiring, block)
        update_recurrent_state(block)
        recorded = busy if len(page.place) else 0
        for lane in range(recorded):
            record_observation(page, block.observation, state, lane, tags[EPISODE, lane])
        ended = take_action(job, block, td.step_data, state, busy)
        record_actions(page, block.action, state, recorded)
        if len(job.learned.weights):
            compute_inputs(job.wiring, td.next_block)
            load_active_cells(td.folded.wiring, td.next_block, td.weights, busy)
            propagate(td.next_block)
            choose_next_action(job, td.next_block, td.step_data, state, busy)
            td_update(job.wiring, block, td, job.batch.rule)
        lane = busy
        for _ in range(ended):
            lane = last_ended(state, lane)
            if recorded:
                record_observation(page, block.observation, state, lane, tags[EPISODE, lane])
            busy = _end_episode(job, block, td, state, tags, lane, busy)
    return busy


@inline
def _end_episode(
    job: TDJob, block: Block, td: TDState, state: U64Array, tags: Ints, lane: int, busy: int
) -> int:
    """Start the run's next episode, or else release the lane. Return how many lanes are busy."""
    run, episode = tags[RUN, lane], tags[EPISODE, lane]
    store_outcome(job.plant, block, state, lane, job.played, episode)
    if len(job.learned.weights):
        into = job.learned.weights[job.learned.first[episode] :]
        save_weights(block, td.weights, lane, job.networks, job.batch.players[run], into)
    if episode + 1 < job.batch.first[run + 1]:
        tags[EPISODE, lane] += 1
        start_td_episode(job, block, td.step_data, state, lane, episode + 1)
        return busy
    move_td_state(td, busy - 1, lane)
    return release_lane(block, state, tags, lane, busy)
