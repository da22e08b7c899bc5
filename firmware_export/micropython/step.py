"""Writes the statements of a step: the signal path, the inputs, the network and the action.

They read and write a few lists that the Policy makes once. `signal` has the observations and then
the derived signals, `x` a number for each feature, and `node` each node's value. `state` has the
remembered nodes, the path's progress, the last action and, in float, what each stage keeps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from edgeevo.core.model.signal_stages import DelayStage, LastActionStage, PlacedStage, Stage
from edgeevo.core.model.wiring import Actuator, Choice, Commands, Grid, Level, Scaled
from edgeevo.firmware_export.c.syntax import describe
from edgeevo.firmware_export.formulas import stage_expression
from edgeevo.firmware_export.int16.forward import CELL
from edgeevo.firmware_export.int16.policy import (
    Controller,
    FixedActuator,
    FixedGrid,
    FixedPolicy,
    FixedScaled,
)
from edgeevo.firmware_export.int16.stage import FixedStage
from edgeevo.firmware_export.link_terms import Term, strides, terms
from edgeevo.firmware_export.micropython.syntax import (
    LINE_WIDTH,
    exact,
    literal,
    python_expression,
    table,
)

LARGEST_SMALL_INT = 2**30 - 1  # on a 32-bit board, a larger integer is an object on the heap


class Product(NamedTuple):
    """A term of a node's sum. In int16, `largest` bounds its size."""

    code: str  # with its sign, as in "- 0.5 * x[2]"
    largest: float


class StepCode:
    """The statements of a step, as lines of Python.

    Attributes:
        constants: The statements that define the tables and exact numbers that the rest reads.
        stages: In int16, the expression that makes each stage's object.
        derive: The statements of the signal path.
        inputs: Those that fill `x`.
        network: Those that fill `node`, and keep the remembered nodes.
        decide: Those that fill `action`, and keep it.
        progress: The place of the path's progress in `state`. The last action follows it.
    """

    def __init__(self, policy: Controller) -> None:
        self._policy, self._wiring = policy, policy.wiring
        self._fixed = policy if isinstance(policy, FixedPolicy) else None
        self._labels = [describe(label) for label in policy.wiring.signals]
        self.progress = len(policy.network.remembered)
        self.constants: list[str] = []
        self.stages: list[str] = []
        into = terms(policy)
        self.derive = list(self._derive())
        self.inputs = list(self._inputs(into))
        self.network = list(self._network(into))
        self.decide = list(self._decide())

    def _table(self, name: str, values: list[float] | tuple[int, ...]) -> str:
        self.constants.append(table(name, values))
        return name

    def _exact(self, name: str, value: float) -> str:
        """Return a literal if that is exact, and otherwise the name of a new constant."""
        if (expression := exact(value)) == literal(value):
            return expression
        self.constants.append(f"{name} = {expression}  # {literal(value)}")
        return name

    def _derive(self) -> Iterator[str]:
        wiring = self._wiring
        if wiring.derived:
            yield f"progress = state[{self.progress}]" if wiring.state_size else "progress = 0"
        stages = zip(wiring.derived, wiring.placed_stages, strict=True)
        for index, (stage, placed) in enumerate(stages):
            signal = len(wiring.observations) + index
            yield f"# {self._labels[signal]}"
            if self._fixed:
                yield self._integer_stage(signal, stage, self._fixed.path.derived[index])
            else:
                yield from self._float_stage(signal, stage, placed)

    def _integer_stage(self, signal: int, stage: Stage, fixed: FixedStage) -> str:
        fields = msgspec.structs.asdict(fixed)
        if isinstance(stage, DelayStage):
            fields["steps"] = stage.steps
        settings = ", ".join(
            f"{name}={msgspec.to_builtins(value)}"
            for name, value in fields.items()
            if name not in stage.source_fields
        )
        self.stages.append(f"_{type(fixed).__name__.removeprefix('Fixed')}({settings})")
        sources = [f"signal[{source}]" for source in stage.sources]
        if isinstance(stage, LastActionStage):
            sources = [self._last_action(stage.index)]
        call = f"stage[{len(self.stages) - 1}].step(progress, {', '.join(sources)})"
        return f"signal[{signal}] = {call}"

    def _float_stage(self, signal: int, stage: Stage, placed: PlacedStage) -> Iterator[str]:
        arguments: list[str | float] = [*map(self._row, placed.rows), *placed.parameters]
        yield f"signal[{signal}] = {python_expression(stage_expression(type(stage), arguments))}"
        for source, first_row, length in placed.delay_lines:
            if length == 1:
                yield f"{self._row(first_row)} = signal[{source}]"
            else:
                first = self.progress + first_row - self._wiring.signal_count
                yield f"_push(progress, state, {first}, {length}, signal[{source}])"

    def _row(self, row: int) -> str:
        """Return the code for a signal or a number of the state, by its row in a PlacedStage."""
        offset = row - self._wiring.signal_count
        if offset < 0:
            return f"signal[{row}]"
        return f"state[{self.progress + offset}]" if offset else "progress"

    def _last_action(self, index: int) -> str:
        return f"state[{self.progress + 1 + index}]"

    def _inputs(self, into: list[list[Term]]) -> Iterator[str]:
        linked = (term for each in into for term in each if term.kind in ("input", "cell"))
        for number in sorted({number for term in linked for number in term.numbers}):
            feature = self._wiring.features[number]
            names = ", ".join(self._labels[signal] for signal in feature.reads)
            if isinstance(feature, Grid):
                yield f"# The cell of {names}"
                yield from self._cell(number, feature)
            else:
                yield f"# {names}"
                yield f"x[{number}] = {self._scaled(number)}"

    def _scaled(self, number: int) -> str:
        feature = (self._fixed or self._wiring).features[number]
        assert isinstance(feature, Scaled | FixedScaled)
        bounds = f"{literal(feature.low)}, {literal(feature.high)}"
        clipped = f"_clamp(signal[{feature.observation}], {bounds})"
        if isinstance(feature, FixedScaled):
            centred = _plus(clipped, -feature.origin)
            return f"({centred}) >> {feature.shift}" if feature.shift else centred
        centred = f"({clipped} {_signed(-feature.centre)})" if feature.centre else clipped
        return centred if feature.gain == 1 else f"{centred} * {literal(feature.gain)}"

    def _cell(self, number: int, grid: Grid) -> Iterator[str]:
        fixed = self._fixed.features[number] if self._fixed else None
        for index, (axis, stride) in enumerate(zip(grid.axes, strides(grid), strict=True)):
            name, seen = f"_GRID{number}_AXIS{index}", f"signal[{axis.observation}]"
            if isinstance(fixed, FixedGrid):
                edges = self._table(f"{name}_EDGES", fixed.axes[index].edges)
                along = f"_count_edges({seen}, {edges})"
            else:
                origin = self._exact(f"{name}_ORIGIN", axis.origin)
                gain = self._exact(f"{name}_GAIN", axis.gain)
                along = f"_cell({seen}, {origin}, {gain}, {axis.cells})"
            times = f"{stride} * " if stride > 1 else ""
            yield f"x[{number}] {'+=' if index else '='} {times}{along}"

    def _network(self, into: list[list[Term]]) -> Iterator[str]:
        network = self._policy.network
        if self._fixed:
            for activation, curve in self._fixed.curves.items():
                self._table(f"_{activation.upper()}", curve.points)
        for node, activation in enumerate(network.activations):
            products = [each for term in into[node] for each in self._products(node, term)]
            if self._fixed:
                yield from _integer_node(self._fixed, node, products)
            else:
                yield from _sum(literal(network.bias[node]), products)
                yield f"node[{node}] = _{activation}(total)"
        for place, node in enumerate(network.remembered):
            yield f"state[{place}] = node[{node}]"

    def _products(self, node: int, term: Term) -> Iterator[Product]:
        if term.kind != "cell":
            values = {"input": "x", "node": "node", "memory": "state"}[term.kind]
            for number, weight in zip(term.numbers, term.weights, strict=True):
                largest = abs(weight) * self._largest_value(term, number)
                yield Product(f"{_signed(weight)} * {values}[{number}]", largest)
            return
        unit, cell = CELL if self._fixed else 1, f"x[{term.number}]"
        weights = [weight * unit for weight in term.weights]
        if len(weights) == 1:
            code = f"({literal(weights[0])} if {cell} == {term.cell} else 0)"
        else:
            code = f"{self._table(f'_GRID{term.number}_NODE{node}', weights)}[{cell}]"
        yield Product(f"+ {code}", max(map(abs, weights)))

    def _largest_value(self, term: Term, number: int) -> int:
        """Return the largest size of an int16 value that a term reads."""
        if not self._fixed:
            return 0
        if term.kind != "input":
            return self._fixed.limit
        feature = self._fixed.features[number]
        assert isinstance(feature, FixedScaled)
        ends = feature.low, feature.high
        return max(abs((end - feature.origin) >> feature.shift) for end in ends)

    def _decide(self) -> Iterator[str]:
        stage, first = self._wiring.action, self._policy.network.hidden
        quantised = iter(self._fixed.actuators if self._fixed else ())
        parts = stage.actuators if isinstance(stage, Commands) else stage.parts
        for index, part in enumerate(parts):
            yield f"# {describe(part.label)}"
            if isinstance(part, Choice):
                yield from self._choose(index, part, first)
                first += part.count
                continue
            fixed = next(quantised, None)
            if isinstance(part, Level):
                position = self._command(index, part.position, fixed, first)
                whole = f"({position} >> {fixed.bits})" if fixed else f"int({position})"
                yield f"action[{index}] = {_plus(whole, part.start)}"
            else:
                yield f"action[{index}] = {self._command(index, part, fixed, first)}"
                if part.most_change:
                    most = self._fixed.path.most_change[index] if self._fixed else part.most_change
                    last = self._last_action(index)
                    yield f"action[{index}] = _slew(action[{index}], {last}, {literal(most)})"
            first += 1
        if self._wiring.state_size:
            yield from (f"{self._last_action(k)} = action[{k}]" for k in range(stage.size))
            yield f"state[{self.progress}] = 2"

    def _command(self, index: int, real: Actuator, fixed: FixedActuator | None, node: int) -> str:
        if fixed:
            scaled = f"{fixed.centre} + ({fixed.gain} * node[{node}] >> {fixed.shift})"
            # No command comes near a bound that is not a small integer.
            ends = max(fixed.low, -LARGEST_SMALL_INT), min(fixed.high, LARGEST_SMALL_INT)
            return f"_clamp({scaled}, {ends[0]}, {ends[1]})"
        low = self._exact(f"_ACTION{index}_LOW", real.low)
        high = self._exact(f"_ACTION{index}_HIGH", real.high)
        scaled = f"{literal(real.centre)} + {literal(real.gain)} * node[{node}]"
        return f"_clamp({scaled}, {low}, {high})"

    def _choose(self, index: int, choice: Choice, first: int) -> Iterator[str]:
        """Yield a loop that finds the first best output, of those that a mask allows."""
        mine, best = (f"node[{_plus(place, first)}]" for place in ("k", "best"))
        beats = f"{mine} {'<' if choice.lowest else '>'} {best}"
        chosen = _plus("best", choice.start)
        if choice.mask:
            mask = self._table(f"_ACTION{index}_MASK", choice.mask)
            beats = f"signal[{mask}[k]] > 0 and (best < 0 or {beats})"
            chosen = f"{choice.safe} if best < 0 else {chosen}"
        yield f"best = {-1 if choice.mask else 0}"
        yield f"for k in range({choice.count}):"
        yield f"    if {beats}:"
        yield "        best = k"
        yield f"action[{index}] = {chosen}"


def _integer_node(policy: FixedPolicy, node: int, products: list[Product]) -> Iterator[str]:
    """Yield the statements of a node, whose sum may need one bit more than a small integer has.

    Such a sum is kept as `4 * fours + total`, and `total` is emptied before it could overflow.
    """
    bias, shift = int(policy.bias[node]), int(policy.shift[node])
    if abs(bias) + sum(each.largest for each in products) <= LARGEST_SMALL_INT:
        yield from _sum(str(bias), products)
        narrowed = f"total >> {shift}"
    else:
        yield f"fours = {bias >> 2}"
        for index, run in enumerate(_runs_that_fit(products)):
            yield from _sum("(total & 3)" if index else str(bias & 3), run)
            yield "fours += total >> 2"
        narrowed = f"fours >> {shift - 2}"
        if shift < 2:
            narrowed = f"(4 * _clamp(fours, -65536, 65536) + (total & 3)) >> {shift}"

    activation, limit = policy.network.activations[node], policy.limit
    if curve := policy.curves.get(activation):
        value = f"_curve({narrowed}, _{activation.upper()}, {curve.shift})"
    elif activation == "sign":
        value = f"{(limit + 1) // 2} if {narrowed} >= 0 else {-(limit + 1) // 2}"
    else:
        value = f"_clamp({narrowed}, {0 if activation == 'relu' else -limit}, {limit})"
    yield f"node[{node}] = {value}"


def _runs_that_fit(products: list[Product]) -> list[list[Product]]:
    """Split the terms into runs whose sums are small integers, even with 3 added."""
    runs: list[list[Product]] = [[]]
    largest = 3.0
    for product in products:
        if largest + product.largest > LARGEST_SMALL_INT:
            runs.append([])
            largest = 3.0
        runs[-1].append(product)
        largest += product.largest
    return runs


def _sum(start: str, products: list[Product]) -> Iterator[str]:
    """Yield lines that add the terms from the left, which is the order that decides the bits."""
    line = f"total = {start}"
    for product in products:
        if len(line) + len(product.code) >= LINE_WIDTH:
            yield line
            line = "total = total"
        line += f" {product.code}"
    yield line


def _signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {literal(abs(value))}"


def _plus(code: str, number: int) -> str:
    return f"{code} {_signed(number)}" if number else code
