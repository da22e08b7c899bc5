"""Learns a correction of the plant's step, and keeps it only if it helps on held-out rows."""

import math
from dataclasses import replace

import msgspec
import numpy as np

from edgeevo.core.arrays import Bools, F64Array
from edgeevo.sim.correction import Correction, corrected_step
from edgeevo.sim.identification.model import OFFSET, PARAMETER, WEIGHT, Model, Unknown
from edgeevo.sim.identification.noise import are_predicted, error_sizes, reweighted
from edgeevo.sim.identification.search import Solution, differentiable, select_imperfections
from edgeevo.sim.identification.segments import Data
from edgeevo.sim.identification.shooting import Shooting
from edgeevo.sim.identification.simulator import Simulator
from edgeevo.sim.identification.states import better_states
from edgeevo.sim.spaces import Continuous
from edgeevo.sim.tracing.forms import flatten

UNITS = 8  # that are trained. Each input that changes sign also gets a fixed one, for dry friction.
PARAMETER_FREEDOM = 2.0  # against a weight's. With much more, they drift to cancel the network.
UNIT_SCALE = 10.0  # of their weights against the outputs', which are far smaller than 1
STEEPNESS = 50.0  # of those fixed units
SAMPLES = 2000  # of the state, from which the network's inputs and outputs are chosen
WEIGHT_SIZES = 1.0, 3.0, 10.0, 30.0  # at which a weight's penalty equals all the errors' cost
REQUIRED_GAIN = 0.8  # of the held-out error. On drifting noise alone, chance often gives 0.85.
FURTHER_GAIN = 0.95  # for a correction with larger weights
HELD_OUT_BLOCKS, HELD_OUT_EVERY = 10, 5  # in shorter blocks, a network can interpolate a drift


def held_out_rows(data: Data) -> Bools:
    """Return which rows to hold out: a fifth of them, in blocks that are spread over the logs."""
    measured = np.isfinite(data.observations).any(axis=1).cumsum()
    return measured * HELD_OUT_BLOCKS // measured[-1] % HELD_OUT_EVERY == HELD_OUT_EVERY // 2  # type: ignore[no-any-return]


def without_held_out(shooting: Shooting) -> Shooting:
    """Return it as if the held-out rows had not been measured."""
    data = shooting.data.without(held_out_rows(shooting.data))
    return replace(shooting, data=data, segments=shooting.segments.reading(data))


def held_out_errors(trained: Shooting, whole: Shooting) -> F64Array:
    """Return the errors in the held-out rows. Only the states are fitted to those of `whole`."""
    segments, errors = whole.segments, _on_all_rows(trained, whole).errors()
    return errors[held_out_rows(whole.data)[segments.rows] & segments.is_inside]


def _on_all_rows(trained: Shooting, whole: Shooting) -> Shooting:
    on_all = replace(trained, data=whole.data, segments=whole.segments)
    return better_states(on_all, replace(on_all, states=whole.states))


def learn_correction(
    solution: Solution, allowed: list[int], errors: F64Array
) -> tuple[Solution, Correction, F64Array] | None:
    """Return the fit with a correction, its layout and its held-out errors, if those beat `errors`.

    The parameters are fitted along with the weights, whose penalty is relaxed while that helps.
    """
    whole, counted = solution.shooting, are_predicted(solution.shooting)
    if not (design := whole.model.simulator.is_traced and _design(whole)):
        return None
    layout, model = design
    if not model.simulator.is_traced:  # with the network, it has become too large
        return None
    # The network's biases could cancel a false offset, so no further sensor may have one.
    allowed = [n for n in allowed if whole.point[n] or n not in model.indices(OFFSET)]
    weights = model.indices(WEIGHT)
    point = np.concatenate([whole.point, model.guess[weights]])
    trained = replace(without_held_out(whole), model=model, point=point)
    free = differentiable(trained, allowed) + weights

    def score(held_out: F64Array) -> float:
        return float(np.exp(np.log(error_sizes(held_out)[counted] + 1e-300).mean()))

    best, best_errors = None, errors
    for size in WEIGHT_SIZES:
        deviation = size / math.sqrt(np.isfinite(trained.segments.targets).sum())
        trained = reweighted(replace(trained, model=_penalised(model, point, deviation)).fit(free))
        tried = held_out_errors(trained, whole)
        if score(tried) < (FURTHER_GAIN if best else REQUIRED_GAIN) * score(best_errors):
            best, best_errors = trained, tried
        elif best:
            break
    if not best:
        return None
    final, free = select_imperfections(_on_all_rows(best, whole), allowed + weights)
    # The intervals must not count the penalty on the parameters as knowledge of them.
    unknowns = [*whole.model.unknowns, *(final.model.unknowns[index] for index in weights)]
    final = replace(final, model=replace(model, unknowns=unknowns))
    return Solution(final, free), layout, best_errors


def _penalised(model: Model, centre: F64Array, deviation: float) -> Model:
    """Return the model with a prior that keeps the weights and the parameters near `centre`."""
    unknowns = list(model.unknowns)
    for index in model.indices(WEIGHT, PARAMETER):
        share = PARAMETER_FREEDOM if unknowns[index].kind == PARAMETER else 1.0
        unknowns[index] = replace(unknowns[index], guess=centre[index], deviation=share * deviation)
    return replace(model, unknowns=unknowns)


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


def _design(shooting: Shooting) -> tuple[Correction, Model] | None:
    """Return a correction that does nothing yet, and the model that has its weights as unknowns."""
    model, task = shooting.model, shooting.model.task
    before, changes, commands, is_read, is_angle = _probe(shooting)
    states, points = before.shape[1], np.hstack([before, commands])
    # A clock or a setpoint changes by the same amount in each step.
    moves = model.simulator.is_float & (changes.std(axis=0) > 1e-6 * abs(changes).max(axis=0))
    actuators = states + np.flatnonzero(commands.std(axis=0) > 0)
    reads = [*np.flatnonzero(moves & is_read & ~is_angle), *actuators]
    angles = np.flatnonzero(moves & is_read & is_angle)
    writes = [place for place in np.flatnonzero(moves) if not _integrates(place, before, changes)]
    writes += [*actuators] if isinstance(task.action, Continuous) else []
    if not reads or not writes:
        return None
    low, high = points[:, reads].min(axis=0), points[:, reads].max(axis=0)
    low, high = low - 0.05 * (high - low), high + 0.05 * (high - low)
    inputs, signed = len(reads) + 2 * len(angles), np.flatnonzero((low < 0) & (high > 0))

    hidden = np.zeros((UNITS + len(signed), inputs + 1))
    hidden[:UNITS] = np.random.default_rng(0).normal(0, 1.5 / inputs**0.5, (UNITS, inputs + 1))
    for unit, index in enumerate(signed, UNITS):
        hidden[unit, [index, -1]] = STEEPNESS * np.array([1, ((high + low) / (high - low))[index]])
    # An actuator's output reads all. A state's reads the trained units, and its own value and sign.
    sources = np.array([*reads, *angles, *angles, *[-1] * UNITS, *np.take(reads, signed), -1])
    targets = np.array(writes)[:, None]
    is_linked = (targets >= states) | (sources == targets) | (sources < 0)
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
    is_trained = np.indices(hidden.shape)[0] < UNITS
    scales = np.concatenate([UNIT_SCALE * is_trained.ravel(), (sizes * is_linked).ravel()])
    first, values = len(model.simulator.parameters), simulator.parameters
    weights = [
        Unknown(WEIGHT, "", (place,), scale, values[place] / scale)
        for place, scale in enumerate(scales.tolist(), first)
        if scale
    ]
    return layout, replace(model, simulator=simulator, unknowns=[*model.unknowns, *weights])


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
