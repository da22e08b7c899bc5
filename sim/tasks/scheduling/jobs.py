"""The jobs of the scheduling task: how they arrive, and what they are worth."""

from edgeevo.core.jit.rng import Stream
from edgeevo.sim.parameters import Parameters

BACKLOG = 100  # jobs at the start; as many arrive, one a step
SPAN = 50  # steps in an age range, and between the points of a utility curve


def draw_type(p: Parameters, random: Stream) -> int:
    """Draw a job's type, in the proportions of `mix`."""
    bounds = [p.mix[0]]
    for share in p.mix[1:]:
        bounds.append(bounds[-1] + share)
    drawn = random.random() * bounds[-1]
    return sum(int(drawn >= bound) for bound in bounds[:-1])


def utility(curve: tuple[float, ...], age: int) -> float:
    """Interpolate between the curve's points, and keep its last slope beyond them."""
    spans, last, total = age * (1 / SPAN), len(curve) - 2, curve[0]
    for index in range(last + 1):
        part = max(spans - index, 0.0) if index else spans
        total += (curve[index + 1] - curve[index]) * (part if index == last else min(part, 1.0))
    return total
