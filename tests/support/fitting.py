"""Plants with known parameters, and logs of them made by the kernels that training uses."""

import math

import numpy as np

import edgeevo as ee
from edgeevo.sim.plants.vector_env import VectorEnv

SOURCE = """
import edgeevo as ee


def step(state, force, p, random):
    position, speed = state
    speed += p.dt * (force - p.damping * speed - p.spring * position) / p.mass
    return (position + p.dt * speed, speed), -p.weight * position**2, False


task = ee.Task(
    lambda p, random: (random.uniform(-1, 1), 0.0),
    step,
    observe=lambda state, p: (state[0],),
    observations=[ee.Signal("position", "m")],
    action=ee.Continuous(-5, 5, name="force", unit="N"),
    parameters={"mass": 2.0, "damping": 1.0, "spring": 8.0, "weight": 1.0},
    dt=0.05,
    max_steps=400,
)
"""


def spring_step(state, force, p, random):
    position, speed = state
    speed += p.dt * (force - p.damping * speed - p.spring * position) / p.mass
    return (position + p.dt * speed, speed), -p.weight * position**2, False


def rubbing_step(state, force, p, random):
    """The spring with dry friction, and with a stiffness that grows."""
    return spring_step(state, force - 0.6 * math.tanh(20 * state[1]) - 2 * state[0] ** 3, p, random)


TRUE = {"mass": 2.0, "damping": 1.0, "spring": 8.0}
GUESS = {"mass": 6.0, "damping": 1 / 3, "spring": 24.0}


def spring(step=spring_step, **options):
    """A mass on a spring, whose speed is not measured."""
    defaults = {
        "observe": lambda state, p: (state[0],),
        "observations": ["position"],
        "action": ee.Continuous(-5, 5, name="force"),
        "parameters": TRUE | {"weight": 1.0},
        "max_steps": 400,
    }
    return ee.Task(_displaced, step, dt=0.05, **defaults | options)


def _displaced(p, random):
    return random.uniform(-1, 1), 0.0


def steps_of(task, seed, hold=10, size=1.0):
    """A controller that holds each of its random commands for some steps."""
    low, high = np.transpose(task.action.stage().bounds)
    shares = np.random.default_rng(seed).uniform(-size, size, (task.max_steps, len(low)))
    commands = (low + high) / 2 + shares * (high - low) / 2
    commands = commands.round() if task.action.stage().discrete else commands
    return lambda seen, step: commands[step // hold]


def play(task, seed=0, control=None):
    control, plant, rows = control or steps_of(task, seed), VectorEnv(task), []
    plant.start(seed, tag=0)
    while plant.tags:
        seen = plant.observations[0]
        rows.append((seen, np.float32(np.ravel(control(seen, len(rows))))))
        plant.step(rows[-1][1][None])
    return ee.Log(*(np.array(each, float) for each in zip(*rows, strict=True)))
