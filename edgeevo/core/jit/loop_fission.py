"""Loop fission: a program as several short loops over the lanes.

A plant's step is mostly one chain of operations, each of which waits for the one before. A CPU
overlaps the chains of different lanes only if they lie within about a hundred instructions. So the
graph is cut into stages of short chains, and each stage runs in all lanes before the next begins.
Values pass between stages in scratch rows. The operations, and so the bits, stay the same.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgeevo.core.jit.graph import TRANSCENDENTAL, Cell, Graph, Operation, Program

SCRATCH = -1  # the argument that holds the scratch rows
MAX_SCRATCH_ROWS = 48  # more would not stay in the first cache, and such a graph is wide anyway
MAX_STAGES = 24  # more would take too long to compile
STAGE_CYCLES = 40  # the longest chain in a stage

# Roughly the cycles until an operation's result is ready.
USUAL_CYCLES = 3
CYCLES = {
    **dict.fromkeys((*TRANSCENDENTAL, "draw"), 50),
    **dict.fromkeys(("modulo", "floor_divide"), 30),
    **{"divide": 13, "sqrt": 20, "result": 0},
}


class Repeat(NamedTuple):
    """Stages that run several times over."""

    times: int
    stages: "list[Program | Repeat]"


class _TooLargeError(Exception):
    pass


def split_program(program: Program) -> tuple[list[Program | Repeat], Program, int]:
    """Return the stages but the last, the last, which counts, and their number of scratch rows."""
    scratch = _Scratch()
    try:
        *stages, last = _stages(program, scratch)
    except _TooLargeError:
        return [], program, 0
    assert isinstance(last, Program)
    return stages, last, scratch.rows


class _Scratch:
    """Hands out scratch rows."""

    def __init__(self) -> None:
        self.rows = 0
        self.free: list[Cell] = []

    def take(self) -> Cell:
        if self.free:
            return self.free.pop()
        if self.rows == MAX_SCRATCH_ROWS:
            raise _TooLargeError
        self.rows += 1
        return Cell(SCRATCH, self.rows - 1)


def _stage_numbers(graph: Graph) -> dict[int, int]:
    """Return the latest stage for each operation that has operands. The last stage is 0."""
    # The stages, and then the cycles, that must follow an operation.
    following: dict[int, tuple[int, int]] = {}
    stages = {}
    for position, (name, _, operands, _) in reversed([*enumerate(graph.operations)]):
        if not operands:
            continue
        stage, cycles = following.get(position, (0, 0))
        own = CYCLES.get(name, USUAL_CYCLES)
        if cycles + own > STAGE_CYCLES:
            stage, cycles = stage + 1, 0
        stages[position] = -stage
        # A loop runs before the rest of its stage, so its operands come from earlier ones.
        after = (stage + 1, 0) if name == "repeat" else (stage, cycles + own)
        for operand in operands:
            following[operand] = max(following.get(operand, after), after)
    return dict(reversed(stages.items()))


def _stages(program: Program, scratch: _Scratch) -> Iterator[Program | Repeat]:
    operations, outputs = program.graph
    stage_of = _stage_numbers(program.graph)
    first = min(stage_of.values(), default=0)
    if -first >= MAX_STAGES:
        raise _TooLargeError
    cells = {
        position: program.inputs[each.value]
        for position, each in enumerate(operations)
        if each.name == "input"
    }
    counted = outputs[len(program.outputs) :]
    last_read = {each: 0 for each in outputs if each in counted or each not in stage_of}
    for position, stage in stage_of.items():
        for operand in operations[position].operands:
            last_read[operand] = max(last_read.get(operand, stage), stage)
    # An output is written as soon as the number that it replaces has been read.
    needed_until: dict[Cell, int] = {}
    for position, cell in cells.items():
        needed_until[cell] = max(needed_until.get(cell, first), last_read[position])
    writes: dict[int, list[tuple[int, Cell]]] = {stage: [] for stage in range(first, 1)}
    for position, cell in zip(outputs, program.outputs, strict=False):
        stage = max(stage_of.get(position, 0), needed_until.get(cell, first))
        writes[stage].append((position, cell))
        last_read[position] = max(last_read.get(position, stage), stage)

    carried: dict[int, list[Cell]] = {}  # by loop
    for stage, stores in writes.items():
        members = []
        for position in (each for each in stage_of if stage_of[each] == stage):
            name, _, operands, value = operations[position]
            if name == "repeat":
                times, body = value
                own = carried[position] = [scratch.take() for _ in operands]
                yield _part(program, cells, [], [*zip(operands, own, strict=True)])
                turn = Program(body, own, own[: len(body.outputs)], program.expand)
                yield Repeat(times, [*_stages(turn, scratch)])
            elif name == "result":
                cells[position] = carried[operands[0]][value]
            else:
                members.append(position)
        # A stage reads all that it needs before it writes, so it may write over its last reads.
        scratch.free += [cells[n] for n in cells if n in stage_of and last_read[n] == stage]
        passed = [(each, scratch.take()) for each in members if last_read[each] > stage]
        yield _part(program, cells, members, passed + stores, () if stage else counted)
        cells.update(passed)


def _part(
    program: Program,
    cells: dict[int, Cell],
    members: Sequence[int],
    stores: Sequence[tuple[int, Cell]],
    counted: Sequence[int] = (),
) -> Program:
    """Return the program of some operations, which reads the results of others from `cells`."""
    operations, inner = program.graph.operations, set(members)
    results = [*(position for position, _ in stores), *counted]
    read = (operand for each in members for operand in operations[each].operands)
    place = {old: new for new, old in enumerate(sorted({*members, *results, *read}))}
    inputs: list[Cell] = []
    kept = []
    for old in place:
        name, kind, operands, value = operations[old]
        if old in inner or name == "constant":
            kept.append(Operation(name, kind, tuple(place[each] for each in operands), value))
        else:
            kept.append(Operation("input", kind, (), len(inputs)))
            inputs.append(cells[old])
    graph = Graph(tuple(kept), tuple(place[each] for each in results))
    return Program(graph, inputs, [cell for _, cell in stores], program.expand)
