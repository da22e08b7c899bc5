"""Compares an imported policy with the original, and allows only for float32's rounding."""

import dataclasses
from collections.abc import Callable

import numpy as np

from edgeevo.core.arrays import Bools, F32Array, F64Array
from edgeevo.core.errors import CheckError
from edgeevo.core.model.actions import Choice, Commands, Level
from edgeevo.core.model.wiring import Scaled
from edgeevo.core.policy import Policy
from edgeevo.firmware_export.importers.model import ImportedModel

_STEPS, _EPISODES = 8, 128
_EPSILON = 2.0**-24  # the largest relative error of one rounding to float32
_PERTURBED_RUNS = 8
_DEVIATIONS = 3  # of those runs. Each perturbs more than an actual rounding usually does.


def check_import(
    policy: Policy, model: ImportedModel, tolerance: float, normalise: Callable[..., F32Array]
) -> float:
    """Return the policy's largest error as a share of the outputs' range, or raise a CheckError.

    The policy takes the model's inputs in order, and then any mask. `normalise` turns them into
    what the original is given.
    """
    count = len(model.builder.observations)
    seen = _observations(policy, model)
    given = np.concatenate([normalise(seen[..., :count]), seen[..., count:]], axis=-1)
    expected, rounding = model.run(given[..., :count])
    found = _outputs(policy, seen)[..., -expected.shape[2] :]
    span = float(np.ptp(expected)) or 1.0
    allowed = np.broadcast_to(rounding + tolerance * span, expected.shape)
    if not (np.abs(found - expected) <= allowed).all():
        allowed = allowed + _rounding(policy, seen)[..., -expected.shape[2] :]
    excess = np.abs(found - expected) - allowed
    if not (excess <= 0).all():
        place = np.unravel_index(np.argmax(excess), excess.shape)
        raise CheckError(
            f"The import gives {found[place]:.8g} for output {place[2]} where {model.runner} "
            f"gives {expected[place]:.8g}, for the observation {seen[place[:2]].tolist()}. If that "
            f"difference is harmless, raise --tolerance from {tolerance:g} of the outputs' range."
        )
    if model.act and (model.decisions or model.mask):
        _check_decisions(policy, seen[0], model.act(given[0]), 2 * allowed[0].max(axis=1), model)
    return float(np.abs(found - expected).max() / span)


def _observations(policy: Policy, model: ImportedModel) -> F32Array:
    """Return `[step, episode, observation]`, from 0.1 to 3 times the size that inputs have."""
    rng = np.random.default_rng(0)
    count = len(policy.wiring.observations)
    centre, gain = np.zeros(count), np.ones(count)
    for feature in policy.wiring.features:
        assert isinstance(feature, Scaled)
        centre[feature.observation], gain[feature.observation] = feature.centre, feature.gain
    sizes = np.geomspace(0.1, 3, _EPISODES)[:, None] / gain
    seen: F64Array = centre + sizes * rng.normal(size=(_STEPS, *sizes.shape))
    whole = np.flatnonzero([each.whole for each in model.inputs for _ in range(each.size)])
    seen[..., whole] = seen[..., whole] > centre[whole]  # any type of integer holds these
    mask = seen[..., len(model.builder.observations) :]
    mask[...] = rng.random(mask.shape) < 0.7
    return seen.astype(np.float32)


def _outputs(policy: Policy, seen: F32Array) -> F64Array:
    found, state = [], None
    for observations in seen:
        decisions = policy.step(observations, state)
        found.append(decisions.values)
        state = decisions.next_state
    return np.array(found, np.float64)


def _rounding(policy: Policy, seen: F32Array) -> F64Array:
    """Estimate how far rounding moves each output, from networks with perturbed weights.

    A rounded sum of n products is the exact sum with other weights, whose relative errors grow as
    the root of n times one rounding's. Running those shows what later layers make of the errors.
    """
    rng, network = np.random.default_rng(0), policy.network
    sizes = _EPSILON * np.sqrt(np.diff(network.first_links) / 3 + 1)[network.target]
    exact, moves = _outputs(policy, seen), []
    for _ in range(_PERTURBED_RUNS):
        weights = network.weight * (1 + sizes * rng.choice([-1, 1], network.links))
        perturbed = dataclasses.replace(network, weight=weights.astype(np.float32))
        moves.append(_outputs(Policy(policy.wiring, perturbed), seen) - exact)
    deviation: F64Array = np.sqrt(np.mean(np.square(moves), axis=0))
    return _DEVIATIONS * deviation


def _check_decisions(
    policy: Policy, seen: F32Array, theirs: F64Array, margin: F64Array, model: ImportedModel
) -> None:
    """Require the original's own choices, but for those that rounding may turn."""
    stage, step = policy.wiring.action, policy.step(seen)
    assert not isinstance(stage, Commands)
    ours = step.action.reshape(len(seen), -1)
    for index, (part, first) in enumerate(zip(stage.parts, stage.first_outputs, strict=True)):
        outputs = slice(first, first + part.outputs)
        decided = theirs.shape[1] == stage.size
        their = theirs[:, index] if decided else theirs[:, outputs].argmax(axis=1)
        wrong = _differs(part, ours[:, index], their, step.values[:, outputs], seen, margin)
        if wrong.any():
            row = int(np.argmax(wrong))
            advice = " A mask must be 1 for each action that is allowed." if model.mask else ""
            raise CheckError(
                f"For the observation {seen[row].tolist()}, the import chooses {ours[row, index]} "
                f"where {model.runner} chooses {their[row]:g}.{advice}"
            )


def _differs(
    part: Choice | Level,
    ours: np.ndarray,
    theirs: np.ndarray,
    values: F32Array,
    seen: F32Array,
    margin: F64Array,
) -> Bools:
    if isinstance(part, Level):
        position = part.centre + part.gain * values[:, 0].astype(float)
        close = np.abs(position - position.round()) <= margin + 2 * _EPSILON * np.abs(position)
        bounded = theirs.clip(part.start, part.start + part.count - 1)
        return np.asarray(np.abs(ours - bounded) > close)
    rows, theirs = np.arange(len(seen)), theirs.astype(int)
    allowed = seen[:, list(part.mask)] > 0 if part.mask else np.ones(values.shape, bool)
    lead = values[rows, ours - part.start] - values[rows, theirs]
    return np.asarray(allowed.any(axis=1) & ~(allowed[rows, theirs] & (lead <= margin)))
