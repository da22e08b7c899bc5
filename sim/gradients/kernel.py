"""Plays episodes onto a tape, and reads it backwards for the gradient of each one's return."""

import threading
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F32Array, Indices, Ints, Seeds, U64Array, unsigned
from edgeevo.core.inference.forward import (
    compute_inputs,
    outputs_to_action,
    propagate_part,
    update_recurrent_state,
)
from edgeevo.core.inference.lane_block import (
    Block,
    hidden_count,
    link_in_block,
    links_of,
    load_network,
    new_block,
    node_in_block,
)
from edgeevo.core.inference.packing import Networks, PackedWiring, pack_wiring
from edgeevo.core.inference.signal_path import update_path_state
from edgeevo.core.jit.addresses import address_of
from edgeevo.core.jit.decorators import compiled, inline, kernel
from edgeevo.core.jit.simd import (
    HALF,
    LANES,
    Vector,
    clamp,
    load_half,
    multiply_add,
    new_rows,
    store,
    where,
)
from edgeevo.core.model.wiring import Wiring
from edgeevo.sim.backends.abi import RUNNING, STATUS, TOTAL_REWARD, PlantHandle
from edgeevo.sim.episodes import Episodes
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.gradients.period import call_backward, compile_backward, largest_penalty
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.diagnostics import explaining_faults
from edgeevo.sim.rollout.lanes import (
    new_control,
    new_plant_state,
    start_episode,
    step_plant,
    store_outcome,
    take_block,
)
from edgeevo.sim.task import Task
from edgeevo.sim.td.update import derivative

BLOCK_EPISODES = HALF  # an update needs few episodes, and a narrow tape stays in the cache
TAPE_BYTES = 1 << 28  # the most for one thread
NEGLIGIBLE = 1e-25  # an adjoint that decays past this would become denormal, and very slow


class Gradients(NamedTuple):
    """Episodes, each with the gradient of its return by the parameters of its network."""

    played: Episodes
    gradient: F32Array  # [episode, parameter]: the biases, then the weights, then zeros
    input_sums: F32Array  # [episode, (of the values, of their squares), input]


class SavedStates(NamedTuple):
    """Moments of episodes, from which others can go on. They are valid in this process only."""

    words: U64Array  # [moment, row]: the plant, with its imperfections
    signals: F32Array  # [moment, row]: the readings and the signal path

    def take(self, moments: Ints) -> "SavedStates":
        """Return some of them."""
        return SavedStates(self.words[moments], self.signals[moments])


NO_STATES = SavedStates(np.zeros((0, 0), np.uint64), np.zeros((0, 0), np.float32))


class _Job(NamedTuple):
    plant: PlantHandle
    backward: int  # an address, for `call_backward`
    wiring: PackedWiring
    networks: Networks
    players: Indices
    seeds: Seeds
    starts: SavedStates
    horizon: int
    decay: float
    penalty: float
    control: Ints


class _Tape(NamedTuple):
    """What each step began with, as `[step, row, lane]`."""

    words: U64Array
    signals: F32Array
    values: F32Array  # the network's inputs and nodes


class _Memory(threading.local):
    """Each thread keeps its tape, since touching new pages takes longer than filling them."""

    buffer = np.empty(0, np.uint8)

    def tape(self, steps: int, words: int, signals: int, values: int) -> _Tape:
        ends = np.cumsum([8 * words, 4 * signals, 4 * values]) * steps * LANES
        if len(self.buffer) < ends[-1] + 64:
            self.buffer = np.zeros(2 * ends[-1] + 64, np.uint8)
        aligned = self.buffer[-self.buffer.ctypes.data % 64 :]
        parts = zip(np.split(aligned, ends), (np.uint64, np.float32, np.float32), strict=False)
        return _Tape._make(part.view(kind).reshape(steps, -1, LANES) for part, kind in parts)


_memory = _Memory()


def episode_gradients(
    evaluator: Evaluator,
    task: Task,
    wiring: Wiring,
    networks: Networks,
    players: Indices,
    seeds: Seeds,
    horizon: int,
    decay: float = 1.0,
    starts: SavedStates = NO_STATES,
) -> Gradients:
    """Play the first `horizon` steps of the episodes that `Evaluator.play` would play.

    The networks may differ in topology, and their activations must be identity, relu, tanh or
    sigmoid. The effect of an action on the reward k steps later counts `decay ** k` times, so with
    a `decay` of 1 the gradient is exact. It does not see how the weights move an episode's end.
    The horizon is shortened if its tape would take more than TAPE_BYTES.

    The first episodes go on from the `starts`, and count their steps and rewards from there.
    """
    plant, count = compile_plant(task).handle, len(seeds)
    nodes, links = np.diff(networks.first_node), np.diff(networks.first_link)
    rows, horizon = _tape_size(task, wiring, networks, horizon)
    if len(starts.words) and (starts.words.shape[1], starts.signals.shape[1]) != rows[:2]:
        raise ValueError("The saved states are of another task or wiring.")
    backward, packed, control = compile_backward(task, wiring), pack_wiring(wiring), new_control()
    address = address_of(backward)
    episodes = networks, players, seeds, starts
    settings = horizon, float(decay), largest_penalty(task)
    job = _Job(plant, address, packed, *episodes, *settings, control)
    found = Gradients(
        Episodes.blank(count),
        np.zeros((count, (nodes + links).max()), np.float32),
        np.zeros((count, 2, wiring.inputs), np.float32),
    )
    work = 4 * count * horizon * int(40 * task.cost + links.mean())

    def differentiate() -> None:
        _differentiate_blocks(job, _memory.tape(horizon + 1, *rows), found)

    with explaining_faults(task, wiring, networks, players, seeds, found.played):
        evaluator.run_kernel(differentiate, control, -(-count // BLOCK_EPISODES), work)
    return found


def visited_states(
    task: Task, wiring: Wiring, networks: Networks, seeds: Seeds, horizon: int
) -> tuple[SavedStates, Ints]:
    """Play up to BLOCK_EPISODES episodes with the first network, and save each step's state.

    The episodes lie end to end, and their lengths are returned too.
    """
    players = np.zeros(len(seeds), np.int32)
    steps = episode_gradients(Evaluator(), task, wiring, networks, players, seeds, horizon)[0].steps
    rows, horizon = _tape_size(task, wiring, networks, horizon)
    tape = _memory.tape(horizon + 1, *rows)  # one block in this thread has just filled it
    lane, step = np.nonzero(np.arange(horizon) < steps[:, None])
    return SavedStates(tape.words[step, :, lane], tape.signals[step, :, lane]), steps


def _tape_size(
    task: Task, wiring: Wiring, networks: Networks, horizon: int
) -> tuple[tuple[int, int, int], int]:
    """Return the rows of each part of the tape, and the longest horizon that fits."""
    values = wiring.inputs + int(np.diff(networks.first_node).max())
    rows = compile_plant(task).handle.rows, wiring.signal_count + wiring.state_size, values
    fitting = TAPE_BYTES // (LANES * (8 * rows[0] + 4 * rows[1] + 4 * rows[2]))
    return rows, max(1, min(horizon, task.max_steps, fitting))


@kernel
def _differentiate_blocks(job: _Job, tape: _Tape, into: Gradients) -> None:
    """Take blocks of episodes until none is left. Any number of threads may call this."""
    while True:
        first, last = take_block(job.control, BLOCK_EPISODES, len(job.seeds))
        if first == last:
            return
        block = new_block(job.wiring, job.networks, job.players[first:last], True)
        lengths = np.zeros((1, LANES), np.int64)
        _play(job, block, tape, lengths, into.played, first, last - first)
        sums = _read_backwards(job, block, tape, lengths, last - first)
        for lane in range(last - first):
            _store_gradient(job.networks, job.players[first + lane], block, sums, lane, into, first)


class _Sums(NamedTuple):
    """Sums over the steps of each lane's episode, as `[row, lane]`."""

    bias: F32Array
    weight: F32Array
    inputs: F32Array  # of the inputs, and then of their squares


@compiled
def _play(
    job: _Job, block: Block, tape: _Tape, lengths: Ints, into: Episodes, first: int, lanes: int
) -> None:
    """Play an episode in each lane. A lane whose episode has ended runs on, and records zeros."""
    plant, wiring = job.plant, job.wiring
    state, running, left = new_plant_state(plant), new_rows(1), lanes
    for lane in range(lanes):
        load_network(block, lane, job.networks, job.players[first + lane])
        start_episode(plant, block, state, lane, job.seeds[first + lane])
        running[0, lane] = 1
        if first + lane < len(job.starts.words):
            _go_on_from(job.starts, first + lane, block, state, lane)
    for step in range(job.horizon + 1):
        compute_inputs(wiring, block)
        _record(block.signals, tape.signals[step], len(block.signals), running)
        if not left:
            return
        propagate_part(block, HALF, len(block.bias))
        _record(block.value, tape.values[step], block.inputs + len(block.bias), running)
        words = tape.words[step]
        for row in range(len(state)):
            for lane in range(HALF):
                words[unsigned(row), lane] = state[unsigned(row), lane]
        outputs_to_action(wiring, block)
        update_recurrent_state(block)
        update_path_state(wiring, block)
        is_last = step + 1 == job.horizon
        if step_plant(plant, block, state, lanes) or is_last:
            for lane in range(lanes):
                if running[0, lane] and (is_last or state[STATUS, lane] != RUNNING):
                    store_outcome(plant, block, state, lane, into, first + lane)
                    into.steps[first + lane] = lengths[0, lane] = step + 1
                    running[0, lane], left = 0, left - 1


@inline
def _go_on_from(starts: SavedStates, moment: int, block: Block, state: U64Array, lane: int) -> None:
    for row in range(len(state)):
        state[row, lane] = starts.words[moment, row]
    for row in range(len(block.signals)):
        block.signals[row, lane] = starts.signals[moment, row]
    state[TOTAL_REWARD, lane] = 0


@inline
def _record(rows: F32Array, tape: F32Array, count: int, running: F32Array) -> None:
    is_running = load_half(running, 0) > 0.0
    for row in range(count):
        store(tape, row, where(is_running, load_half(rows, row), 0.0))


@compiled
def _read_backwards(job: _Job, block: Block, tape: _Tape, lengths: Ints, lanes: int) -> _Sums:
    inputs, nodes = block.inputs, len(block.bias)
    sums = _Sums(new_rows(nodes), new_rows(len(block.source)), new_rows(2 * inputs))
    word_adjoints = np.zeros((job.plant.rows, LANES))
    signal_adjoints, adjoints = new_rows(len(block.signals)), new_rows(len(block.value))
    first_output, output_adjoints = inputs + nodes - block.outputs, new_rows(block.outputs)
    for step in range(lengths.max() - 1, -1, -1):
        values, signals = tape.values[step], tape.signals[step]
        settings = lengths, step, job.decay, job.penalty, lanes
        recorded = tape.words[step], signals, tape.signals[step + 1], values[first_output:]
        carried = word_adjoints, signal_adjoints, output_adjoints
        call_backward(job.backward, recorded + carried + settings)

        zero = load_half(values, 0) * 0.0
        for row in range(inputs + nodes):
            store(block.value, row, load_half(values, row))
            store(adjoints, row, zero)
        if block.recurrent:
            for row in range(inputs, inputs + nodes):
                last = load_half(tape.values[step - 1], row) if step else zero
                store(block.value, row + nodes, last)
                store(adjoints, row, load_half(adjoints, row + nodes) * job.decay)
                store(adjoints, row + nodes, zero)
        for index in range(block.outputs):
            _add(adjoints, first_output + index, load_half(output_adjoints, index))
        _back_through_network(block, adjoints, sums)
        _back_through_features(job.wiring, signals, adjoints, signal_adjoints)
        for row in range(inputs):
            value = load_half(values, row)
            _add(sums.inputs, row, value)
            _add(sums.inputs, inputs + row, value * value)
    return sums


@inline
def _add(rows: F32Array, row: int, more: Vector) -> None:
    store(rows, row, load_half(rows, row) + more)


@inline
def _back_through_network(block: Block, adjoints: F32Array, sums: _Sums) -> None:
    """Pass each node's adjoint to its sources, and add this step's part of the gradient."""
    for node in range(len(block.bias) - 1, -1, -1):
        value = load_half(block.value, block.inputs + node)
        delta = load_half(adjoints, block.inputs + node) * derivative(block.activation[node], value)
        delta = where(clamp(delta, -NEGLIGIBLE, NEGLIGIBLE) == delta, 0.0, delta)
        _add(sums.bias, node, delta)
        for link in range(unsigned(block.first[node]), unsigned(block.first[node + 1])):
            source = block.source[link]
            read = load_half(block.value, source)
            store(sums.weight, link, multiply_add(delta, read, load_half(sums.weight, link)))
            if len(block.common):
                _add(adjoints, source, delta * block.common[link])
            else:
                _add(adjoints, source, delta * load_half(block.weight, link))


@inline
def _back_through_features(
    wiring: PackedWiring, signals: F32Array, adjoints: F32Array, signal_adjoints: F32Array
) -> None:
    """Pass each scaled input's adjoint to its signal. A grid's cells have no derivative."""
    scaling = wiring.scaling
    for feature in range(len(scaling)):
        raw = load_half(signals, wiring.scaled[feature, 0])
        is_inside = clamp(raw, scaling[feature, 0], scaling[feature, 1]) == raw
        part = load_half(adjoints, wiring.scaled[feature, 1]) * scaling[feature, 3]
        _add(signal_adjoints, wiring.scaled[feature, 0], where(is_inside, part, 0.0))


@inline
def _store_gradient(
    networks: Networks,
    player: int,
    block: Block,
    sums: _Sums,
    lane: int,
    into: Gradients,
    first: int,
) -> None:
    """Copy a lane's sums out of the block, in the order of its own network's parameters."""
    hidden, slots = hidden_count(networks, player), len(block.bias) - block.outputs
    gradient, place = into.gradient[first + lane], hidden + block.outputs
    for node in range(place):
        gradient[node] = sums.bias[node_in_block(node, hidden, slots), lane]
    for link in links_of(networks, player):
        node, row = link_in_block(networks, link, hidden, slots)
        gradient[place] = sums.weight[block.link_at[node, row], lane]
        place += 1
    for row in range(block.inputs):
        into.input_sums[first + lane, 0, row] = sums.inputs[row, lane]
        into.input_sums[first + lane, 1, row] = sums.inputs[block.inputs + row, lane]
