"""An overhead crane that must carry a load of unknown mass to a spot and stop its swing there."""

import numpy as np

import edgeevo as ee

GRAVITY = np.array([0, 0, -9.81])
ROPE = 2.0  # m, when the load is at the spot, which is below the origin
NAMES = ["x", "y", "rope", "swing x", "swing y"]


def direction(swing_x, swing_y):
    """Return the unit vector from the trolley to the load."""
    level = np.cos(swing_y)
    return np.array([np.sin(swing_x) * level, np.sin(swing_y), -np.cos(swing_x) * level])


def reset(p, random):
    place = np.concatenate([random.uniform(-2, 2, 2), [random.uniform(1.2, 3)]])
    return np.concatenate([place, random.uniform(-0.1, 0.1, 2), np.zeros(5)])


def derivative(t, state, forces, p):
    (rope, a, b), speeds, (a_rate, b_rate) = state[2:5], state[5:8], state[8:]
    down = direction(a, b)
    # The rope pulls the bridge and the trolley along, and pulls itself off the winch.
    pull = np.array([down[0], down[1], 1])
    drive = forces * np.array([1, 1, -1]) - p.friction * speeds
    whirl = rope * (b_rate**2 + (a_rate * np.cos(b)) ** 2)
    tension = (GRAVITY @ down + whirl - pull @ (drive / p.masses)) / (
        1 / p.load + pull @ (pull / p.masses)
    )
    accelerations = (drive + tension * pull) / p.masses

    felt = GRAVITY - accelerations * np.array([1, 1, 0])
    along_a = felt @ np.array([np.cos(a), 0, np.sin(a)])
    along_b = felt @ np.array([-np.sin(a) * np.sin(b), np.cos(b), np.cos(a) * np.sin(b)])
    swing = [
        (along_a / np.cos(b) - 2 * speeds[2] * a_rate) / rope + 2 * a_rate * b_rate * np.tan(b),
        (along_b - 2 * speeds[2] * b_rate) / rope - a_rate**2 * np.sin(b) * np.cos(b),
    ]
    return np.concatenate([state[5:], accelerations, swing])


def miss(state):
    """Return the load's distance from the spot."""
    load = np.array([state[0], state[1], 0]) + state[2] * direction(state[3], state[4])
    return np.linalg.norm(load - np.array([0, 0, -ROPE]))


def at_a_stop(state, p):
    off_the_rails = np.abs(state[:2]).max() > 4
    return off_the_rails or not 0.5 < state[2] < 4 or np.abs(state[3:5]).max() > 0.8


def reward(before, forces, after, p):
    return 5 - miss(after) - 10 * after[3:5] @ after[3:5] - 0.1 * after[5:8] @ after[5:8]


task = ee.ode_task(
    reset,
    derivative,
    done=at_a_stop,
    reward=reward,
    observe=lambda state, p: state[:8],
    observations=[*NAMES, "x speed", "y speed", "rope speed"],
    inputs=[
        *NAMES,
        *("x speed", "y speed", "rope speed"),
        *(ee.Rate(name, smoothing=0.05) for name in NAMES[3:]),
        ee.Integral(ee.Sum({"rope": 1}, offset=-ROPE, limit=0.2), limit=0.5),
    ],
    action=ee.Continuous(
        [-800, -400, 0], [800, 400, 4000], name=["bridge", "trolley", "winch"], unit="N"
    ),
    parameters={
        "load": 200.0,  # kg
        "masses": np.array([550.0, 150.0, 120.0]),  # kg: the bridge, the trolley and the winch
        "friction": np.array([100.0, 40.0, 300.0]),  # N s / m
    },
    imperfections=ee.Imperfections(
        vary={"load": 0.25, "friction": 0.3},
        noise=dict.fromkeys(NAMES, 0.001) | {"x speed": 0.01, "y speed": 0.01, "rope speed": 0.01},
        lag=0.08,
        delay=1,
    ),
    success=lambda state, p: miss(state) < 0.05,
    hold=60,
    equilibrium=[0, 0, ROPE, 0, 0, 0, 0, 0, 0, 0],
    dt=0.05,
    max_steps=400,
)
