"""Learns a correction of the plant's step, and keeps it only if it helps on held-out motion."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from edgeevo.core.arrays import Bools, F64Array, Ints
from edgeevo.sim.correction import Correction, corrected_step
from edgeevo.sim.identification.held_out import HeldOut, on_all_rows
from edgeevo.sim.identification.model import OFFSET, PARAMETER, WEIGHT, Model, Unknown
from edgeevo.sim.identification.noise import (
    LARGE_MISFIT,
    VISIBLE_MISFIT,
    are_lost,
    are_predicted,
    misfit,
    overall_error,
    reweighted,
)
from edgeevo.sim.identification.search import Solution, differentiable, select_imperfections
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.simulator import Simulator
from edgeevo.sim.identification.states import resegmented
from edgeevo.sim.identification.uncertainty import uncertainty
from edgeevo.sim.spaces import Continuous
from edgeevo.sim.tracing.forms import flatten

STATE_UNITS, COMMAND_UNITS = 6, 2  # that are trained; the latter for each actuator
SEVERAL = -1  # in place of the one number that a unit reads
# A parameter's freedom, against a weight's, is such a multiple of its deviation.
RESTRAINED, RELEASED, MOST_FREEDOM = 3.0, 200.0, 2.0
UNIT_SCALE = 10.0  # of their weights against the outputs', which are far smaller than 1
STEEPNESS = 50.0  # of the fixed units
SAMPLES = 2000  # of the state, from which the network's inputs and outputs are chosen
WEIGHT_SIZES = 1.0, 3.0, 10.0, 30.0  # at which a weight's penalty equals all the errors' cost
REQUIRED_GAIN = 0.8  # of the held-out error. On drifting noise alone, chance often gives 0.85.
REPEATED_GAIN = 0.5  # with the smallest weights, if the logs show only one motion over and over
FURTHER_GAIN = 0.95  # for a correction with larger weights
DRIFT_COST = 1.25  # of the segments' cost, which removing a drift may raise it to
HELD = 1e-6  # a factor on the states' scales, with which their prior keeps them where they are
BIAS = "bias"  # the name of an output's last weight


def learn_correction(
    solution: Solution, allowed: list[int], held_out: HeldOut, errors: F64Array
) -> tuple[Solution, Correction, F64Array] | None:
    """Return the fit with a correction, its layout and its held-out errors, if those beat `errors`.

    The penalty on the weights is relaxed while that helps. The parameters are fitted with them.
    If no held-out motion is new, the correction must also leave nothing but noise.
    """
    whole, counted = solution.shooting, are_predicted(solution.shooting)
    # Repeated commands are a clock, from which units could tell what the state does not show.
    command_units = 0 if held_out.has_repeats else COMMAND_UNITS
    if not (design := whole.model.simulator.is_traced and _design(whole, command_units)):
        return None
    layout, model = design
    if not model.simulator.is_traced:  # with the network, it has become too large
        return None
    weights, parameters = model.indices(WEIGHT), model.indices(PARAMETER)
    # The network's biases could cancel a false offset, so no further sensor may have one.
    allowed = [n for n in allowed if whole.point[n] or n not in model.indices(OFFSET)] + weights
    point = np.concatenate([whole.point, model.guess[weights]])
    doubts = np.zeros(len(point))
    doubts[solution.free] = np.sqrt(uncertainty(*solution).covariance.diagonal())

    def penalised(shooting: Shooting, size: float, *, is_released: bool = False) -> Shooting:
        unit = size / math.sqrt(np.isfinite(whole.segments.targets).sum())
        unknowns = [
            replace(each, deviation=unit) if each.kind == WEIGHT else each
            for each in model.unknowns
        ]
        for index in parameters:
            unknowns[index] = _held_near(
                unknowns[index], point[index], doubts[index], unit, is_released
            )
        return replace(shooting, model=replace(model, unknowns=unknowns))

    trained, best = replace(held_out.hidden_from(whole), point=point), None
    required = REPEATED_GAIN if held_out.has_repeats else REQUIRED_GAIN
    for size in WEIGHT_SIZES:
        trained = reweighted(penalised(trained, size).fit(differentiable(whole, allowed)))
        tried = held_out.errors(trained, whole)
        if overall_error(tried, counted) < required * overall_error(errors, counted):
            best, errors, required = (trained, size), tried, FURTHER_GAIN
        elif best or held_out.has_repeats:
            break
    if not best:
        return None
    final = reweighted(on_all_rows(best[0], whole))
    is_released = misfit(final) < LARGE_MISFIT
    final = penalised(final, best[1], is_released=True) if is_released else final
    final, free = select_imperfections(final, allowed)
    if not held_out.is_new and misfit(final) > VISIBLE_MISFIT:
        return None
    final = _without_drift(final)
    # An interval must not count the penalty on a parameter as knowledge of it.
    unknowns = [*whole.model.unknowns, *(final.model.unknowns[index] for index in weights)]
    free = [index for index in free if is_released or index not in parameters]
    return Solution(replace(final, model=replace(model, unknowns=unknowns)), free), layout, errors


def _without_drift(shooting: Shooting) -> Shooting:
    """Fit the outputs' biases to one run through each whole log, if the segments then fit as well.

    A segment's state can make up for a small bias, which a plant that integrates would add up.
    """
    model, longest = shooting.model, shooting.data.longest
    if shooting.segments.steps >= longest:
        return shooting
    runs = replace(resegmented(shooting, longest), state_scales=HELD * shooting.state_scales)
    if are_lost(runs).any():  # the plant is unstable
        return shooting
    biases = [index for index in model.indices(WEIGHT) if model.unknowns[index].name == BIAS]
    tried, costs = replace(shooting, point=reweighted(runs).fit(biases).point).fit_states()
    return tried if costs.sum() < DRIFT_COST * shooting.cost() else shooting


def _held_near(
    parameter: Unknown, centre: float, doubt: float, unit: float, is_released: bool
) -> Unknown:
    """Penalise a parameter's distance from its fit without a correction, of deviation `doubt`.

    It would drift far from its physical value to lower a misfit a little. So it must stay within
    that deviation, unless it is released because little but noise is left.
    """
    freedom = min((RELEASED if is_released else RESTRAINED) * doubt, MOST_FREEDOM)
    bounds = parameter.bounds if is_released else (centre - doubt, centre + doubt)
    return replace(parameter, guess=centre, deviation=freedom * unit, bounds=bounds)


def with_weights(layout: Correction, shooting: Shooting) -> Correction:
    """Return the correction with the weights of a fit."""
    numbers = shooting.perturbed([])[0].parameters[0, len(flatten(shooting.model.task.p)) :]
    hidden, output = np.split(numbers, [np.size(layout.hidden)])
    rounded = np.vectorize(lambda number: float(f"{number:.7g}"))  # which keeps the file short
    return msgspec.structs.replace(
        layout,
        hidden=rounded(hidden).reshape(len(layout.hidden), -1).tolist(),
        output=rounded(output).reshape(len(layout.output), -1).tolist(),
    )


def _design(shooting: Shooting, command_units: int) -> tuple[Correction, Model] | None:
    """Return a correction that does nothing yet, and the model that has its weights as unknowns."""
    model, task = shooting.model, shooting.model.task
    before, changes, commands, is_read, is_angle = _probe(shooting)
    states, points = before.shape[1], np.hstack([before, commands])
    # A clock or a setpoint changes by the same amount in each step.
    moves = model.simulator.is_float & (changes.std(axis=0) > 1e-6 * abs(changes).max(axis=0))
    actuators = states + np.flatnonzero(commands.std(axis=0) > 0)
    reads = [*np.flatnonzero(moves & is_read & ~is_angle), *actuators]
    angles = np.flatnonzero(moves & is_read & is_angle)
    writes = [
        place for place in np.flatnonzero(moves).tolist() if not _integrates(place, before, changes)
    ]
    writes += [*actuators] if isinstance(task.action, Continuous) else []
    if not reads or not writes:
        return None
    low, high = points[:, reads].min(axis=0), points[:, reads].max(axis=0)
    low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
    inputs = np.array([*reads, *angles, *angles])
    hidden, is_trained, units = _hidden_layer(inputs, states, low, high, command_units)
    # An actuator's output reads all. A state's reads the trained units, and its own value and sign.
    sources, targets = np.array([*inputs, *units, SEVERAL]), np.array(writes)[:, None]
    is_linked = (targets >= states) | (sources == targets) | (sources == SEVERAL)
    sizes = np.hstack([changes / task.frame_skip, commands]).std(axis=0)[targets]
    output = np.zeros(is_linked.shape)

    layout = Correction(
        size=points.shape[1],
        reads=[*map(int, reads)],
        low=low.tolist(),
        high=high.tolist(),
        angles=angles.tolist(),
        writes=[*map(int, writes)],
        hidden=hidden.tolist(),
        output=output.tolist(),
    )
    step = corrected_step(task, layout, lambda p: (p.correction_hidden, p.correction_output))
    simulator = Simulator(task, step, {"correction_hidden": hidden, "correction_output": output})
    scales = np.concatenate([UNIT_SCALE * is_trained.ravel(), (sizes * is_linked).ravel()])
    first, values = len(model.simulator.parameters), simulator.parameters
    biases = range(len(values) - 1, len(values) - output.size, -output.shape[1])
    weights = [
        Unknown(WEIGHT, BIAS * (place in biases), (place,), scale, values[place] / scale)
        for place, scale in enumerate(scales.tolist(), first)
        if scale
    ]
    return layout, replace(model, simulator=simulator, unknowns=[*model.unknowns, *weights])


def _hidden_layer(
    inputs: Ints, states: int, low: F64Array, high: F64Array, command_units: int
) -> tuple[F64Array, Bools, list[int]]:
    """Return the first weights, which of them are trained, and the place that each unit reads.

    No unit reads both the state and a command. From the two it could learn the controller of a
    closed-loop log, and predict well with a wrong plant.
    """
    groups = [inputs < states] * STATE_UNITS if (inputs < states).any() else []
    groups += [inputs == place for place in inputs[inputs >= states]] * command_units
    is_trained = np.column_stack([groups, np.ones(len(groups), bool)])
    spreads = 1.5 / np.sqrt(np.sum(groups, axis=1, keepdims=True))
    trained = is_trained * spreads * np.random.default_rng(0).normal(size=is_trained.shape)
    # An input that changes sign also gets a fixed and steep unit, for dry friction.
    signed = np.flatnonzero((low < 0) & (high > 0))
    steep = STEEPNESS * np.eye(len(inputs) + 1)[signed]
    steep[:, -1] = STEEPNESS * ((high + low) / (high - low))[signed]
    is_trained = np.vstack([is_trained, np.zeros(steep.shape, bool)])
    return np.vstack([trained, steep]), is_trained, [SEVERAL] * len(groups) + [*inputs[signed]]


def _probe(shooting: Shooting) -> tuple[F64Array, F64Array, F64Array, Bools, Bools]:
    """Take a step from samples of the fitted states, and again with each number changed.

    Return the states, their changes and the commands, and then which numbers of the state the
    equations read, and which they read as angles.
    """
    simulator, segments = shooting.model.simulator, shooting.segments
    later = shooting.trajectory()
    is_usable = segments.is_inside & np.isfinite(later).all(axis=2)
    stride = -(-is_usable.sum() // SAMPLES)
    before, rows = later[is_usable][::stride], segments.rows[is_usable][::stride]
    variants, count = shooting.perturbed([])[0], before.shape[1]

    def change_from(shift: F64Array) -> F64Array:
        runs = variants.runs(rows, (before + shift)[:, None], 1)
        return np.nan_to_num(simulator.states(runs)[:, 0, 0] - before - shift)

    changes = change_from(np.zeros(count))
    tolerance = 1e-6 * abs(changes).max(axis=0) + 1e-12 * (1 + abs(before).max(axis=0))

    def matters(place: int, amount: float) -> bool:
        differences = change_from(amount * np.eye(count)[place]) - changes
        differences[:, place] -= math.tau * np.rint(differences[:, place] / math.tau) * (amount > 6)
        return bool((abs(differences) > tolerance).any())

    is_read = [matters(place, min(1.0, 0.3 * before[:, place].std())) for place in range(count)]
    is_angle = [not matters(place, math.tau) for place in range(count)]
    commands = variants.commands[0, rows].astype(float)
    return before, changes, commands, np.array(is_read), np.array(is_angle)


def _integrates(place: int, before: F64Array, changes: F64Array) -> bool:
    """Return whether a number of the state only sums another, as a position does its speed."""
    for other in set(range(before.shape[1])) - {place}:
        columns = np.column_stack([before[:, other], changes[:, other]])
        left = changes[:, place] - columns @ np.linalg.lstsq(columns, changes[:, place])[0]
        if left.std() < 0.01 * changes[:, place].std():
            return True
    return False
