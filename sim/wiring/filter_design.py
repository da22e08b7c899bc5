"""Designs the biquad of a notch or a second-order filter that a task declares in hertz."""

import math

from edgeevo.core.errors import InputError
from edgeevo.core.model.signal_stages import BiquadStage, Response
from edgeevo.sim.inputs import Notch, SecondOrder

HIGHEST = 0.45  # of the control rate; the bilinear transform has a pole at a half
LOWEST = 0.001

# Rounding in float32 is amplified by about the inverse of the product of a biquad's friction and
# the root of its stiffness. At this bound it stays under 0.2% of the signal.
_LEAST_DECAY = 3e-5


def biquad_for(declared: Notch | SecondOrder, source: int, dt: float) -> BiquadStage:
    """Return the filter of the signal `source` at the control period `dt`, or refuse it."""
    cycles = float(declared.frequency) * dt
    if not LOWEST <= round(cycles, 9) <= HIGHEST:
        remedy = (
            "Shorten the control period"
            if cycles > HIGHEST
            else "Use a LowPass, or a longer period"
        )
        raise InputError(
            f"With a control period of {dt:g} s, the frequency of {declared} must be between "
            f"{LOWEST / dt:g} and {HIGHEST / dt:g} Hz. {remedy}."
        )
    tangent = math.tan(math.pi * cycles)
    response: Response
    if isinstance(declared, SecondOrder):
        response, damping, setting = declared.response, float(declared.damping), "damping"
    else:
        width = cycles / 2 if declared.width is None else float(declared.width) * dt
        if width > HIGHEST:
            raise InputError(f"The width of {declared} must be at most {HIGHEST / dt:g} Hz.")
        # This puts the points of 3 dB exactly `width` apart, after the transform has warped them.
        damping = math.tan(math.pi * width) * (1 + tangent * tangent) / (2 * tangent)
        response, setting = "notch", "width"
    if damping >= 1e-3:
        stage = BiquadStage(source, response, tangent, damping)
        if stage.friction * math.sqrt(stage.stiffness) >= _LEAST_DECAY:
            return stage
    raise InputError(
        f"{declared} rings for so many steps that float32 would distort it. Give it a larger "
        f"{setting}, or lengthen the control period."
    )
