"""The backward step of a control period, from the network's outputs to its next signals.

The period is recorded as one graph and differentiated in reverse. Its inputs come from the tape,
and so do the readings that it ends with. A sensor's noise, bias and resolution therefore need not
be repeated here: a reading has the derivative of the true observation.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array, Ints, U64Array
from edgeevo.core.jit.addresses import address_caller
from edgeevo.core.jit.graph import MAX_OPERATIONS, Cell, Graph, Program
from edgeevo.core.jit.simd import clamp
from edgeevo.core.jit.vectorisation import compile_for
from edgeevo.core.model.signal_formulas import RUNNING, recall, slew
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.sim.backends.abi import PARAMETERS, SEED, STEP_COUNT
from edgeevo.sim.backends.caches import task_cache
from edgeevo.sim.backends.traced_kernels import Inputs, bind_program, maths_graph, replay
from edgeevo.sim.change_penalty import change_costs
from edgeevo.sim.gradients.reverse import measured, pull_back
from edgeevo.sim.plants import randomisation
from edgeevo.sim.plants.compile import compile_plant
from edgeevo.sim.plants.randomisation import (
    COMMAND,
    DEAD_ZONE,
    DELAY,
    OUTPUT,
    QUEUE,
    RESPONSE,
    blend,
    past_dead_zone,
)
from edgeevo.sim.task import Task
from edgeevo.sim.tracing import symbols
from edgeevo.sim.tracing.forms import flatten
from edgeevo.sim.tracing.symbols import Symbol, equal, equals, less, select
from edgeevo.sim.tracing.tracer import trace

WORDS, SIGNALS, NEXT_SIGNALS, OUTPUTS, WORD_ADJOINTS, SIGNAL_ADJOINTS, OUTPUT_ADJOINTS = range(7)
LENGTHS, STEP, DECAY, PENALTY = range(7, 11)
SIGNATURE = (
    "none(uint64[:, ::1], float32[:, ::1], float32[:, ::1], float32[:, ::1], float64[:, ::1], "
    "float32[:, ::1], float32[:, ::1], int64[:, ::1], int64, float64, float64, int64)"
)
QUEUE_COST = 10  # about the most operations that a step of delay adds for an actuator

call_backward = address_caller(SIGNATURE)
program: Any = None  # bound by `bind_program`


def backward(
    words: U64Array,  # of the plant, before the step
    signals: F32Array,  # before the step
    next_signals: F32Array,
    outputs: F32Array,
    word_adjoints: F64Array,
    signal_adjoints: F32Array,
    output_adjoints: F32Array,
    lengths: Ints,  # [1, lane]: a lane whose episode had ended by this step gets zeros
    step: int,
    decay: float,
    penalty: float,  # from `largest_penalty`
    lanes: int,
) -> None:
    """Replace the adjoints after a step by those before it. Those after it count `decay` times."""
    recorded = words, signals, next_signals, outputs
    adjoints = word_adjoints, signal_adjoints, output_adjoints
    settings = lengths, step, decay, penalty
    program.run(lanes, recorded + adjoints + settings)


def largest_penalty(task: Task) -> float:
    """Return the largest weight of a change of command. A run varies it, so it is an argument."""
    return max(change_costs(task.change_penalty, task.action.stage())[0])


@task_cache(16)
def compile_backward(task: Task, wiring: Wiring) -> Any:
    """Return `backward` for a task and a wiring. It is cached on disk, by its graph."""
    with symbols.recording():
        made = _Period(task, wiring).backward_program()
    return compile_for(bind_program(backward, made).dispatcher, SIGNATURE)


def why_no_gradient(task: Task) -> str | None:
    """Return the reason why a task's return has no useful derivatives, if there is one."""
    if not isinstance(task.action.stage(), Commands):
        return "the action is a choice, which has no derivative"
    if not task.backend.exposes_state:
        return "a Gymnasium environment or a job trace does not give its derivatives"
    if not task.backend.traced:
        return "only a traced plant has derivatives, and `edgeevo check` says why this one is not"
    delays = task.imperfections.ranges("delay", task.actuator_names)
    queued = len(delays) * max(high for _, high in delays) * task.imperfections.strength
    if task.backend.traced.step.size * task.frame_skip + QUEUE_COST * queued > MAX_OPERATIONS:
        return "with its frame skip and delays, a control period is too long to differentiate"
    # Within the loop of sub-steps, a reward would seem to depend on all that the loop carries.
    plant = (task.ideal() if task.substeps > 1 else task).backend.traced
    with symbols.recording():
        state, action, p = (
            [symbols.placeholder(symbols.kind_of(each)) for each in flatten(numbers)]
            for numbers in (plant.state, plant.action, plant.parameters)
        )
        reward = replay(plant.step, state + action + p, 0, 0)[-4]
        if all(equals(each, 0) for each in pull_back([reward], [1.0], state)):
            return "the reward is flat in the plant's state, or changes with it only in steps"
    return None


class _Period:
    """Records a period. `_words` holds the present value of each row that has an adjoint."""

    def __init__(self, task: Task, wiring: Wiring) -> None:
        self._task, self._wiring, self._inputs = task, wiring, Inputs()
        self._plant, self._handle = task.backend.traced, compile_plant(task).handle
        self._before: dict[int, Symbol] = {}
        self._words: dict[int, Any] = {}
        self._seed, self._count = self._read(WORDS, SEED, 0), self._read(WORDS, STEP_COUNT, 0)

    def backward_program(self) -> Program:
        wiring = self._wiring
        rows = range(wiring.signal_count + wiring.state_size)
        signals = [self._read(SIGNALS, row) for row in rows]
        outputs = [self._read(OUTPUTS, row) for row in range(wiring.action.outputs)]
        commands = _commands(wiring, outputs, signals)
        seen, reward = self._step(commands)
        readings = [measured(each, self._read(NEXT_SIGNALS, n)) for n, each in enumerate(seen)]
        after = [*self._words.values(), *_next_signals(wiring, signals, commands, readings)]

        cells = [Cell(WORD_ADJOINTS, row) for row in self._words]
        cells += [Cell(SIGNAL_ADJOINTS, row) for row in rows]
        decay = self._read(DECAY)
        later = [decay * self._read(*cell) for cell in cells]
        before = [*self._before.values(), *signals, *outputs]
        earlier = pull_back([*after, reward], [*later, 1.0], before)
        cells += [Cell(OUTPUT_ADJOINTS, row) for row in range(len(outputs))]
        running = less(self._read(STEP, 0, 0), self._read(LENGTHS, 0, 0))
        graph = symbols.graph_of([*(select(running, each, 0.0) for each in earlier), False])
        return Program(graph, self._inputs, cells, maths_graph)

    def _read(self, argument: int, row: int = 0, example: Any = 0.0) -> Any:
        return self._inputs.rows(argument, row, [example])[0]

    def _carry(self, row: int, example: Any = 0.0) -> Any:
        """Return the present value of a row of the plant's words that lasts from step to step."""
        if row not in self._words:
            self._before[row] = self._words[row] = self._read(WORDS, row, example)
        return self._words[row]

    def _step(self, commands: list[Any]) -> tuple[list[Any], Any]:
        """Return the observations and the reward, as `randomisation.step` gives them."""
        task = self._task
        if not (task.imperfections.need_wrapper or task.change_penalty):
            return self._step_plant(commands)
        config = self._handle.parameters.view(randomisation.CONFIG, np.recarray)[0]
        self._push(config)
        pairs = [self._actuate(config, index, command) for index, command in enumerate(commands)]
        seen, reward = self._step_plant([applied for applied, _ in pairs])
        return seen, reward - sum(penalty for _, penalty in pairs)

    def _push(self, config: Any) -> None:
        due_at = self._read(WORDS, self._handle.rows + randomisation.NEXT_PUSH, 0)
        key = symbols.bitwise_xor(self._seed, int(randomisation.SALT))
        for index in range(config["pushed_count"]):
            row = int(config["pushed"][index])
            draw: Any = symbols.record("draw", float, key, self._count + 1, index)
            jump = float(config["push"][index]) * (2.0 * draw - 1.0)
            self._words[row] = self._carry(row) + select(equal(self._count, due_at), jump, 0.0)

    def _actuate(self, config: Any, index: int, command: Any) -> tuple[Any, Any]:
        """Return what reaches the plant of a command, and the penalty for its change."""
        slots, applied, penalty = int(config["slots"]), command, 0.0
        first = int(randomisation.first_row.py_func(config, index))  # type: ignore[attr-defined]
        if weight := float(config["penalty"][index]):
            weight = round(weight / largest_penalty(self._task), 6) * self._read(PENALTY)
            change = command - self._carry(first + COMMAND)
            penalty, self._words[first + COMMAND] = weight * change * change, command

        safe, dead = config["safe"][index], self._read(WORDS, first + DEAD_ZONE)
        if config["fractional"][index]:
            queue = self._enqueue(
                first + QUEUE, slots, _formula(past_dead_zone, command, safe, dead)
            )
            delay = self._read(WORDS, first + DELAY)
            whole = symbols.cast(delay, int)
            newer, older = self._delayed(queue, whole), self._delayed(queue, whole + 1)
            applied = _formula(blend, newer, older, delay - whole)
        else:
            if slots > 1:
                queue = self._enqueue(first + QUEUE, slots, command)
                applied = self._delayed(queue, self._read(WORDS, first + DELAY, 0))
            if config["dead_zone"][index, 1]:
                applied = _formula(past_dead_zone, applied, safe, dead)
        if config["lag"][index, 1]:
            output, response = self._carry(first + OUTPUT), self._read(WORDS, first + RESPONSE)
            self._words[first + OUTPUT] = applied = _formula(blend, output, applied, response)
        return applied, penalty

    def _enqueue(self, first: int, slots: int, command: Any) -> list[Any]:
        """Put a command into this step's slot of a circular queue, and return the queue."""
        newest, rows = symbols.bitwise_and(self._count, slots - 1), range(first, first + slots)
        for slot, row in enumerate(rows):
            self._words[row] = select(equal(newest, slot), command, self._carry(row))
        return [self._words[row] for row in rows]

    def _delayed(self, queue: list[Any], steps: Any) -> Any:
        """Return the command that entered a queue so many steps ago."""
        due, command = symbols.bitwise_and(self._count - steps, len(queue) - 1), queue[0]
        for slot in range(1, len(queue)):
            command = select(equal(due, slot), queue[slot], command)
        return command

    def _step_plant(self, action: list[Any]) -> tuple[list[Any], Any]:
        """Take the plant's steps for one action, which are several if frames are skipped."""
        plant, (skip, limit, _) = self._plant, self._task.frames
        p = self._inputs.rows(WORDS, PARAMETERS, plant.parameters)
        examples = dict(enumerate(flatten(plant.state), PARAMETERS + len(p)))
        state = [self._carry(row, example) for row, example in examples.items()]
        total, running = 0.0, True
        for frame in range(1, skip + 1):
            age = self._count * skip + frame
            *after, reward, done, _, _ = replay(plant.step, state + action + p, self._seed, age)
            # Only the reward counts once an episode has ended, so the state may run on.
            state = [*map(symbols.cast, after, map(symbols.kind_of, state))]
            total += select(running, reward, 0.0)
            goes_on = symbols.bitwise_and(symbols.logical_not(done), less(age, limit))
            running = symbols.bitwise_and(running, goes_on)
        self._words.update(zip(examples, state, strict=True))
        return after[len(state) :], total


def _commands(wiring: Wiring, outputs: list[Any], signals: list[Symbol]) -> list[Any]:
    """Return the commands that the action stage makes of the network's outputs."""
    assert isinstance(wiring.action, Commands)
    commands, state = [], signals[wiring.signal_count :]
    for index, each in enumerate(wiring.action.actuators):
        command = _formula(clamp, each.centre + each.gain * outputs[index], each.low, each.high)
        if each.most_change:
            last = _formula(recall, state[0], state[1 + index], each.safe)
            command = _formula(slew, command, last, each.most_change)
        commands.append(command)
    return commands


def _next_signals(
    wiring: Wiring, signals: list[Symbol], commands: list[Any], readings: list[Any]
) -> list[Any]:
    """Return the rows of the next step's signals: the readings, derived signals and the state."""
    rows, progress = [*readings, *signals[len(readings) :]], wiring.signal_count
    placed = wiring.placed_stages
    if wiring.state_size:
        rows[progress : progress + 1 + len(commands)] = RUNNING, *commands
    for signal, first, length in (line for each in placed for line in each.delay_lines):
        newest, older = signals[signal], signals[first : first + length - 1]
        moved = (_formula(recall, signals[progress], each, newest) for each in older)
        rows[first : first + length] = newest, *moved
    for row, (stage, place) in enumerate(zip(wiring.derived, placed, strict=True), len(readings)):
        rows[row] = _formula(stage.formula, *(rows[n] for n in place.rows), *place.parameters)
    return rows


def _formula(formula: Callable[..., Any], *arguments: Any) -> Any:
    """Record one of the compiled formulas that the episode itself was played with."""
    floats = [symbols.cast(each, float) for each in arguments]
    return replay(_formula_graph(formula), floats)[0]


@functools.cache
def _formula_graph(formula: Any) -> Graph:
    return trace(formula, *[0.0] * formula.py_func.__code__.co_argcount).graph
