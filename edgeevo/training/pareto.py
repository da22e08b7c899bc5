"""Size against score: the best network of each size that a run has validated."""

import math
from typing import NamedTuple

from edgeevo.core.errors import InputError
from edgeevo.core.limits import require_within
from edgeevo.core.policy import Policy


class Size(NamedTuple):
    """A row of sizes.csv. The figures are those of the validation episodes."""

    links: int
    hidden: int
    score: float
    success: float | None  # the share of episodes, where that can be told
    policy: Policy

    @classmethod
    def of(cls, policy: Policy, score: float, success: float | None) -> "Size":
        """Return the row of a policy with these results."""
        return cls(policy.network.links, policy.network.hidden, score, success, policy)


def smallest(sizes: tuple[Size, ...], score: float = -math.inf, success: float = 0.0) -> Size:
    """Return the first of a run's sizes that is good enough."""
    require_within("success, a share of the episodes,", success, 0, 1)
    if not sizes:
        raise InputError("This run has no sizes. Only neat and neat-q keep them.")
    if success and sizes[0].success is None:
        raise InputError("This run could not tell which episodes succeed. Ask for a score.")
    for size in sizes:
        if size.score >= score and (size.success or 0) >= success:
            return size
    best = sizes[-1]
    share = "" if best.success is None else f" and succeeds in {best.success:.1%} of episodes"
    raise InputError(f"No size is that good. The best scores {best.score:.6g}{share}.")
