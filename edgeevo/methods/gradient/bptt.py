"""Backpropagation through time (BPTT): gradient ascent on the return, through the plant itself.

A generation is one update, from the start of a few episodes. What would need tuning is derived:

- A new network gives the command that holds the plant still, whatever its inputs are.
- The horizon starts short and grows, since an untrained controller soon ends up far from any state
  that a good one meets.
- Steps are taken as if each input had zero mean and unit deviation in the latest episodes. So they
  follow where the present controller keeps the plant, and not where random actions throw it.
- The largest of the episodes' gradients are clipped, since one that tumbles has a huge one.
- Adam's step, divided by the root of a node's fan-in, moves each node's sum by a like amount,
  whatever the units of the reward are. It shrinks while each gradient opposes those before it.
- A second search starts from saved states, for a goal that no early part of an episode reaches.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from edgeevo.core.arrays import F32Array, F64Array
from edgeevo.core.errors import InputError
from edgeevo.core.inference.packing import Networks, pack_networks
from edgeevo.core.jit.rng import Purpose, derive_seed, seeds, uniforms
from edgeevo.core.limits import GENES, LARGEST, require_within
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import Wiring
from edgeevo.core.policy import Policy
from edgeevo.methods.base import Arrays, Generation, Learner, Method
from edgeevo.methods.common.mlp import MlpLayout, checked_layers
from edgeevo.methods.common.warm_start import (
    DIFFERENTIABLE,
    WarmStartSettings,
    decode_policy,
    encode_policy,
)
from edgeevo.methods.gradient.start_states import start_states
from edgeevo.sim.analysis.holding_action import holding_outputs
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.gradients.kernel import NO_STATES, SavedStates, episode_gradients
from edgeevo.sim.gradients.period import why_no_gradient
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.input_scaling import wiring_for

HIDDEN = (24,)
NEW_RATE, WARM_RATE = 0.5, 0.05
HALVED_AFTER = 200  # updates, after which the step is half as large
LEAST_FAN_IN = 25  # a node with fewer links takes no larger steps
# The step is also multiplied by a pace. That falls while the cosine between a gradient and the mean
# of the earlier ones is below NEUTRAL_COSINE, and rises again while it is above.
NEUTRAL_COSINE, PACE_RESPONSE, LEAST_PACE = -0.1, 0.05, 1 / 16
MEAN_DECAY, SQUARE_DECAY = 0.7, 0.99  # Adam's, and short, since a search has only hundreds of steps
MEMORY = 10  # updates, over which the inputs' moments and the weights are averaged
UNCLIPPED = 0.75  # the share of the episodes whose gradients are left as they are

LONGEST_HORIZON, SHORTEST_HORIZON = 2000, 10  # steps
FIRST_SHARE, GROWTH = 1 / 16, 1 / 1000  # of the longest horizon: at first, and for each update
MOST_DOUBLINGS = 2  # of the episodes, on plateaus
BRIEF_SHARE = 3  # a few updates of a trained network play one such part of each episode

# From saved states: the part of an episode that a stretch is, the time constants of the decay in a
# stretch, the updates between two recordings, and the share that still begins at the task's start.
STRETCH_SHARE, STRETCH_DECAYS, SAVE_EVERY, FROM_START = 8, 4, 20, 1 / 8

INITIAL_GAIN = 0.5  # the deviation of a new hidden node's sum
FIRST_OUTPUT = 0.9  # the most, since tanh has no slope at a command's bound
LEAST_DEVIATION = 0.01  # of an input
BACKWARD_COST = 3  # of a step, in forward steps


@dataclass(frozen=True, kw_only=True)
class Bptt(WarmStartSettings, Method):
    """Backpropagation through time and through the plant, for continuous commands.

    It needs a traced plant whose reward changes smoothly with its state.
    """

    name = "bptt"
    learns_between_steps: ClassVar[bool] = True

    hidden: tuple[int, ...] | None = None
    """The tanh units in each hidden layer, or 0 for none. By default, one layer of 24."""
    recurrent: bool | None = None
    """Whether the first layer reads its own last values. By default, if the task needs memory."""
    episodes: int = 32
    """The episodes for each update. Each 32 of them can have a thread."""
    horizon: int | None = None
    """The steps to play of each episode. By default it grows from a 16th of an episode to all."""
    learning_rate: float | None = None
    """The largest step size, for inputs of unit deviation. By default 0.5, or 0.05 with --from."""
    decay: float | None = None
    """An action's effect on a reward counts this much less for each step between. By default 1."""
    saved_states: bool | None = None
    """Play short stretches from states that it has visited. By default, in every second search."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden is not None:
            object.__setattr__(self, "hidden", checked_layers(self.hidden, "tanh") or (0,))
        require_within("episodes", self.episodes, 1, 4096)
        require_within("decay", self.decay or 0, 0, 1)
        if self.horizon is not None:
            require_within("horizon", self.horizon, 1, 100_000)
        if self.learning_rate is not None:
            require_within("learning_rate", self.learning_rate, 1e-9, 100)
        if self.from_ is not None and (self.hidden is not None or self.recurrent is not None):
            raise InputError("--from keeps its policy's shape: drop --hidden and --recurrent.")

    def unsuitable(self, task: Task) -> str | None:
        return why_no_gradient(task)

    def learner(self, task: Task, seed: int, wiring: Wiring | None = None) -> Learner:
        return BpttLearner(self, task, seed, wiring)

    def refining(self, start: Policy, task: Task) -> Self:
        """Return the settings that tune a trained policy in a few updates."""
        brief = min(max(task.max_steps // BRIEF_SHARE, SHORTEST_HORIZON), LONGEST_HORIZON)
        return self.changed(hidden=None, horizon=brief).starting_from(start)


class _Search(NamedTuple):
    """All that a restart replaces. An update makes new arrays, so a snapshot can share them."""

    parameters: F64Array  # the biases, and then the weights
    average: F64Array  # of the latest parameters
    mean: F64Array  # Adam's, of the gradient
    square: F64Array
    moments: F64Array  # [(mean, variance), input]
    updates: int = 0
    pace: float = 1.0
    share: float = FIRST_SHARE  # of the longest horizon
    doublings: int = 0  # of the episodes
    number: int = 0  # of the searches before this one
    saving: F64Array = np.zeros(0)  # the parameters that visited the saved states


class BpttLearner(Learner):
    """Gradient ascent on one network's weights. A search's first generation measures its inputs."""

    def __init__(self, method: Bptt, task: Task, seed: int, wiring: Wiring | None) -> None:
        self._method, self.task, self._seed, self._generation = method, task, seed, 0
        if wiring and method.from_ is not None:
            self.wiring = wiring  # the file may be gone, so the rest waits for `restore`
            return
        start = method.start_for(task, wiring)
        if start and {*start.network.activations} - {*DIFFERENTIABLE}:
            raise InputError(
                f"{method.from_} has other activations than {', '.join(DIFFERENTIABLE)}, so it "
                "cannot learn by backpropagation. es and cma can improve it."
            )
        self.wiring = start.wiring if start else wiring or wiring_for(task)
        self._begin(start)

    def _begin(self, start: Policy | None) -> None:
        self._start, self._stored_start = start, encode_policy(start)
        network = start.network if start else _new_network(self._method, self.task, self.wiring)
        self._network, self._packed = network, pack_networks([network])
        size = network.size + network.links
        most = GENES // size >> MOST_DOUBLINGS
        require_within(f"With {size:,} parameters, episodes", self._method.episodes, 1, most)
        self._node = np.concatenate([np.arange(network.size), network.target])  # of a parameter
        fan_in = np.bincount(network.target, minlength=network.size).clip(1)
        self._fan_in, self._saved = fan_in[self._node], NO_STATES
        self._saved_on: Task | None = None
        self._begin_search(0)

    def restart(self) -> None:
        self._begin_search(self._search.number + 1)

    def _begin_search(self, number: int) -> None:
        first = np.concatenate([self._network.bias, self._network.weight], dtype=np.float64)
        zeros, moments = np.zeros_like(first), np.zeros((2, self.wiring.inputs))
        share = 1.0 if self._start else FIRST_SHARE
        self._search = _Search(first, first, zeros, zeros, moments, share=share, number=number)

    def advance(self, evaluator: Evaluator) -> Generation:
        starts, saving_steps = self._starts() if self._uses_saved_states else (NO_STATES, 0)
        search, count, decay = self._search, self._episodes, self._method.decay
        if decay is None:
            stretch = max(self._horizon, SHORTEST_HORIZON)
            decay = 1 - STRETCH_DECAYS / stretch if self._uses_saved_states else 1.0
        found = episode_gradients(
            evaluator,
            self.task,
            self.wiring,
            self._networks(search.parameters),
            np.zeros(count, np.int32),
            seeds(derive_seed(self._seed, Purpose.TRAINING, self._generation), count),
            self._horizon,
            decay,
            starts,
        )
        steps, weight = int(found.played.steps.sum()), 1 / min(MEMORY, search.updates + 1)
        moments = _moments(found.input_sums, steps)
        search = search._replace(moments=search.moments + weight * (moments - search.moments))
        centre, deviation = self._link_scales(search.moments)
        if search.updates:
            gradient = _clipped_sum(self._normalised(found.gradient, centre, deviation))
            search, change = self._adam(search, gradient)
        else:
            change = self._first_weights()
        parameters = search.parameters + self._denormalised(change, centre, deviation)
        self._search = search._replace(
            parameters=parameters,
            average=search.average + weight * (parameters - search.average),
            updates=search.updates + 1,
            share=min(1.0, search.share + GROWTH),
        )
        self._generation += 1
        steps += saving_steps
        return Generation(found.played.returns, steps, BACKWARD_COST * steps)

    @property
    def _uses_saved_states(self) -> bool:
        """A saved state lacks a network's own memory, so recurrent ones do without."""
        given = self._method.saved_states
        wanted = self._search.number % 2 == 1 if given is None else given
        return wanted and not len(self._network.remembered)

    def _starts(self) -> tuple[SavedStates, int]:
        """Return the states that this update starts from, and the steps played to find them.

        They are not in a snapshot, so a resumed run finds the same ones again.
        """
        age, steps = self._search.updates % SAVE_EVERY, 0
        if not age:
            self._search = self._search._replace(saving=self._search.parameters)
        count = self._method.episodes - int(FROM_START * self._method.episodes)
        if not age or self._saved_on is not self.task:  # another task's states have other rows
            self._saved_on = self.task
            key = derive_seed(self._seed, Purpose.SELECTION, self._generation - age)
            networks, wanted = self._networks(self._search.saving), count * SAVE_EVERY
            self._saved, steps = start_states(
                self.task, self.wiring, networks, key, self._horizon, wanted
            )
        return self._saved.take(age * count + np.arange(count)), 0 if age else steps

    @property
    def _episodes(self) -> int:
        return self._method.episodes << self._search.doublings

    @property
    def _horizon(self) -> int:
        share = 1 / STRETCH_SHARE if self._uses_saved_states else self._search.share
        grown = int(share * min(self.task.max_steps, LONGEST_HORIZON))
        return min(self._method.horizon or max(grown, SHORTEST_HORIZON), self.task.max_steps)

    def _link_scales(self, moments: F64Array) -> tuple[F64Array, F64Array]:
        """Return the mean and the deviation of what each link reads. A node counts as normal."""
        nodes, source = 2 * self._network.size, self._network.source
        deviation = np.sqrt(moments[1]).clip(LEAST_DEVIATION)
        return np.append(moments[0], [0] * nodes)[source], np.append(deviation, [1] * nodes)[source]

    def _normalised(self, gradients: F32Array, centre: F64Array, deviation: F64Array) -> F64Array:
        """Return the gradients by the parameters that the network would have on normal inputs."""
        usable = np.isfinite(gradients).all(axis=1)  # float32 overflows in a chaotic episode
        normalised, nodes = gradients[usable].astype(np.float64), self._network.size
        normalised[:, nodes:] -= normalised[:, self._network.target] * centre
        normalised[:, nodes:] /= deviation
        return normalised

    def _denormalised(self, change: F64Array, centre: F64Array, deviation: F64Array) -> F64Array:
        """Return the change of the parameters that has the effect of this one on normal inputs."""
        nodes = self._network.size
        weights = change[nodes:] / deviation
        biases = change[:nodes] - np.bincount(self._network.target, weights * centre, nodes)
        return np.concatenate([biases, weights])

    def _adam(self, search: _Search, gradient: F64Array) -> tuple[_Search, F64Array]:
        """Return the search with its new moments of the gradient, and the step to take."""
        mean = MEAN_DECAY * search.mean + (1 - MEAN_DECAY) * gradient
        square = SQUARE_DECAY * search.square + (1 - SQUARE_DECAY) * gradient**2
        # The mean is not corrected for starting at zero, which makes the first steps gentler.
        size = np.sqrt(square / (1 - SQUARE_DECAY**search.updates)) + 1e-6
        agreement = _cosine(gradient / size, search.mean / size) - NEUTRAL_COSINE
        pace = min(max(search.pace * (1 + PACE_RESPONSE * agreement), LEAST_PACE), 1.0)
        rate = self._method.learning_rate or (WARM_RATE if self._start else NEW_RATE)
        rate *= pace / (1 + search.updates / HALVED_AFTER)
        step = rate * mean / (size * np.sqrt(self._fan_in.clip(LEAST_FAN_IN)))
        return search._replace(mean=mean, square=square, pace=pace), step

    def _first_weights(self) -> F64Array:
        """Return random weights for a new network's hidden nodes, which no output reads yet."""
        if self._start:
            return np.zeros(len(self._node))
        draws = uniforms(derive_seed(self._seed, Purpose.SEARCH, self._generation), len(self._node))
        weights = (2 * draws - 1) * INITIAL_GAIN * np.sqrt(3 / self._fan_in)
        return np.where(self._node < self._network.hidden, weights, 0)

    def _networks(self, parameters: F64Array) -> Networks:
        # Adding 0 turns -0.0, which a bias may not be, into 0.0.
        single = parameters.clip(-LARGEST, LARGEST).astype(np.float32) + np.float32(0)
        nodes = self._network.size
        return self._packed._replace(bias=single[:nodes], weight=single[nodes:])

    def candidates(self, most: int) -> Networks:
        both = self._search.average, self._search.parameters
        return pack_networks([self._networks(each).network(0) for each in both[:most]])

    def refine(self, resolution: float) -> bool:
        """Lengthen the horizon, and once it is whole, play more episodes for each update."""
        search = self._search
        if search.share < 1 and not (self._method.horizon or self._uses_saved_states):
            self._search = search._replace(share=min(1.0, 2 * search.share))
        elif search.doublings < MOST_DOUBLINGS:
            self._search = search._replace(doublings=search.doublings + 1)
        return self._search is not search

    def metrics(self) -> dict[str, float]:
        return {
            "horizon": self._horizon,
            "episodes_each": self._episodes,
            "pace": self._search.pace,
        }

    def snapshot(self) -> dict[str, Any]:
        own = {"start": self._stored_start, "generation": self._generation}
        return own | self._search._asdict()

    def restore(self, snapshot: Arrays) -> None:
        self._begin(decode_policy(snapshot["start"]))
        self._generation = int(snapshot["generation"])
        # A checkpoint of format 2 lacks the last fields.
        stored = (np.asarray(snapshot[name]) for name in _Search._fields if name in snapshot)
        values: list[Any] = [each if each.ndim else each.item() for each in stored]
        self._search = _Search(*values)


def _new_network(method: Bptt, task: Task, wiring: Wiring) -> Network:
    """Return a network whose weights are all zero, and that gives the holding action."""
    hidden = HIDDEN if method.hidden is None else tuple(filter(None, method.hidden))
    layout = MlpLayout(wiring.inputs, hidden, wiring.action.outputs)
    nodes = list(layout.network(np.zeros(layout.size, np.float32)).nodes())
    if task.needs_memory if method.recurrent is None else method.recurrent:
        first, width = layout.inputs + layout.nodes, layout.widths[1]
        sources = (*range(layout.inputs), *range(first, first + width))
        nodes[:width] = [Node("tanh", 0.0, sources, (0.0,) * len(sources))] * width
    network = Network.from_nodes(layout.inputs, layout.outputs, nodes)
    outputs = holding_outputs(task, wiring)
    network.bias[network.hidden :] += np.arctanh(outputs.clip(-FIRST_OUTPUT, FIRST_OUTPUT))
    return dataclasses.replace(network, activations=("tanh",) * network.size)


def _moments(input_sums: F32Array, steps: int) -> F64Array:
    """Return each input's mean and variance. One that does not move keeps the wiring's scale."""
    mean, square = input_sums.sum(axis=0, dtype=np.float64) / steps
    variance = square - mean**2
    return np.array([mean, np.where(variance > 1e-4 * square + 1e-12, variance, 1)])


def _cosine(one: F64Array, other: F64Array) -> float:
    lengths = np.sqrt((one * one).sum() * (other * other).sum())
    return float((one * other).sum() / lengths) if lengths else 0.0


def _clipped_sum(gradients: F64Array) -> F64Array:
    """Return the sum of the episodes' gradients, in units of the length they are clipped to."""
    lengths = np.sqrt(np.einsum("ij,ij->i", gradients, gradients))
    moving = np.sort(lengths[lengths > 0])
    limit = moving[int(UNCLIPPED * len(moving))] if len(moving) else 1.0
    # This is no matrix product, whose last bits would depend on BLAS and its threads.
    total: F64Array = np.einsum("i,ij->j", 1 / np.maximum(lengths, limit), gradients)
    return total
