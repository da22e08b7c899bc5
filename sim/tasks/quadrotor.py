"""A 27 g quadrotor, a Crazyflie, that must recover from a throw and hover by its motors alone.

The model, the starts and the reward are those of Eschmann, Albani and Loianno, "Learning to Fly in
Seconds" (2024). x is forward, y is left and z is up. The rotors' speeds are not observed. The paper
gives its network the last 32 actions for that, and this task gives it their low-pass.
"""

import math
from typing import NamedTuple

import numpy as np

from edgeevo.core.arrays import F64Array
from edgeevo.sim.imperfections import Imperfections
from edgeevo.sim.inputs import LastAction, LowPass
from edgeevo.sim.parameters import Parameters
from edgeevo.sim.runge_kutta import runge_kutta
from edgeevo.sim.spaces import Continuous, Signal
from edgeevo.sim.task import Task
from edgeevo.sim.tracing.draws import ArrayStream

MASS, GRAVITY, LAG = 0.027, 9.81, 0.15
INERTIA = np.array([3.85e-6, 3.85e-6, 5.9675e-6])
FULL_THRUST = 3.16e-10 * 21_702**2  # N, of one rotor at its top speed in rpm
ROTORS = 0.028 * np.array([[1, -1], [-1, -1], [-1, 1], [1, 1]])
TORQUES = np.array([ROTORS[:, 1], -ROTORS[:, 0], 0.005964552 * np.array([-1, 1, -1, 1])])
HOVER = math.sqrt(MASS * GRAVITY / 4 / FULL_THRUST)
BOX, GOAL = 0.6, 0.2  # m

# The parts of the motion. The attitude is a quaternion (w, x, y, z), and the rotors' speeds are
# shares of the top speed.
POSITION, ATTITUDE, VELOCITY = slice(0, 3), slice(3, 7), slice(7, 10)
SPIN, SPEEDS = slice(10, 13), slice(13, 17)


class State(NamedTuple):
    """The motion, and the disturbances that stay the same for an episode."""

    motion: F64Array
    force: F64Array  # in the world's axes
    torque: F64Array  # in the body's axes


def cross(a: F64Array, b: F64Array) -> F64Array:
    """Return the cross product. Checks run the plant in Python, where `np.cross` is very slow."""
    (ax, ay, az), (bx, by, bz) = a, b
    return np.array([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])


def rotation(attitude: F64Array) -> F64Array:
    """Return the matrix that turns the body's axes into the world's."""
    w, x, y, z = attitude
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def random_attitude(largest: float, random: ArrayStream) -> F64Array:
    """Draw uniformly among all turns of up to `largest` radians."""
    # The share of turns below an angle grows as angle - sin(angle). Newton's method inverts that.
    share = 1 - random.random()
    angle, wanted = largest * share ** (1 / 3), share * (largest - np.sin(largest))
    for _ in range(3):
        angle -= (angle - np.sin(angle) - wanted) / max(1 - np.cos(angle), 1e-12)
    axis = random.normal(size=3)
    return np.concatenate([[np.cos(angle / 2)], np.sin(angle / 2) * axis / np.linalg.norm(axis)])


def reset(p: Parameters, random: ArrayStream) -> State:
    position, attitude = random.uniform(-0.2, 0.2, 3), random_attitude(p.largest_turn, random)
    motion = np.concatenate([position, attitude, random.uniform(-1, 1, 6), np.full(4, 0.5)])
    return State(motion, random.normal(0, p.force, 3), random.normal(0, p.torque, 3))


def step(state: State, action: F64Array, p: Parameters, random: ArrayStream) -> tuple[State, bool]:
    def rates(t: float, motion: F64Array, wanted: F64Array, p: Parameters) -> F64Array:
        attitude, spin, speeds = motion[ATTITUDE], motion[SPIN], motion[SPEEDS]
        thrusts, w, vector = FULL_THRUST * speeds**2, attitude[0], attitude[1:]
        force = rotation(attitude)[:, 2] * thrusts.sum() + state.force
        torque = TORQUES @ thrusts + state.torque - cross(spin, INERTIA * spin)
        return np.concatenate(
            [
                motion[VELOCITY],
                0.5 * np.concatenate([[-(vector @ spin)], w * spin + cross(vector, spin)]),
                force * (1 / p.mass) - np.array([0, 0, GRAVITY]),
                torque * (1 / INERTIA),
                (wanted - speeds) * (1 / p.lag),
            ]
        )

    motion = runge_kutta(rates, state.motion, (action + 1) / 2, p)
    motion[ATTITUDE] /= np.linalg.norm(motion[ATTITUDE])
    return State(motion, state.force, state.torque), np.abs(motion[POSITION]).max() > BOX


def reward(before: F64Array, action: F64Array, after: F64Array, p: Parameters) -> float:
    position, velocity, effort = after[:3], after[12:15], action - 0.334
    turned = (3 - after[3] - after[7] - after[11]) / 4  # 1 - w², from the rotation's trace
    cost = 20 * position @ position + 2.5 * turned + 0.5 * (velocity @ velocity + effort @ effort)
    return 2 - cost  # type: ignore[no-any-return]


def observe(state: State, p: Parameters) -> F64Array:
    motion = state.motion
    turn = rotation(motion[ATTITUDE]).ravel()
    return np.concatenate([motion[POSITION], turn, motion[VELOCITY], motion[SPIN]])


def is_near(state: State, p: Parameters) -> bool:
    return bool(np.linalg.norm(state.motion[POSITION]) <= GOAL)


OBSERVATIONS = [
    *(Signal(axis, "m") for axis in "xyz"),
    *(Signal(f"r{row}{column}") for row in "123" for column in "123"),
    *(Signal(f"{axis} speed", "m/s") for axis in "xyz"),
    *(Signal(f"{name} rate", "rad/s") for name in ("roll", "pitch", "yaw")),
]
NAMES = [each.name for each in OBSERVATIONS]

task = Task(
    reset,
    step,
    observe=observe,
    reward=reward,
    action=Continuous([-1] * 4, [1] * 4, name=[f"rotor {number}" for number in "1234"]),
    observations=OBSERVATIONS,
    inputs=[*NAMES, LowPass(LastAction(), LAG)],
    parameters={
        "mass": MASS,
        "lag": LAG,
        "largest_turn": math.pi / 2,
        "force": 0.01324,  # N, the deviation on each axis
        "torque": 2.649e-5,  # N m
    },
    imperfections=Imperfections(noise=dict(zip(NAMES, [0.001] * 12 + [0.002] * 6, strict=True))),
    dt=0.01,
    max_steps=500,
    success=is_near,
    equilibrium=State(np.array([0, 0, 0, 1, *[0] * 9, *[HOVER] * 4]), np.zeros(3), np.zeros(3)),
)
