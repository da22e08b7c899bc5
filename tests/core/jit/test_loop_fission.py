"""The stages of a program, run in Python, against the program as a whole."""

import random

import pytest

from edgeevo.core.jit.graph import Cell, Graph, Operation, Program
from edgeevo.core.jit.loop_fission import SCRATCH, Repeat, split_program
from edgeevo.sim.tracing import symbols

OPERANDS = {"add": 2, "sub": 2, "hypot": 2, "atan2": 2, "sin": 1, "tanh": 1, "neg": 1}


def random_graph(rng, inputs, outputs, depth):
    """Its outputs may be inputs, constants or each other, and it has loops within loops."""
    with symbols.recording():
        known = [symbols.record("input", float, value=n) for n in range(inputs)]
        known.append(symbols.record("constant", float, value=0.5))
        for _ in range(rng.randrange(1, 25)):
            name = rng.choice([*OPERANDS, *["repeat"] * (depth > 0)])
            if name == "repeat":
                turn = rng.randrange(2, 4), random_graph(rng, 3, 2, depth - 1)
                loop = symbols.record(name, tuple, *rng.choices(known, k=3), value=turn)
                known += [symbols.record("result", float, loop, value=n) for n in range(2)]
            else:
                known.append(symbols.record(name, float, *rng.choices(known, k=OPERANDS[name])))
        return symbols.graph_of([known[-1], *rng.choices(known, k=outputs - 1)])


def run(stages, memory):
    for stage in stages:
        if isinstance(stage, Repeat):
            for _ in range(stage.times):
                run(stage.stages, memory)
        else:
            results = stage.graph.evaluate([memory[cell] for cell in stage.inputs])
            memory.update(zip(stage.outputs, results, strict=False))
    return results


def test_stages_write_what_the_whole_program_does():
    were_split = 0
    for seed in range(300):
        rng, cells = random.Random(seed), [Cell(0, row) for row in range(6)]
        program = Program(random_graph(rng, 4, 5, 2), cells[:4], rng.sample(cells, 4), None)
        whole = {cell: rng.uniform(-2, 2) for cell in cells}
        (stages, last, rows), staged = split_program(program), dict(whole)
        assert run([*stages, last], staged)[-1] == run([program], whole)[-1]
        assert {cell: staged.pop(cell) for cell in cells} == whole
        assert all(argument == SCRATCH and row < rows for argument, row in staged)
        were_split += len(stages) > 1
    assert were_split > 200


@pytest.mark.parametrize(("length", "loops"), [(10, 11), (1000, 1)])
def test_a_chain_is_split_unless_that_takes_too_many_loops(length, loops):
    chain = [Operation("sin", float, (before,)) for before in range(length)]
    graph = Graph((Operation("input", float, (), 0), *chain), (length,))
    stages, _, rows = split_program(Program(graph, [Cell(0)], [Cell(0)], None))
    assert len(stages) + 1 == loops and rows <= 1
