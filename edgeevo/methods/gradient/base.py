"""The settings and the learner that DQN and REINFORCE share."""

import dataclasses
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from edgeevo.core.arrays import F32Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed
from edgeevo.core.jit.simd import LANES
from edgeevo.core.limits import LARGEST, require_within
from edgeevo.core.model.wiring import Wiring
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.methods.common.adam import Adam
from edgeevo.methods.common.mlp import Activation, MlpLayout, checked_layers
from edgeevo.methods.gradient.buffer import REWARD
from edgeevo.methods.gradient.collector import Collector
from edgeevo.methods.scoring import PLANT_LINKS
from edgeevo.sim.task import Task

RESCALE_RATIO = 8  # the reward scale is updated once rewards exceed it by this factor
RATE_CUTS = 3  # how often plateaus halve the learning rate before a restart
PASSES_PER_STEP = 5  # a link costs this many times more in a rollout, where no lanes share it


@dataclass(frozen=True, kw_only=True)
class GradientSettings(Method):
    """The hyperparameters that both methods have. Each gives its own defaults."""

    learns_between_steps: ClassVar[bool] = True

    hidden: tuple[int, ...]
    activation: Activation
    learning_rate: float
    discount: float
    episodes: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", checked_layers(self.hidden, self.activation))
        require_within("learning_rate", self.learning_rate, 1e-9, 1)
        require_within("discount", self.discount, 0, 1)
        require_within("episodes", self.episodes, 1, LANES)


@dataclass
class Counters:
    """The counters of a learner. Their names are keys of its snapshots."""

    generation: int = 0
    restarts: int = 0
    steps: int = 0  # since the last restart, as are the next two
    updates: int = 0
    rate_cuts: int = 0
    reward_unit: float = 0.0  # rewards are divided by this; it is 0 until the first reward
    loss: float = 0.0  # the last generation's mean squared error, in scaled rewards


def scale_outputs(layout: MlpLayout, parameters: F32Array, factor: float) -> None:
    """Multiply an MLP's outputs by `factor`, by scaling its last layer in place."""
    for part in layout.layers(parameters)[-1]:
        part *= factor


def require_finite(parameters: F32Array) -> None:
    """Stop training if the gradient has overflowed."""
    if not np.isfinite(parameters).all():
        raise InputError(
            "The gradient overflowed. Lower learning_rate, or give bounds to observations that "
            "can grow very large."
        )


class GradientLearner(Learner):
    """An MLP that Adam trains on the episodes of a collector."""

    def __init__(self, settings: GradientSettings, task: Task, seed: int, wiring: Wiring) -> None:
        self.task, self.wiring, self.seed = task, wiring, seed
        outputs = wiring.action.outputs
        self.layout = MlpLayout(wiring.inputs, settings.hidden, outputs, settings.activation)
        self.collector = Collector(wiring, self.layout)
        self.progress = Counters()
        self._settings = settings
        self.initialise()

    @abstractmethod
    def initialise(self) -> None:
        """Make new networks and a new optimiser."""

    @abstractmethod
    def arrays(self) -> dict[str, F32Array | Adam]:
        """Return every array that learning changes, by its name in a snapshot."""

    def initial(self, layout: MlpLayout, number: int) -> F32Array:
        """Return initial parameters with outputs near 0, so that no action is preferred."""
        key = derive_seed(self.seed, Purpose.SEARCH, self.progress.restarts, number)
        return layout.initial(key, output_gain=0.1)

    @property
    def learning_rate(self) -> float:
        """The present learning rate, which plateaus halve."""
        return float(self._settings.learning_rate * 0.5**self.progress.rate_cuts)

    @property
    def reward_unit(self) -> float:
        """The number that rewards are divided by."""
        return self.progress.reward_unit or 1.0

    def update_reward_scale(
        self, rows: F32Array, layout: MlpLayout, *value_networks: F32Array
    ) -> None:
        """Update the reward scale, so that the value networks see rewards of about 1.

        When the scale grows, their outputs shrink to match, as in Pop-Art (van Hasselt et al.
        2016). The scale is a power of two, so this adds no rounding error.
        """
        rewards, old = rows[:, REWARD], self.progress.reward_unit
        size = np.abs(rewards).sum(dtype=np.float64) / max(1, np.count_nonzero(rewards))
        if size > RESCALE_RATIO * old:
            self.progress.reward_unit = new = 2.0 ** round(math.log2(size))
            if old:
                for parameters in value_networks:
                    scale_outputs(layout, parameters, old / new)

    def begin_generation(self, quota: int) -> None:
        """Start a generation, in which new episodes begin until `quota` steps have been taken."""
        key = derive_seed(self.seed, Purpose.TRAINING, self.progress.generation)
        self.collector.begin(self.task, key, self._settings.episodes, quota)

    def end_generation(self, passes: int) -> Generation:
        """Report the generation. `passes` counts each sample's forward and backward passes."""
        self.progress.generation += 1
        links = self.layout.links
        effort = passes / PASSES_PER_STEP * links / (links + PLANT_LINKS * self.task.step_cost)
        return Generation(self.collector.returns, self.collector.steps, int(effort))

    def networks(self, *vectors: F32Array) -> Networks:
        """Return the networks that have these vectors of parameters."""
        clipped = (each.clip(-LARGEST, LARGEST) for each in vectors)
        return pack_networks([self.layout.network(each) for each in clipped])

    def refine(self, resolution: float) -> bool:
        """Halve the learning rate, which averages over more of the gradient's noise."""
        self.progress.rate_cuts += 1
        return self.progress.rate_cuts <= RATE_CUTS

    def restart(self) -> None:
        old = self.progress
        self.progress = Counters(old.generation, old.restarts + 1, reward_unit=old.reward_unit)
        self.initialise()

    def metrics(self) -> dict[str, float]:
        return {"updates": self.progress.updates, "learning_rate": self.learning_rate}

    def snapshot(self) -> dict[str, Any]:
        arrays = {name: array.copy() for name, array in self._plain_arrays().items()}
        return {**dataclasses.asdict(self.progress), **arrays}

    def restore(self, snapshot: Arrays) -> None:
        fields = dataclasses.asdict(self.progress)
        self.progress = Counters(**{name: np.asarray(snapshot[name]).item() for name in fields})
        for name, array in self._plain_arrays().items():
            array[:] = snapshot[name]

    def _plain_arrays(self) -> Arrays:
        plain: dict[str, Any] = {}
        for name, held in self.arrays().items():
            parts = held._asdict() if isinstance(held, Adam) else {"": held}
            plain |= {f"{name}_{part}".rstrip("_"): array for part, array in parts.items()}
        return plain
