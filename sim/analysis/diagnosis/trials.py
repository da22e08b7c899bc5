"""Plays a policy, and constant commands in its place, on the same episodes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from edgeevo.core.arrays import Bools, F32Array, F64Array, Ints, Seeds
from edgeevo.core.errors import PlantError
from edgeevo.core.model.network import Network, Node
from edgeevo.core.model.wiring import ActionStage, Choice, Commands, Label
from edgeevo.core.policy import Policy
from edgeevo.sim.backends.abi import RUNNING
from edgeevo.sim.episodes import Transitions
from edgeevo.sim.evaluators.base import Evaluator
from edgeevo.sim.task import Task
from edgeevo.sim.wiring.signal_path import action_stage

MOST_CHOICES = 6  # of a discrete action, that are tried as constants
Command = tuple[float, ...]  # a number for each actuator


class Outcomes(NamedTuple):
    """How each episode of a trial went."""

    returns: F64Array
    steps: Ints
    succeeded: Bools
    last_rewards: F32Array


class Trials:
    """A policy's recorded episodes, and the means to play other commands from the same starts."""

    def __init__(self, policy: Policy, task: Task, seeds: Seeds, on: Evaluator) -> None:
        self.policy, self.task, self._seeds, self._on = policy, task, seeds, on
        self.stage = action_stage(task)
        self.low, self.high = np.array(self.stage.bounds, float).T
        self.own, self.transitions = self._play(policy)
        self._played: dict[tuple[Command, float], Outcomes | None] = {}

    @cached_property
    def commands(self) -> F32Array:
        """The policy's commands in all its episodes, as `[step, actuator]`."""
        return self.transitions.rows(self.transitions.status == RUNNING).actions

    @cached_property
    def usual_command(self) -> Command:
        """The policy's mean command, or its commonest choice."""
        if not self.stage.discrete:
            return tuple(self.commands.mean(axis=0, dtype=float).tolist())
        choices, counts = np.unique(self.commands, axis=0, return_counts=True)
        return tuple(choices[counts.argmax()].tolist())

    @cached_property
    def constants(self) -> dict[Command, Outcomes]:
        """The episodes of the safe command, the policy's usual one, and some across the range."""
        spread = np.linspace(self.low, self.high, MOST_CHOICES if self.stage.discrete else 3)
        rows = (spread.round() if self.stage.discrete else spread).tolist()
        commands = [tuple(self.stage.safe_action), *map(tuple, rows), self.usual_command]
        return {each: played for each in commands if (played := self.constant(each))}

    def constant(self, command: Command, exploration: float = 0.0) -> Outcomes | None:
        """Return the episodes of a constant command, or None if the plant cannot bear it."""
        if (command, exploration) not in self._played:
            wiring = replace(self.policy.wiring, action=self.stage, sensor_limits=())
            nodes = [Node("identity", bias) for bias in _outputs(self.stage, command)]
            policy = Policy(wiring, Network.from_nodes(wiring.inputs, len(nodes), nodes))
            try:
                self._played[command, exploration] = self._play(policy, exploration)[0]
            except PlantError:
                self._played[command, exploration] = None
        return self._played[command, exploration]

    def _play(self, policy: Policy, exploration: float = 0.0) -> tuple[Outcomes, Transitions]:
        players = np.zeros(len(self._seeds), np.int32)
        job = self.task, policy.wiring, policy.networks, players, self._seeds
        returns, steps, succeeded, rows = self._on.play(*job, exploration=exploration, record=True)
        assert rows
        return Outcomes(returns, steps, succeeded, rows.rewards[np.cumsum(steps + 1) - 2]), rows


def amount(value: float, label: Label) -> str:
    """Return a value with the label's unit."""
    return f"{value + 0.0:.4g} {label.unit}".strip()


def listed(names: Sequence[str], most: int = 5) -> str:
    """Return the first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _outputs(stage: ActionStage, command: Command) -> list[float]:
    """Return the network's outputs that give a command."""
    if isinstance(stage, Commands):
        pairs = zip(stage.actuators, command, strict=True)
        return [(value - each.centre) / (each.gain or 1) for each, value in pairs]
    outputs = []
    for part, value in zip(stage.parts, command, strict=True):
        if isinstance(part, Choice):
            outputs += [float(part.start + index == value) for index in range(part.count)]
        else:
            outputs.append((value - part.start + 0.5 - part.centre) / part.gain)
    return outputs
