"""Exports a Policy or a FixedPolicy as C that matches the host bit for bit.

There are two forms. Straight-line code has a statement for each link, and is faster. The array form
has constant tables and a small loop, and is usually smaller. This module chooses the form and
gathers the parts, and the files in `templates/` lay them out.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias

from edgeevo.core.errors import require_one_of
from edgeevo.core.inference.packing import reading_limits
from edgeevo.core.model.activations import CODES
from edgeevo.core.model.wiring import Actuator, Commands, Level, Scaled, SensorLimit, Wiring
from edgeevo.firmware_export.c.signal_path import PathCode
from edgeevo.firmware_export.c.syntax import functions, literal, render, require_name
from edgeevo.firmware_export.c.unrolled import Constant, Statements, constant
from edgeevo.firmware_export.c_tables import Tables, loop_source, pack
from edgeevo.firmware_export.int16 import arithmetic
from edgeevo.firmware_export.int16.arithmetic import INT32_MAX, SINE
from edgeevo.firmware_export.int16.forward import CELL
from edgeevo.firmware_export.int16.policy import (
    Controller,
    FixedActuator,
    FixedPolicy,
    FixedScaled,
    fault_sizes,
)
from edgeevo.firmware_export.int16.stages import FixedClip

Goal: TypeAlias = Literal["speed", "size"]
Form: TypeAlias = Literal["straight-line", "arrays"]

# Straight-line code of this many terms takes a compiler seconds, and outgrows any flash cache.
_MAX_STATEMENTS = 2048
# Code sizes in bytes, measured with gcc -Os. Thumb-2 code is the densest and AVR code the largest.
_THUMB_STATEMENT, _THUMB_LOOP = 10, 160
_THUMB_SENSOR_LIMIT = 32
_AVR_FLOAT_STATEMENT, _AVR_INT16_STATEMENT, _AVR_FEATURE, _AVR_REST = 48, 24, 160, 3000
_AVR_PATH, _AVR_SENSOR_LIMIT = 2000, 64


def c_files(
    policy: Controller,
    name: str = "policy",
    *,
    goal: Goal = "speed",
    flash_bytes: int | None = None,
    form: Form | None = None,
) -> dict[str, str]:
    """Return the text of `<name>.h` and `<name>.c` by file name, to be saved as UTF-8.

    Unless `form` is given, it is chosen from `goal` and from `flash_bytes`, the flash that is
    available to the policy.
    """
    require_name(name)
    require_one_of("goal", goal, Goal)
    fixed, tables = isinstance(policy, FixedPolicy), pack(policy)
    form = form or _form_for(policy, tables, goal, flash_bytes)
    require_one_of("form", form, Form)
    arrays = form == "arrays"
    code = Statements(policy, name)
    inputs = {number: code.input(number) for number in tables.inputs}
    cells = {number: code.cell_terms(number) for number in tables.grids}
    sums = [] if arrays else code.sums(tables.terms)
    used = set(policy.network.activations) if arrays else code.called
    activations = {each: number for each, number in CODES.items() if each in used}

    path = PathCode(policy, name, _signals_read(policy.wiring, tables))
    called = [*activations, *(each for each in path.called if each != "delay")]  # see path.c.jinja

    action = policy.wiring.action
    levels = _level_positions(policy)
    constants = code.constants + _stage_constants(policy, path, name)
    clamps = bool(inputs or (any(cells.values()) and not fixed) or levels or not action.discrete)
    clamps |= bool({"clamp", "rescale"} & {*path.called})
    limits = policy.wiring.sensor_limits
    context = {
        "name": name,
        "NAME": name.upper(),
        "policy": policy,
        "action": action,
        "discrete": action.discrete,
        "levels": levels,
        "fixed": fixed,
        "number": code.number,
        "cell_value": CELL if fixed else "1.0f",
        "ranges": _saturation_ranges(policy, tables) if isinstance(policy, FixedPolicy) else {},
        "clamps": clamps,
        "activations": activations,
        "functions": [] if fixed else functions(["clamp", *called] if clamps else called, name),
        "wide": "int32_t" if fixed else "float",
        "point": "" if fixed else ".0f",
        "path": path,
        "signals": policy.wiring.signals,
        "observes": any(signal < len(policy.wiring.observations) for signal in path.read),
        "fault_sizes": fault_sizes(policy),
        "plausible": {limit.observation: _plausible_range(limit) for limit in limits},
        "limit_tests": [_outside(x.observation, x.low, x.high, literal) for x in limits],
        "limit_table": _limit_table(policy.wiring),
        "integer_limit_tests": _integer_limit_tests(policy),
        "arithmetic": arithmetic,
        "inputs": inputs,
        "cells": cells,
        "sums": sums,
        "constants": constants + (_table_constants(tables, name, code.number) if arrays else []),
        "tables": tables if arrays else None,
        "loop_source": loop_source(name),
        "unrolled": goal == "speed",
    }
    return {
        f"{name}.h": render("policy.h", **context),
        f"{name}.c": render("int16.c" if fixed else "float32.c", **context),
    }


def pick_form(policy: Controller, goal: Goal = "speed", flash_bytes: int | None = None) -> Form:
    """Return the form of C that suits the goal.

    For speed that is straight-line code, provided that it fits on any CPU. Otherwise it is
    whichever form is smaller.
    """
    return _form_for(policy, pack(policy), goal, flash_bytes)


def _form_for(policy: Controller, tables: Tables, goal: Goal, flash_bytes: int | None) -> Form:
    terms = [term for into in tables.terms for term in into]
    statements = policy.network.size + sum(len(term.numbers) for term in terms)
    if statements > _MAX_STATEMENTS:
        return "arrays"
    looked_up = (len(term.weights) for term in terms if term.kind == "cell")
    lookups = sum(count for count in looked_up if count > 1) * _number_bytes(policy)
    each = _AVR_INT16_STATEMENT if isinstance(policy, FixedPolicy) else _AVR_FLOAT_STATEMENT
    longest = each * statements + _AVR_FEATURE * len(policy.wiring.features) + _AVR_REST
    longest += _AVR_SENSOR_LIMIT * len(policy.wiring.sensor_limits)
    if policy.wiring.derived:
        longest += _AVR_PATH + _AVR_FEATURE * len(policy.wiring.derived)
    if goal == "speed" and (flash_bytes is None or longest + lookups <= flash_bytes):
        return "straight-line"
    smaller = _THUMB_STATEMENT * statements + lookups < _THUMB_LOOP + _packed_bytes(policy, tables)
    return "straight-line" if smaller else "arrays"


def table_bytes(policy: Controller) -> int:
    """Return the bytes of flash that the network's arrays take, not counting the code."""
    return _packed_bytes(policy, pack(policy))


def _packed_bytes(policy: Controller, tables: Tables) -> int:
    return len(tables.layout) * tables.index_bits // 8 + len(tables.numbers) * _number_bytes(policy)


def _signals_read(wiring: Wiring, tables: Tables) -> set[int]:
    read = set()
    for feature in (wiring.features[number] for number in (*tables.inputs, *tables.grids)):
        if isinstance(feature, Scaled):
            read.add(feature.observation)
        else:
            read |= {axis.observation for axis in feature.axes if axis.cells > 1}
    return read


def _level_positions(policy: Controller) -> dict[int, Actuator | FixedActuator]:
    """Return the actuator that gives the position of each Level, by its place in the action."""
    action = policy.wiring.action
    parts = () if isinstance(action, Commands) else action.parts
    levels = {place: part.position for place, part in enumerate(parts) if isinstance(part, Level)}
    scaled = policy.actuators if isinstance(policy, FixedPolicy) else levels.values()
    return dict(zip(levels, scaled, strict=False))


def _plausible_range(limit: SensorLimit) -> str:
    """Return the plausible range as the header shows it after the observation's name."""
    ends = ("from", limit.low), ("up to", limit.high)
    return ": plausible " + " ".join(f"{word} {x:g}" for word, x in ends if x is not None)


def _limit_table(wiring: Wiring) -> list[list[float]]:
    """Return `[observation, (low, high)]`, or [] if inline comparisons take less flash."""
    table = reading_limits(wiring)
    smaller = _THUMB_LOOP + table.nbytes < _THUMB_SENSOR_LIMIT * len(wiring.sensor_limits)
    return table.tolist() if smaller else []


def _integer_limit_tests(policy: Controller) -> list[str]:
    """Return the sensor limit conditions of `policy_step_int`, without limits beyond int32_t."""
    limits = policy.sensor_limits if isinstance(policy, FixedPolicy) else ()
    tests = (
        _outside(index, low if low >= -INT32_MAX else None, high if high < INT32_MAX else None, str)
        for index, low, high in limits
    )
    return [test for test in tests if test]


def _outside(index: int, low: float | None, high: float | None, c: Callable[[float], str]) -> str:
    """Return the C condition that a reading is out of range. `c` writes a number in C."""
    ends = ("<", low), (">", high)
    return " || ".join(f"observation[{index}] {sign} {c(x)}" for sign, x in ends if x is not None)


def _saturation_ranges(policy: FixedPolicy, tables: Tables) -> dict[int, tuple[float, float]]:
    """Return the range outside which each signal saturates, in the signal's own units."""
    ranges, watched = {}, policy.wiring.path_observations
    for feature in (policy.features[number] for number in tables.inputs):
        assert isinstance(feature, FixedScaled)
        unit = 2.0 ** -policy.signal_bits[feature.observation]
        ranges[feature.observation] = feature.low * unit, feature.high * unit
    for each in policy.path.derived:
        if isinstance(each, FixedClip) and each.source not in watched:
            unit = 2.0 ** -policy.signal_bits[each.source]
            ranges.setdefault(each.source, (each.low * unit, each.high * unit))
    return ranges


def _number_bytes(policy: Controller) -> int:
    return 2 if isinstance(policy, FixedPolicy) else 4


def _stage_constants(policy: Controller, path: PathCode, name: str) -> list[Constant]:
    """Return the constant arrays that both forms need: the action mask and lookup tables."""
    action, constants = policy.wiring.action, []
    for place, part in enumerate(() if isinstance(action, Commands) else action.parts):
        if part.mask:
            about = "The observation that allows each action."
            constants.append(constant(about, "uint16_t", f"{name}_mask{place or ''}", part.mask))
    if isinstance(policy, FixedPolicy):
        constants += [
            constant(f"Lookup table of {each}.", "int16_t", f"{name}_{each}_points", curve.points)
            for each, curve in policy.curves.items()
        ]
        if "wave" in path.called:
            about = "Lookup table of one period of a sine."
            constants.append(constant(about, "int16_t", f"{name}_wave_points", SINE.tolist()))
    return constants


def _table_constants(tables: Tables, name: str, number: str) -> list[Constant]:
    index = f"uint{tables.index_bits}_t"
    return [
        constant("Which nodes read which values.", index, f"{name}_layout", tables.layout),
        constant("Each node's bias and weights.", number, f"{name}_numbers", tables.numbers),
    ]
