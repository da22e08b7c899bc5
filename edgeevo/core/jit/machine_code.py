"""A graph as LLVM instructions that work on several lanes at once.

The instructions are written on vectors, so nothing depends on LLVM's loop vectoriser, a loop
inside the graph costs nothing extra, and numba has one call to type however large the graph is.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from edgeevo.core.jit import rng
from edgeevo.core.jit.decorators import intrinsic
from edgeevo.core.jit.graph import Cell, Graph, Operation, Program
from edgeevo.core.jit.loop_fission import Repeat, split_program
from edgeevo.core.jit.simd import LANES

ELEMENTS = {float: ir.DoubleType(), int: ir.IntType(64), bool: ir.IntType(1)}
SINGLE, INT32 = ir.FloatType(), ir.IntType(32)
MAX_CONSTANTS = 128  # that are written into the instructions

ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "divide": "fdiv", "neg": "fneg"}
ON_INTEGERS = {
    **{name: name for name in ("add", "sub", "mul", "neg", "xor")},
    **{"and": "and_", "or": "or_"},
}
INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "rint", "copysign")},
    **{"abs": "fabs", "multiply_add": "fma", "bit_count": "ctpop"},
}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


class _Unkeyed:
    """Keeps a function out of a kernel's key, where its address would differ in every process."""

    def __init__(self, function: Callable[[], Program]) -> None:
        self.call = function

    def __repr__(self) -> str:
        return "a program"


def lanes_function(make_program: Callable[[], Program], *, one_lane: bool) -> Callable[..., Any]:
    """For compiled code: `(lanes, arguments)` runs a program in each of the first `lanes` lanes.

    It returns the number of lanes in which the last output is true.
    With `one_lane`, it runs in the lane of that number alone. A uint64 array holds the bits of any
    number, and a float32 array its value. The program is made only if the cache has no code,
    so the caller must put a digest of it into the kernel's key.
    """
    maker = _Unkeyed(make_program)

    def run(_: Any, lanes: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(
                    arguments, cgutils.unpack_tuple(builder, values[1]), strict=True
                )
            ]
            program, lanes = maker.call(), values[0]
            if one_lane:
                emitter = _Emitter(builder, 1, program, given)
                return emitter.total(emitter.block(lanes))
            width = 8 if "+avx512f" in context.codegen().magic_tuple()[2] else 4
            return _Emitter(builder, width, program, given).first_lanes(lanes)

        return types.int64(types.int64, arguments), emit

    return intrinsic(run)


@contextlib.contextmanager
def _loop(builder: Any, stop: Any, step: int) -> Iterator[Any]:
    """Emit `for index in range(0, stop, step)`. Unrolling it would only slow the compiler."""
    with cgutils.for_range_slice(builder, stop.type(0), stop, stop.type(step)) as (index, _):
        yield index
        last = builder.block
    never = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    options = builder.module.add_metadata([never, builder.function.name + last.name])
    options.operands = options, never  # LLVM wants a loop's options to begin with themselves
    last.terminator.set_metadata("llvm.loop", options)


class _Emitter:
    def __init__(self, builder: Any, width: int, program: Program, arguments: list[Any]) -> None:
        self.builder, self.width, self.program, self.arguments = builder, width, program, arguments

    def vector(self, element: Any) -> Any:
        return ir.VectorType(element, self.width)

    def constant(self, value: Any, kind: type = int) -> Any:
        return self.vector(ELEMENTS[kind])([ELEMENTS[kind](value)] * self.width)

    def spread(self, number: Any) -> Any:
        first = self.builder.insert_element(self.vector(number.type)(None), number, INT32(0))
        return self.builder.shuffle_vector(first, first, self.vector(INT32)(None))

    def total(self, vector: Any) -> Any:
        parts = (self.builder.extract_element(vector, INT32(lane)) for lane in range(self.width))
        return functools.reduce(self.builder.add, parts)

    def first_lanes(self, lanes: Any) -> Any:
        """Run whole vectors, put back the idle lanes of the last one, and give the count."""
        builder, integer = self.builder, lanes.type
        last = builder.and_(builder.sub(lanes, integer(1)), integer(LANES - self.width))
        numbers = self.vector(integer)([*map(integer, range(self.width))])
        is_busy = builder.icmp_signed("<", numbers, self.spread(builder.sub(lanes, last)))
        has_idle = builder.icmp_signed("!=", builder.add(last, integer(self.width)), lanes)
        places = [self.pointer(cell, float, last) for cell in self.program.outputs]
        copies = [cgutils.alloca_once(builder, place.type.pointee) for place in places]
        with builder.if_then(has_idle):
            for place, copy in zip(places, copies, strict=True):
                builder.store(builder.load(place, align=4), copy)

        stages, last_stage, rows = split_program(self.program)
        scratch = cgutils.alloca_once(builder, integer, rows * LANES)
        scratch.align = 64
        staged = _Emitter(builder, self.width, last_stage, [*self.arguments, scratch])
        staged.stages(stages, lanes)
        earlier, latest = (cgutils.alloca_once_value(builder, self.constant(0)) for _ in range(2))
        with _loop(builder, lanes, self.width) as first:
            builder.store(builder.add(builder.load(earlier), builder.load(latest)), earlier)
            builder.store(staged.block(first), latest)

        with builder.if_then(has_idle):
            for place, copy in zip(places, copies, strict=True):
                new, old = builder.load(place, align=4), builder.load(copy)
                builder.store(builder.select(is_busy, new, old), place, align=4)
        counts = builder.select(is_busy, builder.load(latest), self.constant(0))
        return self.total(builder.add(counts, builder.load(earlier)))

    def stages(self, stages: list[Program | Repeat], lanes: Any) -> None:
        for stage in stages:
            if isinstance(stage, Repeat):
                with _loop(self.builder, lanes.type(stage.times), 1):
                    self.stages(stage.stages, lanes)
            elif stage.outputs:
                with _loop(self.builder, lanes, self.width) as first:
                    _Emitter(self.builder, self.width, stage, self.arguments).block(first)

    def block(self, first: Any) -> Any:
        """Run a vector of lanes. Give 1 where they count, and 0 elsewhere."""
        builder, program = self.builder, self.program

        def load(number: int, kind: type) -> Any:
            cell = program.inputs[number]
            if not self.arguments[cell.argument].type.is_pointer:
                return self.spread(self.arguments[cell.argument])
            value = builder.load(self.pointer(cell, kind, first), align=4)
            if value.type.element == SINGLE and kind is not float:
                value = self.convert(value, INT32)  # the only such conversion that AVX2 has
            return self.convert(value, ELEMENTS[kind])

        results, kinds = self.graph(program.graph, load), program.graph.output_kinds
        for cell, value, kind in zip(program.outputs, results, kinds, strict=False):
            place = self.pointer(cell, kind, first)
            builder.store(self.convert(value, place.type.pointee.element), place, align=4)
        is_counted = len(results) > len(program.outputs)
        return self.convert(results[-1], ELEMENTS[int]) if is_counted else self.constant(0)

    def pointer(self, cell: Cell, kind: type, first: Any) -> Any:
        rows = self.arguments[cell.argument]
        held = SINGLE if rows.type.pointee == SINGLE else ELEMENTS[float if kind is float else int]
        start = self.builder.gep(rows, [self.builder.add(first, first.type(cell.row * LANES))])
        return self.builder.bitcast(start, self.vector(held).as_pointer())

    def convert(self, value: Any, element: Any) -> Any:
        builder, source, wanted = self.builder, value.type.element, self.vector(element)
        from_integer, to_integer = (isinstance(each, ir.IntType) for each in (source, element))
        if source == element:
            return value
        if element == ELEMENTS[bool]:
            return builder.icmp_signed("!=", value, value.type(None))
        if source == ELEMENTS[bool]:
            return (builder.zext if to_integer else builder.uitofp)(value, wanted)
        if from_integer:
            return (builder.sext if to_integer else builder.sitofp)(value, wanted)
        if to_integer:
            return builder.fptosi(value, wanted)
        return (builder.fptrunc if element == SINGLE else builder.fpext)(value, wanted)

    def table(self, graph: Graph) -> dict[int, Any]:
        """A pointer to each float constant, by its position, if the graph has many.

        LLVM would copy them all to the stack before the loop, which is slow and may overflow it.
        """
        divisors = {  # LLVM must see these, to drop the test for infinity
            each.operands[1] for each in graph.operations if each.name in ("modulo", "floor_divide")
        }
        floats = {
            position: value
            for position, (name, kind, _, value) in enumerate(graph.operations)
            if name == "constant" and kind is float and position not in divisors
        }
        if len(floats) <= MAX_CONSTANTS:
            return {}
        numbers = ir.ArrayType(ELEMENTS[float], len(floats))([*floats.values()])
        name = f"constants_{hashlib.sha256(repr([*floats.values()]).encode()).hexdigest()}"
        if not (table := self.builder.module.globals.get(name)):
            table = cgutils.add_global_variable(self.builder.module, numbers.type, name)
            table.initializer, table.linkage = numbers, "weak"  # so LLVM does not fold its loads
        return {position: table.gep([INT32(0), INT32(n)]) for n, position in enumerate(floats)}

    def graph(self, graph: Graph, load: Callable[[int, type], Any]) -> list[Any]:
        values: dict[int, Any] = {}
        table = self.table(graph)

        def value(position: int) -> Any:  # an input is loaded late, when it is first needed
            if position in table:  # an atomic load is not moved out of a loop
                return self.spread(self.builder.load_atomic(table[position], "monotonic", 8))
            if position not in values:
                name, kind, _, given = graph.operations[position]
                values[position] = (
                    load(given, kind) if name == "input" else self.constant(given, kind)
                )
            return values[position]

        for position, operation in enumerate(graph.operations):
            if operation.operands:
                values[position] = self.operation(operation, [*map(value, operation.operands)])
        return [value(position) for position in graph.outputs]

    def operation(self, operation: Operation, operands: list[Any]) -> Any:
        builder, name = self.builder, operation.name
        if name == "result":
            return operands[0][operation.value]
        if name == "repeat":
            return self.repeat(operands, *operation.value)
        if name == "draw":
            return self.draw(*operands)
        if name == "select":
            return builder.select(*operands)
        if name in ("to_float", "to_int"):
            return self.convert(operands[0], ELEMENTS[operation.kind])
        if name in ("bits_of", "from_bits"):
            return builder.bitcast(operands[0], self.vector(ELEMENTS[operation.kind]))
        if operands[0].type.element != ELEMENTS[float]:
            return self.on_integers(name, operands)
        if name in COMPARISONS:
            compare = builder.fcmp_unordered if name == "ne" else builder.fcmp_ordered
            return compare(COMPARISONS[name], *operands)
        if name in ON_FLOATS:
            return getattr(builder, ON_FLOATS[name])(*operands)
        if name in INTRINSICS:
            return self.call(INTRINSICS[name], "f64", operands)
        return self.graph(self.program.expand(name), lambda number, _: operands[number])[0]

    def on_integers(self, name: str, operands: list[Any]) -> Any:
        builder, zero = self.builder, self.constant(0)
        if name in COMPARISONS:
            return builder.icmp_signed(COMPARISONS[name], *operands)
        if name in ON_INTEGERS:
            return getattr(builder, ON_INTEGERS[name])(*operands)
        if name in ("left_shift", "right_shift"):  # LLVM leaves a shift past 63 undefined
            number, count, most = *operands, self.constant(63)
            fits = builder.icmp_unsigned("<=", count, most)
            if name == "left_shift":
                return builder.select(fits, builder.shl(number, count), zero)
            return builder.ashr(number, builder.select(fits, count, most))
        if name == "bit_count":
            return self.call(INTRINSICS[name], "i64", operands)
        if name == "abs":
            is_negative = builder.icmp_signed("<", operands[0], zero)
            return builder.select(is_negative, builder.neg(operands[0]), operands[0])
        # The CPU traps on a divisor of 0, and may on -1, even in a lane or a branch that is idle.
        number, divisor = operands
        is_small = builder.icmp_unsigned(
            "<", builder.add(divisor, self.constant(1)), self.constant(2)
        )
        safe = builder.select(is_small, self.constant(1), divisor)
        quotient, rest = builder.sdiv(number, safe), builder.srem(number, safe)
        rounded_up = builder.and_(
            builder.icmp_signed("!=", rest, zero),
            builder.icmp_signed("<", builder.xor(rest, divisor), zero),
        )
        if name == "modulo":
            return builder.select(rounded_up, builder.add(rest, divisor), rest)
        quotient = builder.sub(quotient, builder.zext(rounded_up, zero.type))
        return builder.select(is_small, builder.mul(number, divisor), quotient)

    def call(self, name: str, element: str, operands: list[Any]) -> Any:
        signature = ir.FunctionType(operands[0].type, [each.type for each in operands])
        name = f"llvm.{name}.v{self.width}{element}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, operands)

    def repeat(self, operands: list[Any], count: int, body: Graph) -> list[Any]:
        builder = self.builder
        carried = [
            cgutils.alloca_once_value(builder, each) for each in operands[: len(body.outputs)]
        ]
        with cgutils.for_range(builder, ELEMENTS[int](count)):
            inputs = [*map(builder.load, carried), *operands[len(carried) :]]
            results = self.graph(body, lambda number, _: inputs[number])
            for result, place in zip(results, carried, strict=True):
                builder.store(result, place)
        return [builder.load(place) for place in carried]

    def draw(self, key: Any, stretch: Any, position: Any) -> Any:
        """The number at `position` of `Stream(key, stretch)`."""
        key, stretch, position = (_Word(self, each) for each in (key, stretch, position))
        golden = int(rng.GOLDEN)
        counter = key + stretch * (int(rng.SUBSTREAM_LENGTH) * golden) + (position + 1) * golden
        bits = rng.mix.py_func(counter) >> 12 | rng.BITS_OF_ONE  # type: ignore[attr-defined]
        one_to_two = self.builder.bitcast(bits.value, self.vector(ELEMENTS[float]))
        return self.builder.fsub(one_to_two, self.constant(1.0, float))


def _word_operator(instruction: str) -> Callable[..., Any]:
    def apply(word: "_Word", other: Any) -> "_Word":
        emitter = word.emitter
        value = other.value if isinstance(other, _Word) else emitter.constant(other % 2**64)
        return _Word(emitter, getattr(emitter.builder, instruction)(word.value, value))

    return apply


class _Word:
    """A vector of uint64 with Python's operators, so that `rng.mix` can write its own code."""

    def __init__(self, emitter: _Emitter, value: Any) -> None:
        self.emitter, self.value = emitter, value

    __add__, __mul__, __rshift__ = map(_word_operator, ("add", "mul", "lshr"))
    __and__, __or__, __xor__ = map(_word_operator, ("and_", "or_", "xor"))
