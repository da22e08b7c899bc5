"""The main kernel, which plays whole episodes with a network of any topology in each lane.

When an episode ends, its lane takes the next one that waits. When none waits, the lane is released.
"""

from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import Indices, Ints, Seeds, U64Array
from edgeevo.core.inference.forward import (
    compute_inputs,
    outputs_to_action,
    propagate_part,
    update_recurrent_state,
)
from edgeevo.core.inference.lane_block import (
    Block,
    clear_lane,
    hidden_count,
    load_network,
    new_block,
)
from edgeevo.core.inference.packing import Networks, PackedWiring
from edgeevo.core.inference.signal_path import update_path_state
from edgeevo.core.jit.decorators import inline, kernel
from edgeevo.core.jit.simd import LANES
from edgeevo.sim.backends.abi import PlantHandle
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.rollout.lanes import (
    STOP,
    last_ended,
    new_plant_state,
    release_lane,
    start_episode,
    step_plant,
    store_outcome,
    take_block,
)
from edgeevo.sim.rollout.transition_buffer import (
    NO_PAGE,
    BufferPage,
    TransitionBuffer,
    enlarged,
    is_full,
    record_actions,
    record_observation,
)


class Schedule(NamedTuple):
    """The episodes to play, in turn. Threads share it, and each takes a block when it is free."""

    order: Ints  # [turn]: the episode that is played then, by `widest_first`
    players: Indices  # [turn]
    seeds: Seeds  # [turn]
    block_size: int  # in episodes
    control: Ints


@kernel
def widest_first(first_node: Indices, players: Indices, order: Ints) -> None:
    """Fill `order` with the episodes, sorted from the network with the most nodes down.

    All lanes pay for the largest network in play, so those of one size should play together. This
    is a counting sort, because even a few numpy calls show in the time of a small generation.
    """
    most = 0
    for player in players:
        most = max(most, first_node[player + 1] - first_node[player])
    place = np.zeros(most + 1, np.int32)  # by nodes fewer than the most
    for player in players:
        place[most - first_node[player + 1] + first_node[player] + 1] += 1
    for fewer in range(most):
        place[fewer + 1] += place[fewer]
    for episode in range(len(players)):
        fewer = most - first_node[players[episode] + 1] + first_node[players[episode]]
        order[place[fewer]] = episode
        place[fewer] += 1


def play_blocks(
    plant: PlantHandle,
    wiring: PackedWiring,
    networks: Networks,
    schedule: Schedule,
    into: Episodes,
    buffer: TransitionBuffer | None = None,
) -> None:
    """Play blocks of the schedule until none is left. Any number of threads may call this."""
    page = buffer.new_page() if buffer else NO_PAGE
    page = main_kernel(plant, wiring, networks, schedule, into, page)
    if buffer:
        buffer.pages.append(page)


@kernel
def main_kernel(
    plant: PlantHandle,
    wiring: PackedWiring,
    networks: Networks,
    schedule: Schedule,
    into: Episodes,
    page: BufferPage,
) -> BufferPage:
    """Do the work of `play_blocks`, and return the page, which may have grown."""
    state, turns = new_plant_state(plant), np.empty((1, LANES), np.int64)
    while True:
        first, last = take_block(schedule.control, schedule.block_size, len(schedule.seeds))
        if first == last:
            return page
        block = new_block(wiring, networks, schedule.players[first:last], True)
        busy = min(LANES, last - first)
        for lane in range(busy):
            turns[0, lane] = first + lane
            load_network(block, lane, networks, schedule.players[first + lane])
            start_episode(plant, block, state, lane, schedule.seeds[first + lane])
        progress = busy, first, first + busy, last
        while progress[0] and not schedule.control[STOP]:
            if is_full(page):
                page = enlarged(page)
            progress = _play_steps(
                plant, wiring, networks, schedule, into, page, block, state, turns, progress
            )


@inline
def _play_steps(
    plant: PlantHandle,
    wiring: PackedWiring,
    networks: Networks,
    schedule: Schedule,
    into: Episodes,
    page: BufferPage,
    block: Block,
    state: U64Array,
    turns: Ints,  # [1, lane]
    progress: tuple[int, int, int, int],
) -> tuple[int, int, int, int]:
    """Step until the block's turns are played or the page is full, and return the progress.

    That is the busy lanes, the first turn that has not ended, the first that waits, and the end.
    """
    order, players, seeds, _, control = schedule
    busy, widest, waiting, last = progress
    while busy and not control[STOP] and not is_full(page):
        while into.steps[order[widest]]:  # it has ended
            widest += 1
        compute_inputs(wiring, block)
        propagate_part(block, busy, hidden_count(networks, players[widest]))
        outputs_to_action(wiring, block)
        update_recurrent_state(block)
        update_path_state(wiring, block)
        recorded = busy if len(page.place) else 0
        for lane in range(recorded):
            record_observation(page, block.observation, state, lane, order[turns[0, lane]])
        ended, lane = step_plant(plant, block, state, busy), busy
        if recorded:
            record_actions(page, block.action, state, recorded)
        for _ended in range(ended):
            lane = last_ended(state, lane)
            if recorded:
                record_observation(page, block.observation, state, lane, order[turns[0, lane]])
            store_outcome(plant, block, state, lane, into, order[turns[0, lane]])
            if waiting == last:
                busy = release_lane(block, state, turns, lane, busy)
                continue
            # Refilling in place keeps the lane's network, which often plays the next episode too.
            if players[waiting] != players[turns[0, lane]]:
                clear_lane(block.bias, lane)
                clear_lane(block.weight, lane)
                load_network(block, lane, networks, players[waiting])
            start_episode(plant, block, state, lane, seeds[waiting])
            turns[0, lane], waiting = waiting, waiting + 1
    return busy, widest, waiting, last
