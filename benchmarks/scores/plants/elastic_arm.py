"""An upright arm of three links with elastic joints, which must move a payload to a given pose."""

import numpy as np

import edgeevo as ee

LENGTHS = np.array([0.4, 0.35, 0.2])  # m
TO_WORLD = np.tril(np.ones((3, 3)))  # from the joints' angles to the links' angles above level
OUTER = np.maximum.outer(np.arange(3), np.arange(3))
LOWEST, HIGHEST = np.array([0.2, -1.2, -0.8]), np.array([1.4, 0.0, 0.8])  # rad, of poses
JOINTS, MOTORS, JOINT_SPEEDS, MOTOR_SPEEDS, GOAL = (slice(n, n + 3) for n in range(0, 15, 3))


def reset(p, random):
    pose, goal = random.uniform(LOWEST, HIGHEST), random.uniform(LOWEST, HIGHEST)
    return np.concatenate([pose, pose, np.zeros(6), goal])


def derivative(t, x, torques, p):
    angles, spins = TO_WORLD @ x[JOINTS], TO_WORLD @ x[JOINT_SPEEDS]
    # Each link's mass is at its far end, so a link carries all the masses from there outwards.
    carried = TO_WORLD.T @ p.masses + p.payload
    coupling, between = carried[OUTER] * np.outer(LENGTHS, LENGTHS), angles[:, None] - angles
    inertia = TO_WORLD.T @ (coupling * np.cos(between)) @ TO_WORLD
    load = (coupling * np.sin(between)) @ spins**2 + 9.81 * carried * LENGTHS * np.cos(angles)

    spring = p.stiffness * (x[MOTORS] - x[JOINTS]) + p.damping * (x[MOTOR_SPEEDS] - x[JOINT_SPEEDS])
    links = np.linalg.solve(inertia, spring - TO_WORLD.T @ load)
    motors = (torques - spring - p.friction * x[MOTOR_SPEEDS]) / p.rotors
    return np.concatenate([x[JOINT_SPEEDS], x[MOTOR_SPEEDS], links, motors, np.zeros(3)])


def observe(x, p):
    return np.concatenate([x[JOINTS], x[MOTOR_SPEEDS], x[GOAL]])


def reward(before, torques, after, p):
    error, speeds = after[6:] - after[:3], after[3:6]
    return -np.abs(error).sum() - 0.01 * speeds @ speeds - 1e-5 * torques @ torques


error = ee.Difference("goal", "angle")
task = ee.ode_task(
    reset,
    derivative,
    reward=reward,
    observe=observe,
    observations=[
        ee.Signal("angle", "rad", size=3),
        ee.Signal("motor speed", "rad/s", size=3),
        ee.Signal("goal", "rad", size=3),
    ],
    inputs=[
        error,
        ee.Integral(ee.Difference("goal", "angle", limit=0.1), limit=0.2),
        "angle",
        ee.Rate("angle", smoothing=0.01),
        "motor speed",
    ],
    action=ee.Continuous(
        [-60, -30, -8], [60, 30, 8], name=["shoulder", "elbow", "wrist"], unit="N m"
    ),
    parameters={
        "masses": np.array([2.0, 1.2, 0.4]),  # kg
        "payload": 0.4,
        "stiffness": np.array([600.0, 300.0, 60.0]),  # N m / rad
        "damping": np.array([2.0, 1.0, 0.2]),  # N m s / rad, across each spring
        "rotors": np.array([0.5, 0.25, 0.05]),  # kg m^2, seen through the gears
        "friction": np.array([2.0, 1.0, 0.3]),  # N m s / rad
    },
    imperfections=ee.Imperfections(
        vary={"payload": (0.0, 0.8), "stiffness": 0.2, "friction": 0.3},
        noise={"motor speed": 0.02},
        resolution={"angle": 2 * np.pi / 16384},
        delay=1,
    ),
    success=lambda x, p: np.abs(x[GOAL] - x[JOINTS]).max() < 0.02,
    hold=50,
    dt=0.01,
    max_steps=400,
)
